// The float formats that the CPU kernels read and write. Arithmetic is always float32.
#pragma once

#include "common/real.h"

namespace avoid {
namespace {

struct Float32Storage {
  using Element = float;
  static AVOID_INLINE Real read(const Element* source) { return load(source); }
  static AVOID_INLINE void write(Element* target, Real value) { store(target, value); }
};

AVOID_INLINE Bits load_halves(const uint16_t* source) {
  return __builtin_convertvector(load(source), Bits);
}

AVOID_INLINE void store_halves(uint16_t* target, Bits bits) {
  store(target, __builtin_convertvector(bits, Lanes<uint16_t>::Type));
}

// Drops the lowest `count` bits, rounding to nearest and ties to even.
AVOID_INLINE Bits round_off(Bits bits, int count) {
  return (bits + ((1u << (count - 1)) - 1u) + ((bits >> count) & 1u)) >> count;
}

struct BFloat16Storage {
  using Element = uint16_t;
  static AVOID_INLINE Real read(const Element* source) { return (Real)(load_halves(source) << 16); }
  static AVOID_INLINE void write(Element* target, Real value) {
    store_halves(target, value == value ? round_off((Bits)value, 16) : Bits{} + 0x7fc0u);
  }
};

// For the operands of paired products alone: with 16 lanes it needs the bfloat16 instructions.
AVOID_INLINE void store_pairs(float* words, int64_t index, Real value) {
  uint16_t* const target = reinterpret_cast<uint16_t*>(words) + index;
#if AVOID_LANES == 16
  Lanes<uint16_t>::Type halves;
  asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(value));
  store(target, halves);
#else
  BFloat16Storage::write(target, value);
#endif
}

struct Float16Storage {
  using Element = uint16_t;
  static constexpr uint32_t kRebias = (127u - 15u) << 23;
  static constexpr float kSmallestNormal = 0x1p-14f;

  static AVOID_INLINE Real read(const Element* source) {
    const Bits half = load_halves(source);
    const Integers magnitude = (Integers)(half & 0x7fffu);
    const Bits normal = ((Bits)magnitude << 13) + kRebias;
    const Bits subnormal = (Bits)(__builtin_convertvector(magnitude, Real) * 0x1p-24f);
    const Bits finite = magnitude < 0x0400 ? subnormal : normal;
    return (Real)((magnitude < 0x7c00 ? finite : normal + kRebias) | (half & 0x8000u) << 16);
  }

  static AVOID_INLINE void write(Element* target, Real value) {
    const Real magnitude = at_most(absolute(value), splat(0x1p16f));  // 2^16 encodes as infinity
    const Bits normal = round_off((Bits)magnitude - kRebias, 13);
    // Floats just above 1/2 are spaced like subnormal halves, so the addition does the rounding.
    const Bits subnormal = (Bits)(magnitude + 0.5f) - (Bits)splat(0.5f);
    const Bits half = (magnitude < kSmallestNormal ? subnormal : normal);
    const Bits sign = ((Bits)value >> 16) & 0x8000u;
    store_halves(target, value == value ? half | sign : Bits{} + 0x7e00u);
  }
};

}  // namespace
}  // namespace avoid
