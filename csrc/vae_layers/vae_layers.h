// encoder_features and decoder_log_prob: the checks, and the shapes of the layers, for every
// device.
//
// A layer joins a fine grid to a coarse one, which is the same size for a stride of 1. Its weights
// are [coarse channels, fine channels, kernel, kernel] whichever way it runs, so one description
// serves a convolution, a transposed convolution and the gradients of both.
#pragma once

#include "common/tensor.h"
#include "mixture_log_prob/mixture_log_prob.h"

namespace avoid {

struct Grid {
  int64_t height, width, channels;

  int64_t pixels() const { return height * width; }
  Grid halved(int64_t new_channels) const {
    return {(height + 1) / 2, (width + 1) / 2, new_channels};
  }
};

struct Layer {
  Tensor weight, bias;
  Grid fine, coarse;
  int kernel, stride, top, left;  // the last two are the fine grid's padding
  bool transposed;                // it runs from the coarse grid to the fine one

  const Grid& input() const { return transposed ? coarse : fine; }
  const Grid& output() const { return transposed ? fine : coarse; }
};

// Checked arguments.
class Layers {
 public:
  // A first layer of stride 1, and then layers that halve the grid, rounding up.
  static Layers of_encoder(const Tensor& images, const std::vector<Tensor>& weights) {
    Layers checked("encoder_features", images, weights);
    Grid grid{images.size(2), images.size(3), images.size(1)};
    for (size_t at = 0; at < weights.size(); at += 2) {
      const int kernel = weights[at].size(2);
      AVOID_CHECK(at ? kernel > 1 : kernel % 2, checked.op_, ": the first kernel must be odd and ",
                  "the others 2 or more, got ", describe(weights[at]), " as weights[", at, "]");
      const int64_t channels = weights[at].size(0);
      const Grid next = at ? grid.halved(channels) : Grid{grid.height, grid.width, channels};
      const auto margin = [&](int64_t side) { return int(kernel - 1 + (at ? side % 2 : 0)) / 2; };
      checked.add({weights[at], weights[at + 1], grid, next, kernel, at ? 2 : 1,
                   margin(grid.height), margin(grid.width), false});
      grid = next;
    }
    return checked;
  }

  // A layer with an even kernel is transposed, and doubles the grid or nearly so.
  static Layers of_decoder(const Tensor& features, const Tensor& images,
                           const std::vector<Tensor>& weights) {
    Layers checked("decoder_log_prob", images, weights);
    std::vector<Grid> grids{{images.size(2), images.size(3), 0}};
    for (size_t at = 0; at < weights.size(); at += 2) {
      if (weights[at].size(2) % 2 == 0) grids.push_back(grids.back().halved(0));
    }
    Grid grid = grids.back();
    grid.channels = weights[0].size(weights[0].size(2) % 2);
    check_float32(checked.op_, "features", features,
                  {images.size(0), grid.height, grid.width, grid.channels});
    check_same_device(checked.op_, "features", features, "images", images);
    for (size_t at = 0; at < weights.size(); at += 2) {
      const int kernel = weights[at].size(2), margin = (kernel - 1) / 2;
      const bool doubles = kernel % 2 == 0;
      if (doubles) grids.pop_back();
      const Grid next{grids.back().height, grids.back().width, weights[at].size(doubles)};
      checked.add({weights[at], weights[at + 1], doubles ? next : grid, doubles ? grid : next,
                   kernel, doubles ? 2 : 1, margin, margin, doubles});
      grid = next;
    }
    AVOID_CHECK(checked.all.back().kernel == 1, checked.op_,
                ": the last kernel must be 1 x 1, got ", describe(checked.all.back().weight));
    checked.mixture = {.images = pixel_view(checked.images),
                       .storage = Storage::kFloat32,
                       .batch = images.size(0),
                       .pixels = grid.pixels(),
                       .colours = static_cast<int>(images.size(1)),
                       .components = count_components(checked.op_, grid.channels, images.size(1)),
                       .channels = static_cast<int>(grid.channels)};
    return checked;
  }

  Tensor allocate_log_prob(bool per_pixel) const {
    const Shape pixels{images.size(0), images.size(2), images.size(3)};
    return allocate(images, per_pixel ? pixels : Shape{images.size(0)}, ScalarType::Float);
  }

  Tensor images;  // contiguous
  std::vector<Layer> all;
  MixtureProblem mixture;  // of a decoder, without its params

 private:
  static constexpr int64_t kMostValues = 1 << 26;  // keeps offsets within an image in 32 bits
  static constexpr int64_t kWidestKernel = 32;

  Layers(const char* op, const Tensor& pixels, const std::vector<Tensor>& weights) : op_(op) {
    check_images(op, pixels);
    AVOID_CHECK(pixels.size(2) && pixels.size(3), op,
                ": images have no pixels: ", describe(pixels));
    AVOID_CHECK(weights.size() >= 2 && weights.size() % 2 == 0, op,
                ": weights must be a weight and a bias for each layer, got ", weights.size());
    for (size_t at = 0; at < weights.size(); ++at) {
      check_same_device(op, "a weight", weights[at], "images", pixels);
      AVOID_CHECK(at % 2 || (weights[at].dim() == 4 && weights[at].numel() &&
                             weights[at].size(2) <= kWidestKernel),
                  op, ": weights[", at, "] must be a convolution's, at most ", kWidestKernel,
                  " wide, got ", describe(weights[at]));
    }
    images = dense(pixels);
  }

  void add(Layer layer) {
    check_float32(op_, "weights[" + std::to_string(2 * all.size()) + "]", layer.weight,
                  {layer.coarse.channels, layer.fine.channels, layer.kernel, layer.kernel});
    check_float32(op_, "a bias", layer.bias, {layer.output().channels});
    for (const Grid& grid : {layer.fine, layer.coarse}) {
      AVOID_CHECK(grid.pixels() * grid.channels <= kMostValues, op_, ": a layer may have ",
                  kMostValues, " values for an image, got ", grid.pixels() * grid.channels);
    }
    layer.bias = dense(layer.bias);
    all.push_back(std::move(layer));
  }

  const char* op_;
};

}  // namespace avoid
