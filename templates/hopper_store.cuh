// From accumulators to C by stmatrix and TMA. Each warp has its own buffers and issues its own stores,
// so no warp waits for another. TMA clips what lies outside C. The config `C` has, beside `Registers`:
//   FromRegisters        the rows that each lane names to stmatrix, in its warp's first buffer
//   Boxes                where in the tile of C each of a warp's boxes starts
//   Across, Overlap      the boxes side by side, and the columns that the last shares with the one before
//   WarpStaging          the elements of shared memory that are a warp's own
//   Buffers              a warp's, each a box of BoxRows x BoxCols
#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90.hpp>

#include "epilogue.cuh"

namespace cute_gemm {

template <class C, class Element>
class BoxStore {
  using Stmatrix = typename C::Stmatrix;
  static constexpr int Boxes = C::Boxes::Count, Copies = C::FromRegisters::Count, BoxSize = C::BoxRows * C::BoxCols;
  static constexpr int Matrices = sizeof(typename Stmatrix::SRegisters) / sizeof(uint32_t), Pairs = Copies * Matrices;

 public:
  template <class Arguments>
  CUTE_DEVICE BoxStore(Arguments const& args, Element* staging)
      : map_(args.c_boxes), c_(args.operands.c), staging_(staging + threadIdx.x / 32 * C::WarpStaging) {}

  // Rounds a tile's sums, which frees the accumulators. If Deferred, the rounded tile waits in registers,
  // to be stored box by box while the next is multiplied. Otherwise it is stored at once.
  CUTE_DEVICE void take(float const* tCrC, Corner corner) {
    flush();
    corner_ = moved<C>(corner, C::Boxes::thread());
    CUTE_UNROLL
    for (int box = 0; box < Boxes; ++box) {
      CUTE_UNROLL
      for (int i = first_pair(box); i < first_pair(box) + Pairs; ++i) pairs_[i] = pack<C, Element, 2>(tCrC, i);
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
  // A thread holds a pair of every 4 columns.
  CUTE_DEVICE static int first_pair(int box) { return box * Pairs - (box + 1) / C::Across * C::Overlap / 4; }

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
      uint32_t const* r = &pairs_[first_pair(box) + i * Matrices];
      auto& row = *reinterpret_cast<uint128_t*>(tCsC(buffer, i));
      if constexpr (Matrices == 4) {
        Stmatrix::copy(r[0], r[1], r[2], r[3], row);
      } else {
        Stmatrix::copy(r[0], r[1], row);
      }
    }
    tma_store_fence();  // TMA reads through another proxy than stmatrix writes
    __syncwarp();

    Corner at = moved<C>(corner_, C::Boxes::value(box) - ((box + 1) % C::Across ? 0 : C::Overlap));
    if (elect_one_sync()) {  // the same lane each time
      bool inside = at.row < c_.rows && at.col < c_.cols;
      if (inside) SM90_TMA_STORE_4D::copy(&map_, buffer, at.col, at.row, at.item.inner, at.item.outer);
      tma_store_arrive();
    }
  }

  TmaDescriptor const& map_;
  Matrix<Element> const& c_;
  Element* staging_;  // (BoxSize, Buffers), this warp's
  SharedView<typename C::FromRegisters, typename C::Swizzle> tCsC;
  // Nothing reads these initial values. Without them, ptxas 13.0 takes the next tile's corner for the last one's.
  uint32_t pairs_[Boxes * Pairs] = {};
  Corner corner_ = {};
  int stored_ = Boxes;
  unsigned buffer_ = 0;
};

}  // namespace cute_gemm
