#include "launcher.hpp"

cudaError_t cute_gemm::launch(Operands<Element> operands, cudaStream_t stream) {
  constexpr int SharedBytes = Config::Stages * (Config::TileM + Config::TileN) * Config::TileK * sizeof(Element);
  if (!set_order(operands, Config::TileM, Config::TileN)) return cudaErrorInvalidValue;
  Launcher launcher(gemm, Config::Threads, SharedBytes, 1, false, stream);
  return launcher.run(launcher.resident(operands.order.count), operands);
}
