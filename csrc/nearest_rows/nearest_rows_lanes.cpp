// nearest_rows for one instruction set. A few points meet one strip of the bank at a time, and each
// column of the strips keeps its two best products, so no matrix of distances is ever written.
//
// With bfloat16 products, whatever comes within their rounding error of the best is measured again
// in float32: a column's best entry, or all of its entries if its second best is that near too.
#include "nearest_rows/nearest_rows_lanes.h"

#include "common/shuffle.h"

namespace avoid {
namespace {

// Each factor is off by at most 2^-8. The point's error is common to entries that lie close
// together.
constexpr float kRounding = 0x1p-7f;

AVOID_INLINE float dot(const float* first, const float* second, int64_t length) {
  Real sum{};
  for (int64_t at = 0; at < length; at += kLanes) {
    sum += load_first(first + at, length - at) * load_first(second + at, length - at);
  }
  return lane_sum(sum)[0];
}

struct alignas(64) Leaders {
  float best[kStrip], second[kStrip];
  int32_t strip[kStrip];  // the first entry of the best one's strip
};

int64_t choose(const SearchProblem& problem, const float* point, const Leaders& leaders) {
  int column = 0;
  for (int other = 1; other < kStrip; ++other) {
    if (leaders.best[other] > leaders.best[column]) column = other;
  }
  const int64_t size = problem.features;
  int64_t chosen = leaders.strip[column] + column;
  if (!problem.paired) return chosen;
  const float* const leader = problem.bank + chosen * size;
  const float lengths =
      __builtin_sqrtf(dot(point, point, size)) * __builtin_sqrtf(dot(leader, leader, size));
  const float floor = leaders.best[column] - kRounding * lengths;
  float best = -__builtin_inff();
  for (column = 0; column < kStrip; ++column) {
    if (!(leaders.best[column] >= floor)) continue;
    const bool all = leaders.second[column] >= floor;
    const int64_t first = (all ? 0 : leaders.strip[column]) + column;
    for (int64_t entry = first; entry < problem.entries && (all || entry == first);
         entry += kStrip) {
      const float closeness = dot(point, problem.bank + entry * size, size) + problem.halves[entry];
      if (closeness > best) best = closeness, chosen = entry;
    }
  }
  return chosen;
}

}  // namespace

template <>
void search_rows<kLanes>(const SearchProblem& problem, int64_t first, float* scratch) {
  const int64_t rows = problem.count - first < kSearchRows ? problem.count - first : kSearchRows;
  const float* const points = problem.points + first * problem.features;
  Rows<const float> left{points, problem.features};
  if (problem.paired) left = {scratch, padded(problem.features) / 2};
  Leaders leaders[kSearchRows];
  for (int64_t row = 0; row < rows; ++row) {
    if (problem.paired) {
      to_pairs<kLanes>(points + row * problem.features, problem.features,
                       scratch + row * left.pitch);
    }
    for (int column = 0; column < kStrip; ++column) {
      leaders[row].best[column] = leaders[row].second[column] = -__builtin_inff();
      leaders[row].strip[column] = 0;
    }
  }
  alignas(64) float closeness[kSearchRows][kStrip];
  for (int64_t strip = 0; strip < problem.entries; strip += kStrip) {
    const int64_t width =
        problem.entries - strip < kStrip ? padded(problem.entries - strip) : kStrip;
    multiply<kLanes>({.rows = rows,
                      .columns = width,
                      .depth = problem.words,
                      .left = left,
                      .right = problem.packed + strip * problem.words,
                      .out = {closeness[0], kStrip},
                      .bias = problem.halves + strip,
                      .paired = problem.paired});
    for (int64_t row = 0; row < rows; ++row) {
      Leaders& own = leaders[row];
      for (int at = 0; at < width; at += kLanes) {
        const Real value = load(closeness[row] + at), best = load(own.best + at);
        store(own.second + at, at_least(load(own.second + at), at_most(value, best)));
        store(own.strip + at, value > best ? Integers{} + int32_t(strip) : load(own.strip + at));
        store(own.best + at, at_least(best, value));
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    problem.nearest[first + row] = choose(problem, points + row * problem.features, leaders[row]);
  }
}

}  // namespace avoid
