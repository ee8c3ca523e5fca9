// window_means for one instruction set: down the columns and then along the row, a lane to a
// column.
#include "window_means/window_means_lanes.h"

#include "common/shuffle.h"

namespace avoid {

template <>
void means_of_windows<kLanes>(const float* map, int height, int width, int window, float* scratch,
                              float* means, float* summary) {
  const int across = width - window + 1;
  const auto sum = [&](const float* first, int64_t stride, int count) {
    Real total{};
    for (int i = 0; i < window; ++i) total += load_first(first + i * stride, count);
    return total;
  };
  Real largest = splat(-__builtin_inff()), total{};
  for (int64_t y = 0; y + window <= height; ++y) {
    for (int x = 0; x < width; x += kLanes) {
      store_first(scratch + x, sum(map + y * width + x, width, width - x), width - x);
    }
    for (int x = 0; x < across; x += kLanes) {
      const Real mean = sum(scratch + x, 1, across - x) * (1.0f / window / window);
      store_first(means + y * across + x, mean, across - x);
      largest = lane_numbers() < splat(across - x) ? at_least(largest, mean) : largest;
    }
  }
  for (int64_t y = 0; y < height; ++y) {
    Real row{};
    for (int x = 0; x < width; x += kLanes) row += load_first(map + y * width + x, width - x);
    total += row;
  }
  summary[1] = lane_sum(total)[0] / height / width;
  summary[0] = summary[1] == summary[1] ? lane_max(largest)[0] : summary[1];
}

}  // namespace avoid
