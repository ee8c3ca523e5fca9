// mixture_log_prob for one instruction set: a lane is a pixel.
//
// Each tile is first copied to a float32 [channel, pixel] buffer that stays in the first-level
// cache. One compute loop then serves every storage type and layout, and the channels of a
// contiguous tensor, often a power of two apart, do not evict one another.
#include "mixture_log_prob/mixture_log_prob_lanes.h"

#include "common/shuffle.h"
#include "common/storage.h"

namespace avoid {
namespace {

constexpr int kTileVectors = kTilePixels / kLanes;

struct Tile {
  int64_t image, first;
  int count;

  Tile(const MixtureProblem& problem, int64_t index) {
    const int64_t per_image = (problem.pixels + kTilePixels - 1) / kTilePixels;
    image = index / per_image;
    first = index % per_image * kTilePixels;
    count = problem.pixels - first < kTilePixels ? problem.pixels - first : kTilePixels;
  }

  template <class Element>
  Element* in(const PixelView& view) const {
    return static_cast<Element*>(view.data) + image * view.batch_stride + first * view.pixel_stride;
  }
};

// The channels of one vector of pixels in the buffer. Using a channel also asks for a part of the
// next tile, which spreads the waiting for memory evenly over the arithmetic. A prefetch past the
// tensor's end is harmless.
struct Column {
  Real* top;
  uintptr_t ahead, ahead_stride;

