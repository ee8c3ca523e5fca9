// The likelihood of tiles of 32 pixels, for mixture_log_prob and for the decoder that is fused with
// it. mixture_log_prob_cuda.cu describes the threads and the precision.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include "common/launch.cuh"
#include "common/warp.cuh"
#include "mixture_log_prob/mixture_log_prob.h"

namespace avoid {
namespace {

constexpr int kTilePitch = kWarp + 1;  // odd, so that lanes along either axis hit distinct banks
constexpr int kLoadsInFlight = 32;     // shared memory allows too few warps to hide single loads

__host__ __device__ int64_t tiles_per_image(const MixtureProblem& problem) {
  return divide_up(problem.pixels, kWarp);
}

struct Tile {
  int64_t image, first;
  int count;

  AVOID_INLINE Tile(const MixtureProblem& problem, int64_t index) {
    image = index / tiles_per_image(problem);
    first = (index - image * tiles_per_image(problem)) * kWarp;
    count = problem.pixels - first < kWarp ? problem.pixels - first : kWarp;
  }

  template <class Element>
  AVOID_INLINE Element* at(const PixelView& view, int pixel) const {
    return static_cast<Element*>(view.data) + image * view.batch_stride +
           (first + pixel) * view.pixel_stride;
  }
};

// The channels of one pixel in the buffer.
struct Column {
  float* top;
  AVOID_INLINE float& operator[](int channel) const { return top[channel * kTilePitch]; }
};

enum class Direction { kIn, kOut };

// Copies `count` elements that are `stride` apart in the tensor and Step apart in the buffer.
template <Direction Way, int Step, int Batch = kLoadsInFlight, class Element>
AVOID_INLINE void copy_line(Element* stored, int64_t stride, float* buffer, int count) {
  AVOID_KEEP_LOOP
  for (; count >= Batch; count -= Batch, buffer += Batch * Step) {
    Element held[Batch];
    AVOID_UNROLL
    for (int i = 0; i < Batch; ++i, stored += stride) {
      if constexpr (Way == Direction::kIn) held[i] = *stored;
      if constexpr (Way == Direction::kOut) *stored = buffer[i * Step];
    }
    if constexpr (Way == Direction::kIn) {
      AVOID_UNROLL
      for (int i = 0; i < Batch; ++i) buffer[i * Step] = held[i];
    }
  }
  if constexpr (Batch > 1) copy_line<Way, Step, Batch / 2>(stored, stride, buffer, count);
}

template <Direction Way, class Element>
AVOID_INLINE void copy_tile(const PixelView& view, const Tile& tile, int channels, float* buffer) {
  const int lane = threadIdx.x;
  if (view.channel_stride < view.pixel_stride) {
    for (int channel = lane; channel < channels; channel += kWarp) {
      copy_line<Way, 1>(tile.at<Element>(view, 0) + channel * view.channel_stride,
                        view.pixel_stride, buffer + channel * kTilePitch, tile.count);
    }
  } else if (lane < tile.count) {
    copy_line<Way, kTilePitch>(tile.at<Element>(view, lane), view.channel_stride, buffer + lane,
                               channels);
  }
}

template <Direction Way>
AVOID_INLINE void copy_params(const MixtureProblem& problem, const PixelView& view,
                              const Tile& tile, float* buffer) {
  switch (problem.storage) {
    case Storage::kFloat32:
      return copy_tile<Way, float>(view, tile, problem.channels, buffer);
    case Storage::kBFloat16:
      return copy_tile<Way, torch::headeronly::BFloat16>(view, tile, problem.channels, buffer);
    case Storage::kFloat16:
      return copy_tile<Way, torch::headeronly::Half>(view, tile, problem.channels, buffer);
  }
}

// Brings in a tile, and calls visit(column, channels, levels) in each lane that has a pixel. On
// return the whole buffer is the caller's to read or overwrite.
template <int Colours, class Visit>
AVOID_INLINE void visit_tile(const MixtureProblem& problem, const Tile& tile, float* buffer,
                             Visit visit) {
  const int lane = threadIdx.x;
  uint8_t pixel[Colours] = {};
  if (lane < tile.count) {
    AVOID_UNROLL
    for (int colour = 0; colour < Colours; ++colour) {
      pixel[colour] =
          tile.at<uint8_t>(problem.images, lane)[colour * problem.images.channel_stride];
    }
  }
  copy_params<Direction::kIn>(problem, problem.params, tile, buffer);
  __syncthreads();
  if (lane < tile.count) {
    float levels[Colours];
    AVOID_UNROLL
    for (int colour = 0; colour < Colours; ++colour) levels[colour] = 2 * pixel[colour] - 255;
    visit(Column{buffer + lane}, MixtureChannels<Colours>{problem.components}, levels);
  }
  __syncthreads();
}

// `output` is [batch, pixels] if `per_pixel`, and otherwise [batch, tiles]. `to_params(column)`
// turns what was read for a pixel into its parameters, and returns their column.
template <int Colours, bool OnChip, class ToParams>
__global__ void __launch_bounds__(kWarp)
    log_prob_kernel(Overflow overflow, MixtureProblem problem, ToParams to_params, bool per_pixel,
                    float* output) {
  float* const buffer = working_memory<OnChip>(overflow);
  const int64_t tiles = problem.batch * tiles_per_image(problem);
  for (int64_t index = blockIdx.x; index < tiles; index += gridDim.x) {
    const Tile tile(problem, index);
    float log_prob = 0.0f;
    visit_tile<Colours>(problem, tile, buffer, [&](Column column, auto channels, auto& levels) {
      log_prob = pixel_log_prob(to_params(column), channels, levels);
      if (per_pixel) output[tile.image * problem.pixels + tile.first + threadIdx.x] = log_prob;
    });
    if (per_pixel) continue;
    const float sum = warp_sum(log_prob);
    if (threadIdx.x == 0) output[index] = sum;
  }
}

__global__ void __launch_bounds__(kWarp)
    image_sum_kernel(const float* tile_sums, int64_t batch, int64_t tiles, float* output) {
  for (int64_t image = blockIdx.x; image < batch; image += gridDim.x) {
    double sum = 0.0;
    for (int64_t tile = threadIdx.x; tile < tiles; tile += kWarp) {
      sum += tile_sums[image * tiles + tile];
    }
    sum = warp_sum(sum);
    if (threadIdx.x == 0) output[image] = static_cast<float>(sum);
  }
}

// Fills `result`, which is [batch] or [batch, height, width]. A pixel's column has `rows` floats.
template <class ToParams>
void launch_log_prob(const MixtureProblem& problem, const ToParams& to_params, int64_t rows,
                     const Tensor& result) {
  const Launcher launcher(result);
  const bool per_pixel = result.dim() == 3, rgb = problem.colours == 3;
  const int64_t tiles = tiles_per_image(problem);
  const Tensor parts =
      per_pixel ? result : allocate(result, {problem.batch, tiles}, ScalarType::Float);
  launcher.launch_with_memory(
      rgb ? log_prob_kernel<3, true, ToParams> : log_prob_kernel<1, true, ToParams>,
      rgb ? log_prob_kernel<3, false, ToParams> : log_prob_kernel<1, false, ToParams>,
      problem.batch * tiles, kWarp, rows * kTilePitch, problem, to_params, per_pixel,
      parts.mutable_data_ptr<float>());
  if (per_pixel) return;
  launcher.launch(image_sum_kernel, problem.batch, kWarp, 0, parts.const_data_ptr<float>(),
                  problem.batch, tiles, result.mutable_data_ptr<float>());
}

}  // namespace
}  // namespace avoid
