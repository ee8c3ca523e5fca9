// The vectorised part of mixture_log_prob. Work is divided into tiles of one image's pixels,
// numbered image by image; each call handles tiles [begin, end).
#pragma once

#include "mixture_log_prob/mixture_log_prob_math.h"

namespace avoid {

constexpr int kTilePixels = 64;

// Fills `tile_sums` [tiles] and, unless null, `per_pixel` [batch, pixels]. `scratch` holds
// kTilePixels floats for each channel.
template <int Width>
void mixture_forward_tiles(const MixtureProblem& problem, int64_t begin, int64_t end,
                           float* scratch, float* per_pixel, float* tile_sums);

// `scratch` also holds kGradientRows rows for each component.
template <int Width>
void mixture_backward_tiles(const MixtureProblem& problem, int64_t begin, int64_t end,
                            float* scratch, const PixelView& upstream, const PixelView& gradient);

}  // namespace avoid
