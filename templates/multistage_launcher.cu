#include "launcher.hpp"

cudaError_t cute_gemm::launch(Operands<Element> const& operands, cudaStream_t stream) {
  constexpr int SharedBytes = Config::Stages * (Config::TileM + Config::TileN) * Config::TileK * sizeof(Element);
  Launcher launcher(gemm, Config::Threads, SharedBytes, 1, false, stream);
  return launcher.run(launcher.resident(tile_count(operands.c)), operands);
}
