// From accumulators to C by stmatrix and TMA. Each warp has its own buffers and issues its own stores,
// so no warp waits for another. TMA clips what lies outside C. The config `C` has, beside `Registers`:
//   FromRegisters        the rows that each lane names to stmatrix, in its warp's first buffer
//   Boxes                where in the tile of C each of a warp's boxes starts
//   Buffers, BoxSize     a warp's buffers, and the elements of one
#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90.hpp>

#include "epilogue.cuh"

namespace cute_gemm {

template <class C, class Element>
class BoxStore {
  using Stmatrix = typename C::Stmatrix;
  static constexpr int Boxes = C::Boxes::Count, Copies = C::FromRegisters::Count;
  static constexpr int Matrices = sizeof(typename Stmatrix::SRegisters) / sizeof(uint32_t), Pairs = Copies * Matrices;

 public:
  CUTE_DEVICE BoxStore(TmaDescriptor const& map, Element* staging) : map_(map), staging_(staging) {}

  // Rounds a tile's sums, which frees the accumulators. If Deferred, the rounded tile waits in registers,
  // to be stored box by box while the next is multiplied. Otherwise it is stored at once.
  CUTE_DEVICE void take(float const* tCrC, Corner corner) {
    flush();
    corner_ = {corner.row + int(C::Boxes::thread() / C::Cols), corner.col + int(C::Boxes::thread() % C::Cols)};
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
  CUTE_DEVICE void flush() {
    CUTE_UNROLL
    for (int box = 0; box < Boxes; ++box) {
      if (box >= stored_) store(box);
    }
  }

  CUTE_DEVICE void store(int box) {
    Element* buffer = staging_ + buffer_ * C::BoxSize;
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
    tma_store_fence();  // TMA reads through another proxy than stmatrix writes
    __syncwarp();

    if (elect_one_sync()) {  // the same lane each time
      int row = corner_.row + C::Boxes::value(box) / C::Cols, col = corner_.col + C::Boxes::value(box) % C::Cols;
      SM90_TMA_STORE_2D::copy(&map_, buffer + threadIdx.x / 32 * C::Buffers * C::BoxSize, col, row);
      tma_store_arrive();
    }
  }

  TmaDescriptor const& map_;
  Element* staging_;  // (BoxSize, Buffers, warp)
  SharedView<typename C::FromRegisters, typename C::Swizzle> tCsC;
  // Nothing reads these initial values. Without them, ptxas 13.0 takes the next tile's corner for the last one's.
  uint32_t pairs_[Boxes * Pairs] = {};
  Corner corner_ = {};
  int stored_ = Boxes;
  unsigned buffer_ = 0;
};

}  // namespace cute_gemm
