// Conversions from and to fp32, and arithmetic on two 16-bit floats in one register.
#pragma once

#include <cutlass/numeric_conversion.h>

#include "vectors.cuh"

namespace cute_gemm {

// This compiles to nothing where the values already have that type.
template <class Element, class Value, int Width>
CUTE_DEVICE Vector<Element, Width> rounded(cutlass::Array<Value, Width> const& values) {
  auto elements = cutlass::NumericArrayConverter<Element, Value, Width>{}(values);
  Vector<Element, Width> vector;
  memcpy(&vector, &elements, sizeof(vector));
  return vector;
}

template <class Element>
CUTE_DEVICE uint32_t pair_of(float first, float second) {
  cutlass::Array<float, 2> both;
  both[0] = first, both[1] = second;
  return rounded<Element>(both);
}

template <class Element>
CUTE_DEVICE float2 floats_of(uint32_t pair) {
  if constexpr (is_same_v<Element, half_t>) return {float(half_t::bitcast(pair)), float(half_t::bitcast(pair >> 16))};
  uint32_t bits[] = {pair << 16, pair & 0xffff0000};
  float2 both;
  memcpy(&both, bits, sizeof(both));
  return both;
}

template <class Element>
CUTE_DEVICE uint32_t pair_product(uint32_t left, uint32_t right) {
#if __CUDA_ARCH__ >= 900  // CUTLASS multiplies bf16 one by one
  if constexpr (is_same_v<Element, half_t>) asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
  if constexpr (is_same_v<Element, bfloat16_t>) asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
  return left;
#else
  float2 a = floats_of<Element>(left), b = floats_of<Element>(right);
  return pair_of<Element>(a.x * b.x, a.y * b.y);
#endif
}

}  // namespace cute_gemm
