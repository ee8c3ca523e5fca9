// The post-hoc prior: an LSTM over the latent's coordinates, whose head predicts a Gaussian for
// each from those before it, and the KL divergence of the posterior from that Gaussian.
#pragma once

#include "common/real.h"

namespace avoid {

// The paper's sizes. Fixing them lets the kernels keep whole rows in registers.
constexpr int kHidden = 64;
constexpr int kGates = 4 * kHidden;  // in nn.LSTM's order: input, forget, candidate, output
constexpr int kHeadWide = 64;
constexpr int kHeadNarrow = 32;
constexpr int kHeadOutputs = 2;  // mean, log-variance

// nn.Linear's layout: `weight` is [outputs, inputs].
struct LinearWeights {
  const float *weight, *bias;
};

// Every array is contiguous; z, mean and logvar are [batch, steps].
struct PriorProblem {
  const float *z, *mean, *logvar;
  LinearWeights input, recurrent, head[3];
  int64_t batch, steps;
};

namespace {

// exp(-value), bounded so that a product of two stays finite.
AVOID_INLINE Real odds_against(Real value) {
  return exponential(within(-value, kNegligibleExponent));
}

// sigmoid(gate) * tanh(value), in one division.
AVOID_INLINE Real gated_tanh(Real gate, Real value) {
  const Real odds = odds_against(2.0f * value);
  return (1.0f - odds) / ((1.0f + odds) * (1.0f + odds_against(gate)));
}

// The cell state after one step, from the gates before their activations. The hidden state is
// gated_tanh(output gate, cell state).
AVOID_INLINE Real next_cell(Real cell, Real input, Real forget, Real candidate) {
  return cell / (1.0f + odds_against(forget)) + gated_tanh(input, candidate);
}

AVOID_INLINE Real rectify(Real value) { return at_least(value, splat(0.0f)); }

// KL(N(mean, exp(logvar)) || N(prior_mean, exp(prior_logvar))) in nats.
AVOID_INLINE Real gaussian_kl(Real mean, Real logvar, Real prior_mean, Real prior_logvar) {
  constexpr float kLargestExponent = 87.0f;
  const Real log_ratio = logvar - prior_logvar;
  const Real distance = mean - prior_mean;
  const Real precision = exponential(within(-prior_logvar, kLargestExponent));
  const Real ratio = exponential(within(log_ratio, kLargestExponent));
  return 0.5f * ((ratio - 1.0f - log_ratio) + distance * distance * precision);
}

}  // namespace
}  // namespace avoid
