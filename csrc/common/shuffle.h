// Moves between the lanes of CPU vectors: sums, transposes and lane numbers.
#pragma once

#include "common/real.h"

#if AVOID_LANES == 4
#define AVOID_EACH_LANE(F) F(0), F(1), F(2), F(3)
#elif AVOID_LANES == 8
#define AVOID_EACH_LANE(F) F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7)
#else
#define AVOID_EACH_LANE(F)                                                                       \
  F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7), F(8), F(9), F(10), F(11), F(12), F(13), F(14), \
      F(15)
#endif

// Lane i of the result is lane F(i) of `first` followed by `second`.
#ifdef __clang__
#define AVOID_SHUFFLE(first, second, F) __builtin_shufflevector(first, second, AVOID_EACH_LANE(F))
#else
#define AVOID_SHUFFLE(first, second, F) \
  __builtin_shuffle(first, second, Integers{AVOID_EACH_LANE(F)})
#endif

namespace avoid {
namespace {

AVOID_INLINE Real lane_numbers() { return Real{AVOID_EACH_LANE(float)}; }

// Each lane gets the value of the lane whose number differs in the bit `Distance`.
template <int Distance>
AVOID_INLINE Real partner(Real value) {
#define AVOID_PARTNER(lane) (lane ^ Distance)
  return AVOID_SHUFFLE(value, value, AVOID_PARTNER);
#undef AVOID_PARTNER
}

// The sum of all lanes, in every lane.
template <int Distance = kLanes / 2>
AVOID_INLINE Real lane_sum(Real value) {
  value += partner<Distance>(value);
  if constexpr (Distance > 1) return lane_sum<Distance / 2>(value);
  return value;
}

// The largest of all lanes, in every lane.
template <int Distance = kLanes / 2>
AVOID_INLINE Real lane_max(Real value) {
  value = at_least(value, partner<Distance>(value));
  if constexpr (Distance > 1) return lane_max<Distance / 2>(value);
  return value;
}

// Transposes a square by swapping off-diagonal blocks of ever smaller size.
template <int Block = kLanes / 2>
AVOID_INLINE void transpose(Real (&rows)[kLanes]) {
#define AVOID_UPPER(lane) (lane & Block ? kLanes + lane - Block : lane)
#define AVOID_LOWER(lane) (lane & Block ? kLanes + lane : lane + Block)
  AVOID_UNROLL
  for (int row = 0; row < kLanes; ++row) {
    if (row & Block) continue;
    const Real upper = rows[row], lower = rows[row | Block];
    rows[row] = AVOID_SHUFFLE(upper, lower, AVOID_UPPER);
    rows[row | Block] = AVOID_SHUFFLE(upper, lower, AVOID_LOWER);
  }
#undef AVOID_UPPER
#undef AVOID_LOWER
  if constexpr (Block > 1) transpose<Block / 2>(rows);
}

}  // namespace
}  // namespace avoid
