// The Hopper kernel with RMSNorm of A inside it. A row's factor does not depend on K, so it can wait:
//
//   rms_norm(A) * transpose(B) = (A x weights) * transpose(B), each row divided by the root of its mean square
//
//   A --ldmatrix--> registers: squared and summed in fp32, multiplied by the weights --> wgmma's left operand
//
// A K tile's weights come by TMA too, and lie in the table. The config `A` has, beside hopper.cuh's:
//   FromShared   the rows that each lane names to ldmatrix, as (MMA along the rows, MMA along K)
#pragma once

#include <cute/arch/copy_sm75.hpp>

#include "hopper.cuh"
#include "pairs.cuh"

namespace cute_gemm {

template <class Config>
class NormingFeed {
  using Element = typename Config::Element;
  using A = typename Config::A;
  // One half of a K tile is prepared while the other's MMAs run. With more steps, ptxas serialises wgmma.
  static constexpr int Atoms = Config::Atoms, Steps = 2, Step = Config::TileK / Steps, Mmas = Step / 16;
  // bf16 has fp32's range. In fp16 an element times its weight may overflow, though the normalised one does not.
  static constexpr bool Rescales = is_same_v<Element, half_t>;

 public:
  CUTE_DEVICE NormingFeed(Arguments<Element> const& args, SharedStorage<Config>& shared, unsigned warpgroup)
      : args_(args.operands), shared_(shared), right_(shared.slot(0), warpgroup * Config::RightStep) {
    if constexpr (Rescales) ceiling_ = weights_ceiling(), shrink_ = pair_of<Element>(1 / ceiling_, 1 / ceiling_);
  }

  // For A's producer, ahead of its own boxes.
  CUTE_DEVICE static void load_beside(Arguments<Element> const& args, SharedStorage<Config>& shared, unsigned slot,
                                      int k) {
    shared.full[slot].expect_transaction(Config::TileK * sizeof(Element));
    SM90_TMA_LOAD_4D::copy(&args.norm_weights, reinterpret_cast<uint64_t*>(&shared.full[slot]),
                           uint64_t(TMA::CacheHintSm90::EVICT_NORMAL), weights(shared, slot), k, 0, 0, 0);
  }

  CUTE_DEVICE void start(float*, Corner) {
    CUTE_UNROLL
    for (int i = 0; i < 4 * Atoms; ++i) squares_[i / 4][i % 4] = 0;
  }

  template <class Release>
  CUTE_DEVICE void multiply(float* tCrC, unsigned slot, bool first, Release release) {
    Element const* sA = shared_.slot(slot) + A::Start;
    // Eight lanes name the same row, so ldmatrix hands each lane the weights of its own columns.
    Element const* sW = weights(shared_, slot) + threadIdx.x % 32 / 8 * 8;
    CUTE_UNROLL
    for (int step = 0; step < Steps; ++step) {
      uint32_t tCrA[Mmas][Atoms][4], tCrW[2 * Mmas];
      CUTE_UNROLL
      for (int i = 0; i < Mmas * Atoms; ++i) load(tCrA[i / Atoms][i % Atoms], tCsA(sA, step * Mmas * Atoms + i));
      CUTE_UNROLL
      for (int i = 0; i < 2 * Mmas; i += 4) load(tCrW + i, sW + step * Step + 8 * i);
      CUTE_UNROLL
      for (int i = 0; i < Mmas * Atoms; ++i) prepare(tCrA[i / Atoms][i % Atoms], tCrW + i / Atoms * 2, i % Atoms);

      warpgroup_arrive();
      CUTE_UNROLL
      for (int i = 0; i < Mmas * Atoms; ++i) {
        int atom = i % Atoms, k = step * Step + i / Atoms * 16;
        uint32_t const* a = tCrA[i / Atoms][atom];
        wgmma<typename Config::Mma>(tCrC, atom, k > 0 || !first, a[0], a[1], a[2], a[3], right_(slot, 0, k));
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
      float squares = squares_[row / 2][row % 2] + squares_[row / 2][row % 2 + 2];
      squares += __shfl_xor_sync(~0u, squares, 1);  // four lanes share a row
      squares += __shfl_xor_sync(~0u, squares, 2);
      float factor = ceiling_ * rsqrtf(fmaf(squares, fast_reciprocal(args_.k), args_.eps));
      CUTE_UNROLL
      for (int i = 0; i < Count / 2; ++i) tCrC[row / 2 * Count + i / 2 * 4 + row % 2 * 2 + i % 2] *= factor;
    }
  }

 private:
  CUTE_DEVICE static Element* weights(SharedStorage<Config>& shared, unsigned slot) {
    return shared.table() + slot * Config::TileK;
  }

  CUTE_DEVICE static void load(uint32_t* r, Element const* row) {
    SM75_U32x4_LDSM_N::copy(*reinterpret_cast<uint128_t const*>(row), r[0], r[1], r[2], r[3]);
  }

  // A fragment's registers alternate between two rows, and the last two lie 8 columns on.
  CUTE_DEVICE void prepare(uint32_t* fragment, uint32_t const* weights, int atom) {
    CUTE_UNROLL
    for (int i = 0; i < 4; ++i) {
      auto [first, second] = floats_of<Element>(fragment[i]);
      squares_[atom][i] = fmaf(first, first, fmaf(second, second, squares_[atom][i]));
      uint32_t weight = Rescales ? pair_product<Element>(weights[i / 2], shrink_) : weights[i / 2];
      fragment[i] = pair_product<Element>(fragment[i], weight);
      warpgroup_fence_operand(fragment[i]);
    }
  }

  // A power of two above every weight's magnitude. Each warp looks for itself, while the ring first fills.
  CUTE_DEVICE float weights_ceiling() const {
    constexpr int Batch = 8, WarpCols = 32 * 8;
    Matrix<Element const> const& all = args_.norm_weights;
    unsigned largest = 0;  // exponent, with its bias of 15
    wait_for_previous_kernel();
    CUTE_NO_UNROLL
    for (int col = threadIdx.x % 32 * 8; col < all.cols; col += Batch * WarpCols) {
      uint32_t pairs[Batch][4];
      CUTE_UNROLL
      for (int i = 0; i < Batch; ++i) load_into(pairs[i], all.data + cute::min(col + i * WarpCols, all.cols - 8));
      CUTE_UNROLL
      for (int i = 0; i < 4 * Batch; ++i) {
        largest = cute::max(largest, pairs[i / 4][i % 4] >> 26 & 31, pairs[i / 4][i % 4] >> 10 & 31);
      }
    }
    return float(1u << __reduce_max_sync(~0u, largest)) * 0x1p-14f;
  }

  Operands<Element> const& args_;
  SharedStorage<Config>& shared_;
  Descriptor<Config, typename Config::B> right_;
  SharedView<typename A::FromShared, typename A::Swizzle> tCsA;
  float squares_[Atoms][4];  // one for each register of a fragment, so that few additions wait for each other
  float ceiling_ = 1;
  uint32_t shrink_ = 0;  // its inverse, twice
};

}  // namespace cute_gemm
