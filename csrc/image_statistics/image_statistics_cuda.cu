// image_statistics on CUDA.
//
// Threads: a block has a thread for each column. It takes a strip of 32 rows of one plane, and each
// of its warps one 32 x 32 tile of the strip. Three kernels run in turn:
//
//   pixel_kernel     sums each tile's levels, residuals and 8 x 8 transforms; further blocks fill
//                    the tables that depend on the shape alone
//   ring_kernel      makes 32 rows of the plane's cosine transform, as two tiled matrix products
//   outline_kernel   takes a row of the outline's cells instead, and adds up the tiles' sums
//
// Precision: float32, with every sum in an order that depends on the image's shape alone. Levels
// and residuals are summed in integers within a tile, and tiles are added in float64.
//
// Limits: shared memory holds one strip, which is 36 KB at most.
#include "common/launch.cuh"
#include "common/warp.cuh"
#include "image_statistics/image_statistics.h"

namespace avoid {
namespace {

constexpr int kLongest = kLongestStatisticsSide;
constexpr int kTile = kWarp, kTileArea = kTile * kTile;
constexpr int kTilePitch = kTile + 4;  // an odd number of float4, so rows start in different banks
// A thread's part of a tile of a product. Three 16-byte loads feed 32 multiply-adds.
constexpr int kPartRows = 8, kPartColumns = 4;
using Part = float[kPartRows][kPartColumns];
// In this unit a residual size is an integer below 2^23.
constexpr float kResidualUnit = 0x1p-20f;

// What each tile adds to its plane's statistics. Doubles hold the integers among them well enough
// for a variance to be a difference of two means.
enum Sum {
  kMagnitudes = 0,
  kMembers = kBands,
  kLevels = 2 * kBands,
  kSquaredLevels,
  kResidualSizes,
  kSquaredResidualSizes,
  kExactPredictions,
  kSums
};
using TileSums = double[kSums];

struct Workspace {
  int strips, tiles_across;
  float *down, *across;  // each side's cosine basis: [tile of frequencies, point, kTile]
  uint32_t* ring_masks;  // [tile, ring, lane]: a bit for each element of the lane's Part
  TileSums* sums;        // [image, plane, tile]

  __host__ __device__ int tiles() const { return strips * tiles_across; }
  // The blocks that fill the tables. The bases get a block for each point.
  __host__ __device__ int table_blocks() const { return strips + (strips + tiles_across) * kTile; }
};

// One strip of one plane, as one warp sees it.
struct Strip {
  const uint8_t* image;
  TileSums* plane_sums;
  int plane, index, tile;

  AVOID_INLINE Strip(const StatisticsProblem& problem, const Workspace& work, int64_t task) {
    const int64_t planes_before = task / work.strips;
    image = problem.images +
            planes_before / problem.colours * problem.colours * problem.height * problem.width;
    plane_sums = work.sums + planes_before * work.tiles();
    plane = planes_before % problem.colours;
    index = task % work.strips;
    tile = index * work.tiles_across + threadIdx.x / kWarp;
  }

