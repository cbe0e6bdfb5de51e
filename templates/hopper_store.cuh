// From accumulators to C by stmatrix and TMA. Each warp has its own buffers and issues its own stores,
// so no warp waits for another. TMA clips what lies outside C. The config `C` has, beside `Registers`:
//   FromRegisters        the rows that each lane names to stmatrix, in its warp's first buffer
//   Boxes                where in the tile of C each of a warp's boxes starts
//   Buffers              a warp's, each a box of BoxRows x BoxCols
#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90.hpp>

#include "epilogue.cuh"

namespace cute_gemm {

// A warp writes a box where TMA cannot, since the rows of C start anywhere. Each row goes as whole
// vectors from its first 16-byte boundary on. What is left at its two ends goes element by element.
template <class C, class Element>
CUTE_DEVICE void store_unaligned(Element const* box, Matrix<Element> const& c, Corner corner) {
  constexpr int Cols = C::BoxCols, Vectors = Cols / 8;  // a row
  int width = cute::min(Cols, c.cols - corner.col), vector = threadIdx.x % Vectors;
#pragma unroll 2
  for (int row = threadIdx.x % 32 / Vectors; row < C::BoxRows; row += 32 / Vectors) {
    auto from = [&](int col) { return box + typename C::Swizzle{}(row * Cols + col); };
    uint128_t low = load_vector<8>(from(8 * vector)), high = load_vector<8>(from(8 * (vector + 1) % Cols));
    if (corner.row + row >= c.rows || width <= 0) continue;

    Element* to = c.row(corner.item, corner.row + row) + corner.col;
    int head = cute::min(width, int(-uintptr_t(to) / 2 % 8)), body = (width - head) & ~7;
    if (8 * vector < body) store_vector(shifted(low, high, head), to + head + 8 * vector);
    CUTE_NO_UNROLL
    for (int i = vector; i < width - body; i += Vectors) {
      int col = i < head ? i : i + body;
      store_vector(load_vector<1>(from(col)), to + col);
    }
  }
}

template <class C, class Element>
class BoxStore {
  using Stmatrix = typename C::Stmatrix;
  static constexpr int Boxes = C::Boxes::Count, Copies = C::FromRegisters::Count, BoxSize = C::BoxRows * C::BoxCols;
  static constexpr int Matrices = sizeof(typename Stmatrix::SRegisters) / sizeof(uint32_t), Pairs = Copies * Matrices;

 public:
  CUTE_DEVICE BoxStore(TmaDescriptor const& map, Matrix<Element> const& c, Element* staging)
      : map_(map), c_(c), staging_(staging) {}

  // Rounds a tile's sums, which frees the accumulators. If Deferred, the rounded tile waits in registers,
  // to be stored box by box while the next is multiplied. Otherwise it is stored at once.
  CUTE_DEVICE void take(float const* tCrC, Corner corner) {
    flush();
    corner_ = moved(corner, C::Boxes::thread());
    CUTE_UNROLL
    for (int box = 0; box < Boxes; ++box) {
      CUTE_UNROLL
      for (int i = box * Pairs; i < (box + 1) * Pairs; ++i) pairs_[i] = pack<C, Element, 2>(tCrC, i);
      if constexpr (!C::Deferred) store(box);
    }
    if constexpr (C::Deferred) stored_ = 0;
  }

  // Stores one waiting box. Registers take no run-time index, hence the unrolled search.
  CUTE_DEVICE void step() {
    if (stored_ == Boxes) return;
    CUTE_UNROLL
    for (int box = 0; box < Boxes; ++box) {
      if (box == stored_) store(box);
    }
    ++stored_;
  }

  CUTE_DEVICE void finish() {
    flush();
    tma_store_wait<0>();  // no store may outlive the block's shared memory
  }

 private:
  CUTE_DEVICE static Corner moved(Corner corner, unsigned offset) {
    return {corner.row + int(offset / C::Cols), corner.col + int(offset % C::Cols), corner.item};
  }

  CUTE_DEVICE void flush() {
    CUTE_UNROLL
    for (int box = 0; box < Boxes; ++box) {
      if (box >= stored_) store(box);
    }
  }

  CUTE_DEVICE void store(int box) {
    Element* buffer = staging_ + buffer_ * BoxSize;
    buffer_ = (buffer_ + 1) % C::Buffers;
    tma_store_wait<C::Buffers - 1>();  // the last store from this buffer has read it
    __syncwarp();

    CUTE_UNROLL
    for (int i = 0; i < Copies; ++i) {
      uint32_t const* r = &pairs_[(box * Copies + i) * Matrices];
      auto& row = *reinterpret_cast<uint128_t*>(tCsC(buffer, i));
      if constexpr (Matrices == 4) {
        Stmatrix::copy(r[0], r[1], r[2], r[3], row);
      } else {
        Stmatrix::copy(r[0], r[1], row);
      }
    }
    if constexpr (C::Aligned) tma_store_fence();  // TMA reads through another proxy than stmatrix writes
    __syncwarp();

    buffer += threadIdx.x / 32 * C::Buffers * BoxSize;
    Corner at = moved(corner_, C::Boxes::value(box));
    if constexpr (!C::Aligned) {
      store_unaligned<C>(buffer, c_, at);
    } else if (elect_one_sync()) {  // the same lane each time
      SM90_TMA_STORE_4D::copy(&map_, buffer, at.col, at.row, at.item.inner, at.item.outer);
      tma_store_arrive();
    }
  }

  TmaDescriptor const& map_;
  Matrix<Element> const& c_;
  Element* staging_;  // (BoxSize, Buffers, warp)
  SharedView<typename C::FromRegisters, typename C::Swizzle> tCsC;
  // Nothing reads these initial values. Without them, ptxas 13.0 takes the next tile's corner for the last one's.
  uint32_t pairs_[Boxes * Pairs] = {};
  Corner corner_ = {};
  int stored_ = Boxes;
  unsigned buffer_ = 0;
};

}  // namespace cute_gemm
