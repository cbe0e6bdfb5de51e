// fp32 arithmetic that several kernels share.
#pragma once

#include <cute/config.hpp>
#include <cutlass/functional.h>

namespace cute_gemm {

// One instruction each, good to a few units in fp32's last place. The library's also care for subnormals.
#ifdef __CUDA_ARCH__
CUTE_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CUTE_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#else
CUTE_DEVICE float fast_exp2(float x) { return exp2f(x); }
CUTE_DEVICE float fast_reciprocal(float x) { return 1 / x; }
#endif

CUTE_DEVICE float inverse_rms(float squares, int count, float eps) {
  return rsqrtf(fmaf(squares, fast_reciprocal(count), eps));
}

// Over each few adjacent lanes, all of which get the same bits.
template <int Lanes, class Fold = cutlass::plus<float>>
CUTE_DEVICE float across_lanes(float part, Fold fold = {}) {
  CUTE_UNROLL
  for (int far = 1; far < Lanes; far *= 2) part = fold(part, __shfl_xor_sync(~0u, part, far));
  return part;
}

}  // namespace cute_gemm
