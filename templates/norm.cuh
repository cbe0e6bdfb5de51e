// The Hopper kernel with RMSNorm of A inside it. A row's factor does not depend on K, so it can wait:
//
//   rms_norm(A) * transpose(B) = (A x weights) * transpose(B), each row divided by the root of its mean square
//
// A passes through registers, where it is squared, summed in fp32 and multiplied by the weights. There are two feeds.
// The config `A` has, beside hopper.cuh's:
//   FromShared   each thread's vectors of a K tile, or the rows that it names to ldmatrix, as (rows, K)
//   Swizzle      of that tile
#pragma once

#include <cute/arch/copy_sm75.hpp>

#include "hopper.cuh"
#include "norm_weights.cuh"

namespace cute_gemm {

// A is wgmma's left operand, which it can take from registers.
template <class Config>
class NormingFeed : public NormWeights<Config> {
  using Element = typename Config::Element;
  using A = typename Config::A;
  // One half of a K tile is prepared while the other's MMAs run. With more steps, ptxas serialises wgmma.
  static constexpr int Atoms = Config::Atoms, Steps = 2, Step = Config::TileK / Steps, Mmas = Step / 16;

 public:
  CUTE_DEVICE NormingFeed(Arguments<Element> const& args, SharedStorage<Config>& shared, unsigned warpgroup)
      : NormWeights<Config>(args), shared_(shared), right_(shared.slot(0), warpgroup * Config::RightStep) {}

  CUTE_DEVICE void start(float*, Corner) { memset(squares_, 0, sizeof(squares_)); }

  template <class Release>
  CUTE_DEVICE void multiply(float* tCrC, unsigned slot, bool first, Release release) {
    Element const* sA = shared_.slot(slot) + A::Start;
    // Eight lanes name the same row, so ldmatrix hands each lane the weights of its own columns.
    Element const* sW = this->of_slot(shared_, slot) + threadIdx.x % 32 / 8 * 8;
    CUTE_UNROLL
    for (int step = 0; step < Steps; ++step) {
      uint32_t tCrA[Mmas * Atoms][4], tCrW[2 * Mmas];
      CUTE_UNROLL
      for (int i = 0; i < Mmas * Atoms; ++i) load(tCrA[i], tCsA(sA, step * Mmas * Atoms + i));
      CUTE_UNROLL
      for (int i = 0; i < 2 * Mmas; i += 4) load(tCrW + i, sW + step * Step + 8 * i);
      CUTE_UNROLL
      for (int i = 0; i < Mmas * Atoms; ++i) {
        CUTE_UNROLL  // a fragment's registers alternate between two rows, and the last two lie 8 columns on
        for (int r = 0; r < 4; ++r) {
          this->weigh(tCrA[i][r], tCrW[i / Atoms * 2 + r / 2], squares_[i % Atoms][r]);
          warpgroup_fence_operand(tCrA[i][r]);
        }
      }

      warpgroup_arrive();
      CUTE_UNROLL
      for (int i = 0; i < Mmas * Atoms; ++i) {
        int k = step * Step + i / Atoms * 16;
        uint32_t const* a = tCrA[i];
        wgmma<Config>(tCrC, i % Atoms, k > 0 || !first, a[0], a[1], a[2], a[3], right_(slot, 0, k));
      }
      warpgroup_commit_batch();
      warpgroup_wait<1>();       // the step before is done, and the next may take its registers
      if (step == 0) release();  // that was the last K tile's last step
    }
  }

  CUTE_DEVICE void finish(float* tCrC) const {
    constexpr int Count = SumsPerMma<typename Config::Mma>;
    CUTE_UNROLL
    for (int row = 0; row < 2 * Atoms; ++row) {
      float factor = this->factor(across_lanes<4>(squares_[row / 2][row % 2] + squares_[row / 2][row % 2 + 2]));
      CUTE_UNROLL
      for (int i = 0; i < Count / 2; ++i) tCrC[row / 2 * Count + i / 2 * 4 + row % 2 * 2 + i % 2] *= factor;
    }
  }