  // The last row and column repeat, so that no load waits on a branch.
  AVOID_INLINE int pixel(const StatisticsProblem& problem, int row, int column) const {
    const int at = min(row, problem.height - 1) * problem.width + min(column, problem.width - 1);
    return plane_value(image + at, problem.height * problem.width, problem.colours, plane);
  }
};

AVOID_INLINE int part_top() { return threadIdx.x % (kTile / kPartRows) * kPartRows; }
AVOID_INLINE int part_left() { return threadIdx.x % kWarp / (kTile / kPartRows) * kPartColumns; }

// log_magnitude by the hardware's logarithm, whose error of a few ulps is harmless in a mean.
AVOID_INLINE float quick_log_magnitude(float coefficient) {
  return __logf(fabsf(coefficient) + kLeastMagnitude);
}

template <class Number>
AVOID_INLINE void write_sum(Number value, double& target) {
  value = warp_sum(value);
  if (threadIdx.x % kWarp == 0) target = value;
}

// The basis is padded with zeros to whole tiles.
AVOID_INLINE void fill_basis(int point, int size, int tiles, float* basis) {
  AVOID_KEEP_LOOP
  for (int frequency = threadIdx.x; frequency < tiles * kTile; frequency += blockDim.x) {
    const int phase = frequency * (2 * point + 1) % (4 * size);
    const float value = cosine_scale(frequency, size) * cospif(0.5f * phase / size);
    basis[(frequency / kTile * tiles * kTile + point) * kTile + frequency % kTile] =
        frequency < size && point < size ? value : 0.0f;
  }
}

AVOID_INLINE void fill_tables(const StatisticsProblem& problem, const Workspace& work, int block) {
  const int row = block - work.strips, column = row - work.strips * kTile;
  if (column >= 0) return fill_basis(column, problem.width, work.tiles_across, work.across);
  if (row >= 0) return fill_basis(row, problem.height, work.strips, work.down);
  const int warp = threadIdx.x / kWarp;
  uint32_t masks[kRings] = {};
  AVOID_KEEP_LOOP
  for (int bit = 0; bit < kPartRows * kPartColumns; ++bit) {
    const int own =
        ring_of(block * kTile + part_top() + bit / kPartColumns,
                warp * kTile + part_left() + bit % kPartColumns, problem.height, problem.width);
    AVOID_UNROLL
    for (int ring = 0; ring < kRings; ++ring) masks[ring] |= uint32_t{ring == own} << bit;
  }
  uint32_t* const target = work.ring_masks + (block * work.tiles_across + warp) * kRings * kWarp;
  AVOID_UNROLL
  for (int ring = 0; ring < kRings; ++ring)
    target[ring * kWarp + threadIdx.x % kWarp] = masks[ring];
}

// One coefficient of the transform of eight points. Once unrolled, its basis is constants.
AVOID_INLINE float block_coefficient(const float (&points)[kBlock], int frequency) {
  constexpr float kHalfCosines[] = {0.353553391f, 0.490392640f, 0.461939766f, 0.415734806f,
                                    0.353553391f, 0.277785117f, 0.191341716f, 0.097545161f};
  float sum = 0.0f;
  AVOID_UNROLL
  for (int i = 0; i < kBlock / 2; ++i) {
    const int phase = frequency * (2 * i + 1) % 32, folded = phase > 16 ? 32 - phase : phase;
    const float basis = folded > 8 ? -kHalfCosines[16 - folded] : kHalfCosines[folded];
    const float mirrored = points[kBlock - 1 - i];
    sum += basis * (frequency % 2 ? points[i] - mirrored : points[i] + mirrored);
  }
  return sum;
}

// Sums the levels of this thread's column, and leaves its 8-point transforms in `tile`.
AVOID_INLINE void measure_columns(const StatisticsProblem& problem, const Strip& strip, float* tile,
                                  TileSums& sums) {
  const int column = threadIdx.x, lane = column % kWarp;
  int levels = 0, squares = 0;
  AVOID_KEEP_LOOP
  for (int top = 0; top < kTile; top += kBlock) {
    const int row = strip.index * kTile + top;
    // An offset changes no coefficient that counts, and without one a flat block rounds badly.
    const int offset = strip.pixel(problem, row, column - column % kBlock);
    float points[kBlock];
    AVOID_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      const int pixel = strip.pixel(problem, row + i, column);
      const int counted = row + i < problem.height && column < problem.width ? pixel : 0;
      levels += counted;
      squares += counted * counted;
      points[i] = pixel - offset;
    }
    AVOID_UNROLL
    for (int i = 0; i < kBlock; ++i)
      tile[(top + i) * kTilePitch + lane] = block_coefficient(points, i);
  }
  write_sum(levels, sums[kLevels]);
  write_sum(squares, sums[kSquaredLevels]);
}

// Finishes the 8 x 8 transforms, with a lane to each row of `tile`.
AVOID_INLINE void measure_blocks(const StatisticsProblem& problem, const Strip& strip,
                                 const float* tile, TileSums& sums) {
  const int lane = threadIdx.x % kWarp, left = threadIdx.x - lane;
  const int blocks = min(kTile, problem.width - left) / kBlock;
  float magnitudes[kBlock] = {};
  AVOID_KEEP_LOOP
  for (int block = 0; block < blocks; ++block) {
    const float* const source = tile + lane * kTilePitch + block * kBlock;
    const float4 a = load_four(source), b = load_four(source + 4);
    const float points[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
    AVOID_UNROLL
    for (int i = 0; i < kBlock; ++i)
      magnitudes[i] += quick_log_magnitude(block_coefficient(points, i));
  }
  int bands[kBlock];
  AVOID_UNROLL
  for (int i = 0; i < kBlock; ++i) {
    bands[i] = block_band_of(strip.index * kTile + lane, i, problem.height, kBlock);
  }
  AVOID_KEEP_LOOP
  for (int band = kRings; band < kBands; ++band) {
    float sum = 0.0f;
    int members = 0;
    AVOID_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      if (bands[i] != band) continue;
      sum += magnitudes[i];
      members += blocks;
    }
    write_sum(sum, sums[kMagnitudes + band]);
    write_sum(members, sums[kMembers + band]);
  }
}

AVOID_INLINE void measure_residuals(const StatisticsProblem& problem, const Strip& strip,
                                    TileSums& sums) {
  const int column = threadIdx.x, top = strip.index * kTile;
  const int end = column + 1 < problem.width ? min(top + kTile, problem.height - 1) : top;
  float corner = strip.pixel(problem, top, column), above = strip.pixel(problem, top, column + 1);
  int64_t total = 0, squares = 0;
  int exact = 0;
  AVOID_KEEP_LOOP
  for (int row = top + 1; row <= end; ++row) {
    const float left = strip.pixel(problem, row, column);
    const float pixel = strip.pixel(problem, row, column + 1);
    const int size = residual_size(pixel, left, above, corner) * (1.0f / kResidualUnit);
    total += size;
    squares += int64_t{size} * size;
    exact += size == 0;
    corner = left;
    above = pixel;
  }
  write_sum(total, sums[kResidualSizes]);
  write_sum(squares, sums[kSquaredResidualSizes]);
  write_sum(exact, sums[kExactPredictions]);
}

__global__ void __launch_bounds__(kLongest, 3)
    pixel_kernel(StatisticsProblem problem, Workspace work) {
  float* const tile =
      reinterpret_cast<float*>(shared_memory) + threadIdx.x / kWarp * kTile * kTilePitch;
  const int64_t tasks = work.table_blocks() + problem.batch * problem.colours * work.strips;
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    if (task < work.table_blocks()) {
      fill_tables(problem, work, task);
      continue;
    }
    const Strip strip(problem, work, task - work.table_blocks());
    TileSums& sums = strip.plane_sums[strip.tile];
    if (strip.plane == 0) measure_residuals(problem, strip, sums);
    measure_columns(problem, strip, tile, sums);
    __syncthreads();
    measure_blocks(problem, strip, tile, sums);
    __syncthreads();
  }
}

