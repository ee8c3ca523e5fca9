// Real for the CPU: a GCC/Clang vector as wide as the instruction set being compiled for.
// Include common/real.h instead.
#pragma once

#include <stdint.h>

#if AVOID_LANES >= 8
#include <immintrin.h>
#endif

#define AVOID_INLINE inline __attribute__((always_inline))
#define AVOID_UNROLL _Pragma("GCC unroll 32")

#ifndef AVOID_LANES
#define AVOID_LANES 4
#endif

namespace avoid {
namespace {

constexpr int kLanes = AVOID_LANES;

template <class Element>
struct Lanes {
  typedef Element Type __attribute__((vector_size(kLanes * sizeof(Element))));
};
using Real = Lanes<float>::Type;
using Bits = Lanes<uint32_t>::Type;
using Integers = Lanes<int32_t>::Type;

template <class Element>
AVOID_INLINE typename Lanes<Element>::Type load(const Element* source) {
  typename Lanes<Element>::Type value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

template <class Element>
AVOID_INLINE void store(Element* target, typename Lanes<Element>::Type value) {
  __builtin_memcpy(target, &value, sizeof value);
}

// The first `count` floats, or all lanes if there are that many, and zeros after them.
AVOID_INLINE Real load_first(const float* source, int64_t count) {
  if (count >= kLanes) return load(source);
#if AVOID_LANES == 16
  return _mm512_maskz_loadu_ps(count > 0 ? (1 << count) - 1 : 0, source);
#else
  Real value{};
  for (int lane = 0; lane < count; ++lane) value[lane] = source[lane];
  return value;
#endif
}

AVOID_INLINE void store_first(float* target, Real value, int64_t count) {
  if (count >= kLanes) return store(target, value);
#if AVOID_LANES == 16
  _mm512_mask_storeu_ps(target, count > 0 ? (1 << count) - 1 : 0, value);
#else
  for (int lane = 0; lane < count; ++lane) target[lane] = value[lane];
#endif
}

AVOID_INLINE Real splat(float value) { return value - Real{}; }

AVOID_INLINE Real square_root(Real value) {
  for (int lane = 0; lane < kLanes; ++lane) value[lane] = __builtin_sqrtf(value[lane]);
  return value;
}

AVOID_INLINE Real absolute(Real value) { return (Real)((Bits)value & 0x7fffffffu); }

// Against a constant, GCC turns the plain form into a comparison and a blend.
#if AVOID_LANES == 16
AVOID_INLINE Real at_least(Real value, Real floor) { return _mm512_maskz_max_ps(-1, floor, value); }
AVOID_INLINE Real at_most(Real value, Real top) { return _mm512_maskz_min_ps(-1, top, value); }
#elif AVOID_LANES == 8
AVOID_INLINE Real at_least(Real value, Real floor) { return _mm256_max_ps(floor, value); }
AVOID_INLINE Real at_most(Real value, Real ceiling) { return _mm256_min_ps(ceiling, value); }
#else
AVOID_INLINE Real at_least(Real value, Real floor) { return value < floor ? floor : value; }
AVOID_INLINE Real at_most(Real value, Real ceiling) { return ceiling < value ? ceiling : value; }
#endif

// For |value| <= 87, to 2e-7 relative. NaN stays NaN.
AVOID_INLINE Real exponential(Real value) {
  // Adding this rounds to an integer and leaves it, with the exponent's bias, in the lowest bits.
  constexpr float kRounder = 0x1.8p23f + 127.0f;
  const Real shifted = value * 1.44269504f + kRounder;
  const Real r = value - (shifted - kRounder) * 0.693147181f;
  // Minimax fit of exp(r) for |r| <= log(2) / 2.
  const Real high = (0.00829030814f * r + 0.0418979644f) * r + 0.166676365f;
  const Real series = ((high * r + 0.499991493f) * r + 0.999999707f) * r + 1.0f;
  return series * (Real)((Bits)shifted << 23);
}

// For normal positive floats, to 2e-7 relative. NaN stays NaN.
AVOID_INLINE Real logarithm(Real value) {
  constexpr uint32_t kRootHalf = 0x3f3504f3u;
  const Integers exponent = (Integers)((Bits)value - kRootHalf) >> 23;
  const Real mantissa = (Real)((Bits)value - ((Bits)exponent << 23));
  const Real r = (mantissa - 1.0f) / (mantissa + 1.0f);
  const Real square = r * r;
  // Minimax fit of 2 atanh(r) / r for a mantissa between sqrt(1/2) and sqrt(2).
  const Real series =
      ((0.298713623f * square + 0.399775595f) * square + 0.666667762f) * square + 2.0f;
  return __builtin_convertvector(exponent, Real) * 0.693147181f + r * series + (value - value);
}

}  // namespace
}  // namespace avoid
