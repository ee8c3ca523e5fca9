// Real for one CUDA thread. Include common/real.h instead.
//
// These are the accurate functions, not the fast intrinsics: a narrow component of the likelihood
// magnifies the error of a coupling's tanh a thousand times.
#pragma once

#include <cuda_runtime.h>

#define AVOID_INLINE __device__ __forceinline__
#define AVOID_UNROLL _Pragma("unroll")
#define AVOID_KEEP_LOOP _Pragma("unroll 1")

namespace avoid {
namespace {

using Real = float;

AVOID_INLINE Real splat(float value) { return value; }
AVOID_INLINE Real absolute(Real value) { return fabsf(value); }
AVOID_INLINE Real square_root(Real value) { return sqrtf(value); }
AVOID_INLINE Real exponential(Real value) { return expf(value); }
AVOID_INLINE Real logarithm(Real value) { return logf(value); }
AVOID_INLINE Real at_least(Real value, Real floor) { return value < floor ? floor : value; }
AVOID_INLINE Real at_most(Real value, Real ceiling) { return ceiling < value ? ceiling : value; }

// One 16-byte load, from an address aligned to as many.
AVOID_INLINE float4 load_four(const float* source) {
  return *reinterpret_cast<const float4*>(source);
}

}  // namespace
}  // namespace avoid
