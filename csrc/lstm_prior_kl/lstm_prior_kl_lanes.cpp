// lstm_prior_kl for one instruction set: a lane is a unit of a layer.
//
// A block of samples runs through all steps together, so that each weight loaded serves several.
// Hidden states wait in a small buffer until there are enough rows for the head; for a lone sample
// those rows are successive steps. Every sum runs in the same order whatever the block's size, so a
// sample's result does not depend on its batch.
#include "lstm_prior_kl/lstm_prior_kl_lanes.h"

#include "common/shuffle.h"

namespace avoid {
namespace {

constexpr int kBlockRows = 48;
constexpr int kRegisterRows = 6;
constexpr int kAccumulators = kLanes == 16 ? 24 : 12;  // three quarters of the registers

template <int Inputs, int Outputs>
void pack(const LinearWeights& source, PackedLinear<Inputs, Outputs>& packed) {
  for (int output = 0; output < Outputs; output += kLanes) {
    store(packed.bias + output, load(source.bias + output));
    for (int input = 0; input < Inputs; input += kLanes) {
      Real square[kLanes];
      AVOID_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        square[i] = load(source.weight + (output + i) * Inputs + input);
      }
      transpose(square);
      AVOID_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        store(&packed.weight[output / kPanel][input + i][output % kPanel], square[i]);
      }
    }
  }
}

// The widest power-of-two strip of outputs whose sums fit in registers. Eight vectors are enough
// to hide the latency of a multiply-add.
constexpr int strip_vectors(int rows, int outputs) {
  int vectors = 1;
  while (vectors < 8 && 2 * vectors * rows <= kAccumulators && 2 * vectors * kLanes <= outputs)
    vectors *= 2;
  return vectors;
}

// out = in weight^T + bias for `rows` rows: whole groups of Rows here, and the rest recursively.
template <bool Rectified, int Rows = kRegisterRows, int Inputs, int Outputs>
void linear(const PackedLinear<Inputs, Outputs>& layer, const float (*in)[Inputs],
            float (*out)[Outputs], int rows, bool backwards = false) {
  constexpr int kVectors = strip_vectors(Rows, Outputs);
  const int whole = rows / Rows * Rows;
  for (int done = 0; whole && done < Outputs; done += kVectors * kLanes) {
    const int strip = backwards ? Outputs - kVectors * kLanes - done : done;
    const float* const weights = &layer.weight[strip / kPanel][0][strip % kPanel];
    for (int top = 0; top < whole; top += Rows) {
      Real sums[Rows][kVectors];
      AVOID_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        AVOID_UNROLL
        for (int i = 0; i < Rows; ++i) sums[i][j] = load(layer.bias + strip + j * kLanes);
      }
      _Pragma("GCC unroll 4") for (int input = 0; input < Inputs; ++input) {
        AVOID_UNROLL
        for (int i = 0; i < Rows; ++i) {
          const Real value = splat(in[top + i][input]);
          AVOID_UNROLL
          for (int j = 0; j < kVectors; ++j) {
            const int panel = j * kLanes / kPanel, lane = j * kLanes % kPanel;
            sums[i][j] += value * load(weights + (panel * Inputs + input) * kPanel + lane);
          }
        }
      }
      AVOID_UNROLL
      for (int i = 0; i < Rows; ++i) {
        AVOID_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          store(out[top + i] + strip + j * kLanes, Rectified ? rectify(sums[i][j]) : sums[i][j]);
        }
      }
    }
  }
  if constexpr (Rows > 1) {
    if (whole < rows)
      linear<Rectified, Rows - 1>(layer, in + whole, out + whole, rows - whole, backwards);
  }
}

// One sample's step. The hidden state has a loop of its own, which keeps the chains of dependent
// instructions short enough for the processor to overlap.
AVOID_INLINE void activate(const float* gates, const float* input_weight, float input, float* cell,
                           float* hidden) {
  const auto gate = [&](int which, int unit) __attribute__((always_inline)) {
    const int index = which * kHidden + unit;
    return load(gates + index) + input * load(input_weight + index);
  };
  for (int unit = 0; unit < kHidden; unit += kLanes) {
    store(cell + unit, next_cell(load(cell + unit), gate(0, unit), gate(1, unit), gate(2, unit)));
  }
  for (int unit = 0; unit < kHidden; unit += kLanes) {
    store(hidden + unit, gated_tanh(gate(3, unit), load(cell + unit)));
  }
}