 private:
  CUTE_DEVICE static void load(uint32_t* r, Element const* row) {
    SM75_U32x4_LDSM_N::copy(*reinterpret_cast<uint128_t const*>(row), r[0], r[1], r[2], r[3]);
  }

  SharedStorage<Config>& shared_;
  Descriptor<Config, typename Config::B> right_;
  SharedView<typename A::FromShared, typename A::Swizzle> tCsA;
  float squares_[Atoms][4];  // one for each register of a fragment, so that few additions wait for each other
};

// A has few rows and is wgmma's right operand, which must lie in shared memory. One warpgroup rewrites it there,
// eight lanes to a row and 16 rows at a time.
template <class Config>
class RewritingFeed : public NormWeights<Config> {
  using Element = typename Config::Element;
  using A = typename Config::A;
  static constexpr int Rows = Config::TileM / 16, Vectors = Config::TileK / 64;

 public:
  CUTE_DEVICE RewritingFeed(Arguments<Element> const& args, SharedStorage<Config>& shared, unsigned warpgroup)
      : NormWeights<Config>(args), shared_(shared), dense_(args, shared, warpgroup) {}

  CUTE_DEVICE void start(float*, Corner) { memset(squares_, 0, sizeof(squares_)); }

  template <class Release>
  CUTE_DEVICE void multiply(float* tCrC, unsigned slot, bool first, Release release) {
    Element* sA = shared_.slot(slot) + A::Start;
    Element const* sW = this->of_slot(shared_, slot) + threadIdx.x % 8 * 8;
    uint32_t tArA[Vectors * Rows][4], tArW[Vectors][4];
    CUTE_UNROLL
    for (int v = 0; v < Vectors * Rows; ++v) load_into(tArA[v], tAsA(sA, v));
    CUTE_UNROLL
    for (int v = 0; v < Vectors; ++v) load_into(tArW[v], sW + 64 * v);
    CUTE_UNROLL
    for (int v = 0; v < Vectors * Rows; ++v) {
      CUTE_UNROLL
      for (int r = 0; r < 4; ++r) this->weigh(tArA[v][r], tArW[v / Rows][r], squares_[v % Rows][r]);
      store_from(tArA[v], tAsA(sA, v));
    }
    tma_store_fence();                          // wgmma reads through another proxy than we wrote
    cutlass::arch::NamedBarrier::sync(128, 0);  // and every warp's MMAs read all rows
    dense_.multiply(tCrC, slot, first, release);
  }

  // The next tile's first barrier keeps its factors from overwriting these.
  CUTE_DEVICE void finish(float* tCrC) const {
    constexpr int Count = SumsPerMma<typename Config::Mma>;
    auto* factors = reinterpret_cast<float*>(this->of_slot(shared_, Config::Stages));
    CUTE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      float const* own = squares_[row];
      float factor = this->factor(across_lanes<8>(own[0] + own[1] + own[2] + own[3]));
      store_vector(factor, factors + 16 * row + threadIdx.x / 8);
    }
    cutlass::arch::NamedBarrier::sync(128, 0);
    CUTE_UNROLL
    for (int eight = 0; eight < Count / 4; ++eight) {
      float pair[2];
      load_into(pair, factors + 8 * eight + threadIdx.x % 4 * 2);
      CUTE_UNROLL
      for (int i = 0; i < 4 * Config::Atoms; ++i) tCrC[i / 4 * Count + 4 * eight + i % 4] *= pair[i % 2];
    }
  }

 private:
  SharedStorage<Config>& shared_;
  SharedFeed<Config> dense_;
  SharedView<typename A::FromShared, typename A::Swizzle> tAsA;
  float squares_[Rows][4];
};

}  // namespace cute_gemm
