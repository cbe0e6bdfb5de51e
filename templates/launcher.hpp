// What the host's sides of exported kernels share. Each defines `launch`, for operands that are not empty.
#pragma once

#include <cuda_runtime.h>

namespace cute_gemm {

using Element = Config::Element;
cudaError_t launch(Operands<Element> operands, cudaStream_t stream);

// The launches of one kernel.
template <class Argument>
class Launcher {
 public:
  Launcher(void (*kernel)(Argument), int threads, int shared_bytes, unsigned cluster, bool dependent,
           cudaStream_t stream)
      : kernel_(kernel), config_{dim3(cluster), dim3(threads), size_t(shared_bytes), stream, attributes_, 0} {
    if (cluster > 1) add(cudaLaunchAttributeClusterDimension).clusterDim = {cluster, 1, 1};
    if (dependent) add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
    error_ = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    if (!error_ && cluster > 8) {
      error_ = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    }
  }

  // For persistent blocks: as many of `clusters` as the current device holds at once.
  unsigned resident(int64_t clusters) {
    int device = 0, sms = 1, count = 0;
    if (config_.gridDim.x > 1) {
      cudaLaunchConfig_t clustered = config_;
      clustered.numAttrs = 1;
      error_ || (error_ = cudaOccupancyMaxActiveClusters(&count, kernel_, &clustered));
    } else {
      error_ || (error_ = cudaGetDevice(&device)) ||
          (error_ = cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device)) ||
          (error_ = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel_, config_.blockDim.x,
                                                                  config_.dynamicSmemBytes));
    }
    return clusters < sms * count ? clusters : sms * count;
  }

  cudaError_t run(dim3 grid, Argument const& argument) {
    config_.gridDim = grid;
    return error_ ? error_ : cudaLaunchKernelEx(&config_, kernel_, argument);
  }

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    attributes_[config_.numAttrs].id = id;
    return attributes_[config_.numAttrs++].val;
  }

  void (*kernel_)(Argument);
  cudaLaunchAttribute attributes_[2];
  cudaLaunchConfig_t config_;
  cudaError_t error_;
};

// False if there are more tiles than it can count.
inline bool set_order(Operands<Element>& operands, unsigned rows, unsigned cols, unsigned band = 8) {
  unsigned down = ceil_div(operands.c.rows, rows), across = ceil_div(operands.c.cols, cols);
  if (uint64_t(down) * across > INT32_MAX) return false;
  band = band < down ? band : down;
  auto by = Divisor::of;
  operands.order = {down * across, rows, cols, down / band, by(down * across), by(1), by(band * across), by(band),
                    by((down - 1) % band + 1)};
  return true;
}

}  // namespace cute_gemm

// C (m x n) = A (m x k) * transpose(B (n x k)), all dense and row-major, on the current device.
// An operand whose config says Transposed is stored with k rows instead.
// Every stored row must be a multiple of 8 elements long, and the pointers multiples of 16.
extern "C" cudaError_t launch_gemm(void const* a, void const* b, void* c, int m, int n, int k, cudaStream_t stream) {
  using namespace cute_gemm;
  auto stored = [k](void const* data, int rows, bool transposed) {
    int cols = transposed ? rows : k;
    return Matrix<Element const>{static_cast<Element const*>(data), cols, transposed ? k : rows, cols};
  };
  Operands<Element> operands{stored(a, m, Config::A::Transposed), stored(b, n, Config::B::Transposed)};
  operands.c = {static_cast<Element*>(c), n, m, n}, operands.k = k;

  constexpr unsigned Most = (1u << 31) - (1u << 18);  // the tiles past an edge are counted in int32 too
  if (unsigned(m) > Most || unsigned(n) > Most || unsigned(k) > Most) return cudaErrorInvalidValue;
  if ((operands.a.cols | operands.b.cols | n) % 8) return cudaErrorInvalidValue;
  if ((uintptr_t(a) | uintptr_t(b) | uintptr_t(c)) % 16) return cudaErrorMisalignedAddress;
  if (m == 0 || n == 0) return cudaSuccess;
  if (k == 0) return cudaMemsetAsync(c, 0, sizeof(Element) * m * n, stream);
  return launch(operands, stream);
}
