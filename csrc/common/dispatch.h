// Runs the CPU kernels in the widest instruction set that the processor has.
//
// Each <op>_lanes.cpp is compiled once per set and specialises its entry points on the number of
// float lanes: 4 (SSE2 or NEON), 8 (AVX2 with FMA) or 16 (AVX-512). Those files use no std::
// template, because the linker keeps one copy of each and might keep the AVX-512 one.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace avoid {

struct InstructionSet {
  std::string name;
  int lanes;
};

// Those that this processor can run, narrowest first.
inline std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets{{"baseline", 4}};
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", 8});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", 16});
  }
#endif
  return sets;
}

inline std::atomic<int> active_lanes{instruction_sets().back().lanes};

// Calls `kernel` with the active number of lanes as a compile-time constant.
template <class Kernel>
void with_lanes(const Kernel& kernel) {
#ifdef __x86_64__
  const int lanes = active_lanes;
  if (lanes == 16) return kernel(std::integral_constant<int, 16>{});
  if (lanes == 8) return kernel(std::integral_constant<int, 8>{});
#endif
  kernel(std::integral_constant<int, 4>{});
}

// Whether the active set multiplies pairs of bfloat16 numbers in one instruction.
inline bool has_paired_products() {
#ifdef __x86_64__
  return active_lanes == 16 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

// The same for a kernel that may use bfloat16. The 16-lane build has that instruction in it, and
// the narrower ones emulate it.
template <class Kernel>
void with_lanes(bool paired, const Kernel& kernel) {
#ifdef __x86_64__
  if (paired && active_lanes == 16 && !has_paired_products()) {
    return kernel(std::integral_constant<int, 8>{});
  }
#endif
  with_lanes(kernel);
}

// Uninitialised floats, aligned for the widest vector.
class Scratch {
 public:
  explicit Scratch(int64_t floats) : lines_(new Line[(floats + 15) / 16]) {}
  float* data() const { return reinterpret_cast<float*>(lines_.get()); }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::unique_ptr<Line[]> lines_;
};

}  // namespace avoid
