// The VAE's convolutions on the CPU, with images spread over the threads. The head's parameters go
// to the likelihood 64 pixels at a time, and never leave the first-level cache.
//
// A gradient repeats the forward pass for each image, which costs less than fetching a batch's
// activations from memory. Weights' gradients are summed over fixed groups of images and then over
// the groups, so they do not depend on the number of threads.
#include <numeric>
#include <tuple>

#include "common/dispatch.h"
#include "mixture_log_prob/mixture_log_prob_lanes.h"
#include "vae_layers/network.h"

namespace avoid {
namespace {

constexpr int64_t kManyWeights = 100'000;

template <class Visit>
void for_pixels(const Plane& plane, const Visit& visit) {
  for (int64_t y = 0, pixel = 0; y < plane.grid.height; ++y) {
    for (int64_t x = 0, at = plane.at(y, 0); x < plane.grid.width; ++x, at += plane.pitch) {
      visit(pixel++, at);
    }
  }
}

void put_image(const Plane& plane, const uint8_t* image, float* memory) {
  const auto [height, width, colours] = plane.grid;
  for (int64_t colour = 0; colour < colours; ++colour) {
    for (int64_t y = 0; y < height; ++y, image += width) {
      float* const row = memory + plane.at(y, 0) + colour;
      for (int64_t x = 0; x < width; ++x) row[x * colours] = image[x] * (2.0f / 255) - 1;
    }
  }
}

template <int Width>
void put_features(const Plane& plane, const float* features, float* memory) {
  const int64_t channels = plane.grid.channels;
  for_pixels(plane, [&](int64_t pixel, int64_t at) {
    if (plane.paired) return to_pairs<Width>(features + pixel * channels, channels, memory + at);
    std::copy_n(features + pixel * channels, channels, memory + at);
    std::fill(memory + at + channels, memory + at + plane.pitch, 0.0f);
  });
}

void take_features(const Plane& plane, const float* memory, float* features) {
  const int64_t channels = plane.grid.channels;
  for_pixels(plane, [&](int64_t pixel, int64_t at) {
    std::copy_n(memory + at, channels, features + pixel * channels);
  });
}

int64_t values_of(const Plane& plane) { return plane.grid.pixels() * plane.grid.channels; }

// Calls visit(image, memory, more) for each image, where `more` has room for so many floats.
template <int Width, class Visit>
void score_images(Network<Width>& network, int64_t batch, int64_t more, const Visit& visit) {
  network.prepare();
  parallel(batch, 1, [&](int64_t begin, int64_t end) {
    float* const memory = workspace(Lifetime::kPiece, network.size() + more);
    network.clear_borders(memory);
    for (int64_t image = begin; image < end; ++image) visit(image, memory, memory + network.size());
  });
}

// visit(image, memory, slopes, more, backward) does the forward pass, sets the last layer's slopes
// and calls `backward`. Returns the gradients of all weights, end to end.
template <int Width, class Visit>
Tensor train_images(Network<Width>& network, const Layers& layers, int64_t more,
                    const Visit& visit) {
  const int64_t batch = layers.images.size(0), size = network.gradient_size();
  const int64_t groups = std::clamp<int64_t>(batch, 1, size > kManyWeights ? 8 : 16);
  float* const sums = network.prepare(groups * size);
  parallel(groups, 1, [&](int64_t begin, int64_t end) {
    float* const memory = workspace(Lifetime::kPiece, 2 * network.size() + more);
    float* const slopes = memory + network.size();
    network.clear_borders(memory);
    network.clear_borders(slopes);
    for (int64_t group = begin; group < end; ++group) {
      std::fill_n(sums + group * size, size, 0.0f);
      for (int64_t image = group; image < batch; image += groups) {
        visit(image, memory, slopes, slopes + network.size(),
              [&] { network.backward(memory, slopes, sums + group * size); });
      }
    }
  });
  parallel(size, 1 << 13, [&](int64_t begin, int64_t end) {
    for (int64_t group = 1; group < groups; ++group) {
      for (int64_t at = begin; at < end; ++at) sums[at] += sums[group * size + at];
    }
  });
  int64_t count = 0;
  for (const Layer& layer : layers.all) count += layer.weight.numel() + layer.bias.numel();
  const Tensor gradients = allocate(layers.images, {count}, ScalarType::Float);
  network.unpack_gradients(sums, gradients.mutable_data_ptr<float>());
  return gradients;
}

Shape features_shape(const Layers& layers) {
  const Grid& grid = layers.all.back().output();
  return {layers.images.size(0), grid.height, grid.width, grid.channels};
}

Tensor encoder_features(const Tensor& images, const std::vector<Tensor>& weights, bool reduced) {
  const Layers layers = Layers::of_encoder(images, weights);
  const Tensor result = allocate(images, features_shape(layers), ScalarType::Float);
  const uint8_t* const pixels = layers.images.const_data_ptr<uint8_t>();
  float* const features = result.mutable_data_ptr<float>();
  with_lanes(reduced, [&](auto lanes) {
    Network<lanes> network(layers.all, false, reduced ? Use::kReducedScoring : Use::kScoring);
    const Plane &first = network.planes[0], &last = network.planes.back();
    score_images(network, images.size(0), 0, [&](int64_t image, float* memory, float*) {
      put_image(first, pixels + image * values_of(first), memory);
      network.forward(memory, layers.all.size());
      take_features(last, memory, features + image * values_of(last));
    });
  });
  return result;
}

Tensor encoder_features_backward(const Tensor& upstream, const Tensor& images,
                                 const std::vector<Tensor>& weights) {
  const Layers layers = Layers::of_encoder(images, weights);
  check_float32("encoder_features", "the output's gradient", upstream, features_shape(layers));
  const Tensor held = dense(upstream);
  const float* const incoming = held.const_data_ptr<float>();
  const uint8_t* const pixels = layers.images.const_data_ptr<uint8_t>();
  Tensor gradients;
  with_lanes([&](auto lanes) {
    Network<lanes> network(layers.all, false, Use::kTraining);
    const Plane &first = network.planes[0], &last = network.planes.back();
    gradients =
        train_images(network, layers, 0,
                     [&](int64_t image, float* memory, float* slopes, float*, auto backward) {
                       put_image(first, pixels + image * values_of(first), memory);
                       network.forward(memory, layers.all.size());
                       put_features<lanes>(last, incoming + image * values_of(last), slopes);
                       for (int64_t at = last.start; at < last.start + last.size(); ++at) {
                         const float slope = slopes[at];
                         slopes[at] = memory[at] > 0 ? slope : 0.0f;
                       }
                       backward();
                     });
  });
  return gradients;
}

// The likelihood of a few pixels of one image, whose params are rows of `pitch` floats.
struct Likelihood {
  MixtureProblem whole;
  int64_t pitch;

