// What the epilogue applies to a thread's fp32 sums, after the bias and before the only rounding.
#pragma once

#include <cute/layout.hpp>

#include "arithmetic.cuh"

namespace cute_gemm {

enum class Activation { None, Relu, Gelu, Silu, Swiglu };

CUTE_DEVICE float silu(float x) { return x * fast_reciprocal(1 + fast_exp2(-1.442695041f * x)); }

// x times the normal distribution function, in half of erff's instructions. The polynomial is a least-squares fit
// to the tail's logarithm up to 6, where the tail is 1e-9. It is within 4e-6 there, and falls without end beyond.
CUTE_DEVICE float gelu(float x) {
  constexpr float Terms[] = {-1.8895703e-06f, 6.2680186e-05f, -0.00093885739f, 0.0085394148f,
                             -0.054020577f,   -0.45840991f,   -1.1512691f,     -0.99999435f};
  float logarithm = Terms[0];
  CUTE_UNROLL
  for (int i = 1; i < 8; ++i) logarithm = fmaf(logarithm, fabsf(x), Terms[i]);
  float tail = fast_exp2(logarithm);
  return x * (x < 0 ? tail : 1 - tail);
}

// A thread's elements of the tile of C.
template <class C>
constexpr int Outputs = decltype(cute::size(typename C::Registers{}))::value;

// SwiGLU multiplies by two planes of B, the gate and the up projection. Their sums follow each other.
template <class C>
constexpr int Planes = C::Function == Activation::Swiglu ? 2 : 1;

template <class C, class Accumulator>
CUTE_DEVICE void activate(Accumulator* tCrC) {
  if constexpr (C::Function != Activation::None) {
    CUTE_UNROLL
    for (int i = 0; i < Outputs<C>; ++i) {
      float sum = float(tCrC[i]);
      if constexpr (C::Function == Activation::Relu) sum = cutlass::maximum_with_nan_propagation<float>{}(sum, 0);
      if constexpr (C::Function == Activation::Gelu) sum = gelu(sum);
      if constexpr (C::Function == Activation::Silu) sum = silu(sum);
      if constexpr (C::Function == Activation::Swiglu) sum = silu(sum) * tCrC[Outputs<C> + i];
      tCrC[i] = Accumulator(sum);
    }
  }
}

}  // namespace cute_gemm
