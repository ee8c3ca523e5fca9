// The discretized mixture of logistics for one pixel, and its gradient.
//
// With m = (x - mean) / scale and h = half a bin / scale, an inner bin's mass is
//
//   sigmoid(m + h) - sigmoid(m - h) = sinh(h) / (cosh(m) + cosh(h))
//                                   = exp(-|m|) 2h (sinh(h) / h) / (1 + u^2 + 2u cosh(h))
//
// with u = exp(-|m|). The first two factors go into an exponent, and the rest lies between 1/9 and
// 9, so nothing cancels or underflows however far the mean is. The floor on the log-scale bounds h,
// which lets polynomials stand for sinh and cosh. A colour then costs two exponentials, and a whole
// pixel one logarithm. The bins of 0 and 255 reach to infinity: their mass is sigmoid(h +- m).
#pragma once

#include "common/real.h"

namespace avoid {

enum class Storage { kFloat32, kBFloat16, kFloat16 };

// A [batch, channel, pixel] view, with strides in elements.
struct PixelView {
  void* data;
  int64_t batch_stride, channel_stride, pixel_stride;
};

struct MixtureProblem {
  PixelView params;
  PixelView images;
  Storage storage;
  int64_t batch, pixels;
  int colours, components, channels;
};

namespace {

constexpr float kLogScaleFloor = -7.0f;

// PixelCNN++'s channel order: K logits, then for each colour K means, K log-scales and, for RGB,
// K couplings.
template <int Colours>
struct MixtureChannels {
  static constexpr int kPerColour = Colours == 3 ? 3 : 2;
  static constexpr int kPerComponent = 1 + Colours * kPerColour;
  int components;

  AVOID_INLINE int logit(int k) const { return k; }
  AVOID_INLINE int mean(int colour, int k) const {
    return (1 + colour * kPerColour) * components + k;
  }
  AVOID_INLINE int log_scale(int colour, int k) const { return mean(colour, k) + components; }
  AVOID_INLINE int coupling(int pair, int k) const { return mean(pair, k) + 2 * components; }
};

// A probability as exp(exponent) * numerator / denominator, and the derivatives of its logarithm.
struct BinMass {
  Real exponent, numerator, denominator;
  Real by_mean, by_log_scale;
};

// `level` is 255 times the pixel on [-1, 1], an exact odd integer, and `offset` is `level` less 255
// times the mean.
AVOID_INLINE BinMass bin_mass(Real level, Real offset, Real raw_log_scale) {
  constexpr float kLogBinWidth = -4.84811636f;  // log(2 / 255)
  const Real log_scale = at_least(raw_log_scale, splat(kLogScaleFloor));
  const Real inverse_scale = exponential(-at_most(log_scale, splat(80.0f)));
  const Real h = inverse_scale * (1.0f / 255.0f);
  const Real m = h * offset;

  // Minimax fits in h^2, good to 2e-7 for h <= exp(7) / 255.
  const Real q = h * h;
  const Real sinh_high = (2.1260059e-10f * q + 2.38122336e-8f) * q + 2.76967072e-6f;
  const Real sinh_over_h =
      (((sinh_high * q + 1.98336264e-4f) * q + 0.00833351814f) * q + 0.166666526f) * q + 1.0f;
  const Real cosh_high = (5.67790572e-9f * q + 5.17372313e-7f) * q + 4.99543178e-5f;
  const Real twice_cosh =
      (((cosh_high * q + 0.00277604269f) * q + 0.0833369723f) * q + 0.999997733f) * q + 2.0f;

  const auto edge = absolute(level) == 255.0f;
  const Real inward = level < 0.0f ? splat(1.0f) : splat(-1.0f);
  const Real t = edge ? inward * m + h : m;
  const Real u = decay(t);

  BinMass mass;
  mass.exponent = edge ? at_most(t, splat(0.0f)) : (kLogBinWidth - log_scale) - absolute(t);
  mass.numerator = edge ? splat(1.0f) : sinh_over_h;
  mass.denominator = 1.0f + u * (edge ? splat(1.0f) : u + twice_cosh);

  const Real reciprocal = 1.0f / mass.denominator;
  const Real slope = 1.0f - u * u;
  const auto above = t > 0.0f;
  const Real by_t = (edge ? (above ? u : splat(1.0f)) : (above ? -slope : slope)) * reciprocal;
  const Real by_log_h = 0.5f * twice_cosh / sinh_over_h - 2.0f * u * q * sinh_over_h * reciprocal;
  const Real by_log_scale = -t * by_t - (edge ? splat(0.0f) : by_log_h);
  mass.by_mean = -inverse_scale * (edge ? inward * by_t : by_t);
  mass.by_log_scale = raw_log_scale < kLogScaleFloor ? splat(0.0f) : by_log_scale;
  return mass;
}

// One component's probability of a whole pixel as exp(exponent) * factor, and the derivatives of
// its logarithm. The forward pass ignores those, and the compiler drops them.
template <int Colours>
struct Component {
  Real exponent, factor;
  Real by_mean[Colours], by_log_scale[Colours], by_coupling[Colours];
};

// `params[channel]` is the pixel's parameter as a Real.
template <int Colours, class Params>
AVOID_INLINE Component<Colours> component(const Params& params, MixtureChannels<Colours> channels,
                                          int k, const Real (&levels)[Colours]) {
  Real offsets[Colours], couplings[Colours];
  AVOID_UNROLL
  for (int colour = 0; colour < Colours; ++colour) {
    offsets[colour] = levels[colour] - 255.0f * params[channels.mean(colour, k)];
    if constexpr (Colours == 3) {
      couplings[colour] = hyperbolic_tangent(params[channels.coupling(colour, k)]);
    }
  }
  if constexpr (Colours == 3) {
    offsets[1] -= couplings[0] * levels[0];
    offsets[2] = offsets[2] - couplings[1] * levels[0] - couplings[2] * levels[1];
  }

  Component<Colours> result;
  Real numerator, denominator;
  AVOID_UNROLL
  for (int colour = 0; colour < Colours; ++colour) {
    const BinMass mass =
        bin_mass(levels[colour], offsets[colour], params[channels.log_scale(colour, k)]);
    result.exponent = colour ? result.exponent + mass.exponent : mass.exponent;
    numerator = colour ? numerator * mass.numerator : mass.numerator;
    denominator = colour ? denominator * mass.denominator : mass.denominator;
    result.by_mean[colour] = mass.by_mean;
    result.by_log_scale[colour] = mass.by_log_scale;
  }
  result.factor = numerator / denominator;

  if constexpr (Colours == 3) {
    AVOID_UNROLL
    for (int pair = 0; pair < 3; ++pair) {  // green on red, blue on red, blue on green
      const Real source = levels[pair == 2] * (1.0f / 255.0f);
      result.by_coupling[pair] =
          result.by_mean[pair ? 2 : 1] * source * (1.0f - couplings[pair] * couplings[pair]);
    }
  }
  return result;
}

// A running sum of terms exp(exponent) * factor, held as exp(peak) * scaled.
struct ExponentialSum {
  Real peak, scaled;

