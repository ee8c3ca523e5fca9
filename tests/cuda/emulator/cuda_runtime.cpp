// Runs a grid on the CPU: one block at a time, and each of its threads as a fiber that runs until
// it reaches a barrier or a shuffle. Fibers switch far faster than the system's threads meet.
//
// This file is compiled without sanitizers. ThreadSanitizer is told that each fiber is a thread and
// that only __syncthreads orders them, so it reports a race whatever order they happened to run in.
// As on a GPU, a shuffle orders no memory.
#include "cuda_runtime.h"

#include <sanitizer/tsan_interface.h>
#include <ucontext.h>

#include <cstring>
#include <map>

#pragma weak __tsan_acquire
#pragma weak __tsan_release
#pragma weak __tsan_create_fiber
#pragma weak __tsan_get_current_fiber
#pragma weak __tsan_switch_to_fiber

dim3 threadIdx, blockIdx, blockDim, gridDim;
float4 shared_memory[];

namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024;
constexpr int kAtShuffle = -1, kAtEnd = -2;  // a thread at a barrier gives the barrier's line

struct Fiber {
  void* resume_point[5];
  void* sanitizer_state;
  bool started;
  int stop;
  unsigned barriers, shuffles;
  uint64_t offered[2];  // alternating, because a lane may offer again before its partner has taken
};

Fiber host, fibers[kMostThreads];
alignas(16) char stacks[kMostThreads][64 << 10];
const std::function<void()>* thread_body;
std::map<const void*, size_t> shared_allowance;
char block_start, block_end, barriers[2];  // addresses that ThreadSanitizer synchronises on
char current_stream;
int device_guards;

void release(void* address) { __tsan_release ? __tsan_release(address) : void(); }
void acquire(void* address) { __tsan_acquire ? __tsan_acquire(address) : void(); }

void run_thread();

// swapcontext would make a system call at every switch, and the sanitizers intercept longjmp.
[[gnu::noinline]] void enter(Fiber& fiber) {
  if (__tsan_switch_to_fiber) {
    __tsan_switch_to_fiber(fiber.sanitizer_state, __tsan_switch_to_fiber_no_sync);
  }
  if (fiber.started) __builtin_longjmp(fiber.resume_point, 1);
  fiber.started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[threadIdx.x];
  context.uc_stack.ss_size = sizeof stacks[0];
  makecontext(&context, run_thread, 0);
  setcontext(&context);
}

[[gnu::noinline]] void switch_fiber(Fiber& from, Fiber& to) {
  if (!__builtin_setjmp(from.resume_point)) enter(to);
}

void stop_at(int stop) {
  fibers[threadIdx.x].stop = stop;
  switch_fiber(fibers[threadIdx.x], host);
}

void run_thread() {
  acquire(&block_start);
  (*thread_body)();
  release(&block_end);
  stop_at(kAtEnd);
}

// Takes each warp in turn to the next barrier. Stricter than CUDA, in that no thread may leave
// while others wait.
cudaError_t run_block() {
  do {
    for (unsigned first = 0; first < blockDim.x; first += kWarp) {
      do {
        for (threadIdx.x = first; threadIdx.x < first + kWarp; ++threadIdx.x) {
          switch_fiber(host, fibers[threadIdx.x]);
          if (fibers[threadIdx.x].stop != fibers[first].stop) return "a warp's lanes diverged";
        }
      } while (fibers[first].stop == kAtShuffle);
      if (fibers[first].stop != fibers[0].stop) return "warps wait at different barriers";
    }
  } while (fibers[0].stop != kAtEnd);
  return cudaSuccess;
}

cudaError_t check_launch(const cudaLaunchConfig_t& launch, const void* kernel) {
  const unsigned blocks = launch.gridDim.x, threads = launch.blockDim.x;
  if (blocks < 1 || blocks > cudaDevAttrMaxGridDimX) return "invalid grid size";
  if (threads < 1 || threads > kMostThreads || threads % kWarp) return "invalid block size";
  if (launch.dynamicSmemBytes > shared_allowance.try_emplace(kernel, 48 << 10).first->second) {
    return "more shared memory than the kernel is allowed";
  }
  if (launch.stream != &current_stream) return "not on torch's current stream";
  return device_guards ? cudaSuccess : "no device guard";
}

}  // namespace

void __syncthreads(int line) {
  // Alternating, or a thread would acquire what another has since released for the next barrier.
  char* const barrier = &barriers[fibers[threadIdx.x].barriers++ % 2];
  release(barrier);
  stop_at(line);
  acquire(barrier);
}

uint64_t exchange_in_warp(unsigned mask, uint64_t bits, int distance) {
  if (mask != 0xffffffffu || unsigned(distance) >= kWarp) abort();
  const unsigned turn = fibers[threadIdx.x].shuffles++ % 2;
  fibers[threadIdx.x].offered[turn] = bits;
  stop_at(kAtShuffle);
  return fibers[threadIdx.x ^ distance].offered[turn];
}

cudaError_t allow_shared_memory(const void* kernel, int bytes) {
  if (bytes > cudaDevAttrMaxSharedMemoryPerBlockOptin) return "the device has less shared memory";
  shared_allowance[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t run_grid(const cudaLaunchConfig_t& launch, const void* kernel,
                     const std::function<void()>& body) {
  cudaError_t error = check_launch(launch, kernel);
  gridDim = launch.gridDim;
  blockDim = launch.blockDim;
  thread_body = &body;
  host.started = true;
  if (__tsan_get_current_fiber) host.sanitizer_state = __tsan_get_current_fiber();
  for (blockIdx.x = 0; !error && blockIdx.x < gridDim.x; ++blockIdx.x) {
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
      Fiber& fiber = fibers[thread];
      fiber = {.sanitizer_state = fiber.sanitizer_state};
      if (__tsan_create_fiber && !fiber.sanitizer_state) {
        fiber.sanitizer_state = __tsan_create_fiber(0);
      }
    }
    // Filled with NaN, so that reading what was never written shows in the result.
    void* const memory = memset(malloc(launch.dynamicSmemBytes), 0xff, launch.dynamicSmemBytes);
    block_memory = static_cast<decltype(block_memory)>(memory);
    release(&block_start);
    error = run_block();
    acquire(&block_end);
    free(memory);
  }
  return error;
}

// These take the place of libtorch's, which need a GPU.
AOTITorchError aoti_torch_create_device_guard(int32_t, DeviceGuardHandle* guard) {
  *guard = reinterpret_cast<DeviceGuardHandle>(&++device_guards);
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError aoti_torch_delete_device_guard(DeviceGuardHandle) {
  --device_guards;
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError aoti_torch_get_current_cuda_stream(int32_t, void** stream) {
  *stream = &current_stream;
  return AOTI_TORCH_SUCCESS;
}
