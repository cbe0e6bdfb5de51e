// Where K is split, each part leaves fp32 sums. They are added in the order of the parts, with no
// atomics, so a result is the same bit for bit from run to run.
//
// Parts travel as the MMA left them, in quads: four accumulators of one thread, in one 16-byte access.
// No layout is converted on the way. `C::FromRegisters` takes a quad's index where others take a thread's.
#pragma once

#include "epilogue.cuh"

namespace cute_gemm {

struct alignas(16) Quad {
  float sums[4];
};

// part(0) + part(1) + ..., with Batch loads in flight at a time.
template <int Batch, class Part>
CUTE_DEVICE Quad add_parts(int parts, Part const& part) {
  Quad total = {};
  for (int first = 0; first < parts; first += Batch) {
    Quad quads[Batch];
    CUTE_UNROLL
    for (int i = 0; i < Batch; ++i) quads[i] = part(cute::min(first + i, parts - 1));  // ptxas batches no guarded load
    CUTE_UNROLL
    for (int i = 0; i < 4 * Batch; ++i) total.sums[i % 4] += first + i / 4 < parts ? quads[i / 4].sums[i % 4] : 0;
  }
  return total;
}

// The sums of all parts, into C.
template <class C, class Element>
CUTE_DEVICE void store_total(Quad total, Operands<Element> const& args, Corner corner, int quad) {
  scale_and_add<C>(total.sums, args, corner, quad);
  activate<C>(total.sums);
  store_direct<C>(total.sums, args.c, corner, quad);
}

CUTE_DEVICE Quad quad_of(float const* sums) { return {sums[0], sums[1], sums[2], sums[3]}; }

}  // namespace cute_gemm
