// What an image's pixels say without any network: its texture, its outline and its levels.
//
// A colour image has the planes G, R - G and B - G. One image's statistics are, in order:
//
//   kBands a plane   the mean log magnitude of the cosine transform in rings of frequency, and of
//                    the 8 x 8 block transform in diagonal bands, where compression shows
//   kResiduals       what a median-edge predictor leaves of the first plane: flat and clipped areas
//   kOutline         the strength of each edge orientation in each cell of a grid
//   1 a plane        brightness
//   1 a plane        contrast
#pragma once

#include <math.h>

#include "common/real.h"

namespace avoid {

constexpr int kShortestStatisticsSide = 8, kLongestStatisticsSide = 256;
constexpr int kBlock = 8;  // JPEG's
constexpr int kRings = 6, kBands = kRings + 5, kResiduals = 3;
constexpr int kOrientations = 8, kCells = 6, kOutline = kOrientations * kCells * kCells;

// `images` is [batch, colours, height, width] and `statistics` [batch, features], both contiguous.
// The other members say where each part of an image's statistics starts.
struct StatisticsProblem {
  const uint8_t* images;
  float* statistics;
  int64_t batch;
  int colours, height, width;
  int residuals, outline, brightness, contrast, features;
};

namespace {

constexpr int kNoBand = -1;

// `pixel` points into an image's first channel, and `area` is the size of a channel.
AVOID_INLINE int plane_value(const uint8_t* pixel, int area, int colours, int plane) {
  if (colours == 1) return *pixel;
  return plane == 0 ? pixel[area] : pixel[plane == 1 ? 0 : 2 * area] - pixel[area];
}

// The rings start above zero, and at 1, 2, 4, 6 and 8 eighths of the highest frequency. Many
// coefficients lie exactly on an edge, so this is decided in integers.
AVOID_INLINE int ring_of(int row, int column, int height, int width) {
  if (row >= height || column >= width || row + column == 0) return kNoBand;
  const int64_t down = row * width, across = column * height, area = height * width;
  const int64_t radius = 64 * (down * down + across * across), unit = area * area;
  return (radius >= unit) + (radius >= 4 * unit) + (radius >= 16 * unit) + (radius >= 36 * unit) +
         (radius >= 64 * unit);
}

// Only whole blocks count.
AVOID_INLINE int block_band_of(int row, int column, int height, int width) {
  const int sum = row % kBlock + column % kBlock;
  if (row >= height - height % kBlock || column >= width - width % kBlock || !sum) return kNoBand;
  return kRings + (sum >= 3) + (sum >= 5) + (sum >= 7) + (sum >= 10);
}

// The orthonormal DCT-II of `size` points is this times cos(pi frequency (2 point + 1) / (2 size)).
AVOID_INLINE float cosine_scale(int frequency, int size) {
  return sqrtf((frequency ? 2.0f : 1.0f) / size);
}

// Rounding to grey levels alone gives coefficients of about 0.3.
constexpr float kLeastMagnitude = 0.3f;

AVOID_INLINE Real log_magnitude(Real coefficient) {
  return logarithm(absolute(coefficient) + kLeastMagnitude);
}

// log(1 + |pixel - prediction|), which is zero just where the prediction is exact.
AVOID_INLINE Real residual_size(Real pixel, Real left, Real above, Real corner) {
  const Real bounded = at_least(left + above - corner, at_most(left, above));
  return logarithm(1.0f + absolute(pixel - at_most(bounded, at_least(left, above))));
}

AVOID_INLINE void write_residuals(float mean, float variance, float exact_share, float* target) {
  const float exact = 0.01f + 0.98f * exact_share;
  target[0] = logf(mean + 0.01f);
  target[1] = logf(sqrtf(variance) + 0.01f);
  target[2] = logf(exact / (1.0f - exact));
}

AVOID_INLINE void write_levels(const StatisticsProblem& problem, int plane, float mean,
                               float variance, float* statistics) {
  statistics[problem.brightness + plane] = mean / 64.0f;
  statistics[problem.contrast + plane] = logf(1.0f + sqrtf(variance));
}

// A pixel votes sqrt(length) cos^8(angle) for each orientation, from the central differences of the
// channels' mean. That is smooth, so rounding cannot move a vote to another bin.
AVOID_INLINE void add_votes(Real across, Real down, Real (&votes)[kOrientations]) {
  constexpr float kNear = 0.923879533f, kHalf = 0.707106781f, kFar = 0.382683432f;
  constexpr float kCosines[] = {1.0f, kNear, kHalf, kFar, 0.0f, -kFar, -kHalf, -kNear};
  constexpr float kSines[] = {0.0f, kFar, kHalf, kNear, 1.0f, kNear, kHalf, kFar};
  const Real squared_length = across * across + down * down + 1.0f;
  const Real scale = exponential(logarithm(squared_length) * (1.0f / 32.0f - 0.5f));
  AVOID_UNROLL
  for (int orientation = 0; orientation < kOrientations; ++orientation) {
    const Real along = (kCosines[orientation] * across + kSines[orientation] * down) * scale;
    const Real square = along * along + 1e-9f;  // keeps the vote a normal float
    votes[orientation] += (square * square) * (square * square);
  }
}

// The pixels of one cell along a side. As in adaptive pooling, neighbours may share one.
struct Span {
  int begin, end;
};

AVOID_INLINE Span cell_span(int cell, int side) {
  return {cell * side / kCells, ((cell + 1) * side + kCells - 1) / kCells};
}

// `sums` holds an orientation's votes for each column, over the rows of a row of cells.
AVOID_INLINE void write_cell(const StatisticsProblem& problem, int orientation, int row, int column,
                             const float* sums, float* statistics) {
  const Span rows = cell_span(row, problem.height), columns = cell_span(column, problem.width);
  float sum = 0.0f;
  for (int at = columns.begin; at < columns.end; ++at) sum += sums[at];
  statistics[problem.outline + (orientation * kCells + row) * kCells + column] =
      sum / ((rows.end - rows.begin) * (columns.end - columns.begin));
}

}  // namespace
}  // namespace avoid
