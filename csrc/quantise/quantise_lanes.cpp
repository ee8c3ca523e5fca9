// All that lies between a transformer's int8 products, a row at a time in the first-level cache.
#include "quantise/quantise_lanes.h"

#include "common/shuffle.h"

namespace avoid {
namespace {

// x Phi(x) to 3e-5, with the logit of Phi fitted by an odd polynomial.
AVOID_INLINE Real gelu(Real value) {
  const Real x = within(value, 7.0f), square = x * x;
  const Real logit = x * ((7.03033580e-4f * square - 7.40112920e-2f) * square - 1.59501577f);
  return value / (1.0f + exponential(logit));
}

template <int Distance = 1>
AVOID_INLINE Real mix_lanes(Real value) {
  const Integers lanes = __builtin_convertvector(lane_numbers(), Integers);
  value = partner<Distance>(value) + value * ((lanes & Distance) ? splat(-1.0f) : splat(1.0f));
  if constexpr (2 * Distance < kLanes) return mix_lanes<2 * Distance>(value);
  return value;
}

// The Walsh-Hadamard transform of kRotated values, unscaled. Returns their largest magnitude.
AVOID_INLINE Real rotate(const float* source, float* target) {
  constexpr int kVectors = kRotated / kLanes;
  Real block[kVectors], largest{};
  AVOID_UNROLL
  for (int i = 0; i < kVectors; ++i) block[i] = mix_lanes(load(source + i * kLanes));
  AVOID_UNROLL
  for (int stage = 0; stage < __builtin_ctz(kVectors); ++stage) {
    AVOID_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int other = i | 1 << stage;
      if (other == i) continue;
      const Real difference = block[i] - block[other];
      block[i] += block[other];
      block[other] = difference;
    }
  }
  AVOID_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    store(target + i * kLanes, block[i]);
    largest = at_least(largest, absolute(block[i]));
  }
  return largest;
}

// Asked for in one step, GCC would take the lanes one at a time.
AVOID_INLINE Lanes<int8_t>::Type lowest_bytes(Integers values) {
#if AVOID_LANES == 16
  return (Lanes<int8_t>::Type)_mm512_maskz_cvtepi32_epi8(-1, (__m512i)values);
#else
  return __builtin_convertvector(__builtin_convertvector(values, Lanes<int16_t>::Type),
                                 Lanes<int8_t>::Type);
#endif
}

void normalise(const RowStages& stages, const float* source, float* target) {
  const int64_t width = stages.width;
  Real mean{}, squares{};
  for (int64_t at = 0; at < width; at += kLanes) mean += load(source + at);
  mean = lane_sum(mean) / float(width);
  for (int64_t at = 0; at < width; at += kLanes) {
    squares += (load(source + at) - mean) * (load(source + at) - mean);
  }
  const float scale = 1.0f / __builtin_sqrtf(lane_sum(squares)[0] / width + stages.epsilon);
  for (int64_t at = 0; at < width; at += kLanes) {
    const Real standard = (load(source + at) - mean) * scale;
    store(target + at, standard * load(stages.norm_weight + at) + load(stages.norm_bias + at));
  }
}

}  // namespace

template <>
void run_stages<kLanes>(const RowStages& given, int64_t begin, int64_t end, float* scratch) {
  const RowStages stages = given;  // a copy, which no store can alias
  const int64_t width = stages.width;
  for (int64_t row = begin; row < end; ++row) {
    const float* source = stages.rows ? stages.rows + row * width : nullptr;
    if (stages.sums) {
      float* const target = stages.values ? stages.values + row * width : scratch;
      const float row_scale = stages.row_scales[row];
      for (int64_t at = 0; at < width; at += kLanes) {
        __builtin_prefetch(stages.sums + (row + 1) * width + at, 0, 2);
        const Real sum = __builtin_convertvector(load(stages.sums + row * width + at), Real);
        const Real value =
            sum * row_scale * load(stages.column_scales + at) + load(stages.bias + at);
        store(target + at, stages.gelu ? gelu(value) : source ? value + load(source + at) : value);
      }
      source = target;
    }
    if (!stages.levels) continue;
    if (stages.norm_weight) normalise(stages, source, scratch), source = scratch;
    Real largest{}, nans{};
    for (int64_t at = 0; at < width; at += kRotated) {
      largest = at_least(largest, rotate(source + at, scratch + at));
      nans += load(scratch + at) * 0.0f;
    }
    const float step = at_least(lane_max(largest) + nans, splat(1e-30f))[0] / 127;
    stages.scales[row] = step / __builtin_sqrtf(kRotated);
    for (int64_t at = 0; at < width; at += kLanes) {
      // Adding this rounds to an integer, and leaves it in the lowest bits.
      const Integers rounded = (Integers)(load(scratch + at) * (1.0f / step) + 0x1.8p23f);
      store(stages.levels + row * width + at, lowest_bytes(rounded));
    }
  }
}

}  // namespace avoid
