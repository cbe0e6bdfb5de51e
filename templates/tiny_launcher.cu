#include "launcher.hpp"

cudaError_t cute_gemm::launch(Operands<Element> operands, cudaStream_t stream) {
  if (!set_order(operands, Config::TileM, Config::TileN)) return cudaErrorInvalidValue;
  return Launcher(gemm, Config::Threads, SharedBytes, 1, Dependent, stream).run(operands.order.count, operands);
}
