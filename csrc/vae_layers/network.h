// A stack of layers as matrix products, for one image at a time on the CPU.
//
// An image's activations are channels-last in one block of working memory, which stays in the cache
// from layer to layer. Each grid has a border of zeros, so a kernel's taps are fixed offsets from a
// pixel and no patch is ever copied out. A transposed layer is one product for each position in a
// 2 x 2 cell, with only the taps that reach it. Bias and ReLU are applied in registers.
#pragma once

#include <algorithm>
#include <utility>

#include "common/product.h"
#include "common/threads.h"
#include "vae_layers/vae_layers.h"

namespace avoid {

// One grid of activations. Offsets are in words, from the start of the working memory.
struct Plane {
  Grid grid;
  int64_t start, border;
  int64_t pitch;  // of a pixel
  bool paired;

  int64_t row() const { return (grid.width + 2 * border) * pitch; }
  int64_t size() const { return (grid.height + 2 * border) * row(); }
  int32_t at(int64_t y, int64_t x) const {
    return start + (y + border) * row() + (x + border) * pitch;
  }
};

// A product, without the addresses that depend on the thread.
struct Pass {
  std::vector<int32_t> sources, targets, segments;
  int64_t weights, depth, columns;  // `weights` is an offset into the packed ones
};

enum class Use { kScoring, kReducedScoring, kTraining };

template <int Width>
class Network {
 public:
  // With `decodes`, the last layer is the likelihood's head, and has no ReLU. The first layer of an
  // encoder and the head stay in float32, since their rounding would move every pixel the same way.
  Network(const std::vector<Layer>& layers, bool decodes, Use use)
      : layers_(layers), decodes_(decodes), count_(layers.size()) {
    for (int at = 0; at <= count_; ++at) {
      const Grid grid = at ? layers[at - 1].output() : layers[0].input();
      const int kernel =
          std::max(at ? layers[at - 1].kernel : 1, at < count_ ? layers[at].kernel : 1);
      const bool pixels = at == 0 && !decodes;
      const bool paired = use == Use::kReducedScoring && !pixels && at < count_ - decodes;
      const int64_t pitch = pixels ? grid.channels : padded(grid.channels) >> paired;
      planes.push_back({grid, size_, kernel == 1 ? 0 : kernel / 2 + 1, pitch, paired});
      const bool in_tiles = at == count_ && decodes && use != Use::kTraining;
      size_ += in_tiles ? 0 : padded(planes.back().size()) + kLine;
    }
    AVOID_CHECK(size_ < int64_t{1} << 30, "these layers need ", size_,
                " values for an image, and the limit is 2^30");
    for (int at = 0; at < count_; ++at) {
      forward_.push_back(plan(layers[at], planes[at], planes[at + 1], layers[at].transposed));
      biases_.push_back(reserve(padded(layers[at].output().channels)));
      const bool passes_back = use == Use::kTraining && (at || decodes);
      backward_.push_back(passes_back
                              ? plan(layers[at], planes[at + 1], planes[at], !layers[at].transposed)
                              : std::vector<Pass>{});
      gradients_.push_back(gradient_size_);
      gradient_size_ += layers[at].coarse.channels * layers[at].kernel * run_of(at) +
                        padded(layers[at].output().channels);
    }
  }

  int64_t size() const { return size_; }
  int64_t gradient_size() const { return gradient_size_; }

  // Packs the weights, and returns `more` floats that last as long.
  float* prepare(int64_t more = 0) {
    packed_ = workspace(Lifetime::kCall, packed_size_ + more);
    for (const auto& [matrix, offset, target] : taps_) {
      pack<Width>(matrix,
                  {packed_ + offset, target.total, target.first, target.depth, target.paired}, 0,
                  matrix.columns);
    }
    for (int at = 0; at < count_; ++at) {
      const int64_t channels = layers_[at].output().channels;
      std::fill_n(packed_ + biases_[at], padded(channels), 0.0f);
      std::copy_n(layers_[at].bias.template const_data_ptr<float>(), channels,
                  packed_ + biases_[at]);
    }
    return packed_ + packed_size_;
  }

