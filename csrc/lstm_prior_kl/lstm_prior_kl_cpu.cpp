// lstm_prior_kl on the CPU: the weights are packed once a call, and samples spread over torch's
// threads.
#include "common/dispatch.h"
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
    torch::stable::parallel_for(0, call.problem.batch, 1, [&](int64_t begin, int64_t end) {
      prior_kl_samples<lanes>(call.problem, *packed, begin, end, kl);
    });
  });
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("lstm_prior_kl", TORCH_BOX(&lstm_prior_kl));
}

}  // namespace avoid
