// mixture_log_prob on the CPU: tiles spread over torch's threads. An image's tiles are summed in a
// fixed order, so its result depends on neither the batch nor the number of threads.
#include <numeric>

#include "common/dispatch.h"
#include "common/threads.h"
#include "mixture_log_prob/mixture_log_prob.h"
#include "mixture_log_prob/mixture_log_prob_lanes.h"

namespace avoid {
namespace {

int64_t tiles_per_image(const MixtureProblem& problem) {
  return (problem.pixels + kTilePixels - 1) / kTilePixels;
}

// Calls kernel(lanes, begin, end, scratch) on ranges of tiles.
template <class Kernel>
void for_tiles(const MixtureProblem& problem, const Kernel& kernel) {
  const int64_t rows = problem.channels + kGradientRows * problem.components;
  const int64_t grain = 1 + 512 / problem.channels;  // about ten microseconds
  parallel(problem.batch * tiles_per_image(problem), grain, [&](int64_t begin, int64_t end) {
    const Scratch scratch(rows * kTilePixels);
    with_lanes([&](auto lanes) { kernel(lanes, begin, end, scratch.data()); });
  });
}

Tensor mixture_log_prob(const Tensor& params, const Tensor& images, bool per_pixel) {
  const MixtureCall call(params, images);
  const MixtureProblem& problem = call.problem;
  const Tensor result = call.allocate_log_prob(per_pixel);
  float* const output = result.mutable_data_ptr<float>();
  const int64_t tiles = tiles_per_image(problem);
  std::vector<float> sums(problem.batch * tiles);
  for_tiles(problem, [&](auto lanes, int64_t begin, int64_t end, float* scratch) {
    mixture_forward_tiles<lanes>(problem, begin, end, scratch, per_pixel ? output : nullptr,
                                 sums.data());
  });
  if (per_pixel) return result;
  for (int64_t image = 0; image < problem.batch; ++image) {
    const auto first = sums.begin() + image * tiles;
    output[image] = static_cast<float>(std::accumulate(first, first + tiles, 0.0));
  }
  return result;
}

Tensor mixture_log_prob_backward(const Tensor& upstream, const Tensor& params,
                                 const Tensor& images) {
  MixtureCall call(params, images);
  const PixelView upstream_view = call.view_upstream(upstream);
  const Tensor gradient = call.allocate_gradient();
  prefer_huge_pages(gradient);
  const PixelView gradient_view = pixel_view(gradient);
  for_tiles(call.problem, [&](auto lanes, int64_t begin, int64_t end, float* scratch) {
    mixture_backward_tiles<lanes>(call.problem, begin, end, scratch, upstream_view, gradient_view);
  });
  return gradient;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("mixture_log_prob", TORCH_BOX(&mixture_log_prob));
  library.impl("mixture_log_prob_backward", TORCH_BOX(&mixture_log_prob_backward));
}

}  // namespace avoid