  static AVOID_INLINE ExponentialSum empty() { return {splat(-3.0e38f), splat(0.0f)}; }

  AVOID_INLINE void add(Real exponent, Real factor) {
    const Real ratio = decay(exponent - peak);
    const auto higher = exponent > peak;
    scaled = (higher ? scaled : factor) * ratio + (higher ? factor : scaled);
    peak = higher ? exponent : peak;
  }

  // A term's part of the sum. A negligible part is exactly zero: it scales unbounded derivatives.
  AVOID_INLINE Real share(Real exponent, Real factor) const {
    const Real gap = exponent - peak;
    return (gap < -kNegligibleExponent ? splat(0.0f) : decay(gap)) * factor * (1.0f / scaled);
  }
};

// The softmax's denominator.
template <int Colours, class Params>
AVOID_INLINE ExponentialSum logit_sum(const Params& params, MixtureChannels<Colours> channels) {
  ExponentialSum sum = ExponentialSum::empty();
  for (int k = 0; k < channels.components; ++k) {
    sum.peak = at_least(sum.peak, params[channels.logit(k)]);
  }
  for (int k = 0; k < channels.components; ++k) {
    sum.scaled += decay(params[channels.logit(k)] - sum.peak);
  }
  return sum;
}

template <int Colours, class Params>
AVOID_INLINE Real pixel_log_prob(const Params& params, MixtureChannels<Colours> channels,
                                 const Real (&levels)[Colours]) {
  const ExponentialSum logits = logit_sum(params, channels);
  ExponentialSum mixture = ExponentialSum::empty();
  for (int k = 0; k < channels.components; ++k) {
    const Component<Colours> term = component(params, channels, k, levels);
    mixture.add((params[channels.logit(k)] - logits.peak) + term.exponent, term.factor);
  }
  return mixture.peak + logarithm(mixture.scaled / logits.scaled);
}

// Rows of working space that pixel_gradient needs after the parameters, for each component.
constexpr int kGradientRows = 2;

// Overwrites the parameters in `column` with the gradient of upstream * log-probability.
//
// A log-scale's gradient grows with the distance to the mean and can pass float16's range. It
// saturates at `largest`, unless |upstream| > 1: that is loss scaling, which has to see overflow.
template <int Colours, class Column>
AVOID_INLINE void pixel_gradient(const Column& column, MixtureChannels<Colours> channels,
                                 const Real (&levels)[Colours], Real upstream, float largest) {
  const int spare = channels.kPerComponent * channels.components;
  const ExponentialSum logits = logit_sum(column, channels);
  ExponentialSum mixture = ExponentialSum::empty();
  for (int k = 0; k < channels.components; ++k) {
    const Component<Colours> term = component(column, channels, k, levels);
    const Real exponent = (column[channels.logit(k)] - logits.peak) + term.exponent;
    mixture.add(exponent, term.factor);
    column[spare + kGradientRows * k] = exponent;
    column[spare + kGradientRows * k + 1] = term.factor;
    AVOID_UNROLL
    for (int colour = 0; colour < Colours; ++colour) {
      column[channels.mean(colour, k)] = term.by_mean[colour];
      column[channels.log_scale(colour, k)] = term.by_log_scale[colour];
      if constexpr (Colours == 3) column[channels.coupling(colour, k)] = term.by_coupling[colour];
    }
  }

  const Real limit = absolute(upstream) > 1.0f ? splat(3.0e38f) : splat(largest);
  for (int k = 0; k < channels.components; ++k) {
    const Real weight = upstream * mixture.share(column[spare + kGradientRows * k],
                                                 column[spare + kGradientRows * k + 1]);
    Real& logit = column[channels.logit(k)];
    logit = weight - upstream * logits.share(logit, splat(1.0f));
    AVOID_UNROLL
    for (int colour = 0; colour < Colours; ++colour) {
      Real& by_log_scale = column[channels.log_scale(colour, k)];
      by_log_scale = at_most(at_least(by_log_scale * weight, -limit), limit);
      column[channels.mean(colour, k)] *= weight;
      if constexpr (Colours == 3) column[channels.coupling(colour, k)] *= weight;
    }
  }
}

// The `largest` argument of pixel_gradient.
AVOID_INLINE float largest_gradient(Storage storage) {
  return storage == Storage::kFloat16 ? 65504.0f : 3.0e38f;
}

}  // namespace
}  // namespace avoid
