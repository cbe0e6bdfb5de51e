// NF4 as bitsandbytes stores it: two 4-bit codes a byte, the first in the high nibble, and a scale for each
// block of consecutive weights. Kernels read it where it lies. A weight is its code's value times its block's
// scale in fp32, rounded once, so every kernel sees the same bits.
#pragma once

#include "dependent_launch.cuh"
#include "operands.cuh"
#include "pairs.cuh"

namespace cute_gemm {

// By comparisons: a constant index folds away, and a variable one needs no array in memory.
template <class... Floats>
CUTE_DEVICE float pick(unsigned index, Floats... values) {
  float picked = 0;
  unsigned i = 0;
  ((picked = index == i++ ? values : picked), ...);
  return picked;
}

CUTE_DEVICE float nf4_value(unsigned code) {
  return pick(code, -1.0f, -0.6961928009986877f, -0.5250730514526367f, -0.39491748809814453f, -0.28444138169288635f,
              -0.18477343022823334f, -0.09105003625154495f, 0.0f, 0.07958029955625534f, 0.16093020141124725f,
              0.24611230194568634f, 0.33791524171829224f, 0.44070982933044434f, 0.5626170039176941f,
              0.7229568362236023f, 1.0f);
}

// The same for a whole warp, each lane with its own code in the low four bits. The lanes are the table.
class LaneValues {
 public:
  CUTE_DEVICE float operator()(unsigned code) const { return __shfl_sync(~0u, own_, code); }

 private:
  float own_ = nf4_value(threadIdx.x % 16);
};

// Two weights in one register.
template <class Element>
CUTE_DEVICE uint32_t weight_pair(float first, float second, float scale) {
  return pair_of<Element>(first * scale, second * scale);
}

// A scale takes two dependent loads. They are two steps here, so that a thread can have many on their way.
class ScaleReader {
 public:
  struct Started {
    unsigned code;
    float factor;
  };

  // Threads that name an entry each bring the table into L1 while their first codes are still on their way.
  // Making the zero from that load keeps the compiler from dropping it.
  CUTE_DEVICE ScaleReader(Scales const& all, unsigned entry = 256)
      : all_(all), offset_(load_one(all.table + 256)), zero_(0 * load_one(all.table + entry)) {}

  CUTE_DEVICE Started start(unsigned chunk) const {
    return {load_one(all_.codes + (chunk >> all_.shift)), load_one(all_.factors + group(all_, chunk))};
  }

  // The product is rounded before the offset is added, as in bitsandbytes: an FMA would differ.
  // Past K's end a scale is 0, or an infinite weight could meet A's zeros.
  CUTE_DEVICE float finish(Started scale, bool inside = true) const {
    float value = __fadd_rn(__fmul_rn(load_one(all_.table + scale.code), scale.factor), offset_);
    return inside ? value : zero_;
  }

  // Those of the chunks from `first` to `last`, by one thread.
  CUTE_DEVICE static void prefetch(Scales const& all, unsigned first, unsigned last) {
    auto run = [](void const* front, void const* back) {
      uintptr_t start = uintptr_t(front) & ~uintptr_t(15);
      prefetch_into_l2(reinterpret_cast<void const*>(start), (uintptr_t(back) - start) / 16 * 16 + 16);
    };
    run(all.codes + (first >> all.shift), all.codes + (last >> all.shift));
    run(all.factors + group(all, first), all.factors + group(all, last));
    if (first == 0) run(all.table, all.table + 256);  // only once: requests for one line queue up
  }

 private:
  // `Divisor`'s division, in a form that the compiler does not widen to 64 bits.
  CUTE_DEVICE static unsigned group(Scales const& all, unsigned chunk) {
    return __umulhi(2 * chunk, all.group_multiplier) >> all.group_shift;
  }

  Scales const& all_;
  float offset_, zero_;
};

}  // namespace cute_gemm
