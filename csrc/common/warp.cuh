// Moves between the lanes of a warp. All 32 lanes must make each call together.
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

}  // namespace
}  // namespace avoid
