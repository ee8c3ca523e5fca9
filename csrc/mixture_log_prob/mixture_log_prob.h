// mixture_log_prob: the checks and allocation that every device shares.
#pragma once

#include "common/tensor.h"
#include "mixture_log_prob/mixture_log_prob_math.h"

namespace avoid {

// Whether a [B, C, H, W] tensor's pixels are evenly spaced, as in both memory formats.
inline bool has_even_pixels(const Tensor& tensor) {
  return tensor.size(2) == 1 || tensor.size(3) == 1 ||
         tensor.stride(2) == tensor.size(3) * tensor.stride(3);
}

inline PixelView pixel_view(const Tensor& tensor) {
  return {const_cast<void*>(tensor.const_data_ptr()), tensor.stride(0), tensor.stride(1),
          tensor.stride(tensor.size(3) == 1 ? 2 : 3)};
}

inline void check_images(const char* op, const Tensor& images) {
  AVOID_CHECK(images.dim() == 4 && images.scalar_type() == ScalarType::Byte &&
                  (images.size(1) == 1 || images.size(1) == 3),
              op, ": images must be uint8 of shape [B, 1 or 3, H, W], got ", describe(images));
}

inline int count_components(const char* op, int64_t channels, int64_t colours) {
  constexpr int64_t kMostComponents = 1 << 16;  // keeps offsets within a tile in 32 bits
  const int per_component = colours == 3 ? 10 : 3;
  AVOID_CHECK(channels > 0 && channels % per_component == 0, op, ": images with ", colours,
              " colours need ", per_component, " channels of params for each component, got ",
              channels);
  AVOID_CHECK(channels / per_component <= kMostComponents, op, ": at most ", kMostComponents,
              " components are supported, got ", channels / per_component);
  return channels / per_component;
}

// Checked arguments. Holds the tensors that `problem` points into.
class MixtureCall {
 public:
  MixtureCall(const Tensor& params, const Tensor& images) {
    const ScalarType type = params.scalar_type();
    AVOID_CHECK(params.dim() == 4 && (type == ScalarType::Float || type == ScalarType::BFloat16 ||
                                      type == ScalarType::Half),
                kOp, ": params must be float32, bfloat16 or float16 of shape [B, channels, H, W]",
                ", got ", describe(params));
    check_images(kOp, images);
    check_same_device(kOp, "images", images, "params", params);
    AVOID_CHECK(params.size(0) == images.size(0) && params.size(2) == images.size(2) &&
                    params.size(3) == images.size(3),
                kOp, ": params ", describe(shape_of(params)), " and images ",
                describe(shape_of(images)), " differ in batch, height or width");
    problem.components = count_components(kOp, params.size(1), images.size(1));

    params_ = has_even_pixels(params) ? params : dense(params);
    images_ = has_even_pixels(images) ? images : dense(images);
    channels_last_ = params.stride(1) == 1;
    problem.params = pixel_view(params_);
    problem.images = pixel_view(images_);
    problem.storage = type == ScalarType::Float  ? Storage::kFloat32
                      : type == ScalarType::Half ? Storage::kFloat16
                                                 : Storage::kBFloat16;
    problem.batch = images.size(0);
    problem.pixels = images.size(2) * images.size(3);
    problem.colours = static_cast<int>(images.size(1));
    problem.channels = static_cast<int>(params.size(1));
  }

  Tensor allocate_log_prob(bool per_pixel) const {
    return allocate(params_, log_prob_shape(per_pixel), ScalarType::Float);
  }

  // Channels-last if the params' channels are adjacent, else contiguous.
  Tensor allocate_gradient() const {
    using torch::headeronly::MemoryFormat;
    return torch::stable::empty(
        params_.sizes(), params_.scalar_type(), std::nullopt, params_.device(), std::nullopt,
        channels_last_ ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous);
  }

  // The gradient of either form of the output, as one float32 channel.
  PixelView view_upstream(const Tensor& upstream) {
    const bool per_pixel = upstream.dim() == 3;
    check_float32(kOp, "the output's gradient", upstream, log_prob_shape(per_pixel));
    check_same_device(kOp, "the output's gradient", upstream, "params", params_);
    upstream_ = per_pixel ? dense(upstream) : upstream;
    return {const_cast<void*>(upstream_.const_data_ptr()), upstream_.stride(0), 0, per_pixel};
  }

  MixtureProblem problem;

 private:
  static constexpr const char* kOp = "mixture_log_prob";

  Shape log_prob_shape(bool per_pixel) const {
    if (per_pixel) return {problem.batch, images_.size(2), images_.size(3)};
    return {problem.batch};
  }

  Tensor params_, images_, upstream_;
  bool channels_last_;
};

}  // namespace avoid