  int64_t tiles() const { return padded(whole.pixels, kTilePixels) / kTilePixels; }
  int64_t scratch() const { return (pitch + kGradientRows * whole.components) * kTilePixels; }

  MixtureProblem part(int64_t image, int64_t first, int64_t count, float* params) const {
    MixtureProblem problem = whole;
    problem.params = {params, 0, 1, pitch};
    problem.images.data =
        static_cast<uint8_t*>(whole.images.data) + image * whole.colours * whole.pixels + first;
    problem.batch = 1;
    problem.pixels = count;
    problem.channels = pitch;  // whole vectors are the fastest to transpose
    return problem;
  }
};

Tensor decoder_log_prob(const Tensor& features, const Tensor& images,
                        const std::vector<Tensor>& weights, bool per_pixel, bool reduced) {
  const Layers layers = Layers::of_decoder(features, images, weights);
  const Tensor held = dense(features), result = layers.allocate_log_prob(per_pixel);
  const float* const inputs = held.const_data_ptr<float>();
  float* const output = result.mutable_data_ptr<float>();
  with_lanes(reduced, [&](auto lanes) {
    Network<lanes> network(layers.all, true, reduced ? Use::kReducedScoring : Use::kScoring);
    const Plane& first = network.planes[0];
    const Likelihood likelihood{layers.mixture, network.planes.back().pitch};
    const int64_t pixels = layers.mixture.pixels, more = 2 * likelihood.scratch();
    score_images(network, images.size(0), more, [&](int64_t image, float* memory, float* params) {
      put_features<lanes>(first, inputs + image * values_of(first), memory);
      network.forward(memory, layers.all.size() - 1);
      double total = 0;
      for (int64_t begin = 0; begin < pixels; begin += kTilePixels) {
        const int64_t count = std::min<int64_t>(kTilePixels, pixels - begin);
        network.head(memory, begin, begin + count, params);
        float sum;
        mixture_forward_tiles<lanes>(likelihood.part(image, begin, count, params), 0, 1,
                                     params + likelihood.scratch(),
                                     per_pixel ? output + image * pixels + begin : nullptr, &sum);
        total += sum;
      }
      if (!per_pixel) output[image] = total;
    });
  });
  return result;
}

// The log-probabilities, and the gradients of `scale` times their sum by the features and weights.
std::tuple<Tensor, Tensor, Tensor> decoder_log_prob_gradients(const Tensor& features,
                                                              const Tensor& images,
                                                              const std::vector<Tensor>& weights,
                                                              double scale) {
  const Layers layers = Layers::of_decoder(features, images, weights);
  const Tensor held = dense(features), result = layers.allocate_log_prob(false);
  const Tensor by_features = allocate(features, shape_of(features), ScalarType::Float);
  const float* const inputs = held.const_data_ptr<float>();
  float *const output = result.mutable_data_ptr<float>(), *const outgoing =
                                                              by_features.mutable_data_ptr<float>();
  Tensor by_weights;
  with_lanes([&](auto lanes) {
    Network<lanes> network(layers.all, true, Use::kTraining);
    const Plane &first = network.planes[0], &last = network.planes.back();
    const Likelihood likelihood{layers.mixture, last.pitch};
    const int64_t tiles = likelihood.tiles();
    std::vector<float> upstream(layers.mixture.pixels, scale);
    by_weights = train_images(
        network, layers, likelihood.scratch() + tiles,
        [&](int64_t image, float* memory, float* slopes, float* scratch, auto backward) {
          put_features<lanes>(first, inputs + image * values_of(first), memory);
          network.forward(memory, layers.all.size());
          const MixtureProblem problem =
              likelihood.part(image, 0, layers.mixture.pixels, memory + last.start);
          float* const sums = scratch + likelihood.scratch();
          mixture_forward_tiles<lanes>(problem, 0, tiles, scratch, nullptr, sums);
          output[image] = std::accumulate(sums, sums + tiles, 0.0);
          mixture_backward_tiles<lanes>(problem, 0, tiles, scratch, {upstream.data(), 0, 0, 1},
                                        {slopes + last.start, 0, 1, last.pitch});
          backward();
          take_features(first, slopes, outgoing + image * values_of(first));
        });
  });
  return {result, by_features, by_weights};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("encoder_features", TORCH_BOX(&encoder_features));
  library.impl("encoder_features_backward", TORCH_BOX(&encoder_features_backward));
  library.impl("decoder_log_prob", TORCH_BOX(&decoder_log_prob));
  library.impl("decoder_log_prob_gradients", TORCH_BOX(&decoder_log_prob_gradients));
}

}  // namespace avoid
