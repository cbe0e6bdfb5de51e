// A thread's share of a tile, from global to shared memory by cp.async.
#pragma once

#include <cute/arch/copy_sm80.hpp>

#include "partition.cuh"

namespace cute_gemm {

// Outside the matrix this reads nothing and writes zeros, which add nothing to a sum.
template <class Part, int Cols, class Element, class To>
CUTE_DEVICE void copy_async(GlobalView<Part, Cols, Element const> const& from, To const& to, Element* tile) {
  CUTE_UNROLL
  for (int v = 0; v < Part::Count; ++v) {
    auto& target = *reinterpret_cast<uint128_t*>(to(tile, v));
    SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint128_t>::copy(*reinterpret_cast<uint128_t const*>(from(v)), target,
                                                     from.contains(v));
  }
}

}  // namespace cute_gemm
