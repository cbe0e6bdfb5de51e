// What every kernel is given: C = alpha * A * transpose(B) + beta * addend, for each item of a batch.
#pragma once

#include "tile_order.cuh"

namespace cute_gemm {

// A row-major matrix in global memory, as it is stored, and the way to the next items'.
template <class Element>
struct Matrix {
  Element* data;
  int64_t stride;
  int rows, cols;
  int64_t inner_step, outer_step;  // 0 broadcasts

  CUTE_DEVICE Element* row(Item item, int64_t index) const {
    return data + item.inner * inner_step + item.outer * outer_step + index * stride;
  }
};

// Of NF4 weights, which are counted in chunks of 32: no block's boundary cuts one. A chunk's scale is
// table[codes[chunk >> shift]] * factors[chunk / group] + table[256]. Single quantisation has a table of ones.
struct Scales {
  uint8_t const* codes;
  float const *factors, *table;
  unsigned shift, group_multiplier, group_shift;
};

// Of an FP8 operand.
struct RowScales {
  float const* data;
  int64_t step;  // 0 gives all rows the same
};

template <class Element>
struct Operands {
  Matrix<Element const> a;       // (M, K), or (K, M) if transposed
  Matrix<Element const> b;       // (N, K), or (K, N) if transposed. SwiGLU's two planes are its inner items
  Matrix<Element> c;             // (M, N)
  Matrix<Element const> addend;  // (M, N); of no columns where beta is 0, so that its NaNs stay out
  void* workspace;
  TileOrder order;
  float alpha, beta;
  int k;
  float eps;  // with the next, where A is normalised
  Matrix<Element const> norm_weights;
  RowScales a_scales, b_scales;  // where A and B are FP8
  Scales scales;                 // where B is NF4
};

}  // namespace cute_gemm