  AVOID_INLINE Real& operator[](int channel) const {
    __builtin_prefetch(reinterpret_cast<void*>(ahead + channel * ahead_stride), 0, 2);
    return top[channel * kTileVectors];
  }
};

enum class Direction { kIn, kOut };

// Copies a tile between a tensor and the buffer. Lanes past the tile's end come in as zero.
template <class Format, Direction Way>
void copy_tile(const PixelView& view, const Tile& tile, int channels, Real* buffer) {
  using Element = typename Format::Element;
  Element* const origin = tile.in<Element>(view);
  const int64_t channel_stride = view.channel_stride, pixel_stride = view.pixel_stride;
  const auto copy = [](Element* stored, Real& value) __attribute__((always_inline)) {
    if constexpr (Way == Direction::kIn) value = Format::read(stored);
    if constexpr (Way == Direction::kOut) Format::write(stored, value);
  };

  int whole = tile.count / kLanes;
  if (pixel_stride == 1) {
    for (int channel = 0; channel < channels; ++channel) {
      for (int vector = 0; vector < whole; ++vector) {
        copy(origin + channel * channel_stride + vector * kLanes,
             buffer[channel * kTileVectors + vector]);
      }
    }
  } else if (channel_stride == 1 && channels >= kLanes) {
    for (int vector = 0; vector < whole; ++vector) {
      for (int next = 0; next < channels; next += kLanes) {
        const int channel = next + kLanes > channels ? channels - kLanes : next;  // may overlap
        Real* const column = buffer + channel * kTileVectors + vector;
        Element* const corner = origin + vector * kLanes * pixel_stride + channel;
        Real square[kLanes];
        if constexpr (Way == Direction::kOut) {
          AVOID_UNROLL
          for (int row = 0; row < kLanes; ++row) square[row] = column[row * kTileVectors];
          transpose(square);
        }
        AVOID_UNROLL
        for (int row = 0; row < kLanes; ++row) copy(corner + row * pixel_stride, square[row]);
        if constexpr (Way == Direction::kIn) {
          transpose(square);
          AVOID_UNROLL
          for (int row = 0; row < kLanes; ++row) column[row * kTileVectors] = square[row];
        }
      }
    }
  } else {
    whole = 0;
  }

  for (int pixel = whole * kLanes; pixel < tile.count; pixel += kLanes) {
    const int count = tile.count - pixel < kLanes ? tile.count - pixel : kLanes;
    for (int channel = 0; channel < channels; ++channel) {
      Element* const stored = origin + channel * channel_stride + pixel * pixel_stride;
      Element gathered[kLanes] = {};
      if constexpr (Way == Direction::kIn) {
        for (int lane = 0; lane < count; ++lane) gathered[lane] = stored[lane * pixel_stride];
      }
      copy(gathered, buffer[channel * kTileVectors + pixel / kLanes]);
      if constexpr (Way == Direction::kOut) {
        for (int lane = 0; lane < count; ++lane) stored[lane * pixel_stride] = gathered[lane];
      }
    }
  }
}

template <Direction Way>
void copy_params(const MixtureProblem& problem, const PixelView& view, const Tile& tile,
                 Real* buffer) {
  switch (problem.storage) {
    case Storage::kFloat32:
      return copy_tile<Float32Storage, Way>(view, tile, problem.channels, buffer);
    case Storage::kBFloat16:
      return copy_tile<BFloat16Storage, Way>(view, tile, problem.channels, buffer);
    case Storage::kFloat16:
      return copy_tile<Float16Storage, Way>(view, tile, problem.channels, buffer);
  }
}

// Brings in a tile, and calls visit(pixel, column, channels, levels) for each vector of it.
template <int Colours, class Visit>
void visit_colours(const MixtureProblem& problem, const Tile& tile, Real* buffer, Visit visit) {
  copy_params<Direction::kIn>(problem, problem.params, tile, buffer);
  const PixelView& images = problem.images;
  float tile_levels[Colours][kTilePixels] = {};
  for (int colour = 0; colour < Colours; ++colour) {
    const uint8_t* const plane = tile.in<uint8_t>(images) + colour * images.channel_stride;
    const auto convert = [&](int count, int64_t stride) __attribute__((always_inline)) {
      for (int at = 0; at < count; ++at) tile_levels[colour][at] = 2 * plane[at * stride] - 255;
    };
    // With constants, the usual case compiles to a few vector instructions.
    const bool usual = tile.count == kTilePixels && images.pixel_stride == 1;
    usual ? convert(kTilePixels, 1) : convert(tile.count, images.pixel_stride);
  }
  const PixelView& params = problem.params;
  const int bytes = problem.storage == Storage::kFloat32 ? 4 : 2;
  const uintptr_t origin =
      reinterpret_cast<uintptr_t>(params.data) +
      (tile.image * params.batch_stride + tile.first * params.pixel_stride) * bytes;
  const uintptr_t stride = (params.channel_stride == 1 ? kLanes : params.channel_stride) * bytes;
  for (int pixel = 0; pixel < tile.count; pixel += kLanes) {
    Real levels[Colours];
    for (int colour = 0; colour < Colours; ++colour) {
      levels[colour] = load(tile_levels[colour] + pixel);
    }
    const Column column{buffer + pixel / kLanes,
                        origin + (kTilePixels + pixel) * params.pixel_stride * bytes, stride};
    visit(pixel, column, MixtureChannels<Colours>{problem.components}, levels);
  }
}

template <class Visit>
void visit_tile(const MixtureProblem& problem, const Tile& tile, Real* buffer, Visit visit) {
  if (problem.colours == 3) return visit_colours<3>(problem, tile, buffer, visit);
  visit_colours<1>(problem, tile, buffer, visit);
}

}  // namespace

template <>
void mixture_forward_tiles<kLanes>(const MixtureProblem& problem, int64_t begin, int64_t end,
                                   float* scratch, float* per_pixel, float* tile_sums) {
  for (int64_t index = begin; index < end; ++index) {
    const Tile tile(problem, index);
    float log_probs[kTilePixels];
    Real sum{};
    visit_tile(problem, tile, reinterpret_cast<Real*>(scratch),
               [&](int pixel, Column column, auto channels, const auto& levels) {
                 const Real log_prob = pixel_log_prob(column, channels, levels);
                 store(log_probs + pixel, log_prob);
                 sum += lane_numbers() < splat(tile.count - pixel) ? log_prob : Real{};
               });
    tile_sums[index] = lane_sum(sum)[0];
    if (per_pixel) {
      __builtin_memcpy(per_pixel + tile.image * problem.pixels + tile.first, log_probs,
                       tile.count * sizeof(float));
    }
  }
}

template <>
void mixture_backward_tiles<kLanes>(const MixtureProblem& problem, int64_t begin, int64_t end,
                                    float* scratch, const PixelView& upstream,
                                    const PixelView& gradient) {
  Real* const buffer = reinterpret_cast<Real*>(scratch);
  const float largest = largest_gradient(problem.storage);
  for (int64_t index = begin; index < end; ++index) {
    const Tile tile(problem, index);
    Real weights[kTileVectors];
    copy_tile<Float32Storage, Direction::kIn>(upstream, tile, 1, weights);
    visit_tile(problem, tile, buffer,
               [&](int pixel, Column column, auto channels, const auto& levels) {
                 pixel_gradient(column, channels, levels, weights[pixel / kLanes], largest);
               });
    copy_params<Direction::kOut>(problem, gradient, tile, buffer);
  }
}

}  // namespace avoid
