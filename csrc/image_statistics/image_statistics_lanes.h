// The vectorised part of image_statistics.
#pragma once

#include "image_statistics/image_statistics_math.h"

namespace avoid {

// The scratch space is this many matrices. Each is square, with a side of whole vectors and blocks
// that leaves room for a border around the image.
constexpr int kStatisticsMatrices = 7;

constexpr int statistics_pitch(int height, int width) {
  return ((height > width ? height : width) + 15) / 16 * 16 + 16;
}

template <int Width>
void statistics_of_images(const StatisticsProblem& problem, int64_t begin, int64_t end,
                          float* scratch);

}  // namespace avoid
