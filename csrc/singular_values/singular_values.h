// singular_values and rank_search: the checks and allocation that every device shares.
#pragma once

#include <algorithm>
#include <limits>

#include "common/tensor.h"
#include "singular_values/singular_values_math.h"

namespace avoid {

inline SpectrumProblem check_spectrum(const char* op, const Tensor& images) {
  const ScalarType type = images.scalar_type();
  AVOID_CHECK(images.dim() == 4 && (type == ScalarType::Byte || type == ScalarType::Short), op,
              ": images must be uint8 or int16 of shape [B, C, H, W], got ", describe(images));
  AVOID_CHECK(images.size(1) > 0, op, ": images have no channels: ", describe(images));
  const int short_axis = images.size(2) <= images.size(3) ? 2 : 3, long_axis = 5 - short_axis;
  AVOID_CHECK(images.size(short_axis) >= 1 && images.size(long_axis) <= kLongestSide, op,
              ": height and width must be from 1 to ", kLongestSide, ", got ", describe(images));
  return {images.const_data_ptr(),
          type == ScalarType::Short,
          images.size(0),
          images.size(1),
          static_cast<int>(images.size(short_axis)),
          static_cast<int>(images.size(long_axis)),
          images.stride(0),
          images.stride(1),
          images.stride(short_axis),
          images.stride(long_axis)};
}

inline Tensor allocate_values(const Tensor& images, const SpectrumProblem& problem) {
  return allocate(images, {problem.batch, problem.channels, problem.rows}, ScalarType::Float);
}

// An image's total squared error when its RMS error is `tolerance`.
inline float error_budget(const SpectrumProblem& problem, double tolerance) {
  AVOID_CHECK(tolerance >= 0, "rank_search: tolerance must be zero or more, got ", tolerance);
  const double budget = tolerance * tolerance * problem.channels * problem.rows * problem.columns;
  return static_cast<float>(std::min<double>(budget, std::numeric_limits<float>::max()));
}

}  // namespace avoid
