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

// Where each weight's gradient starts in a row of them, in the order of the op's `weights`.
constexpr int kByInput = 0, kByRecurrent = kGates, kByInputBias = kByRecurrent + kGates * kHidden;
constexpr int kByRecurrentBias = kByInputBias + kGates, kByWide = kByRecurrentBias + kGates;
constexpr int kByWideBias = kByWide + kHeadWide * kHidden, kByNarrow = kByWideBias + kHeadWide;
constexpr int kByNarrowBias = kByNarrow + kHeadNarrow * kHeadWide;
constexpr int kByOutput = kByNarrowBias + kHeadNarrow;
constexpr int kByOutputBias = kByOutput + kHeadOutputs * kHeadNarrow;
constexpr int kPriorWeights = kByOutputBias + kHeadOutputs;

// The gradients of sum(upstream * KL). Each group of samples fills its own row of `weights`.
struct PriorGradients {
  const float* upstream;
  float *kl, *z, *mean, *logvar, *weights;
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

// The gates after their activations, which the gradient needs one by one.
struct Gates {
  Real input, forget, candidate, output;
};

AVOID_INLINE Real sigmoid(Real value) { return 1.0f / (1.0f + odds_against(value)); }

AVOID_INLINE Real activated(int gate, Real value) {
  return gate == 2 ? hyperbolic_tangent(value) : sigmoid(value);
}

// One step backwards, to the gates before their activations. `by_cell` comes from the next step and
// goes to the one before. `squashed` is tanh(cell state), and `previous` the state before it.
AVOID_INLINE Gates step_gradient(Gates gates, Real previous, Real squashed, Real by_hidden,
                                 Real& by_cell) {
  const Real total = by_cell + by_hidden * gates.output * (1.0f - squashed * squashed);
  by_cell = total * gates.forget;
  return {total * gates.candidate * gates.input * (1.0f - gates.input),
          by_cell * previous * (1.0f - gates.forget),
          total * gates.input * (1.0f - gates.candidate * gates.candidate),
          by_hidden * squashed * gates.output * (1.0f - gates.output)};
}

// KL(N(mean, exp(logvar)) || N(prior_mean, exp(prior_logvar))) in nats, and its derivatives. That
// by the prior's mean is -by_mean.
struct Divergence {
  Real kl, by_mean, by_logvar, by_prior_logvar;
};

AVOID_INLINE Divergence gaussian_kl(Real mean, Real logvar, Real prior_mean, Real prior_logvar) {
  constexpr float kLargestExponent = 87.0f;
  const Real log_ratio = logvar - prior_logvar;
  const Real distance = mean - prior_mean;
  const Real precision = exponential(within(-prior_logvar, kLargestExponent));
  const Real excess = exponential(within(log_ratio, kLargestExponent)) - 1.0f;
  const Real square = distance * distance * precision;
  return {0.5f * ((excess - log_ratio) + square), distance * precision, 0.5f * excess,
          -0.5f * (excess + square)};
}

}  // namespace
}  // namespace avoid
