// lstm_prior_kl on the CPU: the weights are packed once a call, and samples spread over torch's
// threads.
#include <algorithm>

#include "common/dispatch.h"
#include "common/threads.h"
#include "lstm_prior_kl/lstm_prior_kl.h"
#include "lstm_prior_kl/lstm_prior_kl_lanes.h"

namespace avoid {
namespace {

Tensor lstm_prior_kl(const Tensor& z, const Tensor& mean, const Tensor& logvar,
                     const std::vector<Tensor>& weights) {
  const PriorCall call(z, mean, logvar, weights);
  const Tensor result = call.allocate_kl();
  float* const kl = result.mutable_data_ptr<float>();
  const std::unique_ptr<PackedPrior> packed(new PackedPrior);
  with_lanes([&](auto lanes) {
    pack_prior<lanes>(call.problem, *packed);
    parallel(call.problem.batch, call.problem.batch > 24 ? 12 : 1, [&](int64_t begin, int64_t end) {
      prior_kl_samples<lanes>(call.problem, *packed, begin, end, kl);
    });
  });
  return result;
}

// The groups depend on the batch alone, so the sums do not depend on the number of threads.
std::tuple<Tensor, Tensor, Tensor> lstm_prior_kl_gradients(const Tensor& upstream, const Tensor& z,
                                                           const Tensor& mean, const Tensor& logvar,
                                                           const std::vector<Tensor>& weights) {
  constexpr int64_t kMostGroups = 64;
  PriorCall call(z, mean, logvar, weights);
  const PriorProblem& problem = call.problem;
  const int64_t groups =
      std::min((problem.batch + kGradientSamples - 1) / kGradientSamples, kMostGroups);
  float* const packed = workspace(Lifetime::kCall, kPackedGradientFloats);
  const int64_t records = (problem.steps + 1) * kGradientSamples * kRecordFloats;
  return call.gradients(upstream, groups, [&](const PriorGradients& gradients) {
    with_lanes([&](auto lanes) {
      pack_prior_gradient<lanes>(problem, packed);
      parallel(groups, 1, [&](int64_t begin, int64_t end) {
        float *const memory = workspace(Lifetime::kPiece, records + kPriorWeights), *const sums =
                                                                                        memory +
                                                                                        records;
        for (int64_t group = begin; group < end; ++group) {
          std::fill_n(sums, kPriorWeights, 0.0f);
          for (int64_t block = group; block * kGradientSamples < problem.batch; block += groups) {
            prior_block_gradient<lanes>(problem, gradients, packed, block * kGradientSamples,
                                        memory, sums);
          }
          std::copy_n(sums, kPriorWeights, gradients.weights + group * kPriorWeights);
        }
      });
    });
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("lstm_prior_kl", TORCH_BOX(&lstm_prior_kl));
  library.impl("lstm_prior_kl_gradients", TORCH_BOX(&lstm_prior_kl_gradients));
}

}  // namespace avoid
