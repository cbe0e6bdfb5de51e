// From accumulators to a C whose rows start anywhere, which TMA cannot write. The config `C` has:
//   Width           the columns that a warp holds
//   FromRegisters   the rows that each lane names to stmatrix, in its warp's buffer
//   Boxes           where in the tile of C each of a warp's eights of rows starts
#pragma once

#include <cute/arch/copy_sm90.hpp>

#include "epilogue.cuh"

namespace cute_gemm {

// A warp stages 8 rows at a time, and writes each as whole vectors from its first 16-byte boundary on.
// The elements left at its two ends go one by one. Those writes are dear, so rows are as long as can be.
template <class C, class Element>
class RowStore {
  static constexpr int Eights = C::Boxes::Count, Vectors = C::Width / 8, Lanes = Vectors > 16 ? 32 : 16;  // on a row

 public:
  template <class Arguments>
  CUTE_DEVICE RowStore(Arguments const& args, Element* staging)
      : c_(args.operands.c), buffer_(staging + threadIdx.x / 32 * C::WarpStaging) {}

  // If Deferred, the rounded tile waits in registers, and is written while the next is multiplied.
  CUTE_DEVICE void take(float const* tCrC, Corner corner) {
    finish();
    corner_ = moved<C>(corner, C::Boxes::thread()), written_ = 0;
    CUTE_UNROLL
    for (int i = 0; i < Eights * Vectors; ++i) pairs_[i] = pack<C, Element, 2>(tCrC, i);
    if constexpr (!C::Deferred) flush();
  }

  // Two rows only. Stores hold up a warp once they queue, and it has MMAs to start.
  CUTE_DEVICE void step() {
    if (C::Deferred && written_ < 8 * Eights) write_two_rows();
  }

  CUTE_DEVICE void finish() {
    if constexpr (C::Deferred) flush();
  }

 private:
  CUTE_DEVICE void flush() {
    CUTE_NO_UNROLL
    while (written_ < 8 * Eights) write_two_rows();
  }

  CUTE_DEVICE void write_two_rows() {
    CUTE_UNROLL
    for (int eight = 0; eight < Eights; ++eight) {
      if (written_ == 8 * eight) stage(eight);
    }
    Corner at = moved<C>(corner_, C::Boxes::value(written_ / 8));
    CUTE_UNROLL
    for (int i = 0; i < 2; i += 32 / Lanes) write_row(at, written_ % 8 + i + threadIdx.x % 32 / Lanes);
    written_ += 2;
  }

  // A thread's pairs alternate between two eights of rows. A last copy that is short of columns repeats some.
  CUTE_DEVICE void stage(int eight) {
    auto pair = [&](int vector) { return pairs_[eight / 2 * 2 * Vectors + 2 * (vector % Vectors) + eight % 2]; };
    __syncwarp();
    CUTE_UNROLL
    for (int i = 0; 4 * i < Vectors; ++i) {
      auto& row = *reinterpret_cast<uint128_t*>(tCsC(buffer_, i));
      SM90_U32x4_STSM_N::copy(pair(4 * i), pair(4 * i + 1), pair(4 * i + 2), pair(4 * i + 3), row);
    }
    __syncwarp();
  }

  CUTE_DEVICE void write_row(Corner at, int row) const {
    auto from = [&](unsigned col) { return buffer_ + typename C::Swizzle{}(col / 64 * 512 + row * 64 + col % 64); };
    Element* to = c_.row(at.item, at.row + row) + at.col;
    int width = at.row + row < c_.rows ? cute::max(0, cute::min(C::Width, c_.cols - at.col)) : 0;
    int head = cute::min(width, int(-uintptr_t(to) / 2 % 8)), body = (width - head) & ~7;
    int lane = threadIdx.x % Lanes, col = cute::min(8 * lane, C::Width - 8), end = lane < head ? lane : lane + body;

    uint128_t low = load_vector<8>(from(col)), high = load_vector<8>(from(cute::min(col + 8, C::Width - 8)));
    if (end < width) store_vector(load_vector<1>(from(end)), to + end);
    if (8 * lane < body) store_vector(shifted(low, high, head), to + head + col);
  }

  Matrix<Element> const& c_;
  Element* buffer_;  // (64 columns, 8 rows, next 64 columns)
  SharedView<typename C::FromRegisters, typename C::Swizzle> tCsC;
  uint32_t pairs_[Eights * Vectors] = {};
  Corner corner_ = {};
  unsigned written_ = 8 * Eights;
};

// Element by element from registers, where a warp's rows are too short to gain by staging.
template <class C, class Element>
class DirectStore {
 public:
  template <class Arguments>
  CUTE_DEVICE DirectStore(Arguments const& args, Element*) : c_(args.operands.c) {}

  CUTE_DEVICE void take(float const* tCrC, Corner corner) { store_direct<C>(tCrC, c_, corner); }
  CUTE_DEVICE void step() {}
  CUTE_DEVICE void finish() {}

 private:
  Matrix<Element> const& c_;
};

}  // namespace cute_gemm
