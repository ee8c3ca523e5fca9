// decoder_log_prob on CUDA: the decoder's last 1 x 1 layers fused with the likelihood, so that
// neither their activations nor the parameters reach global memory. cuDNN runs the layers before
// them.
//
// Threads: as for mixture_log_prob, a lane is a pixel, and its channels are a column in shared
// memory. A layer reads one half of the column and writes the other, eight outputs at a time. All
// lanes read the same weight, which the first-level cache broadcasts.
//
// Precision: float32 without tensor cores, also where bfloat16 was allowed.
//
// Limits: a head, with or without one layer before it.
#include "mixture_log_prob/mixture_tiles.cuh"
#include "vae_layers/vae_layers.h"

namespace avoid {
namespace {

constexpr int kOutputsAtOnce = 8;

struct Pointwise {
  const float *weight, *bias;  // contiguous
  int inputs, outputs;

  template <bool Rectified>
  AVOID_INLINE void apply(Column in, Column out) const {
    AVOID_KEEP_LOOP
    for (int first = 0; first < outputs; first += kOutputsAtOnce) {
      float sums[kOutputsAtOnce];
      const float* rows[kOutputsAtOnce];
      AVOID_UNROLL
      for (int i = 0; i < kOutputsAtOnce; ++i) {
        const int output = first + i < outputs ? first + i : first;
        sums[i] = bias[output];
        rows[i] = weight + int64_t{output} * inputs;
      }
      for (int input = 0; input < inputs; ++input) {
        const float value = in[input];
        AVOID_UNROLL
        for (int i = 0; i < kOutputsAtOnce; ++i) sums[i] += rows[i][input] * value;
      }
      AVOID_UNROLL
      for (int i = 0; i < kOutputsAtOnce; ++i) {
        if (first + i < outputs) out[first + i] = Rectified ? rectify(sums[i]) : sums[i];
      }
    }
  }
};

struct LastLayers {
  Pointwise hidden, head;  // `hidden` has no outputs if there is none
  int split;               // where the second half of a column starts

  AVOID_INLINE Column operator()(Column first) const {
    const Column second{&first[split]};
    hidden.apply<true>(first, second);
    const Column params = hidden.outputs ? first : second;
    head.apply<false>(hidden.outputs ? second : first, params);
    return params;
  }
};

Tensor decoder_log_prob(const Tensor& features, const Tensor& images,
                        const std::vector<Tensor>& weights, bool per_pixel, bool) {
  const Layers layers = Layers::of_decoder(features, images, weights);
  AVOID_CHECK(layers.all.size() <= 2 && layers.all[0].kernel == 1,
              "decoder_log_prob: CUDA's kernel takes one or two layers of 1 x 1");
  std::vector<Tensor> held;
  const auto pointwise = [&](const Layer& layer) {
    return Pointwise{held.emplace_back(dense(layer.weight)).const_data_ptr<float>(),
                     layer.bias.const_data_ptr<float>(), static_cast<int>(layer.fine.channels),
                     static_cast<int>(layer.coarse.channels)};
  };
  const int channels = features.size(3);
  LastLayers last{{}, pointwise(layers.all.back()), channels};
  if (layers.all.size() == 2) {
    last.hidden = pointwise(layers.all[0]);
    last.split = std::max(channels, last.head.outputs);
  }
  MixtureProblem problem = layers.mixture;
  problem.params = {held.emplace_back(dense(features)).mutable_data_ptr(),
                    problem.pixels * channels, 1, channels};
  problem.channels = channels;
  const Tensor result = layers.allocate_log_prob(per_pixel);
  launch_log_prob(problem, last, last.split + layers.all[0].coarse.channels, result);
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CUDA, library) {
  library.impl("decoder_log_prob", TORCH_BOX(&decoder_log_prob));
}

}  // namespace avoid
