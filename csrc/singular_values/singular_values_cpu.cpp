// singular_values and rank_search on the CPU: matrices spread over torch's threads.
#include "common/dispatch.h"
#include "common/threads.h"
#include "singular_values/singular_values.h"
#include "singular_values/singular_values_lanes.h"

namespace avoid {
namespace {

Tensor decompose(const Tensor& images, const SpectrumProblem& problem) {
  const Tensor result = allocate_values(images, problem);
  float* const values = result.mutable_data_ptr<float>();
  const int64_t grain = 1 + 1024 / (problem.rows * problem.columns);  // about ten microseconds
  parallel(problem.batch * problem.channels, grain, [&](int64_t begin, int64_t end) {
    with_lanes([&](auto lanes) {
      const Scratch scratch((problem.rows + kRowBlock) * (problem.columns + lanes));
      spectrum_matrices<lanes>(problem, begin, end, scratch.data(), values);
    });
  });
  return result;
}

Tensor singular_values(const Tensor& images) {
  return decompose(images, check_spectrum("singular_values", images));
}

Tensor rank_search(const Tensor& images, double tolerance) {
  const SpectrumProblem problem = check_spectrum("rank_search", images);
  const float budget = error_budget(problem, tolerance);
  const Tensor spectra = decompose(images, problem);
  const Tensor result = allocate(images, {problem.batch}, ScalarType::Long);
  const float* const values = spectra.const_data_ptr<float>();
  int64_t* const ranks = result.mutable_data_ptr<int64_t>();
  for (int64_t image = 0; image < problem.batch; ++image) {
    ranks[image] = smallest_rank(values + image * problem.channels * problem.rows, problem.channels,
                                 problem.rows, budget);
  }
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("singular_values", TORCH_BOX(&singular_values));
  library.impl("rank_search", TORCH_BOX(&rank_search));
}

}  // namespace avoid
