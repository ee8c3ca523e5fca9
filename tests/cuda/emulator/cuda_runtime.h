// The part of CUDA that the kernels use, for g++: with this header, their sources compile unchanged
// and run on CPU tensors. cuda_runtime.cpp runs the threads.
#pragma once

// Before __CUDACC__ is defined, or these would ask for the rest of the toolkit.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#define __CUDACC__
#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

// Turns `extern __shared__ float4 shared_memory[]` into a pointer to an allocation of exactly the
// launch's size. There is no static shared memory.
#define __shared__
#define shared_memory (*block_memory)

struct alignas(8) float2 {
  float x, y;
};

struct alignas(16) float4 {
  float x, y, z, w;
};

// One axis only.
struct dim3 {
  unsigned x = 1;
  dim3() = default;
  explicit dim3(unsigned size) : x(size) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads(int line = __builtin_LINE());
uint64_t exchange_in_warp(unsigned mask, uint64_t bits, int distance);

template <class Number>
Number __shfl_xor_sync(unsigned mask, Number value, int distance) {
  using Bits = std::conditional_t<sizeof(Number) == 8, uint64_t, uint32_t>;
  return std::bit_cast<Number>(Bits(exchange_in_warp(mask, std::bit_cast<Bits>(value), distance)));
}

inline float cospif(float half_turns) { return std::cos(M_PI * half_turns); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
#define __logf logf  // glibc declares that name, and does not export it
using std::min;

using cudaError_t = const char*;  // what went wrong
using cudaStream_t = void*;
constexpr cudaError_t cudaSuccess = nullptr;
inline const char* cudaGetErrorString(cudaError_t error) { return error; }

// Each stands for its value on a tiny device, so that small inputs reach every path: sm_75's shared
// memory, and grids that have to stride.
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount = 2,
  cudaDevAttrMaxGridDimX = 3,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 64 << 10,
};

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int) {
  *value = name;
  return cudaSuccess;
}

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
cudaError_t allow_shared_memory(const void* kernel, int bytes);

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  return allow_shared_memory(reinterpret_cast<const void*>(kernel), bytes);
}

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

cudaError_t run_grid(const cudaLaunchConfig_t& launch, const void* kernel,
                     const std::function<void()>& body);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* launch, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return run_grid(*launch, reinterpret_cast<const void*>(kernel), [&] { kernel(arguments...); });
}