  void clear_borders(float* memory) const {
    for (const Plane& plane : planes) {
      if (!plane.border) continue;
      int64_t from = plane.start;
      for (int64_t y = 0; y < plane.grid.height; from = plane.at(y++, plane.grid.width)) {
        std::fill(memory + from, memory + plane.at(y, 0), 0.0f);
      }
      std::fill(memory + from, memory + plane.start + plane.size() + kLine, 0.0f);
    }
  }

  // Layers [0, end). A lone image's rows are shared among the threads.
  void forward(float* memory, int end) const {
    for (int at = 0; at < end; ++at) {
      for (const Pass& pass : forward_[at]) {
        const int64_t products = pass.columns * pass.depth * pass.segments.size();
        const int64_t grain = padded(1 + kPieceProducts / (products + 1), kTileRows);
        parallel(pass.sources.size(), grain, [&](int64_t begin, int64_t last) {
          multiply<Width>(forward_product(at, pass, memory, begin, last));
        });
      }
    }
  }

  // The last layer for pixels [begin, end), into rows of its own pitch at `out`.
  void head(float* memory, int64_t begin, int64_t end, float* out) const {
    Product product = forward_product(count_ - 1, forward_.back()[0], memory, begin, end);
    product.out = {out, planes.back().pitch};
    multiply<Width>(product);
  }

  // `slopes` is laid out as `memory`, and holds the gradient of the last layer's sums. This fills
  // in the rest, and adds the gradients of the weights to `sums`.
  void backward(const float* memory, float* slopes, float* sums) const {
    for (int at = count_ - 1; at >= 0; --at) {
      add_weight_gradient(at, memory, slopes, sums + gradients_[at]);
      for (const Pass& pass : backward_[at]) {
        Product product = product_of(pass, slopes, 0, pass.sources.size());
        product.gate = at ? memory : nullptr;
        multiply<Width>(product);
      }
    }
  }

  // From `sums` to each channels-last weight and then its bias, with no padding.
  void unpack_gradients(const float* sums, float* out) const {
    for (int at = 0; at < count_; ++at) {
      const Layer& layer = layers_[at];
      const float* next = sums + gradients_[at];
      for (int64_t row = 0; row < layer.coarse.channels * layer.kernel; ++row, next += run_of(at)) {
        for (int x = 0; x < layer.kernel; ++x) {
          out = std::copy_n(next + x * fine_of(at).pitch, layer.fine.channels, out);
        }
      }
      out = std::copy_n(next, layer.output().channels, out);
    }
  }

  std::vector<Plane> planes;  // the input, and each layer's output

 private:
  static constexpr int64_t kPieceProducts = 1 << 20;

  struct Tap {
    Matrix matrix;
    int64_t offset;
    Packing target;
  };

  int64_t reserve(int64_t floats) { return std::exchange(packed_size_, packed_size_ + floats); }
  const Plane& fine_of(int at) const { return planes[at + layers_[at].transposed]; }
  int64_t run_of(int at) const { return padded(layers_[at].kernel * fine_of(at).pitch); }

  // Coarse pixel (Y, X) meets fine pixel (stride Y + y - top, stride X + x - left) through tap (y,
  // x).
  std::vector<Pass> plan(const Layer& layer, const Plane& from, const Plane& to, bool upwards) {
    const Tensor& weight = layer.weight;
    const int64_t strides[] = {weight.stride(0), weight.stride(1), weight.stride(2),
                               weight.stride(3)};
    const float* const data = weight.const_data_ptr<float>();
    const int cell = upwards ? layer.stride : 1, step = upwards ? 1 : layer.stride;
    std::vector<Pass> passes(cell * cell);
    for (int phase = 0; phase < cell * cell; ++phase) {
      Pass& pass = passes[phase];
      const int down = phase / cell, across = phase % cell;
      const int64_t height = (to.grid.height - down + cell - 1) / cell;
      const int64_t width = (to.grid.width - across + cell - 1) / cell;
      pass.sources.resize(height * width);
      pass.targets.resize(height * width);
      for (int64_t y = 0; y < height; ++y) {
        const int32_t source = from.at(y * step, 0), target = to.at(y * cell + down, across);
        const int32_t source_step = step * from.pitch, target_step = cell * to.pitch;
        for (int32_t x = 0; x < width; ++x) {
          pass.sources[y * width + x] = source + x * source_step;
          pass.targets[y * width + x] = target + x * target_step;
        }
      }
      // Going down, the taps of one row lie side by side and make one segment.
      pass.depth = from.pitch * (upwards ? 1 : layer.kernel);
      pass.columns = padded(to.grid.channels);
      std::vector<const float*> taps;
      for (int y = 0; y < layer.kernel; ++y) {
        for (int x = 0; x < layer.kernel; ++x) {
          const int rise = upwards ? down + layer.top - y : y - layer.top;
          const int run = upwards ? across + layer.left - x : x - layer.left;
          if (rise % cell || run % cell) continue;
          if (upwards || !x)
            pass.segments.push_back(rise / cell * from.row() + run / cell * from.pitch);
          taps.push_back(data + y * strides[2] + x * strides[3]);
        }
      }
      const int64_t total = taps.size() * from.pitch;
      pass.weights = reserve(total * pass.columns);
      for (size_t tap = 0; tap < taps.size(); ++tap) {
        taps_.push_back(
            {{taps[tap], from.grid.channels, to.grid.channels, strides[!upwards], strides[upwards]},
             pass.weights,
             {nullptr, total, int64_t(tap) * from.pitch, from.pitch, from.paired}});
      }
    }
    return passes;
  }

