// From accumulators to a C whose rows start anywhere, which TMA cannot write. The config `C` has:
//   Width, Pitch    the columns that a warp holds, and those of its buffer: padded, as a swizzle costs instructions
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
      : c_(args.operands.c), stride_(c_.stride), buffer_(staging + threadIdx.x / 32 * 8 * C::Pitch) {}

  // If Deferred, the rounded tile waits in registers, and is written while the next is multiplied.
  CUTE_DEVICE void take(float const* tCrC, Corner corner) {
    finish();
    corner = moved<C>(corner, C::Boxes::thread() + threadIdx.x % 32 / Lanes * C::Cols);
    to_ = c_.row(corner.item, corner.row) + corner.col, written_ = 0;
    rows_left_ = c_.rows - corner.row, width_ = cute::max(0, cute::min(C::Width, c_.cols - corner.col));
    CUTE_UNROLL
    for (int eight = 0; eight < Eights; ++eight) {
      CUTE_UNROLL  // a thread's pairs alternate between two eights of rows
      for (int v = 0; v < Vectors; ++v) {
        pairs_[eight][v] = pack<C, Element, 2>(tCrC, (eight / 2 * Vectors + v) * 2 + eight % 2);
      }
      if constexpr (!C::Deferred) {
        stage(eight);
        CUTE_NO_UNROLL
        for (int i = 0; i < 4; ++i) write_two_rows();
      }
    }
  }

  // Two rows only. Stores hold up a warp once they queue, and it has MMAs to start.
  CUTE_DEVICE void step() {
    if (!C::Deferred || written_ == 8 * Eights) return;
    CUTE_UNROLL
    for (int eight = 0; eight < Eights; ++eight) {
      if (written_ == 8 * eight) stage(eight);
    }
    write_two_rows();
  }

  CUTE_DEVICE void finish() {
    CUTE_NO_UNROLL
    while (C::Deferred && written_ < 8 * Eights) step();
  }

 private:
  CUTE_DEVICE void write_two_rows() {
    // Shared memory is slow to answer under wgmma, so every load comes before the first store.
    constexpr int Passes = Lanes / 16;
    int lane = threadIdx.x % Lanes, col = cute::min(8 * lane, C::Width - 8), head[Passes], body[Passes], end[Passes];
    Element const* from = buffer_ + (written_ % 8 + threadIdx.x % 32 / Lanes) * C::Pitch;
    uint128_t low[Passes], high[Passes];
    uint16_t single[Passes];
    CUTE_UNROLL
    for (int i = 0; i < Passes; ++i, from += C::Pitch) {
      low[i] = load_vector<8>(from + col), high[i] = load_vector<8>(from + col + 8);
      head[i] = cute::min(width_, int(-unsigned(uintptr_t(to_ + i * stride_)) / 2 % 8));
      body[i] = (width_ - head[i]) & ~7, end[i] = lane < head[i] ? lane : lane + body[i];
      single[i] = load_vector<1>(from + cute::min(end[i], C::Width));
    }
    CUTE_UNROLL
    for (int i = 0; i < Passes; ++i) {
      uint128_t vector = shifted(low[i], high[i], head[i]);
      if (i < rows_left_ && 8 * lane < body[i]) store_vector(vector, to_ + i * stride_ + head[i] + col);
      if (i < rows_left_ && end[i] < width_) store_vector(single[i], to_ + i * stride_ + end[i]);
    }
    written_ += 2, move_down(2);
  }

  CUTE_DEVICE void move_down(int rows) { to_ += rows * stride_, rows_left_ -= rows; }

  // The last copy may overlap the one before.
  CUTE_DEVICE void stage(int eight) {
    if (eight > 0) move_down((C::Boxes::value(eight) - C::Boxes::value(eight - 1)) / C::Cols - 8);
    __syncwarp();
    CUTE_UNROLL
    for (int next = 0; next < Vectors; next += 4) {
      int vector = cute::min(next, Vectors - 4);
      uint32_t const* r = &pairs_[eight][vector];
      Element* row = buffer_ + C::FromRegisters::thread() + 8 * vector;
      SM90_U32x4_STSM_N::copy(r[0], r[1], r[2], r[3], *reinterpret_cast<uint128_t*>(row));
    }
    __syncwarp();
  }

  Matrix<Element> const& c_;
  int64_t stride_;
  Element* buffer_;  // (8, Pitch)
  uint32_t pairs_[Eights][Vectors] = {};
  Element* to_ = c_.data;  // this lane's next row
  int rows_left_ = 0, width_ = 0;
  unsigned written_ = 8 * Eights;
};

// Element by element from registers, where a warp's rows are too short to gain by staging.
template <class C, class Element>
class DirectStore {
 public:
  template <class Arguments>
  CUTE_DEVICE DirectStore(Arguments const& args, Element*) : c_(args.operands.c) {}

  CUTE_DEVICE void take(float const* tCrC, Corner corner) {
    float copies[C::FromRegisters::Count * C::FromRegisters::Width];
    CUTE_UNROLL  // with no arithmetic between the accumulators and guarded stores, ptxas serialises wgmma
    for (int i = 0; i < sizeof(copies) / sizeof(float); ++i) copies[i] = tCrC[i] + 0.0f;
    store_direct<C>(copies, c_, corner);
  }

  CUTE_DEVICE void step() {}
  CUTE_DEVICE void finish() {}

 private:
  Matrix<Element> const& c_;
};

}  // namespace cute_gemm
