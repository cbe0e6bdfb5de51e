// Copies the operands that a kernel cannot read where they lie, all in one launch. Neither TMA nor
// cp.async takes rows that start off 16 bytes, so the copies get aligned rows that end in zeros.
#pragma once

#include "dependent_launch.cuh"
#include "operands.cuh"
#include "vectors.cuh"

namespace cute_gemm {

constexpr int PadThreads = 256, PadVectors = 4;  // a thread's

// A few adjacent lanes share a piece of a row, and take turns along it.
struct Padding {
  Matrix<uint16_t const> from;
  Matrix<uint16_t> to;
  int64_t col_stride;                  // of `from`
  Divisor lanes, across, down, inner;  // lanes a piece, pieces a row, rows an item, and inner items
  unsigned pieces, first_block;
};

struct Paddings {
  Padding each[3];
};

// Element by element: at a row's ends, so that nothing outside it is read, and where its elements lie apart.
CUTE_DEVICE uint128_t gather(uint16_t const* row, int col, int cols, int64_t col_stride) {
  uint16_t elements[8];
  CUTE_UNROLL
  for (int i = 0; i < 8; ++i) elements[i] = col + i < cols ? load_vector<1>(row + (col + i) * col_stride) : 0;
  uint128_t vector;
  memcpy(&vector, elements, 16);
  return vector;
}

extern "C" __global__ void __launch_bounds__(PadThreads) pad(__grid_constant__ Paddings const args) {
  Padding const& job = args.each[(blockIdx.x >= args.each[1].first_block) + (blockIdx.x >= args.each[2].first_block)];
  unsigned piece = (blockIdx.x - job.first_block) * (PadThreads / job.lanes) + threadIdx.x / job.lanes;
  unsigned row = piece / job.across;
  Item item = Item::at(row / job.down, job.inner);
  uint16_t const* from = job.from.row(item, row % job.down);
  uint16_t* to = job.to.row(item, row % job.down);
  int step = 8 * job.lanes.value, first = piece % job.across * PadVectors * step + threadIdx.x % job.lanes * 8;
  int cols = piece < job.pieces ? job.from.cols : 0, shift = uintptr_t(from) / 2 % 8;
  auto inland = [&](int col) { return job.col_stride == 1 && col >= shift && col - shift + 16 <= cols; };

  wait_for_previous_kernel();
  admit_next_kernel();
  uint128_t low[PadVectors] = {}, high[PadVectors] = {};
  CUTE_UNROLL
  for (int i = 0, col = first; i < PadVectors; ++i, col += step) {
    if (inland(col)) low[i] = load_vector<8>(from + col - shift), high[i] = load_vector<8>(from + col - shift + 8);
  }
  CUTE_UNROLL
  for (int i = 0, col = first; i < PadVectors; ++i, col += step) {
    if (col >= cols) return;
    store_vector(inland(col) ? shifted(low[i], high[i], shift) : gather(from, col, cols, job.col_stride), to + col);
  }
}

}  // namespace cute_gemm
