// image_statistics on the CPU: images spread over torch's threads.
#include "common/dispatch.h"
#include "common/threads.h"
#include "image_statistics/image_statistics.h"
#include "image_statistics/image_statistics_lanes.h"

namespace avoid {
namespace {

Tensor image_statistics(const Tensor& images) {
  const StatisticsCall call(images);
  const StatisticsProblem& problem = call.problem;
  const int pitch = statistics_pitch(problem.height, problem.width);
  parallel(problem.batch, 4, [&](int64_t begin, int64_t end) {
    const Scratch scratch(kStatisticsMatrices * pitch * pitch);
    with_lanes(
        [&](auto lanes) { statistics_of_images<lanes>(problem, begin, end, scratch.data()); });
  });
  return call.result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("image_statistics", TORCH_BOX(&image_statistics));
}

}  // namespace avoid
