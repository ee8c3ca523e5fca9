// Launches kernels on a tensor's device and torch's current stream, within the device's limits.
//
// Nothing here waits for the GPU, and memory comes from torch's allocator, so every op can be
// captured in a CUDA graph. A grid may have fewer blocks than were asked for: each kernel strides
// over its work by gridDim.x.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/stable/accelerator.h>

#include <algorithm>
#include <type_traits>

#include "common/real.h"
#include "common/tensor.h"

extern __shared__ float4 shared_memory[];

namespace avoid {
namespace {

// A block's working memory is in shared memory where it fits, and otherwise a slice of this buffer.
// A kernel is compiled for both, because a pointer that could be either is slower to follow.
struct Overflow {
  float* data;
  int64_t floats_per_block;
};

template <bool OnChip>
AVOID_INLINE float* working_memory(const Overflow& overflow) {
  if constexpr (OnChip) return reinterpret_cast<float*>(shared_memory);
  return overflow.data + blockIdx.x * overflow.floats_per_block;
}

__host__ __device__ constexpr int64_t divide_up(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

// Make one only after the op's checks: until then, `beside` may be a CPU tensor.
class Launcher {
 public:
  explicit Launcher(const Tensor& beside)
      : beside_(beside), device_(beside.get_device_index()), guard_(device_) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device_, &stream_));
  }

  int attribute(cudaDeviceAttr name) const {
    int value;
    check(cudaDeviceGetAttribute(&value, name, device_));
    return value;
  }

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, size_t shared_bytes,
              std::type_identity_t<Parameters>... arguments) const {
    if (blocks == 0) return;
    if (shared_bytes > kSharedBytesWithoutAsking) {
      // Always the most there is, or one host thread could lower it under another's launch.
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)));
    }
    cudaLaunchConfig_t configuration{};
    configuration.gridDim = dim3(std::min<int64_t>(blocks, attribute(cudaDevAttrMaxGridDimX)));
    configuration.blockDim = dim3(threads);
    configuration.dynamicSmemBytes = shared_bytes;
    configuration.stream = static_cast<cudaStream_t>(stream_);
    check(cudaLaunchKernelEx(&configuration, kernel, arguments...));
  }

  // Gives each block `floats` of working memory, a multiple of four if it is read as float4.
  template <class... Parameters>
  void launch_with_memory(void (*on_chip)(Overflow, Parameters...),
                          void (*off_chip)(Overflow, Parameters...), int64_t blocks, int threads,
                          int64_t floats, std::type_identity_t<Parameters>... arguments) const {
    const int64_t bytes = floats * sizeof(float);
    if (bytes <= attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)) {
      return launch(on_chip, blocks, threads, bytes, Overflow{}, arguments...);
    }
    blocks = std::min(blocks, divide_up(kOverflowBytes, bytes));
    // The allocator reuses a freed buffer only for later work on the same stream.
    const Tensor buffer = allocate(beside_, {blocks, floats}, ScalarType::Float);
    launch(off_chip, blocks, threads, 0, Overflow{buffer.mutable_data_ptr<float>(), floats},
           arguments...);
  }

 private:
  static constexpr size_t kSharedBytesWithoutAsking = 48 << 10;
  static constexpr int64_t kOverflowBytes = 64 << 20;

  // Not torch's check, which asks torch's CUDA runtime: this library links a runtime of its own.
  static void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    throw std::runtime_error(std::string("avoid_ext: CUDA error: ") + cudaGetErrorString(error));
  }

  Tensor beside_;
  int device_;
  torch::stable::accelerator::DeviceGuard guard_;
  void* stream_;
};

}  // namespace
}  // namespace avoid
