#include <cudaTypedefs.h>

#include "launcher.hpp"

namespace cute_gemm {

// The runtime finds the driver's encoder, so that nothing need be linked against libcuda.
template <class Element>
bool encode(TmaDescriptor& map, Matrix<Element> const& matrix, Box const& size, unsigned span) {
  static void* encoder = nullptr;
  if (!encoder && cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encoder, 12000, 0)) return false;
  cuuint64_t shape[] = {cuuint64_t(matrix.cols), cuuint64_t(matrix.rows), 1, 1};
  cuuint64_t strides[] = {matrix.stride * sizeof(Element), 16, 16};
  cuuint32_t box[] = {size.cols, size.rows, 1, 1}, steps[] = {1, 1, 1, 1};
  auto swizzle = CUtensorMapSwizzle(bit_width(span / 16));  // none, 32, 64 or 128 bytes
  bool short_rows = strides[0] <= 1024 && strides[0] % 128 == 0;
  auto promotion = short_rows ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(encoder)(
             &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, (void*)matrix.data, shape, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

// For whole boxes, and for the one that holds the last rows.
bool encode(TmaDescriptor (&maps)[2], Matrix<Element const> const& matrix, Box const& box, bool transposed) {
  Box last = box;
  transposed ? last.cols = (matrix.cols - 1) % box.cols + 1 : last.rows = (matrix.rows - 1) % box.rows + 1;
  return encode(maps[0], matrix, box, box.cols) && encode(maps[1], matrix, last, box.cols);
}

cudaError_t launch(Operands<Element> operands, cudaStream_t stream) {
  constexpr int Size = Blocks.m * Blocks.n * Blocks.k, Quads = Config::TileM * Config::TileN / 4;
  Launcher launcher(gemm, Config::Threads, Config::SharedBytes, Size, Dependent, stream);

  Arguments<Element> args{};
  if (!set_order(operands, Config::TileM * Blocks.m, Config::TileN * Blocks.n, Band) ||
      !encode(args.a, operands.a, BoxA, Config::A::Transposed) ||
      !encode(args.b, operands.b, BoxB, Config::B::Transposed) ||
      !encode(args.c_boxes, operands.c, BoxC, BoxC.cols)) {
    return cudaErrorInvalidValue;
  }
  args.operands = operands, args.slices = Slices;
  args.cluster = {Divisor::of(Blocks.m), Divisor::of(Blocks.n), Divisor::of(Blocks.k), Divisor::of(Size)};
  args.prefetch = Prefetch, args.stream_b = StreamB, args.warm = Warm;
  args.k_tiles = ceil_div(operands.k, Config::TileK * Blocks.k * Slices);

  int64_t clusters = operands.order.count;
  if (Slices == 1) return launcher.run(Size * (Config::Split ? clusters : launcher.resident(clusters)), args);

  int64_t tiles = clusters * Blocks.m * Blocks.n;
  cudaError_t error = cudaMallocAsync(&args.operands.workspace, sizeof(Quad) * Quads * tiles * Slices, stream);
  if (error) return error;
  (error = launcher.run(dim3(Size * clusters, Slices), args)) ||
      (error = Launcher(finish, SliceThreads, 0, 1, Dependent, stream).run(dim3(tiles, Quads / SliceThreads), args));
  cudaFreeAsync(args.operands.workspace, stream);
  return error;
}

}  // namespace cute_gemm
