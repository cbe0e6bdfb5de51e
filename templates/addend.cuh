// sums = alpha * sums + beta * addend, in fp32 and before the only rounding. The config `C` has:
//   Kind, Sums   what is added, and where in the tile of C each pair of sums, or each sum, belongs
//   SameAddend   a vector of Sums -> the first with the same addend
#pragma once

#include "activation.cuh"
#include "dependent_launch.cuh"
#include "partition.cuh"
#include "vectors.cuh"

namespace cute_gemm {

enum class Addend { None, Row, Matrix };  // a bias is one Row for all

// Every family's sums pass through here. `fetch` gives the addend of a vector.
template <class C, class Element, class Accumulator, class Fetch>
CUTE_DEVICE void combine(Accumulator* tCrC, Operands<Element> const& args, Fetch fetch) {
  using Part = typename C::Sums;
  uint32_t bits[Part::Count];
  CUTE_UNROLL
  for (int v = 0; v < Part::Count; ++v) {
    int first = typename C::SameAddend{}(v);
    bits[v] = first < v ? bits[first] : fetch(v);
    CUTE_UNROLL
    for (int i = 0; i < Part::Width; ++i) {
      Accumulator& sum = tCrC[v * Part::Width + i];
      sum = Accumulator(fmaf(args.alpha, float(sum), args.beta * float(Element::bitcast(bits[v] >> 16 * i))));
    }
  }
}

template <class C, class Element, class Accumulator>
CUTE_DEVICE void scale_and_add(Accumulator* tCrC, Operands<Element> const& args, Corner corner,
                               unsigned thread = threadIdx.x) {
  if constexpr (C::Kind != Addend::None) {
    Matrix<Element const> addend = args.addend;
    if (C::Kind == Addend::Row) addend.stride = 0;
    GlobalView<typename C::Sums, C::Cols, Element const> tCgD(addend, corner, thread);
    combine<C>(tCrC, args, [&](int v) -> uint32_t {
      bool inside = C::Kind == Addend::Row ? tCgD.has_column(v) : tCgD.contains(v);
      return inside ? load_vector<C::Sums::Width>(tCgD(v)) : 0;
    });
  }
}

// A bias is needed when nothing is left to hide a load under, which costs most of a microsecond.
// Where a warp knows its columns from the start, its lanes load them then, a pair each in turn.
template <class C>
class EarlyBias {
 public:
  template <class Element>
  CUTE_DEVICE EarlyBias(Operands<Element> const& args, Corner corner) {
    if constexpr (C::Kind == Addend::Row) {
      CUTE_UNROLL
      for (int plane = 0; plane < Planes<C>; ++plane, ++corner.item.inner) {
        int col = corner.col + C::Sums::thread(threadIdx.x & ~31) % C::Cols + 2 * (threadIdx.x % 32);
        CUTE_UNROLL
        for (int i = 0; i < Pairs; ++i, col += 64) {
          pairs_[plane][i] = col < args.addend.cols ? load_vector<2>(args.addend.row(corner.item, 0) + col) : 0;
        }
      }
    }
  }

  template <class Element>
  CUTE_DEVICE void scale_and_add(float* tCrC, Operands<Element> const& args, Corner corner) const {
    if constexpr (C::Kind == Addend::Row) {
      unsigned own = C::Sums::thread(threadIdx.x % 32) % C::Cols;
      CUTE_UNROLL
      for (int plane = 0; plane < Planes<C>; ++plane) {
        combine<C>(tCrC + plane * Outputs<C>, args, [&](int v) {
          unsigned col = C::Sums::value(v) % C::Cols;
          return __shfl_sync(~0u, pairs_[plane][col / 64], (col % 64 + own) / 2) >> own % 2 * 16;
        });
      }
    } else {
      cute_gemm::scale_and_add<C>(tCrC, args, corner);
    }
  }

 private:
  static constexpr int Pairs = (C::Cols + 63) / 64;
  uint32_t pairs_[Planes<C>][Pairs];
};

// Elsewhere it is at least brought into L2.
template <class C, class Element>
CUTE_DEVICE void prefetch_bias(Operands<Element> const& args, Corner corner, int cols = C::Cols) {
  if constexpr (C::Kind == Addend::Row) {
    int col = threadIdx.x % 32 * 16;  // a sector a lane
    if (col < cols && corner.col + col < args.addend.cols) {
      prefetch_into_l2(args.addend.row(corner.item, 0) + corner.col + col);
    }
  }
}

}  // namespace cute_gemm
