// The gradient of lstm_prior_kl for one instruction set: back-propagation through time.
//
// A block of samples runs forwards and keeps a record of each step. It then goes backwards a few
// steps at a time: the head and its gradient, the recurrence, and the weights' gradients, all while
// those steps' records are in the cache.
#include "common/product.h"
#include "common/shuffle.h"
#include "lstm_prior_kl/lstm_prior_kl_lanes.h"

namespace avoid {
namespace {

constexpr int kChunkRows = 8 * kGradientSamples;

// Records are ordered by step and then by sample. The gates are overwritten by their gradients.
struct Record {
  float gates[kGates], hidden[kHidden], cell[kHidden], squashed[kHidden];
  float input, one, padding[kPanel - 2];  // the factors of the input weights and of the biases
};
static_assert(sizeof(Record) == kRecordFloats * sizeof(float));

constexpr int kPackedWide = kHidden * kGates, kPackedNarrow = kPackedWide + kHidden * kHeadWide;
constexpr int kPackedBias = kPackedNarrow + kHeadWide * kHeadNarrow;

// out = left weight, for a weight [depth, columns] as torch has it, and zero where `gate` is.
void pull_back(Rows<const float> left, const float* weight, int64_t rows, int depth,
               Rows<float> out, const float* gate = nullptr, bool accumulates = false) {
  multiply<kLanes>({.rows = rows,
                    .columns = kHidden,
                    .depth = depth,
                    .left = left,
                    .right = weight,
                    .out = out,
                    .accumulates = accumulates,
                    .gate = gate,
                    .right_step = kHidden});
}

// sums[i][n] += the sum over rows of left[row][i] * right[row][n].
void add_outer(Rows<const float> left, int height, Rows<const float> right, int width, int64_t rows,
               float* sums) {
  multiply<kLanes>({.rows = height,
                    .columns = width,
                    .depth = rows,
                    .left = {left.data, 1},
                    .right = right.data,
                    .out = {sums, width},
                    .accumulates = true,
                    .left_step = left.pitch,
                    .right_step = right.pitch});
}

AVOID_INLINE Gates gates_of(const Record& record, int unit) {
  const float* const first = record.gates + unit;
  return {load(first), load(first + kHidden), load(first + 2 * kHidden), load(first + 3 * kHidden)};
}

class Block {
 public:
  Block(const PriorProblem& problem, const PriorGradients& gradients, const float* packed,
        int64_t first, float* records, float* sums)
      : problem_(problem),
        gradients_(gradients),
        packed_(packed),
        sums_(sums),
        first_(first),
        samples_(problem.batch - first < kGradientSamples ? problem.batch - first
                                                          : kGradientSamples),
        records_(reinterpret_cast<Record*>(records) + samples_) {}

  void forwards() {
    __builtin_memset(records_ - samples_, 0, samples_ * sizeof(Record));
    for (int64_t step = 0; step < problem_.steps; ++step) {
      Record* const now = records_ + step * samples_;
      multiply<kLanes>({.rows = samples_,
                        .columns = kGates,
                        .depth = kHidden,
                        .left = {now[-samples_].hidden, kRecordFloats},
                        .right = packed_,
                        .out = {now->gates, kRecordFloats},
                        .bias = packed_ + kPackedBias});
      for (int sample = 0; sample < samples_; ++sample) {
        Record& record = now[sample];
        const float input = record.input = step ? problem_.z[index(step - 1, sample)] : 0.0f;
        record.one = 1.0f;
        AVOID_UNROLL
        for (int gate = 0; gate < 4; ++gate) {
          for (int at = gate * kHidden; at < (gate + 1) * kHidden; at += kLanes) {
            const Real sum = load(record.gates + at) + input * load(problem_.input.weight + at);
            store(record.gates + at, activated(gate, sum));
          }
        }
      }
      for (int sample = 0; sample < samples_; ++sample) {
        Record& record = now[sample];
        for (int unit = 0; unit < kHidden; unit += kLanes) {
          const Gates gates = gates_of(record, unit);
          const Real cell = gates.forget * load(now[sample - samples_].cell + unit) +
                            gates.input * gates.candidate;
          const Real squashed = hyperbolic_tangent(cell);
          store(record.cell + unit, cell);
          store(record.squashed + unit, squashed);
          store(record.hidden + unit, gates.output * squashed);
        }
      }
    }
  }

