#include "launcher.hpp"

cudaError_t cute_gemm::launch(Operands<Element> const& operands, cudaStream_t stream) {
  if (tile_count(operands.c) > INT32_MAX) return cudaErrorInvalidValue;
  return Launcher(gemm, Config::Threads, SharedBytes, 1, Dependent, stream).run(tile_count(operands.c), operands);
}
