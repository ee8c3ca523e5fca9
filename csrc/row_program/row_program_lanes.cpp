// row_program for one instruction set: a lane is an element of a step. A vector may overrun its
// step, into slots that only later steps write.
#include "row_program/row_program_lanes.h"

#include "common/shuffle.h"

namespace avoid {
namespace {

// Each lane sorts its own largest values, and then the lanes give theirs up in turn.
void largest(const float* values, int length, int count, float* out) {
  const Real lowest = splat(-__builtin_inff());
  Real best[kMostLargest], nans{};
  for (Real& row : best) row = lowest;
  for (int at = 0; at < length; at += kLanes) {
    Real value = lane_numbers() < splat(length - at) ? load(values + at) : lowest;
    nans = value == value ? nans : value;
    AVOID_UNROLL
    for (Real& row : best) {
      const Real lower = at_most(value, row);
      row = at_least(value, row);
      value = lower;
    }
  }
  nans = lane_sum(nans);
  for (int rank = 0; rank < count; ++rank) {
    const Real top = lane_max(best[0]);
    out[rank] = (top + nans)[0];
    const auto giver = lane_numbers() == lane_max(best[0] == top ? lane_numbers() : lowest);
    AVOID_UNROLL
    for (int row = 0; row < kMostLargest; ++row) {
      best[row] = giver ? (row + 1 < kMostLargest ? best[row + 1] : lowest) : best[row];
    }
  }
}

}  // namespace

template <>
void run_step<kLanes>(Step step, const float* constants, float* files, int64_t pitch,
                      int64_t rows) {
  for (float* file = files; file != files + rows * pitch; file += pitch) {
    const float *first = operand(step.first, file, constants), *const second = operand(
                                                                   step.second, file, constants);
    float* const out = file + step.out;
    if (step.operation == Operation::kGather) {
      for (int i = 0; i < step.count; ++i) out[i] = gathered(first, second[i], step.length);
    } else if (step.operation == Operation::kSum) {
      for (int i = 0; i < step.count; ++i, first += step.length) {
        Real sum{};
        for (int at = 0; at < step.length; at += kLanes) {
          sum += load_first(first + at, step.length - at);
        }
        out[i] = lane_sum(sum)[0];
      }
    } else if (step.operation == Operation::kLargest) {
      largest(first, step.length, step.count, out);
    } else {
      for (int i = 0; i < step.count; i += kLanes) {
        store(out + i, elementwise(step.operation, load(first + i), load(second + i)));
      }
    }
  }
}

}  // namespace avoid
