// window_means on the CPU: maps spread over the threads.
#include <tuple>

#include "common/dispatch.h"
#include "common/tensor.h"
#include "common/threads.h"
#include "window_means/window_means_lanes.h"

namespace avoid {
namespace {

std::tuple<Tensor, Tensor> window_means(const Tensor& maps, int64_t window) {
  AVOID_CHECK(maps.dim() == 3 && maps.scalar_type() == ScalarType::Float,
              "window_means: maps must be float32 of shape [B, H, W], got ", describe(maps));
  const int64_t batch = maps.size(0), height = maps.size(1), width = maps.size(2);
  AVOID_CHECK(window >= 1 && window <= std::min(height, width) && std::max(height, width) < 1 << 24,
              "window_means: a window of ", window, " does not suit ", describe(maps));
  const int64_t down = height - window + 1, across = width - window + 1;
  const Tensor held = dense(maps), means = allocate(maps, {batch, down, across}, ScalarType::Float);
  const Tensor summary = allocate(maps, {batch, 2}, ScalarType::Float);
  parallel(batch, 1 + (1 << 14) / (height * width), [&](int64_t begin, int64_t end) {
    with_lanes([&](auto lanes) {
      for (int64_t at = begin; at < end; ++at) {
        means_of_windows<lanes>(held.const_data_ptr<float>() + at * height * width, height, width,
                                window, workspace(Lifetime::kPiece, width),
                                means.mutable_data_ptr<float>() + at * down * across,
                                summary.mutable_data_ptr<float>() + 2 * at);
      }
    });
  });
  return {means, summary};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("window_means", TORCH_BOX(&window_means));
}

}  // namespace avoid