  void backwards() {
    for (int64_t end = problem_.steps, begin; end > 0; end = begin) {
      begin = end > kChunkRows / samples_ ? end - kChunkRows / samples_ : 0;
      const Record* const chunk = records_ + begin * samples_;
      const int64_t rows = (end - begin) * samples_;
      head(begin, rows);
      for (int64_t step = end - 1; step >= begin; --step)
        recur(step, by_hidden_ + (step - begin) * samples_);
      const Rows<const float> by_gates{chunk->gates, kRecordFloats};
      add_outer(by_gates, kGates, {chunk[-samples_].hidden, kRecordFloats}, kHidden, rows,
                sums_ + kByRecurrent);
      add_outer({&chunk->input, kRecordFloats}, 1, by_gates, kGates, rows, sums_ + kByInput);
      add_outer({&chunk->one, kRecordFloats}, 1, by_gates, kGates, rows, sums_ + kByInputBias);
    }
    __builtin_memcpy(sums_ + kByRecurrentBias, sums_ + kByInputBias, kGates * sizeof(float));
    for (int sample = 0; sample < samples_; ++sample) {
      gradients_.kl[first_ + sample] = totals_[sample];
      if (problem_.steps) gradients_.z[index(problem_.steps - 1, sample)] = 0.0f;
    }
  }

 private:
  int64_t index(int64_t step, int sample) const {
    return (first_ + sample) * problem_.steps + step;
  }

  // The KL of the steps from `begin`, and its gradient as far as `by_hidden_`.
  void head(int64_t begin, int64_t rows) {
    const Record* const chunk = records_ + begin * samples_;
    const Rows<const float> hidden{chunk->hidden, kRecordFloats}, ones{&chunk->one, kRecordFloats};
    alignas(64) float wide[kChunkRows][kHeadWide], by_wide[kChunkRows][kHeadWide];
    alignas(64) float narrow[kChunkRows][kHeadNarrow], by_narrow[kChunkRows][kHeadNarrow];
    multiply<kLanes>({.rows = rows,
                      .columns = kHeadWide,
                      .depth = kHidden,
                      .left = hidden,
                      .right = packed_ + kPackedWide,
                      .out = {wide[0], kHeadWide},
                      .bias = problem_.head[0].bias,
                      .rectifies = true});
    multiply<kLanes>({.rows = rows,
                      .columns = kHeadNarrow,
                      .depth = kHeadWide,
                      .left = {wide[0], kHeadWide},
                      .right = packed_ + kPackedNarrow,
                      .out = {narrow[0], kHeadNarrow},
                      .bias = problem_.head[1].bias,
                      .rectifies = true});

    const LinearWeights& last = problem_.head[2];
    alignas(64) float terms[4][kChunkRows] = {};
    int64_t places[kChunkRows];
    for (int row = 0; row < rows; ++row) {
      places[row] = index(begin + row / samples_, row % samples_);
      terms[0][row] = problem_.mean[places[row]];
      terms[1][row] = problem_.logvar[places[row]];
      for (int output = 0; output < kHeadOutputs; ++output) {
        Real sum{};
        for (int at = 0; at < kHeadNarrow; at += kLanes) {
          sum += load(narrow[row] + at) * load(last.weight + output * kHeadNarrow + at);
        }
        terms[2 + output][row] = lane_sum(sum)[0] + last.bias[output];
      }
    }
    for (int row = 0; row < rows; row += kLanes) {
      const Divergence found = gaussian_kl(load(terms[0] + row), load(terms[1] + row),
                                           load(terms[2] + row), load(terms[3] + row));
      store(terms[0] + row, found.kl);
      store(terms[1] + row, found.by_mean);
      store(terms[2] + row, found.by_logvar);
      store(terms[3] + row, found.by_prior_logvar);
    }
    float by_prior[kChunkRows][kHeadOutputs];
    for (int row = 0; row < rows; ++row) {
      const float upstream = gradients_.upstream[first_ + row % samples_];
      totals_[row % samples_] += terms[0][row];
      gradients_.mean[places[row]] = upstream * terms[1][row];
      gradients_.logvar[places[row]] = upstream * terms[2][row];
      sums_[kByOutputBias] += by_prior[row][0] = -upstream * terms[1][row];
      sums_[kByOutputBias + 1] += by_prior[row][1] = upstream * terms[3][row];
    }

    multiply<kLanes>({.rows = rows,
                      .columns = kHeadNarrow,
                      .depth = kHeadOutputs,
                      .left = {by_prior[0], kHeadOutputs},
                      .right = last.weight,
                      .out = {by_narrow[0], kHeadNarrow},
                      .gate = narrow[0]});
    pull_back({by_narrow[0], kHeadNarrow}, problem_.head[1].weight, rows, kHeadNarrow,
              {by_wide[0], kHeadWide}, wide[0]);
    pull_back({by_wide[0], kHeadWide}, problem_.head[0].weight, rows, kHeadWide,
              {by_hidden_[0], kHidden});
    add_outer({by_prior[0], kHeadOutputs}, kHeadOutputs, {narrow[0], kHeadNarrow}, kHeadNarrow,
              rows, sums_ + kByOutput);
    add_outer({by_narrow[0], kHeadNarrow}, kHeadNarrow, {wide[0], kHeadWide}, kHeadWide, rows,
              sums_ + kByNarrow);
    add_outer(ones, 1, {by_narrow[0], kHeadNarrow}, kHeadNarrow, rows, sums_ + kByNarrowBias);
    add_outer({by_wide[0], kHeadWide}, kHeadWide, hidden, kHidden, rows, sums_ + kByWide);
    add_outer(ones, 1, {by_wide[0], kHeadWide}, kHeadWide, rows, sums_ + kByWideBias);
  }