// Adds to `totals` the KL of `steps` steps from `first_step`. Rows are ordered by step, then
// sample.
void add_kl(const PriorProblem& problem, const PackedPrior& packed, const float (*hidden)[kHidden],
            int64_t first_sample, int samples, int64_t first_step, int steps, double* totals) {
  const int rows = samples * steps;
  alignas(64) float wide[kBlockRows][kHeadWide], narrow[kBlockRows][kHeadNarrow];
  alignas(64) float prior[kBlockRows][kPanel];
  linear<true>(packed.wide, hidden, wide, rows);
  linear<true>(packed.narrow, wide, narrow, rows);
  linear<false>(packed.output, narrow, prior, rows);

  float terms[4][kBlockRows] = {};
  for (int step = 0, row = 0; step < steps; ++step) {
    for (int sample = 0; sample < samples; ++sample, ++row) {
      const int64_t index = (first_sample + sample) * problem.steps + first_step + step;
      terms[0][row] = problem.mean[index];
      terms[1][row] = problem.logvar[index];
      terms[2][row] = prior[row][0];
      terms[3][row] = prior[row][1];
    }
  }
  float kl[kBlockRows];
  for (int row = 0; row < rows; row += kLanes) {
    store(kl + row, gaussian_kl(load(terms[0] + row), load(terms[1] + row), load(terms[2] + row),
                                load(terms[3] + row))
                        .kl);
  }
  for (int step = 0, row = 0; step < steps; ++step) {
    for (int sample = 0; sample < samples; ++sample, ++row) totals[sample] += kl[row];
  }
}

void run_block(const PriorProblem& problem, const PackedPrior& packed, int64_t first, int samples,
               float* kl) {
  alignas(64) float hidden[kBlockRows][kHidden] = {}, cell[kBlockRows][kHidden] = {};
  alignas(64) float gates[kBlockRows][kGates];
  double totals[kBlockRows] = {};
  const float (*previous)[kHidden] = hidden;
  int waiting = 0;  // steps whose hidden states have yet to go through the head
  for (int64_t step = 0; step < problem.steps; ++step) {
    // The weights overflow the first-level cache, so a step starts with those that the last used.
    linear<false>(packed.recurrent, previous, gates, samples, step % 2);
    float (*const current)[kHidden] = hidden + waiting * samples;
    for (int i = 0; i < samples; ++i) {
      const float input = step ? problem.z[(first + i) * problem.steps + step - 1] : 0.0f;
      activate(gates[i], problem.input.weight, input, cell[i], current[i]);
    }
    previous = current;
    if (++waiting == kBlockRows / samples || step + 1 == problem.steps) {
      add_kl(problem, packed, hidden, first, samples, step + 1 - waiting, waiting, totals);
      waiting = 0;
    }
  }
  for (int i = 0; i < samples; ++i) kl[first + i] = static_cast<float>(totals[i]);
}

}  // namespace

template <>
void pack_prior<kLanes>(const PriorProblem& problem, PackedPrior& packed) {
  pack(problem.recurrent, packed.recurrent);
  for (int gate = 0; gate < kGates; ++gate) packed.recurrent.bias[gate] += problem.input.bias[gate];
  pack(problem.head[0], packed.wide);
  pack(problem.head[1], packed.narrow);
  float weight[kPanel * kHeadNarrow] = {}, bias[kPanel] = {};
  __builtin_memcpy(weight, problem.head[2].weight, kHeadOutputs * kHeadNarrow * sizeof(float));
  __builtin_memcpy(bias, problem.head[2].bias, kHeadOutputs * sizeof(float));
  pack({weight, bias}, packed.output);
}

template <>
void prior_kl_samples<kLanes>(const PriorProblem& problem, const PackedPrior& packed, int64_t begin,
                              int64_t end, float* kl) {
  for (int64_t first = begin; first < end; first += kBlockRows) {
    run_block(problem, packed, first, end - first < kBlockRows ? end - first : kBlockRows, kl);
  }
}

}  // namespace avoid
