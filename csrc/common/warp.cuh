// Moves and sums between the lanes of warps. All 32 lanes must make each call together.
#pragma once

#include "common/real.h"

namespace avoid {
namespace {

constexpr int kWarp = 32;

// The value held by the lane whose number differs from this one's in the bits of `distance`.
template <class Number>
AVOID_INLINE Number from_partner(Number value, int distance) {
  return __shfl_xor_sync(0xffffffffu, value, distance);
}

// The sum over all lanes, with the same bits in every lane.
template <class Number>
AVOID_INLINE Number warp_sum(Number value) {
  AVOID_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value += from_partner(value, distance);
  return value;
}

// The sum over the block, and a barrier. `partials` is in use until the next barrier.
AVOID_INLINE float block_sum(float value, float* partials) {
  value = warp_sum(value);
  if (threadIdx.x % kWarp == 0) partials[threadIdx.x / kWarp] = value;
  __syncthreads();
  float sum = 0.0f;
  AVOID_KEEP_LOOP
  for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) sum += partials[warp];
  return sum;
}

}  // namespace
}  // namespace avoid
