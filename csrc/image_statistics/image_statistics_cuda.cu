// image_statistics on CUDA.
//
// Threads: one kernel gives a block to each plane of an image, and another to each row of the
// outline's cells. A block has a thread for each column. Pixels are bytes and stay in the cache, so
// shared memory holds only one period of the cosines and eight rows of partial results: 17 KB at
// most.
//
// Precision: float32, with every sum in an order that depends on the image's shape alone.
#include "common/launch.cuh"
#include "common/warp.cuh"
#include "image_statistics/image_statistics.h"

namespace avoid {
namespace {

constexpr int kLongest = kLongestStatisticsSide;

// One plane of one image, as the block sees it.
struct Plane {
  const StatisticsProblem& problem;
  const uint8_t* image;
  int index;
  float* partial_sums;

  AVOID_INLINE float operator()(int row, int column) const {
    return plane_value(image + row * problem.width + column, problem.height * problem.width,
                       problem.colours, index);
  }

  AVOID_INLINE float sum(float value) const {
    value = block_sum(value, partial_sums);
    __syncthreads();
    return value;
  }

  // The mean of term(row, column) over the first `rows` and `columns`.
  template <class Term>
  AVOID_INLINE float average(int rows, int columns, Term term) const {
    const int column = threadIdx.x;
    float part = 0.0f;
    AVOID_KEEP_LOOP
    for (int row = 0; row < rows && column < columns; ++row) part += term(row, column);
    return sum(part) / (rows * columns);
  }
};

// A transform of `size` points, from cos(pi i / (2 size)) for i up to 4 size.
struct Wave {
  float* values;
  int size;

  AVOID_INLINE void fill() const {
    for (int i = threadIdx.x; i < 4 * size; i += blockDim.x) values[i] = cospif(0.5f * i / size);
  }

