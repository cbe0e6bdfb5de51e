// Two tables that take codes to pairs of weights. One is bound by shared memory's 128 bytes a clock, and the other
// by the integer units.
#pragma once

#include "nf4_scales.cuh"
#include "pinned.cuh"
#include "prmt.cuh"

namespace cute_gemm {

// In shared memory: a byte of codes -> its two values. Half a warp is served at a time, so there are 16 copies
// side by side, and each lane reads its own banks whatever the codes are.
class PairTable {
 public:
  static constexpr int RowBytes = 128, Bytes = 256 * RowBytes;

  // By the block's first Threads, which must then meet.
  template <int Threads>
  CUTE_DEVICE static PairTable fill(void* table) {
    LaneValues value;
    CUTE_UNROLL
    for (unsigned first = 0; first < Bytes / 16; first += Threads) {
      unsigned vector = first + threadIdx.x, row = vector / 8;
      float high = value(row / 16), low = value(Threads % 128 ? row : threadIdx.x / 8);
      if (Bytes / 16 % Threads == 0 || vector < Bytes / 16) {
        store_vector(TwoCopies{high, low, high, low}, static_cast<TwoCopies*>(table) + vector);
      }
    }
    return PairTable(pinned_in_lane(cast_smem_ptr_to_uint(table) + threadIdx.x % 16 * 8));
  }

  // One dot product picks the byte, turns it into a row and adds the lane's copy.
  template <class Element>
  CUTE_DEVICE uint32_t pair(uint32_t codes, unsigned byte, float scale) const {
    unsigned address = __dp4a(codes, unsigned(RowBytes) << 8 * byte, copy_);
    auto values = load_one(static_cast<Values const*>(__cvta_shared_to_generic(address)));
    return weight_pair<Element>(values.first, values.second, scale);
  }

 private:
  struct alignas(8) Values {
    float first, second;
  };
  struct alignas(16) TwoCopies {
    float values[4];
  };

  CUTE_DEVICE explicit PairTable(uint32_t copy) : copy_(copy) {}

  uint32_t copy_;
};

// In registers: the 16 weights that one scale allows, as their low and their high bytes. They cost more
// instructions than the table, so they take only a share of the weights.
template <class Element>
class BytePlanes {
 public:
  CUTE_DEVICE explicit BytePlanes(float scale) {
    CUTE_UNROLL
    for (int i = 0; i < 4; ++i) {
      uint32_t first = weight_pair<Element>(nf4_value(4 * i), nf4_value(4 * i + 1), scale);
      uint32_t second = weight_pair<Element>(nf4_value(4 * i + 2), nf4_value(4 * i + 3), scale);
      low_[i] = prmt(first, second, 0x6420), high_[i] = prmt(first, second, 0x7531);
    }
  }

  // The four codes of one half of a word. prmt picks among 8 bytes, so a code's top bit picks between two picks.
  CUTE_DEVICE void decode(uint32_t codes, int half, uint32_t* pairs) const {
    uint32_t within = half ? prmt(codes & 0x77777777, 0, 0x32) : codes & 0x77777777;
    uint32_t upper = prmt(codes << 4, codes, half ? 0xfbea : 0xd9c8);  // a byte of ones for each code from 8 on
    auto pick = [&](uint32_t const* plane) {
      return prmt(plane[0], plane[1], within) & ~upper | prmt(plane[2], plane[3], within) & upper;
    };
    uint32_t low = pick(low_), high = pick(high_);
    pairs[0] = prmt(low, high, 0x4051), pairs[1] = prmt(low, high, 0x6273);
  }

 private:
  uint32_t low_[4], high_[4];
};

}  // namespace cute_gemm
