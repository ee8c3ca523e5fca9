// A row program: straight-line arithmetic that is applied to each row of a batch on its own.
//
// A row has a file of float slots, which starts with its inputs and ends with its outputs. Each
// step writes the next `count` slots from earlier ones and from constants. avoid_kernels/tracing.py
// makes the steps from a torch function, so an estimator's formula is written only there.
#pragma once

#include "common/product.h"
#include "common/real.h"

namespace avoid {

// In the order of `OPERATIONS` in avoid_kernels/row_program.py.
enum class Operation : int32_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMinimum,
  kMaximum,  // out[i] = first[i] . second[i]
  kRoot,
  kLog,
  kExp,      // out[i] = f(first[i])
  kGather,   // out[i] = first[second[i]], with second[i] < length
  kSum,      // out[i] = the sum of the i-th `length` values of first
  kLargest,  // the `count` largest of `length` values, descending
  kProduct,  // first[length] times a matrix [length, count], packed as in common/product.h
};

constexpr int32_t kConstant = 1 << 30;  // added to the address of a constant
constexpr int kMostLargest = 8, kMostInputs = 16;
constexpr int kSlack = kLine;  // floats after the slots and the constants, which vectors overrun

struct Step {
  Operation operation;
  int32_t out, count, first, second, length;
};

struct ProgramInput {
  const float* data;
  int64_t row_stride, width;
};

struct ProgramProblem {
  const Step* steps;
  const float* constants;
  float* result;
  int64_t batch, step_count, constant_count, slots, outputs;
  int input_count;
  ProgramInput inputs[kMostInputs];
};

namespace {

// Whether the step stays within the file and the constants.
AVOID_INLINE bool is_valid(const Step step, const ProgramProblem& problem) {
  const auto holds = [&](int64_t address, int64_t count) {
    if (address < kConstant) return address >= 0 && address + count <= step.out;
    return address - kConstant + count + kSlack <= problem.constant_count;
  };
  const int64_t count = step.count, length = step.length;
  if (count < 1 || length < 1 || step.out < 0 || step.out + count > problem.slots) return false;
  switch (step.operation) {
    case Operation::kGather:
      return holds(step.first, length) && holds(step.second, count);
    case Operation::kSum:
      return holds(step.first, count * length);
    case Operation::kLargest:
      return holds(step.first, length) && count <= kMostLargest && count <= length;
    case Operation::kProduct:
      return step.first < kConstant && holds(step.first, length) && step.second >= kConstant &&
             holds(step.second, length * ((count + kLine - 1) / kLine * kLine));
    default:
      return uint32_t(step.operation) <= uint32_t(Operation::kExp) && holds(step.first, count) &&
             holds(step.second, count);
  }
}

AVOID_INLINE const float* operand(int32_t address, const float* file, const float* constants) {
  return address < kConstant ? file + address : constants + (address - kConstant);
}

AVOID_INLINE float gathered(const float* values, float index, int length) {
  return values[index >= 0 && index < length ? static_cast<int>(index) : 0];
}

// NaN in gives NaN out, as in torch.
AVOID_INLINE Real elementwise(Operation operation, Real first, Real second) {
  constexpr float kLargestExponent = 87.0f, kSmallestNormal = 0x1p-126f;
  const Real infinity = splat(__builtin_huge_valf());
  switch (operation) {
    case Operation::kAdd:
      return first + second;
    case Operation::kSubtract:
      return first - second;
    case Operation::kMultiply:
      return first * second;
    case Operation::kDivide:
      return first / second;
    case Operation::kMinimum:
      return second == second ? at_most(first, second) : second;
    case Operation::kMaximum:
      return second == second ? at_least(first, second) : second;
    case Operation::kRoot:
      return square_root(first);
    case Operation::kLog: {
      const Real limit = first == 0.0f ? -infinity : square_root(first);  // NaN if negative
      const Real usual = logarithm(at_least(first, splat(kSmallestNormal)));
      return first > 0.0f ? (first < infinity ? usual : limit) : limit;
    }
    default:
      return first > kLargestExponent ? infinity : exponential(within(first, kLargestExponent));
  }
}

}  // namespace
}  // namespace avoid