// Adds this thread's part of rows^T columns. Both are [depth, kTile], padded with zeros to a depth
// of whole fours.
AVOID_INLINE void multiply(const float* rows, const float* columns, int depth, Part& part) {
  rows += part_top();
  columns += part_left();
  AVOID_KEEP_LOOP
  for (; depth > 0; depth -= 4, rows += 4 * kTile, columns += 4 * kTile) {
    AVOID_UNROLL
    for (int step = 0; step < 4; ++step) {
      const float4 a = load_four(rows + step * kTile), b = load_four(rows + step * kTile + 4);
      const float4 c = load_four(columns + step * kTile);
      const float down[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w},
                  across[] = {c.x, c.y, c.z, c.w};
      AVOID_UNROLL
      for (int i = 0; i < kPartRows; ++i) {
        AVOID_UNROLL
        for (int j = 0; j < kPartColumns; ++j) part[i][j] += down[i] * across[j];
      }
    }
  }
}

AVOID_INLINE void measure_rings(const Part& coefficients, const uint32_t* masks, TileSums& sums) {
  float magnitudes[kPartRows * kPartColumns];
  AVOID_UNROLL
  for (int bit = 0; bit < kPartRows * kPartColumns; ++bit) {
    magnitudes[bit] = quick_log_magnitude(coefficients[bit / kPartColumns][bit % kPartColumns]);
  }
  AVOID_KEEP_LOOP
  for (int ring = 0; ring < kRings; ++ring) {
    const uint32_t mask = masks[ring * kWarp + threadIdx.x % kWarp];
    float sum = 0.0f;
    AVOID_UNROLL
    for (int bit = 0; bit < kPartRows * kPartColumns; ++bit) {
      if (mask & 1u << bit) sum += magnitudes[bit];
    }
    write_sum(sum, sums[kMagnitudes + ring]);
    write_sum(__popc(mask), sums[kMembers + ring]);
  }
}

__global__ void __launch_bounds__(kLongest, 2)
    ring_kernel(StatisticsProblem problem, Workspace work) {
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  float* const tiles = reinterpret_cast<float*>(shared_memory);
  float* const tile = tiles + warp * kTileArea;
  const int64_t tasks = problem.batch * problem.colours * work.strips;
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const Strip strip(problem, work, task);
    // Taking the mean out changes no coefficient that counts, and makes the others round less.
    int levels = 0;
    AVOID_KEEP_LOOP
    for (int i = lane; i < work.tiles(); i += kWarp) levels += int(strip.plane_sums[i][kLevels]);
    const int mean = warp_sum(levels) / (problem.height * problem.width);

    Part half_done = {};
    for (int top = 0; top < problem.height; top += kTile) {
      AVOID_UNROLL
      for (int row = 0; row < kTile; ++row) {
        tile[row * kTile + lane] = strip.pixel(problem, top + row, threadIdx.x) - mean;
      }
      __syncthreads();
      multiply(work.down + (strip.index * work.strips * kTile + top) * kTile, tile,
               min(kTile, problem.height - top), half_done);
      __syncthreads();
    }
    AVOID_UNROLL
    for (int j = 0; j < kPartColumns; ++j) {  // transposed, because the columns are summed next
      float4* const target =
          reinterpret_cast<float4*>(tile + (part_left() + j) * kTile + part_top());
      target[0] = {half_done[0][j], half_done[1][j], half_done[2][j], half_done[3][j]};
      target[1] = {half_done[4][j], half_done[5][j], half_done[6][j], half_done[7][j]};
    }
    __syncthreads();
    Part coefficients = {};
    multiply(tiles, work.across + warp * work.tiles_across * kTileArea, problem.width,
             coefficients);
    measure_rings(coefficients, work.ring_masks + strip.tile * kRings * kWarp,
                  strip.plane_sums[strip.tile]);
    __syncthreads();
  }
}

