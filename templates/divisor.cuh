// Division by a number that the host knows. The GPU has no instruction for it, and the few divisions
// between a kernel's start and its first load would cost half a microsecond.
#pragma once

#include <cute/config.hpp>
#include <cute/numeric/int.hpp>

namespace cute_gemm {

using namespace cute;

// Exact for numbers under 2^31.
struct Divisor {
  unsigned value, multiplier, shift;

  CUTE_HOST_DEVICE static Divisor of(unsigned value) {
    unsigned shift = 31;
    while (uint64_t(1) << (shift - 31) < value) ++shift;
    return {value, unsigned(((uint64_t(1) << shift) + value - 1) / value), shift};
  }

  CUTE_DEVICE friend unsigned operator/(unsigned n, Divisor d) { return uint64_t(n) * d.multiplier >> d.shift; }
  CUTE_DEVICE friend unsigned operator%(unsigned n, Divisor d) { return n - n / d * d.value; }
};

}  // namespace cute_gemm
