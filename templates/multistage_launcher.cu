// The host's side of an exported kernel. It follows the generated Config and entry point.
#include <cuda_runtime.h>

// C (m x n) = A (m x k) * transpose(B (n x k)), all dense and row-major, on the current device.
// n and k must be multiples of 8, and the pointers multiples of 16.
extern "C" cudaError_t launch_gemm(void const* a, void const* b, void* c, int m, int n, int k, cudaStream_t stream) {
  using namespace cute_gemm;
  using Element = Config::Element;
  constexpr int SharedBytes = Config::Stages * (Config::TileM + Config::TileN) * Config::TileK * sizeof(Element);

  if (m < 0 || n < 0 || k < 0 || n % 8 || k % 8) return cudaErrorInvalidValue;
  if ((uintptr_t(a) | uintptr_t(b) | uintptr_t(c)) % 16) return cudaErrorMisalignedAddress;
  if (m == 0 || n == 0) return cudaSuccess;

  int device, sms, blocks_per_sm;
  cudaError_t error;
  if ((error = cudaGetDevice(&device)) ||
      (error = cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device)) ||
      (error = cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, SharedBytes)) ||
      (error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_per_sm, gemm, Config::Threads, SharedBytes))) {
    return error;
  }

  // Blocks are persistent: as many as the device holds at once, each looping over tiles.
  int64_t tiles = ceil_div(int64_t(m), Config::TileM) * ceil_div(int64_t(n), Config::TileN);
  int blocks = tiles < sms * blocks_per_sm ? tiles : sms * blocks_per_sm;
  gemm<<<blocks, Config::Threads, SharedBytes, stream>>>({{static_cast<Element const*>(a), k, m, k},
                                                          {static_cast<Element const*>(b), k, n, k},
                                                          {static_cast<Element*>(c), n, m, n}});
  return cudaGetLastError();
}