  // `phase` starts at `frequency`, which is less than twice the size.
  AVOID_INLINE float next(int frequency, int& phase) const {
    const float value = values[phase];
    phase += 2 * frequency;
    if (phase >= 4 * size) phase -= 4 * size;
    return value;
  }
};

template <int First, int End>
AVOID_INLINE void measure_bands(const Plane& plane, float mean, Wave down, Wave across,
                                float* half_done, float* target) {
  const int height = plane.problem.height, width = plane.problem.width, column = threadIdx.x;
  const int frequency = column % across.size, first_column = column - frequency;
  float sums[End - First] = {}, members[End - First] = {};
  for (int top = 0; top < height; top += kBlock) {
    const int lowest = top % down.size, first_row = top - lowest;
    if (first_row + down.size > height) break;
    if (column < width) {
      float rows[kBlock] = {};
      int phases[kBlock];
      AVOID_UNROLL
      for (int i = 0; i < kBlock; ++i) phases[i] = lowest + i;
      AVOID_KEEP_LOOP
      for (int row = first_row; row < first_row + down.size; ++row) {
        const float pixel = plane(row, column) - mean;
        AVOID_UNROLL
        for (int i = 0; i < kBlock; ++i) rows[i] += down.next(lowest + i, phases[i]) * pixel;
      }
      AVOID_UNROLL
      for (int i = 0; i < kBlock; ++i) {
        half_done[i * width + column] = rows[i] * cosine_scale(lowest + i, down.size);
      }
    }
    __syncthreads();
    if (first_column + across.size <= width) {
      float coefficients[kBlock] = {};
      AVOID_KEEP_LOOP
      for (int point = first_column, phase = frequency; point < first_column + across.size;
           ++point) {
        const float basis = across.next(frequency, phase);
        AVOID_UNROLL
        for (int i = 0; i < kBlock; ++i) coefficients[i] += half_done[i * width + point] * basis;
      }
      AVOID_UNROLL
      for (int i = 0; i < kBlock; ++i) {
        const float size = log_magnitude(coefficients[i] * cosine_scale(frequency, across.size));
        const int own = First == 0 ? ring_of(top + i, column, height, width)
                                   : block_band_of(top + i, column, height, width);
        AVOID_UNROLL
        for (int band = First; band < End; ++band) {
          sums[band - First] += band == own ? size : 0.0f;
          members[band - First] += band == own;
        }
      }
    }
    __syncthreads();
  }
  AVOID_UNROLL
  for (int band = First; band < End; ++band) {  // a tiny image has no lowest ring
    const float sum = plane.sum(sums[band - First]), count = plane.sum(members[band - First]);
    if (column == 0) target[band] = sum / at_least(count, 1.0f);
  }
}

AVOID_INLINE void measure_residuals(const Plane& plane, float* target) {
  const auto average = [&](auto of) {
    return plane.average(plane.problem.height - 1, plane.problem.width - 1, [&](int row, int at) {
      return of(residual_size(plane(row + 1, at + 1), plane(row + 1, at), plane(row, at + 1),
                              plane(row, at)));
    });
  };
  const float mean = average([](float size) { return size; });
  const float variance = average([&](float size) { return (size - mean) * (size - mean); });
  const float exact = average([](float size) { return size == 0.0f ? 1.0f : 0.0f; });
  if (threadIdx.x == 0) write_residuals(mean, variance, exact, target);
}

// Bounds that leave room for two of the widest blocks would spill registers.
__global__ void __launch_bounds__(kLongest, 1) texture_kernel(StatisticsProblem problem) {
  const int height = problem.height, width = problem.width;
  const Wave down{reinterpret_cast<float*>(shared_memory), height};
  const Wave across{down.values + 4 * height, width}, block{across.values + 4 * width, kBlock};
  float* const half_done = block.values + 4 * kBlock;
  down.fill();
  across.fill();
  block.fill();  // the sums below wait for these
  for (int64_t task = blockIdx.x; task < problem.batch * problem.colours; task += gridDim.x) {
    const int64_t image = task / problem.colours;
    const Plane plane{problem, problem.images + image * problem.colours * height * width,
                      static_cast<int>(task % problem.colours), half_done + kBlock * width};
    float* const statistics = problem.statistics + image * problem.features;
    const float mean = plane.average(height, width, plane);
    const float variance = plane.average(height, width, [&](int row, int column) {
      return (plane(row, column) - mean) * (plane(row, column) - mean);
    });
    if (threadIdx.x == 0) write_levels(problem, plane.index, mean, variance, statistics);
    if (plane.index == 0) measure_residuals(plane, statistics + problem.residuals);
    float* const bands = statistics + plane.index * kBands;
    measure_bands<0, kRings>(plane, mean, down, across, half_done, bands);
    measure_bands<kRings, kBands>(plane, mean, block, block, half_done, bands);
  }
}

__global__ void __launch_bounds__(kLongest, 2) outline_kernel(StatisticsProblem problem) {
  const int height = problem.height, width = problem.width, area = height * width;
  const int column = threadIdx.x;
  float* const sums = reinterpret_cast<float*>(shared_memory);
  for (int64_t task = blockIdx.x; task < problem.batch * kCells; task += gridDim.x) {
    const int64_t image = task / kCells;
    const int cell_row = task % kCells;
    const auto channel_sum = [&](int row, int at) {  // edges repeat
      const uint8_t* const pixel = problem.images + image * problem.colours * area +
                                   (row + (row < 0) - (row == height)) * width + at + (at < 0) -
                                   (at == width);
      return problem.colours == 1 ? pixel[0] : pixel[0] + pixel[area] + pixel[2 * area];
    };
    if (column < width) {
      const Span rows = cell_span(cell_row, height);
      const float share = 1.0f / problem.colours;
      float votes[kOrientations] = {};
      AVOID_KEEP_LOOP
      for (int row = rows.begin; row < rows.end; ++row) {
        add_votes((channel_sum(row, column + 1) - channel_sum(row, column - 1)) * share,
                  (channel_sum(row + 1, column) - channel_sum(row - 1, column)) * share, votes);
      }
      AVOID_UNROLL
      for (int i = 0; i < kOrientations; ++i) sums[i * width + column] = votes[i];
    }
    __syncthreads();
    for (int cell = column; cell < kOrientations * kCells; cell += blockDim.x) {
      write_cell(problem, cell / kCells, cell_row, cell % kCells, sums + cell / kCells * width,
                 problem.statistics + image * problem.features);
    }
    __syncthreads();
  }
}

Tensor image_statistics(const Tensor& images) {
  const StatisticsCall call(images);
  const StatisticsProblem& problem = call.problem;
  const Launcher launcher(images);
  const int threads = divide_up(problem.width, kWarp) * kWarp;
  const int waves = 4 * (problem.height + problem.width + kBlock);
  launcher.launch(texture_kernel, problem.batch * problem.colours, threads,
                  (waves + kBlock * problem.width + threads / kWarp) * sizeof(float), problem);
  launcher.launch(outline_kernel, problem.batch * kCells, threads,
                  kOrientations * problem.width * sizeof(float), problem);
  return call.result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CUDA, library) {
  library.impl("image_statistics", TORCH_BOX(&image_statistics));
}

}  // namespace avoid
