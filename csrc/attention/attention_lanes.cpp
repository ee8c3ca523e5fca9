// attention for one instruction set. A block of queries meets all keys, and its scores stay in the
// second-level cache through the softmax. The weights are divided by their sum only at the end.
#include "attention/attention_lanes.h"

#include "common/shuffle.h"
#include "common/storage.h"

namespace avoid {
namespace {

// 2^value for value <= 0, to 1e-4: far within the rounding to bfloat16 that follows.
AVOID_INLINE Real rough_power(Real value) {
#if AVOID_LANES == 16
  const Real fraction =
      _mm512_maskz_reduce_ps(-1, value, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  const Real series =
      ((0.07711909f * fraction + 0.22756439f) * fraction + 0.69514614f) * fraction + 1.0f;
  return _mm512_maskz_scalef_ps(-1, series, value);
#else
  return exponential(value * 0.693147181f);
#endif
}

// Turns a row of scores into unnormalised weights in place, and returns their sum.
template <bool Paired>
float softmax(float* row, int64_t tokens, float scale) {
  const int64_t length = padded(tokens);
  for (int64_t at = tokens; at < length; ++at) row[at] = -3.0e38f;
  Real peaks[2] = {load(row), load(row + length - kLanes)};
  for (int64_t at = 0; at + 2 * kLanes <= length; at += 2 * kLanes) {
    peaks[0] = at_least(peaks[0], load(row + at));
    peaks[1] = at_least(peaks[1], load(row + at + kLanes));
  }
  const Real peak = lane_max(at_least(peaks[0], peaks[1]));
  Real sum{};
  for (int64_t at = 0; at < length; at += kLanes) {
    const Real gap = load(row + at) - peak;
    if constexpr (Paired) {
      const Real weight = rough_power(at_least(gap * (1.44269504f * scale), splat(-60.0f)));
      store_pairs(row, at, weight);
      sum += weight;
    } else {
      const Real weight = decay(gap * scale);
      store(row + at, weight);
      sum += weight;
    }
  }
  return lane_sum(sum)[0];
}

}  // namespace

template <>
void attend<kLanes>(const Head& head, int64_t first, float* scratch) {
  const int64_t rows = head.tokens - first < kQueryRows ? head.tokens - first : kQueryRows;
  const int64_t pitch = padded(head.tokens) | kLine;  // odd in lines, to use all cache sets
  Rows<const float> queries{head.queries + first * head.query_pitch, head.query_pitch};
  if (head.paired) {
    float* const pairs = scratch + kQueryRows * pitch;
    for (int64_t row = 0; row < rows; ++row) {
      to_pairs<kLanes>(queries.data + row * queries.pitch, head.size, pairs + row * head.size / 2);
    }
    queries = {pairs, head.size / 2};
  }
  multiply<kLanes>({.rows = rows,
                    .columns = padded(head.tokens),
                    .depth = head.size >> head.paired,
                    .left = queries,
                    .right = head.keys,
                    .out = {scratch, pitch},
                    .paired = head.paired});
  const float scale = 1.0f / __builtin_sqrtf(head.size);
  float sums[kQueryRows];
  for (int64_t row = 0; row < rows; ++row) {
    sums[row] =
        (head.paired ? softmax<true> : softmax<false>)(scratch + row * pitch, head.tokens, scale);
  }
  float* const out = head.out + first * head.out_pitch;
  for (int64_t row = 0; row < rows;
       ++row) {  // these rows are far apart, and so are the next queries
    for (int64_t at = 0; at < head.size; at += kLine) {
      __builtin_prefetch(out + row * head.out_pitch + at, 1, 2);
      __builtin_prefetch(head.queries + (first + kQueryRows + row) * head.query_pitch + at, 0, 2);
    }
  }
  multiply<kLanes>({.rows = rows,
                    .columns = head.size,
                    .depth = (head.tokens + head.paired) >> head.paired,
                    .left = {scratch, pitch},
                    .right = head.values,
                    .out = {out, head.out_pitch},
                    .paired = head.paired});
  for (int64_t row = 0; row < rows; ++row) {
    float* const own = out + row * head.out_pitch;
    for (int64_t at = 0; at < head.size; at += kLanes)
      store(own + at, load(own + at) * (1.0f / sums[row]));
  }
}

}  // namespace avoid
