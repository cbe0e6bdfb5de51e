// Values that the compiler is to keep in a register, and not work out anew in every pass of a loop.
#pragma once

#include <cute/arch/util.hpp>

namespace cute_gemm {

using namespace cute;

// Lane 0's value, which the compiler then also knows to be uniform.
CUTE_DEVICE unsigned pinned(unsigned value) { return __shfl_sync(~0u, value, 0); }

// Each lane's own value.
CUTE_DEVICE unsigned pinned_in_lane(unsigned value) { return __shfl_sync(~0u, value, threadIdx.x); }

// The same for a pointer into shared memory.
template <class T>
CUTE_DEVICE T* pinned_in_lane(T* pointer) {
  return static_cast<T*>(__cvta_shared_to_generic(pinned_in_lane(cast_smem_ptr_to_uint(pointer))));
}

}  // namespace cute_gemm
