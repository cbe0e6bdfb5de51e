// The weights of an RMSNorm inside the Hopper kernel. A K tile's come by TMA too, and lie in the table.
#pragma once

#include "dependent_launch.cuh"
#include "hopper_ring.cuh"
#include "hopper_work.cuh"
#include "pairs.cuh"

namespace cute_gemm {

template <class Config>
class NormWeights {
  using Element = typename Config::Element;
  // bf16 has fp32's range. In fp16 an element times its weight may overflow, though the normalised one does not.
  // So all weights shrink below 1 by a power of two, which the rows' factors make up for.
  static constexpr bool Shrinks = is_same_v<Element, half_t>;

 public:
  CUTE_DEVICE NormWeights(Arguments<Element> const& args) : args_(args.operands) {
    if constexpr (Shrinks) ceiling_ = find_ceiling(), shrink_ = pair_of<Element>(1 / ceiling_, 1 / ceiling_);
  }

  CUTE_DEVICE static void load_beside(Arguments<Element> const& args, SharedStorage<Config>& shared, unsigned slot,
                                      int k) {
    shared.full[slot].expect_transaction(Config::TileK * sizeof(Element));
    SM90_TMA_LOAD_4D::copy(&args.norm_weights, reinterpret_cast<uint64_t*>(&shared.full[slot]),
                           uint64_t(TMA::CacheHintSm90::EVICT_NORMAL), of_slot(shared, slot), k, 0, 0, 0);
  }

 protected:
  CUTE_DEVICE static Element* of_slot(SharedStorage<Config>& shared, unsigned slot) {
    return shared.table() + slot * Config::TileK;
  }

  // Adds a pair's squares to their sum, and multiplies it by its weights.
  CUTE_DEVICE void weigh(uint32_t& pair, uint32_t weights, float& squares) const {
    float2 both = floats_of<Element>(pair);
    squares = fmaf(both.x, both.x, fmaf(both.y, both.y, squares));
    pair = pair_product<Element>(pair, Shrinks ? pair_product<Element>(weights, shrink_) : weights);
  }

  CUTE_DEVICE float factor(float squares) const { return ceiling_ * inverse_rms(squares, args_.k, args_.eps); }

 private:
  // A power of two above every weight's magnitude. Each warp looks for itself, while the ring first fills.
  CUTE_DEVICE float find_ceiling() const {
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
  float ceiling_ = 1;
  uint32_t shrink_ = 0;  // its inverse, twice
};

}  // namespace cute_gemm
