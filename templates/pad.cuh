// Copies the operands that a kernel cannot read where they lie, all in one launch. Neither TMA nor
// cp.async takes rows that start off 16 bytes, so the copies get aligned rows that end in zeros.
#pragma once

#include "dependent_launch.cuh"
#include "operands.cuh"
#include "vectors.cuh"

namespace cute_gemm {

struct Padding {
  Matrix<uint16_t const> from;
  Matrix<uint16_t> to;
  int64_t col_stride;  // of `from`
  Batch batch;
  uint64_t begin, end;  // its vectors, among those of all paddings
};

struct Paddings {
  Padding each[3];
};

// Nothing outside the row is read.
CUTE_DEVICE uint128_t gather(uint16_t const* row, int col, int cols, int64_t col_stride) {
  int shift = uintptr_t(row) / 2 % 8, first = col - shift;
  if (col_stride == 1 && first >= 0 && first + 16 <= cols) {
    return shifted(load_vector<8>(row + first), load_vector<8>(row + first + 8), shift);
  }
  uint16_t elements[8];
  CUTE_UNROLL
  for (int i = 0; i < 8; ++i) elements[i] = col + i < cols ? load_vector<1>(row + (col + i) * col_stride) : 0;
  uint128_t vector;
  memcpy(&vector, elements, 16);
  return vector;
}

constexpr int PadThreads = 256;

extern "C" __global__ void __launch_bounds__(PadThreads) pad(__grid_constant__ Paddings const args) {
  wait_for_previous_kernel();
  admit_next_kernel();
  for (uint64_t i = blockIdx.x * PadThreads + threadIdx.x; i < args.each[2].end; i += gridDim.x * PadThreads) {
    Padding const& padding = args.each[(i >= args.each[0].end) + (i >= args.each[1].end)];
    unsigned across = padding.to.cols / 8, down = padding.to.rows;
    uint64_t row = (i - padding.begin) / across;
    int col = (i - padding.begin - row * across) * 8;
    Item item = {};
    if (row >= down) item = padding.batch[row / down], row %= down;
    auto vector = gather(padding.from.row(item, row), col, padding.from.cols, padding.col_stride);
    store_vector(vector, padding.to.row(item, row) + col);
  }
}

}  // namespace cute_gemm