  Product product_of(const Pass& pass, float* memory, int64_t begin, int64_t end) const {
    return {.rows = end - begin,
            .columns = pass.columns,
            .depth = pass.depth,
            .left = {memory, 0, pass.sources.data() + begin},
            .right = packed_ + pass.weights,
            .out = {memory, 0, pass.targets.data() + begin},
            .segments = static_cast<int>(pass.segments.size()),
            .left_segments = pass.segments.data()};
  }

  Product forward_product(int at, const Pass& pass, float* memory, int64_t begin,
                          int64_t end) const {
    Product product = product_of(pass, memory, begin, end);
    product.bias = packed_ + biases_[at];
    product.rectifies = at < count_ - decodes_;
    product.paired = planes[at].paired;
    product.paired_out = planes[at + 1].paired;
    return product;
  }

  // The sum runs over the coarse pixels. A row of the result is a coarse channel, and its columns
  // are the fine channels under one row of the kernel.
  void add_weight_gradient(int at, const float* memory, const float* slopes, float* sums) const {
    const Layer& layer = layers_[at];
    const Plane &fine = fine_of(at), &coarse = planes[at + !layer.transposed];
    std::vector<int32_t> coarse_rows(coarse.grid.height), fine_rows(coarse.grid.height);
    for (int64_t y = 0; y < coarse.grid.height; ++y) {
      coarse_rows[y] = coarse.at(y, 0);
      fine_rows[y] = fine.at(y * layer.stride - layer.top, -layer.left);
    }
    const int64_t run = run_of(at);
    for (int y = 0; y < layer.kernel; ++y) {
      multiply<Width>({.rows = coarse.grid.channels,
                       .columns = run,
                       .depth = coarse.grid.width,
                       .left = {layer.transposed ? memory : slopes, 1},
                       .right = (layer.transposed ? slopes : memory) + y * fine.row(),
                       .out = {sums + y * run, layer.kernel * run},
                       .accumulates = true,
                       .left_step = coarse.pitch,
                       .right_step = layer.stride * fine.pitch,
                       .segments = static_cast<int>(coarse.grid.height),
                       .left_segments = coarse_rows.data(),
                       .right_segments = fine_rows.data()});
    }
    const Plane& out = planes[at + 1];
    const float one = 1.0f;
    multiply<Width>({.rows = 1,
                     .columns = out.pitch,
                     .depth = out.size() / out.pitch,
                     .left = {&one},
                     .right = slopes + out.start,
                     .out = {sums + coarse.grid.channels * layer.kernel * run},
                     .accumulates = true,
                     .left_step = 0,
                     .right_step = out.pitch});
  }

  const std::vector<Layer>& layers_;
  bool decodes_;
  int count_;
  std::vector<std::vector<Pass>> forward_, backward_;
  std::vector<Tap> taps_;
  std::vector<int64_t> biases_, gradients_;
  int64_t size_ = 0, packed_size_ = 0, gradient_size_ = 0;
  float* packed_ = nullptr;
};

}  // namespace avoid
