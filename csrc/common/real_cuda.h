// Real for one CUDA thread. Include common/real.h instead.
#pragma once

#include <cuda_runtime.h>

#define AVOID_INLINE __device__ __forceinline__
#define AVOID_UNROLL _Pragma("unroll")

namespace avoid {
namespace {

using Real = float;

AVOID_INLINE Real splat(float value) { return value; }
AVOID_INLINE Real absolute(Real value) { return fabsf(value); }
AVOID_INLINE Real exponential(Real value) { return expf(value); }
AVOID_INLINE Real logarithm(Real value) { return logf(value); }
AVOID_INLINE Real at_least(Real value, Real floor) { return value < floor ? floor : value; }
AVOID_INLINE Real at_most(Real value, Real ceiling) { return ceiling < value ? ceiling : value; }

}  // namespace
}  // namespace avoid
