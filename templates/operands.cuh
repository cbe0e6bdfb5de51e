// What every kernel is given: C = alpha * A * transpose(B) + beta * addend, for each item of a batch.
#pragma once

#include <cute/config.hpp>
#include <cute/numeric/int.hpp>

namespace cute_gemm {

using namespace cute;

// A batch has two dimensions, so that attention's heads and most broadcasts need no copy.
struct Item {
  int inner, outer;
};

struct Batch {
  unsigned inner, items;

  CUTE_DEVICE Item operator[](unsigned item) const { return {int(item % inner), int(item / inner)}; }
};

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

template <class Element>
struct Operands {
  Matrix<Element const> a;       // (M, K), or (K, M) if transposed
  Matrix<Element const> b;       // (N, K), or (K, N) if transposed
  Matrix<Element> c;             // (M, N)
  Matrix<Element const> addend;  // (M, N); of no columns where beta is 0, so that its NaNs stay out
  void* workspace;
  Batch batch;
  float alpha, beta;
  int k;
};

// Where a tile of C begins.
struct Corner {
  int row, col;
  Item item;
};

}  // namespace cute_gemm
