// From accumulator registers to C. The config `C` has:
//   Registers              (element, vector) -> the accumulator behind it
//   FromRegisters          where those vectors go: in the staging tile, or without one in the tile of C
//   FromShared, ToGlobal   the staging tile's rows, and their places in the tile of C, round after round
#pragma once

#include <cute/arch/copy.hpp>
#include <cutlass/numeric_conversion.h>

#include "partition.cuh"
#include "tile_order.cuh"

namespace cute_gemm {

template <class Element, int Width>
using Vector = uint_bit_t<Width * sizeof_bits_v<Element>>;

// One instruction moves a whole vector.
template <int Width, class Element>
CUTE_DEVICE Vector<Element, Width> load_vector(Element const* from) {
  Vector<Element, Width> vector;
  UniversalCopy<decltype(vector)>::copy(*reinterpret_cast<decltype(vector) const*>(from), vector);
  return vector;
}

template <class Packed, class Element>
CUTE_DEVICE void store_vector(Packed const& vector, Element* to) {
  UniversalCopy<Packed>::copy(vector, *reinterpret_cast<Packed*>(to));
}

// The accumulators behind one vector, rounded to the output's type. Every family's results pass through
// here. The conversion compiles to nothing only when the sums already have that type.
template <class C, class Element, int Width = C::FromRegisters::Width, class Accumulator>
CUTE_DEVICE auto pack(Accumulator const* tCrC, int vector) {
  cutlass::Array<Accumulator, Width> sums;
  CUTE_UNROLL
  for (int i = 0; i < Width; ++i) sums[i] = tCrC[typename C::Registers{}(vector * Width + i)];

  Vector<Element, Width> packed;
  auto rounded = cutlass::NumericArrayConverter<Element, Accumulator, Width>{}(sums);
  memcpy(&packed, &rounded, sizeof(packed));
  return packed;
}

// Straight from registers. Worth it when the permutation gives a thread 16 adjacent bytes.
template <class C, class Element, class Accumulator>
CUTE_DEVICE void store_direct(Accumulator const* tCrC, Matrix<Element> const& c, Corner corner,
                              unsigned thread = threadIdx.x) {
  using Part = typename C::FromRegisters;
  GlobalView<Part, C::Cols, Element> tCgC(c, corner.row, corner.col, thread);

  CUTE_UNROLL
  for (int v = 0; v < Part::Count; ++v) {
    auto packed = pack<C, Element>(tCrC, v);
    if (tCgC.contains(v)) store_vector(packed, tCgC(v));
  }
}

// Through shared memory, one permutation tile a round. The MMA leaves a thread with scraps of many
// rows; they are written as they lie, and read back as whole rows for coalesced stores.
template <class C, class Element, class Accumulator>
CUTE_DEVICE void store_staged(Accumulator const* tCrC, Element* sC, Matrix<Element> const& c, Corner corner) {
  using Scraps = typename C::FromRegisters;
  using Rows = typename C::FromShared;
  SharedView<Scraps, typename C::Swizzle> tCsC;
  SharedView<Rows, typename C::Swizzle> tRsC;
  GlobalView<typename C::ToGlobal, C::Cols, Element> tRgC(c, corner.row, corner.col);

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
    for (int v = 0; v < Rows::Count; ++v) {
      int value = round * Rows::Count + v;
      if (tRgC.contains(value)) store_vector(tRrC[v], tRgC(value));
    }
  }
}

}  // namespace cute_gemm
