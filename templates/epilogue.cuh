// From accumulator registers to C. The config `C` has:
//   Aligned                whether the rows of C start and end on 16 bytes
//   Registers              (element, vector) -> the accumulator behind it
//   FromRegisters          where those vectors go: in the staging tile, or without one in the tile of C
//   FromShared, ToGlobal   the staging tile's rows, and their places in the tile of C, round after round
#pragma once

#include "addend.cuh"
#include "pairs.cuh"

namespace cute_gemm {

// The place at an offset in the row-major tile of C.
template <class C>
CUTE_DEVICE Corner moved(Corner corner, unsigned offset) {
  return {corner.row + int(offset / C::Cols), corner.col + int(offset % C::Cols), corner.item};
}

// The accumulators behind one vector, rounded to the output's type.
template <class C, class Element, int Width = C::FromRegisters::Width, class Accumulator>
CUTE_DEVICE auto pack(Accumulator const* tCrC, int vector) {
  cutlass::Array<Accumulator, Width> sums;
  CUTE_UNROLL
  for (int i = 0; i < Width; ++i) sums[i] = tCrC[typename C::Registers{}(vector * Width + i)];
  return rounded<Element>(sums);
}

// One of a thread's vectors, as far as it lies inside C.
template <class C, class Packed, class View>
CUTE_DEVICE void store_inside(Packed const& vector, View const& tCgC, int value) {
  if constexpr (C::Aligned) {
    if (tCgC.contains(value)) store_vector(vector, tCgC(value));
  } else {
    uint16_t elements[sizeof(Packed) / 2];
    memcpy(elements, &vector, sizeof(Packed));
    CUTE_UNROLL
    for (int i = 0; i < sizeof(Packed) / 2; ++i) {
      if (tCgC.contains(value, i)) store_vector(elements[i], tCgC(value) + i);
    }
  }
}

// Straight from registers. Worth it when the permutation gives a thread 16 adjacent bytes.
template <class C, class Element, class Accumulator>
CUTE_DEVICE void store_direct(Accumulator const* tCrC, Matrix<Element> const& c, Corner corner,
                              unsigned thread = threadIdx.x) {
  using Part = typename C::FromRegisters;
  GlobalView<Part, C::Cols, Element> tCgC(c, corner, thread);

  CUTE_UNROLL
  for (int v = 0; v < Part::Count; ++v) store_inside<C>(pack<C, Element>(tCrC, v), tCgC, v);
}

// Through shared memory, one permutation tile a round. The MMA leaves a thread with scraps of many
// rows; they are written as they lie, and read back as whole rows for coalesced stores.
template <class C, class Element, class Accumulator>
CUTE_DEVICE void store_staged(Accumulator const* tCrC, Element* sC, Matrix<Element> const& c, Corner corner) {
  using Scraps = typename C::FromRegisters;
  using Rows = typename C::FromShared;
  SharedView<Scraps, typename C::Swizzle> tCsC;
  SharedView<Rows, typename C::Swizzle> tRsC;
  GlobalView<typename C::ToGlobal, C::Cols, Element> tRgC(c, corner);

  CUTE_UNROLL
  for (int round = 0; round < C::ToGlobal::Count / Rows::Count; ++round) {
    CUTE_UNROLL
    for (int v = 0; v < Scraps::Count; ++v) {
      store_vector(pack<C, Element>(tCrC, round * Scraps::Count + v), tCsC(sC, v));
    }
    __syncthreads();  // a row holds scraps of other warps

    Vector<Element, Rows::Width> tRrC[Rows::Count];
    CUTE_UNROLL
    for (int v = 0; v < Rows::Count; ++v) tRrC[v] = load_vector<Rows::Width>(tRsC(sC, v));
    __syncthreads();  // the next round, or the next copy into the ring, may overwrite sC

    CUTE_UNROLL
    for (int v = 0; v < Rows::Count; ++v) store_inside<C>(tRrC[v], tRgC, round * Rows::Count + v);
  }
}

}  // namespace cute_gemm
