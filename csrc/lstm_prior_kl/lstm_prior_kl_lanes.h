// The vectorised part of lstm_prior_kl.
#pragma once

#include "lstm_prior_kl/lstm_prior_kl_math.h"

namespace avoid {

// Outputs are packed in panels of one cache line, so that a product reads its weights in order.
constexpr int kPanel = 16;

template <int Inputs, int Outputs>
struct alignas(64) PackedLinear {
  float weight[Outputs / kPanel][Inputs][kPanel];
  float bias[Outputs];
};

struct PackedPrior {
  PackedLinear<kHidden, kGates> recurrent;  // its bias is the sum of the LSTM's two
  PackedLinear<kHidden, kHeadWide> wide;
  PackedLinear<kHeadWide, kHeadNarrow> narrow;
  PackedLinear<kHeadNarrow, kPanel> output;  // padded with zeros
};

template <int Width>
void pack_prior(const PriorProblem& problem, PackedPrior& packed);

// Fills `kl` [batch] for samples [begin, end).
template <int Width>
void prior_kl_samples(const PriorProblem& problem, const PackedPrior& packed, int64_t begin,
                      int64_t end, float* kl);

// The gradient takes samples in blocks of this many, and keeps all their steps.
constexpr int kGradientSamples = 6;
constexpr int kRecordFloats = kGates + 3 * kHidden + kPanel;  // for one step of one sample
constexpr int kPackedGradientFloats = kHidden * (kGates + kHeadWide + kHeadNarrow) + kGates;

template <int Width>
void pack_prior_gradient(const PriorProblem& problem, float* packed);

// Adds the block from sample `first` to `sums` [kPriorWeights]. `records` has room for one more
// step than there are.
template <int Width>
void prior_block_gradient(const PriorProblem& problem, const PriorGradients& gradients,
                          const float* packed, int64_t first, float* records, float* sums);

}  // namespace avoid
