// The Hopper kernel for e4m3 operands, with a scale for each row of A and of B.
//
// To TMA and to the descriptors they are matrices of 16-bit elements, half as wide. FP8 wgmma keeps only about 14 bits
// of a running sum, so every 128 of K starts from zero, and is then added to the fp32 sums by ordinary instructions.
// The config `A` has, beside hopper.cuh's:
//   Batch        how many such runs, along K or down the left operand, a warpgroup has in flight
#pragma once

#include "hopper.cuh"

namespace cute_gemm {

template <class Config>
class PromotingFeed : public FeedDefaults {
  using Element = typename Config::Element;
  using Mma = typename Config::Mma;
  static constexpr int Run = 128, Atoms = Config::Atoms, Count = SumsPerMma<Mma>, Batch = Config::A::Batch;
  static constexpr int RightScales = (2 * Count + 31) / 32;  // a lane's

 public:
  CUTE_DEVICE PromotingFeed(Arguments<Element> const& args, SharedStorage<Config>& shared, unsigned warpgroup)
      : args_(args.operands), left_(shared.slot(0), warpgroup * Config::LeftStep),
        right_(shared.slot(0), warpgroup * Config::RightStep) {
    wait_for_previous_kernel();  // it may have written the scales
  }

  // The scales are loaded now, since nothing would hide that at the end. Lanes take the right operand's in turn.
  CUTE_DEVICE void start(float* tCrC, Corner corner) {
    unsigned warpgroup = threadIdx.x / 128, lane = threadIdx.x % 32;
    int row = warpgroup * Config::LeftStep + threadIdx.x / 32 % 4 * 16 + lane / 4;
    CUTE_UNROLL
    for (int i = 0; i < 2 * Atoms; ++i) left_scales_[i] = scale<!Config::Swapped>(corner, row + i / 2 * 64 + i % 2 * 8);
    CUTE_UNROLL
    for (int i = 0; i < RightScales; ++i) {
      right_scales_[i] = scale<Config::Swapped>(corner, warpgroup * Config::RightStep + 32 * i + lane);
    }
    CUTE_UNROLL
    for (int i = 0; i < Atoms * Count; ++i) tCrC[i] = 0;
  }

  // A warpgroup waits for its own MMAs. Meanwhile the other one, if there is one, keeps the tensor cores busy.
  template <class Release>
  CUTE_DEVICE void multiply(float* tCrC, unsigned slot, bool, Release release) const {
    CUTE_UNROLL
    for (int first = 0; first < Atoms * Config::TileK / Run; first += Batch) {
      float runs[Batch * Count];
      warpgroup_arrive();
      CUTE_UNROLL
      for (int i = 0; i < Batch * Run / 32; ++i) {
        int run = first + i % Batch, k = (run / Atoms * Run + i / Batch * 32) / 2;
        wgmma<Config>(runs, i % Batch, i >= Batch, left_(slot, run % Atoms * 64, k), right_(slot, 0, k));
      }
      warpgroup_commit_batch();
      if (first == 0) release();
      warpgroup_wait<0>();
      CUTE_UNROLL
      for (int i = 0; i < Batch * Count; ++i) {
        warpgroup_fence_operand(runs[i]);
        tCrC[(first * Count + i) % (Atoms * Count)] += runs[i];
      }
    }
  }

  // Scales are factors of every part of a split K, so they may come before the parts meet.
  CUTE_DEVICE void finish(float* tCrC) const {
    CUTE_UNROLL
    for (int own = 0; own < Count / 2; ++own) {
      int col = own / 2 * 8 + own % 2;
      float right = __shfl_sync(~0u, right_scales_[col / 32], col + 2 * (threadIdx.x % 4));
      CUTE_UNROLL
      for (int row = 0; row < 2 * Atoms; ++row) {
        float& sum = tCrC[row / 2 * Count + own / 2 * 4 + row % 2 * 2 + own % 2];
        sum = sum * left_scales_[row] * right;
      }
    }
  }

 private:
  // Of a row of the tile. Those past the matrix's end reach only sums outside C.
  template <bool OfA>
  CUTE_DEVICE float scale(Corner corner, int row) const {
    RowScales const& all = OfA ? args_.a_scales : args_.b_scales;
    int last = (OfA ? args_.c.rows : args_.c.cols) - 1;
    return load_one(all.data + cute::min((OfA ? corner.row : corner.col) + row, last) * all.step);
  }

  Operands<Element> const& args_;
  Descriptor<Config, Left<Config>> left_;
  Descriptor<Config, Right<Config>> right_;
  float left_scales_[2 * Atoms], right_scales_[RightScales];
};

}  // namespace cute_gemm
