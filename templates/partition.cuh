// A thread's share of a tile. Python has done the partitioning; what is left is to add two offsets.
#pragma once

#include <cute/layout.hpp>
#include <cute/swizzle.hpp>

#include "operands.cuh"

namespace cute_gemm {

// Thread t's value v is the Width adjacent elements at Threads{}(t) + Values{}(v).
template <class Threads, class Values, int Width_>
struct Partition {
  static constexpr int Width = Width_;
  static constexpr int Count = decltype(size(Values{}))::value;

  CUTE_DEVICE static unsigned thread(unsigned t = threadIdx.x) { return Threads{}(t); }
  CUTE_DEVICE static unsigned value(unsigned v) { return Values{}(v); }
};

// This thread's values in a swizzled tile of shared memory.
template <class Part, class Swizzle>
class SharedView {
 public:
  CUTE_DEVICE SharedView() : thread_(Swizzle{}(Part::thread())) {}

  // Equals tile + Swizzle(thread + value) in half the instructions. Thread and value offsets share
  // no bits and a swizzle is linear under XOR, so the thread's part is swizzled once. In an unrolled
  // loop the value's part is a constant, and its bits outside the masks become an immediate.
  template <class Element>
  CUTE_DEVICE Element* operator()(Element* tile, int value) const {
    constexpr unsigned Masks = Swizzle::swizzle_code;
    unsigned offset = Part::value(value);
    return tile + (thread_ ^ Swizzle{}(offset & Masks)) + (offset & ~Masks);
  }

 private:
  unsigned thread_;
};

// This thread's values in a window of a global matrix. Part indexes a row-major tile, Cols wide.
template <class Part, int Cols, class Element>
class GlobalView {
 public:
  CUTE_DEVICE GlobalView(Matrix<Element> const& matrix, Corner corner, unsigned thread = threadIdx.x)
      : stride_(matrix.stride) {
    int row = corner.row + Part::thread(thread) / Cols, col = corner.col + Part::thread(thread) % Cols;
    first_ = matrix.row(corner.item, row) + col;
    rows_left_ = matrix.rows - row;
    cols_left_ = matrix.cols - col;
  }

  CUTE_DEVICE Element* operator()(int value) const { return first_ + row(value) * stride_ + col(value); }

  // In aligned rows a vector is wholly inside or wholly outside, and its first element tells which.
  CUTE_DEVICE bool contains(int value, int element = 0) const {
    return row(value) < rows_left_ && has_column(value, element);
  }
  CUTE_DEVICE bool has_column(int value, int element = 0) const { return col(value) + element < cols_left_; }

  CUTE_DEVICE void move_right() { first_ += Cols, cols_left_ -= Cols; }
  CUTE_DEVICE void move_down(int rows) { first_ += rows * stride_, rows_left_ -= rows; }

 private:
  CUTE_DEVICE static int row(int value) { return Part::value(value) / Cols; }
  CUTE_DEVICE static int col(int value) { return Part::value(value) % Cols; }

  Element* first_;
  int64_t stride_;
  int rows_left_, cols_left_;
};

}  // namespace cute_gemm
