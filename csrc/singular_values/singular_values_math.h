// Singular values without vectors, and the rank that they imply.
//
// Householder reflections reduce a matrix to a bidiagonal one, and bisection then finds each value
// independently, in a fixed number of branch-free steps. Both work on the matrix itself: its Gram
// matrix in float32 would lose the small values, which decide the rank.
#pragma once

#include <math.h>

#include "common/real.h"

namespace avoid {

constexpr int kLongestSide = 256;

// Each channel of each image is one matrix, turned so that rows <= columns. Strides are in
// elements.
struct SpectrumProblem {
  const void* images;
  bool is_int16;
  int64_t batch, channels;
  int rows, columns;
  int64_t batch_stride, channel_stride, row_stride, column_stride;
};

namespace {

// I - scale v v^T maps x onto its first axis, where v is x with `shift` added to its first element.
struct Reflector {
  float shift, scale;
};

// Pixels are integers, so a vector this short is rounding noise. Reflecting it would only make
// smaller noise, and finally divide by zero.
constexpr float kNoiseSquaredNorm = 1e-14f;

AVOID_INLINE Reflector reflector(float first, float squared_norm) {
  if (squared_norm < kNoiseSquaredNorm) return {0.0f, 0.0f};
  const float norm = sqrtf(squared_norm);
  return {copysignf(norm, first), 1.0f / (squared_norm + norm * fabsf(first))};
}

// Bisection starts from the Frobenius norm, so the values are found to 2^-24 of it.
constexpr int kBisectionSteps = 23;

// The squared elements of a bidiagonal matrix, divided by their total.
struct Bidiagonal {
  const float *diagonal, *off_diagonal;
};

// A GPU divides in about ten instructions, and has a reciprocal within one ulp in a single one. The
// recurrence below forgives that ulp, and its pivots and their reciprocals are normal floats.
AVOID_INLINE Real over_pivot(Real value, Real pivot) {
#if defined(__CUDA_ARCH__)
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(pivot));
  return value * reciprocal;
#elif defined(__CUDACC__)
  return value * (1.0f / pivot);
#else
  return value / pivot;
#endif
}

// Finds Count values at once, one of each matrix, to overlap their divisions. `values` holds on
// entry how many values are smaller than the one wanted, and on return the value as a part of the
// Frobenius norm.
template <int Count>
AVOID_INLINE void bisect(const Bidiagonal* matrices, int size, Real (&values)[Count]) {
  Real lower[Count] = {};
  float width = 1.0f;
  for (int step = 0; step < kBisectionSteps; ++step) {
    width *= 0.5f;
    // The differential qd recurrence gives the pivots of B^T B - probe^2 to high relative accuracy,
    // and as many are negative as there are values below the probe.
    Real shift[Count], carry[Count], below[Count];
    AVOID_UNROLL
    for (int i = 0; i < Count; ++i) {
      carry[i] = shift[i] = -(lower[i] + width) * (lower[i] + width);
      below[i] = splat(0.0f);
    }
    for (int row = 0; row < size; ++row) {
      AVOID_UNROLL
      for (int i = 0; i < Count; ++i) {
        const Real pivot = (matrices[i].diagonal[row] + carry[i]) + 0x1p-110f;  // never zero
        below[i] += pivot < 0.0f ? splat(1.0f) : splat(0.0f);
        carry[i] = over_pivot(carry[i], pivot) * matrices[i].off_diagonal[row] + shift[i];
      }
    }
    AVOID_UNROLL
    for (int i = 0; i < Count; ++i) lower[i] += below[i] > values[i] ? splat(0.0f) : splat(width);
  }
  AVOID_UNROLL
  for (int i = 0; i < Count; ++i) values[i] = lower[i] > 0.0f ? lower[i] + 0.5f * width : lower[i];
}

// The smallest rank, from 1, at which the squared error summed over channels is within `budget`.
// `values` is one image's [channels, size], descending.
AVOID_INLINE int64_t smallest_rank(const float* values, int64_t channels, int size, float budget) {
  float error = 0.0f;
  for (int rank = size; rank > 1; --rank) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float dropped = values[channel * size + rank - 1];
      error += dropped * dropped;
    }
    if (error > budget) return rank;
  }
  return 1;
}

}  // namespace
}  // namespace avoid
