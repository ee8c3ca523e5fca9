// lstm_prior_kl: the checks and allocation that every device shares.
#pragma once

#include <tuple>

#include "common/tensor.h"
#include "lstm_prior_kl/lstm_prior_kl_math.h"

namespace avoid {

// Checked arguments. Holds the tensors that `problem` points into.
class PriorCall {
 public:
  PriorCall(const Tensor& z, const Tensor& mean, const Tensor& logvar,
            const std::vector<Tensor>& weights)
      : z_(z) {
    AVOID_CHECK(z.dim() == 2, kOp, ": z must have shape [B, D], got ", describe(z));
    AVOID_CHECK(weights.size() == 10, kOp, ": weights must be the 4 parameters of nn.LSTM(1, ",
                kHidden, ") and the 6 of its head, got ", weights.size(), " tensors");
    const Shape latent = shape_of(z);
    problem.batch = latent[0];
    problem.steps = latent[1];
    problem.z = accept("z", z, latent);
    problem.mean = accept("mean", mean, latent);
    problem.logvar = accept("logvar", logvar, latent);

    const auto weight = [&](int index, const Shape& shape) {
      return accept("weights[" + std::to_string(index) + "]", weights[index], shape);
    };
    problem.input = {weight(0, {kGates, 1}), weight(2, {kGates})};
    problem.recurrent = {weight(1, {kGates, kHidden}), weight(3, {kGates})};
    problem.head[0] = {weight(4, {kHeadWide, kHidden}), weight(5, {kHeadWide})};
    problem.head[1] = {weight(6, {kHeadNarrow, kHeadWide}), weight(7, {kHeadNarrow})};
    problem.head[2] = {weight(8, {kHeadOutputs, kHeadNarrow}), weight(9, {kHeadOutputs})};
  }

  Tensor allocate_kl() const { return allocate(z_, {problem.batch}, ScalarType::Float); }

  // The KL [B], and the gradients of z, mean and logvar [3, B, D] and of the weights. `fill` gets
  // room for those of each group of samples, which are then added.
  template <class Fill>
  std::tuple<Tensor, Tensor, Tensor> gradients(const Tensor& upstream, int64_t groups,
                                               const Fill& fill) {
    const Tensor kl = allocate_kl();
    const Tensor latents = allocate(z_, {3, problem.batch, problem.steps}, ScalarType::Float);
    const Tensor weights = allocate(z_, {groups, kPriorWeights}, ScalarType::Float);
    float* const first = latents.mutable_data_ptr<float>();
    const int64_t size = problem.batch * problem.steps;
    fill(PriorGradients{accept("upstream", upstream, {problem.batch}), kl.mutable_data_ptr<float>(),
                        first, first + size, first + 2 * size, weights.mutable_data_ptr<float>()});
    const Shape axes{0};
    return {kl, latents, torch::stable::sum(weights, axes)};
  }

  PriorProblem problem;

 private:
  static constexpr const char* kOp = "lstm_prior_kl";

  const float* accept(const std::string& name, const Tensor& tensor, const Shape& shape) {
    check_float32(kOp, name, tensor, shape);
    check_same_device(kOp, name, tensor, "z", z_);
    return held_.emplace_back(dense(tensor)).const_data_ptr<float>();
  }

  Tensor z_;
  std::vector<Tensor> held_;
};

}  // namespace avoid
