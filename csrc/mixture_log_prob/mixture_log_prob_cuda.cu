// mixture_log_prob and its gradient on CUDA, reading each parameter once.
//
// Threads: a block is one warp, and takes a tile of 32 pixels of one image. It copies their
// parameters into a float32 [channel, pixel] buffer in shared memory, with its lanes along
// whichever axis is adjacent in the tensor, and then each lane computes one pixel. The gradient
// overwrites the buffer and leaves the same way. With one warp to a block, no warp waits for
// another, so some load while others compute.
//
// Precision: float32 whatever the storage type. A second kernel adds an image's tiles in float64
// and in a fixed order, so its result depends on neither the batch nor the layout.
//
// Limits: the buffer takes 132 bytes a channel, and 264 more a component for the gradient. Beyond
// the device's shared memory (41 RGB components in 64 KB) it moves to global memory.
#include "mixture_log_prob/mixture_tiles.cuh"

namespace avoid {
namespace {

template <int Colours, bool OnChip>
__global__ void __launch_bounds__(kWarp) gradient_kernel(Overflow overflow, MixtureProblem problem,
                                                         PixelView upstream, PixelView gradient) {
  float* const buffer = working_memory<OnChip>(overflow);
  const int64_t tiles = problem.batch * tiles_per_image(problem);
  for (int64_t index = blockIdx.x; index < tiles; index += gridDim.x) {
    const Tile tile(problem, index);
    visit_tile<Colours>(problem, tile, buffer, [&](Column column, auto channels, auto& levels) {
      pixel_gradient(column, channels, levels, *tile.at<float>(upstream, threadIdx.x),
                     largest_gradient(problem.storage));
    });
    copy_params<Direction::kOut>(problem, gradient, tile, buffer);
    __syncthreads();  // the next tile may come in along the other axis
  }
}

struct AsRead {
  AVOID_INLINE Column operator()(Column column) const { return column; }
};

Tensor mixture_log_prob(const Tensor& params, const Tensor& images, bool per_pixel) {
  const MixtureCall call(params, images);
  const Tensor result = call.allocate_log_prob(per_pixel);
  launch_log_prob(call.problem, AsRead{}, call.problem.channels, result);
  return result;
}

Tensor mixture_log_prob_backward(const Tensor& upstream, const Tensor& params,
                                 const Tensor& images) {
  MixtureCall call(params, images);
  const PixelView upstream_view = call.view_upstream(upstream);
  const MixtureProblem& problem = call.problem;
  const Launcher launcher(params);
  const Tensor gradient = call.allocate_gradient();
  const int rows = problem.channels + kGradientRows * problem.components;
  const bool rgb = problem.colours == 3;
  launcher.launch_with_memory(rgb ? gradient_kernel<3, true> : gradient_kernel<1, true>,
                              rgb ? gradient_kernel<3, false> : gradient_kernel<1, false>,
                              problem.batch * tiles_per_image(problem), kWarp, rows * kTilePitch,
                              problem, upstream_view, pixel_view(gradient));
  return gradient;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CUDA, library) {
  library.impl("mixture_log_prob", TORCH_BOX(&mixture_log_prob));
  library.impl("mixture_log_prob_backward", TORCH_BOX(&mixture_log_prob_backward));
}

}  // namespace avoid