// Adds up a plane's tiles, a thread to each sum, and writes its statistics. Has barriers.
AVOID_INLINE void add_tiles(const StatisticsProblem& problem, const Workspace& work, int64_t image,
                            int plane) {
  const TileSums* const tiles = work.sums + (image * problem.colours + plane) * work.tiles();
  float* const statistics = problem.statistics + image * problem.features;
  double* const totals = reinterpret_cast<double*>(shared_memory);
  const int thread = threadIdx.x;
  static_assert(kSums <= kWarp &&
                sizeof(TileSums) <= kOrientations * kShortestStatisticsSide * sizeof(float));
  if (thread < (plane == 0 ? kSums : kResidualSizes)) {
    double total = 0.0;
    for (int tile = 0; tile < work.tiles(); ++tile) total += tiles[tile][thread];
    const int border = thread >= kResidualSizes;
    const int count = (problem.height - border) * (problem.width - border);
    totals[thread] = thread < kLevels ? total : total / count;
  }
  __syncthreads();
  const auto variance = [&](Sum values, Sum squares) {
    return at_least(totals[squares] - totals[values] * totals[values], 0.0f);
  };
  if (thread < kBands) {  // a tiny image has no lowest ring
    statistics[plane * kBands + thread] =
        float(totals[kMagnitudes + thread]) / at_least(totals[kMembers + thread], 1.0f);
  }
  if (thread == 0) {
    write_levels(problem, plane, totals[kLevels], variance(kLevels, kSquaredLevels), statistics);
  }
  if (thread == 0 && plane == 0) {
    write_residuals(totals[kResidualSizes] * kResidualUnit,
                    variance(kResidualSizes, kSquaredResidualSizes) * kResidualUnit * kResidualUnit,
                    totals[kExactPredictions], statistics + problem.residuals);
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kLongest, 2)
    outline_kernel(StatisticsProblem problem, Workspace work) {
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
  for (int64_t plane = blockIdx.x; plane < problem.batch * problem.colours; plane += gridDim.x) {
    add_tiles(problem, work, plane / problem.colours, plane % problem.colours);
  }
}

Tensor image_statistics(const Tensor& images) {
  const StatisticsCall call(images);
  const StatisticsProblem& problem = call.problem;
  if (problem.batch == 0) return call.result;
  const Launcher launcher(images);

  Workspace work;
  work.strips = divide_up(problem.height, kTile);
  work.tiles_across = divide_up(problem.width, kTile);
  const int64_t planes = problem.batch * problem.colours;
  const int across = work.strips * work.strips * kTileArea;
  const int masks = across + work.tiles_across * work.tiles_across * kTileArea;
  const int sums = masks + work.tiles() * kRings * kWarp;
  const int64_t floats = sums + planes * work.tiles() * (sizeof(TileSums) / sizeof(float));
  // The allocator reuses a freed buffer only for later work on the same stream.
  const Tensor buffer = allocate(images, {floats}, ScalarType::Float);
  work.down = buffer.mutable_data_ptr<float>();
  work.across = work.down + across;
  work.ring_masks = reinterpret_cast<uint32_t*>(work.down + masks);
  work.sums = reinterpret_cast<TileSums*>(work.down + sums);

  const int threads = work.tiles_across * kWarp;
  launcher.launch(pixel_kernel, work.table_blocks() + planes * work.strips, threads,
                  threads * kTilePitch * sizeof(float), problem, work);
  launcher.launch(ring_kernel, planes * work.strips, threads, threads * kTile * sizeof(float),
                  problem, work);
  launcher.launch(outline_kernel, problem.batch * kCells, threads,
                  kOrientations * problem.width * sizeof(float), problem, work);
  return call.result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CUDA, library) {
  library.impl("image_statistics", TORCH_BOX(&image_statistics));
}

}  // namespace avoid
