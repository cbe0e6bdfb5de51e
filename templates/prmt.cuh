// Four of eight bytes, each named by four bits. Where the top bit is set, the byte's sign fills it instead,
// which __byte_perm does not allow.
#pragma once

#include <cute/config.hpp>

namespace cute_gemm {

CUTE_DEVICE unsigned prmt(unsigned low, unsigned high, unsigned selectors) {
  unsigned bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
  return bytes;
}

}  // namespace cute_gemm
