// Programmatic dependent launch: a kernel starts while the one before it in the stream still runs.
// Without the launch attribute, and before sm_90, the wait and the signal do nothing.
#pragma once

#include <cute/config.hpp>

namespace cute_gemm {

// Until this returns, the previous kernel may still write our operands, or read what we will overwrite.
// Only prefetches into L2 may come before it: all writes pass through the L2, so it never goes stale.
CUTE_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has called this or has ended.
CUTE_DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

CUTE_DEVICE void prefetch_into_l2(void const* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// A run of whole 16-byte vectors, by TMA where there is one.
CUTE_DEVICE void prefetch_into_l2(void const* address, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

}  // namespace cute_gemm
