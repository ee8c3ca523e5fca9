// `Real` is the number type of the shared maths: one float in a CUDA thread, one SIMD register of
// floats on the CPU. Both definitions take arithmetic, comparisons and `?:` as they are, and supply
// splat, absolute, square_root, exponential, logarithm, at_least and at_most. Unlike fmax and fmin,
// the last two keep a NaN in their first argument.
//
// Everything built on Real has internal linkage. The CPU sources are compiled once per instruction
// set, and the linker must never swap one copy for another.
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#include "common/real_cuda.h"
#else
#include "common/real_lanes.h"
#endif

namespace avoid {
namespace {

AVOID_INLINE Real within(Real value, float limit) {
  return at_most(at_least(value, splat(-limit)), splat(limit));
}

AVOID_INLINE Real rectify(Real value) { return at_least(value, splat(0.0f)); }

// exp(-40) is lost beside 1, and a product of two such terms is still a normal float. Denormal
// floats are a hundred times slower on some processors.
constexpr float kNegligibleExponent = 40.0f;

// exp(-|value|), levelling off where it stops mattering.
AVOID_INLINE Real decay(Real value) {
  return exponential(-at_most(absolute(value), splat(kNegligibleExponent)));
}

AVOID_INLINE Real hyperbolic_tangent(Real value) {
  const Real power = exponential(within(-2.0f * value, kNegligibleExponent));
  return (1.0f - power) / (1.0f + power);
}

}  // namespace
}  // namespace avoid
