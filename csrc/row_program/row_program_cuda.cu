// row_program on CUDA: all steps in one launch.
//
// Threads: a block takes one row, with its file in shared memory, and a barrier follows each step.
// A thread takes an element of a step, or a column of a product, so a warp reads a matrix's rows
// coalesced. A warp takes each sum, and the first warp finds the largest values.
//
// Precision: float32 without tensor cores, and every sum in a fixed order.
//
// Limits: a file beyond the device's shared memory moves to global memory. The host cannot see the
// steps without waiting, so a step that is out of range makes every output NaN.
#include "common/launch.cuh"
#include "common/warp.cuh"
#include "row_program/row_program.h"

namespace avoid {
namespace {

constexpr int kThreads = 256;

// Each round finds the value that comes next, with ties in the order of their positions.
AVOID_INLINE void largest(const float* values, int length, int count, float* out) {
  float last = __builtin_huge_valf(), nans = 0.0f;
  int last_at = -1;
  AVOID_KEEP_LOOP
  for (int rank = 0; rank < count; ++rank) {
    float best = -__builtin_huge_valf();
    int best_at = length;
    const auto consider = [&](float value, int at) {
      if (value > best || (value == best && at < best_at)) best = value, best_at = at;
    };
    for (int at = threadIdx.x; at < length; at += kWarp) {
      const float value = values[at];
      if (value != value) nans = value;
      if (value < last || (value == last && at > last_at)) consider(value, at);
    }
    AVOID_UNROLL
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      const float value = from_partner(best, distance);
      consider(value, from_partner(best_at, distance));
    }
    nans = warp_sum(nans);
    last = best, last_at = best_at;
    if (threadIdx.x == 0) out[rank] = best + nans;
  }
}

AVOID_INLINE float product(const float* row, const float* matrix, int length, int count,
                           int column) {
  const int strip = column / kStrip * kStrip, left = (count + kLine - 1) / kLine * kLine - strip;
  const int width = left < kStrip ? left : kStrip;
  const float* next = matrix + int64_t{strip} * length + column - strip;
  float sum = 0.0f;
  _Pragma("unroll 16") for (int k = 0; k < length; ++k, next += width) sum += row[k] * *next;
  return sum;
}

AVOID_INLINE void run_step(const Step step, const float* constants, float* file) {
  const float *const first = operand(step.first, file, constants), *const second =
                                                                       operand(step.second, file,
                                                                               constants);
  float* const out = file + step.out;
  const int thread = threadIdx.x;
  if (step.operation == Operation::kLargest) {
    if (thread < kWarp) largest(first, step.length, step.count, out);
  } else if (step.operation == Operation::kSum) {
    for (int i = thread / kWarp; i < step.count; i += kThreads / kWarp) {
      float sum = 0.0f;
      for (int at = thread % kWarp; at < step.length; at += kWarp)
        sum += first[i * step.length + at];
      sum = warp_sum(sum);
      if (thread % kWarp == 0) out[i] = sum;
    }
  } else {
    for (int i = thread; i < step.count; i += kThreads) {
      out[i] =
          step.operation == Operation::kProduct ? product(first, second, step.length, step.count, i)
          : step.operation == Operation::kGather ? gathered(first, second[i], step.length)
                                                 : elementwise(step.operation, first[i], second[i]);
    }
  }
}

template <bool OnChip>
__global__ void __launch_bounds__(kThreads)
    program_kernel(Overflow overflow, ProgramProblem problem) {
  float* const file = working_memory<OnChip>(overflow);
  for (int64_t row = blockIdx.x; row < problem.batch; row += gridDim.x) {
    float* next = file;
    AVOID_UNROLL
    for (int at = 0; at < kMostInputs; ++at) {  // those past the last have no width
      const ProgramInput input = problem.inputs[at];
      AVOID_KEEP_LOOP
      for (int i = threadIdx.x; i < input.width; i += kThreads)
        next[i] = input.data[row * input.row_stride + i];
      next += input.width;
    }
    __syncthreads();
    bool valid = true;
    for (int64_t at = 0; valid && at < problem.step_count; ++at) {
      const Step step = problem.steps[at];
      valid = is_valid(step, problem);
      if (valid) run_step(step, problem.constants, file);
      __syncthreads();
    }
    for (int i = threadIdx.x; i < problem.outputs; i += kThreads) {
      problem.result[row * problem.outputs + i] =
          valid ? file[problem.slots - problem.outputs + i] : NAN;
    }
    __syncthreads();
  }
}

Tensor row_program(const std::vector<Tensor>& inputs, const Tensor& steps, const Tensor& constants,
                   int64_t slots, int64_t outputs) {
  const ProgramCall call(inputs, steps, constants, slots, outputs);
  Launcher(steps).launch_with_memory(program_kernel<true>, program_kernel<false>,
                                     call.problem.batch, kThreads, slots, call.problem);
  return call.result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CUDA, library) {
  library.impl("row_program", TORCH_BOX(&row_program));
}

}  // namespace avoid