  // `by_hidden` holds what the head sent back for this step.
  void recur(int64_t step, float (*by_hidden)[kHidden]) {
    Record* const now = records_ + step * samples_;
    if (step + 1 < problem_.steps) {
      pull_back({now[samples_].gates, kRecordFloats}, problem_.recurrent.weight, samples_, kGates,
                {by_hidden[0], kHidden}, nullptr, true);
    }
    for (int sample = 0; sample < samples_; ++sample) {
      Record& record = now[sample];
      Real by_input{};
      for (int unit = 0; unit < kHidden; unit += kLanes) {
        const Gates found =
            step_gradient(gates_of(record, unit), load(now[sample - samples_].cell + unit),
                          load(record.squashed + unit), load(by_hidden[sample] + unit),
                          by_cell_[sample][unit / kLanes]);
        const Real slopes[] = {found.input, found.forget, found.candidate, found.output};
        AVOID_UNROLL
        for (int gate = 0; gate < 4; ++gate) {
          store(record.gates + gate * kHidden + unit, slopes[gate]);
          by_input += slopes[gate] * load(problem_.input.weight + gate * kHidden + unit);
        }
      }
      if (step) gradients_.z[index(step - 1, sample)] = lane_sum(by_input)[0];
    }
  }

  const PriorProblem problem_;
  const PriorGradients gradients_;
  const float* const packed_;
  float* const sums_;
  const int64_t first_;
  const int samples_;
  Record* const records_;  // those before the first hold the zero state
  alignas(64) float by_hidden_[kChunkRows][kHidden];
  Real by_cell_[kGradientSamples][kHidden / kLanes] = {};
  double totals_[kGradientSamples] = {};
};

}  // namespace

template <>
void pack_prior_gradient<kLanes>(const PriorProblem& problem, float* packed) {
  const auto layer = [&](const LinearWeights& source, int outputs, int offset) {
    pack<kLanes>({source.weight, kHidden, outputs, 1, kHidden},
                 {packed + offset, kHidden, 0, kHidden, false}, 0, outputs);
  };
  layer(problem.recurrent, kGates, 0);
  layer(problem.head[0], kHeadWide, kPackedWide);
  layer(problem.head[1], kHeadNarrow, kPackedNarrow);
  for (int gate = 0; gate < kGates; ++gate) {
    packed[kPackedBias + gate] = problem.input.bias[gate] + problem.recurrent.bias[gate];
  }
}

template <>
void prior_block_gradient<kLanes>(const PriorProblem& problem, const PriorGradients& gradients,
                                  const float* packed, int64_t first, float* records, float* sums) {
  Block block(problem, gradients, packed, first, records, sums);
  block.forwards();
  block.backwards();
}

}  // namespace avoid
