// The gradient of lstm_prior_kl on CUDA: back-propagation through time in one kernel.
//
// Threads: a block takes one sample at a time, with a thread to each of the 256 gates. Going
// forwards a thread holds its gate's weights in registers, and writes a record of each step to
// global memory. Going backwards it holds a quarter of one hidden unit's weights instead, and the
// sums of its gate's gradients. Four threads share a unit of the head, whose weights come through
// the first-level cache.
//
// Precision: float32, and float64 for the KL. There are no atomics: each block keeps its own sums.
//
// Limits: any batch and any number of steps. The records take 1.5 KB a step for each block.
#include "common/launch.cuh"
#include "common/warp.cuh"
#include "lstm_prior_kl/lstm_prior_kl.h"

namespace avoid {
namespace {

constexpr int kParts = kGates / kHidden, kShare = kHidden / kParts;
static_assert(kHeadWide == kHidden && 2 * kHeadNarrow == kHidden && kParts == 4);

struct Record {
  float gates[kGates], hidden[kHidden], cell[kHidden];
};

struct BlockState {
  float gates[kGates], hidden[kHidden], previous[kHidden];
  float wide[kHeadWide], by_wide[kHeadWide], narrow[kHeadNarrow], by_narrow[kHeadNarrow];
  float by_input[kGates / kWarp];
};

// Over the four neighbouring threads that share a unit.
AVOID_INLINE float unit_sum(float value) {
  value += from_partner(value, 1);
  return value + from_partner(value, 2);
}

// The sum over i < Length of weights[i * stride] * values[i], of which this thread takes every
// fourth.
template <int Length>
AVOID_INLINE float shared_dot(const float* weights, int stride, const float* values) {
  float sum = 0.0f;
  AVOID_UNROLL
  for (int i = 0; i < Length; i += kParts) {
    const int at = i + threadIdx.x % kParts;
    sum += weights[at * stride] * values[at];
  }
  return unit_sum(sum);
}

AVOID_INLINE void run_forwards(const PriorProblem& problem, const float* z, BlockState& state,
                               Record* records) {
  const int gate = threadIdx.x;
  float weights[kHidden], cell = 0.0f;
  AVOID_UNROLL
  for (int unit = 0; unit < kHidden; ++unit)
    weights[unit] = problem.recurrent.weight[gate * kHidden + unit];
  const float bias = problem.input.bias[gate] + problem.recurrent.bias[gate];
  if (gate < kHidden) state.hidden[gate] = 0.0f;
  __syncthreads();
  AVOID_KEEP_LOOP
  for (int64_t step = 0; step < problem.steps; ++step) {
    float sum = bias + (step ? z[step - 1] * problem.input.weight[gate] : 0.0f);
    AVOID_UNROLL
    for (int unit = 0; unit < kHidden; ++unit) sum += weights[unit] * state.hidden[unit];
    records[step].gates[gate] = state.gates[gate] = activated(gate / kHidden, sum);
    __syncthreads();
    if (gate < kHidden) {
      const float* const own = state.gates + gate;
      records[step].cell[gate] = cell = own[kHidden] * cell + own[0] * own[2 * kHidden];
      records[step].hidden[gate] = state.hidden[gate] = own[3 * kHidden] * hyperbolic_tangent(cell);
    }
    __syncthreads();
  }
}

// One thread's share of the weights' gradients for a sample, and its work in a step backwards.
class Backwards {
 public:
  AVOID_INLINE Backwards(const PriorProblem& problem, BlockState& state)
      : problem_(problem),
        state_(state),
        thread_(threadIdx.x),
        unit_(thread_ / kParts),
        part_(thread_ % kParts) {}

  // From state.hidden to the KL, and back to this thread's unit of it.
  AVOID_INLINE Divergence head(float mean, float logvar, float upstream, float& by_hidden) {
    const LinearWeights wide = problem_.head[0], narrow = problem_.head[1], last = problem_.head[2];
    const int low = unit_ % kHeadNarrow;
    const float first = rectify(
        shared_dot<kHidden>(wide.weight + unit_ * kHidden, 1, state_.hidden) + wide.bias[unit_]);
    if (part_ == 0) state_.wide[unit_] = first;
    __syncthreads();
    const float second = rectify(
        shared_dot<kHeadWide>(narrow.weight + low * kHeadWide, 1, state_.wide) + narrow.bias[low]);
    if (part_ == 0 && unit_ == low) state_.narrow[low] = second;
    __syncthreads();
    const Divergence found = gaussian_kl(
        mean, logvar, shared_dot<kHeadNarrow>(last.weight, 1, state_.narrow) + last.bias[0],
        shared_dot<kHeadNarrow>(last.weight + kHeadNarrow, 1, state_.narrow) + last.bias[1]);
    const float by_mean = -upstream * found.by_mean, by_logvar = upstream * found.by_prior_logvar;
    const float by_second =
        second > 0 ? by_mean * last.weight[low] + by_logvar * last.weight[kHeadNarrow + low] : 0.0f;
    if (part_ == 0 && unit_ == low) state_.by_narrow[low] = by_second;
    __syncthreads();
    const float pulled =
        shared_dot<kHeadNarrow>(narrow.weight + unit_, kHeadWide, state_.by_narrow);
    const float by_first = first > 0 ? pulled : 0.0f;
    if (part_ == 0) state_.by_wide[unit_] = by_first;
    __syncthreads();
    by_hidden += shared_dot<kHeadWide>(wide.weight + unit_, kHidden, state_.by_wide);

    const float by_output = unit_ == low ? by_mean : by_logvar;
    // Each of a unit's four threads sums one of these.
    small_ += part_ == 0   ? by_first
              : part_ == 1 ? by_second
              : part_ == 2 ? by_output * second
                           : by_output;
    AVOID_UNROLL
    for (int i = 0; i < kShare; ++i) wide_[i] += by_first * state_.hidden[i * kParts + part_];
    AVOID_UNROLL
    for (int i = 0; i < kShare / 2; ++i) narrow_[i] += by_second * state_.wide[narrow_input(i)];
    return found;
  }

  // From the gates' gradients in state.gates to this thread's unit of the hidden state before.
  AVOID_INLINE float recur(float input, const float (&weights)[kHidden]) {
    const float slope = state_.gates[thread_];
    input_ += slope * input;
    bias_ += slope;
    float pulled = 0.0f;
    AVOID_UNROLL
    for (int i = 0; i < kHidden; ++i) {
      recurrent_[i] += slope * state_.previous[i];
      pulled += weights[i] * state_.gates[i * kParts + part_];
    }
    const float by_input = warp_sum(slope * problem_.input.weight[thread_]);
    if (thread_ % kWarp == 0) state_.by_input[thread_ / kWarp] = by_input;
    return unit_sum(pulled);
  }

  AVOID_INLINE void add_to(float* sums, bool first) const {
    const auto add = [&](int at, float value) { sums[at] = first ? value : sums[at] + value; };
    const int low = unit_ % kHeadNarrow;
    add(kByInput + thread_, input_);
    add(kByInputBias + thread_, bias_);
    add(kByRecurrentBias + thread_, bias_);
    AVOID_UNROLL
    for (int i = 0; i < kHidden; ++i) add(kByRecurrent + thread_ * kHidden + i, recurrent_[i]);
    AVOID_UNROLL
    for (int i = 0; i < kShare; ++i) add(kByWide + unit_ * kHidden + i * kParts + part_, wide_[i]);
    AVOID_UNROLL
    for (int i = 0; i < kShare / 2; ++i)
      add(kByNarrow + low * kHeadWide + narrow_input(i), narrow_[i]);
    if (part_ == 0) add(kByWideBias + unit_, small_);
    if (part_ == 1 && unit_ == low) add(kByNarrowBias + low, small_);
    if (part_ == 2) add(kByOutput + unit_, small_);
    if (part_ == 3 && low == 0) add(kByOutputBias + unit_ / kHeadNarrow, small_);
  }

 private:
  // The second layer has half as many units, so eight threads share one.
  AVOID_INLINE int narrow_input(int i) const {
    return unit_ / kHeadNarrow * kHeadNarrow + i * kParts + part_;
  }

  const PriorProblem& problem_;
  BlockState& state_;
  const int thread_, unit_, part_;
  float recurrent_[kHidden] = {}, wide_[kShare] = {}, narrow_[kShare / 2] = {};
  float input_ = 0, bias_ = 0, small_ = 0;
};

__global__ void __launch_bounds__(kGates)
    prior_gradient_kernel(PriorProblem problem, PriorGradients gradients, Record* all_records) {
  BlockState& state = *reinterpret_cast<BlockState*>(shared_memory);
  Record* const records = all_records + blockIdx.x * problem.steps;
  const int thread = threadIdx.x, unit = thread / kParts, part = thread % kParts;
  for (int64_t sample = blockIdx.x; sample < problem.batch; sample += gridDim.x) {
    const int64_t start = sample * problem.steps;
    run_forwards(problem, problem.z + start, state, records);

    Backwards own(problem, state);
    float weights[kHidden], by_hidden = 0.0f, by_cell = 0.0f;
    AVOID_UNROLL
    for (int i = 0; i < kHidden; ++i)
      weights[i] = problem.recurrent.weight[(i * kParts + part) * kHidden + unit];
    const float upstream = gradients.upstream[sample];
    double total = 0.0;
    AVOID_KEEP_LOOP
    for (int64_t step = problem.steps - 1; step >= 0; --step) {
      const Record& record = records[step];
      if (part == 0) state.hidden[unit] = record.hidden[unit];
      if (part == 1) state.previous[unit] = step ? records[step - 1].hidden[unit] : 0.0f;
      __syncthreads();
      const Divergence found =
          own.head(problem.mean[start + step], problem.logvar[start + step], upstream, by_hidden);
      const float* const gates = record.gates + unit;
      const Gates slopes =
          step_gradient({gates[0], gates[kHidden], gates[2 * kHidden], gates[3 * kHidden]},
                        step ? records[step - 1].cell[unit] : 0.0f,
                        hyperbolic_tangent(record.cell[unit]), by_hidden, by_cell);
      state.gates[part * kHidden + unit] = part == 0   ? slopes.input
                                           : part == 1 ? slopes.forget
                                           : part == 2 ? slopes.candidate
                                                       : slopes.output;
      __syncthreads();
      by_hidden = own.recur(step ? problem.z[start + step - 1] : 0.0f, weights);
      __syncthreads();
      if (thread == 0) {
        float by_input = 0.0f;
        AVOID_UNROLL
        for (const float share : state.by_input) by_input += share;
        // The last coordinate is no step's input.
        gradients.z[start + (step ? step : problem.steps) - 1] = step ? by_input : 0.0f;
        gradients.mean[start + step] = upstream * found.by_mean;
        gradients.logvar[start + step] = upstream * found.by_logvar;
        total += found.kl;
      }
    }
    if (thread == 0) gradients.kl[sample] = static_cast<float>(total);
    own.add_to(gradients.weights + int64_t{blockIdx.x} * kPriorWeights, sample == blockIdx.x);
    __syncthreads();
  }
}

std::tuple<Tensor, Tensor, Tensor> lstm_prior_kl_gradients(const Tensor& upstream, const Tensor& z,
                                                           const Tensor& mean, const Tensor& logvar,
                                                           const std::vector<Tensor>& weights) {
  PriorCall call(z, mean, logvar, weights);
  const Launcher launcher(z);
  const int64_t blocks =
      std::min<int64_t>(call.problem.batch, launcher.attribute(cudaDevAttrMultiProcessorCount));
  const Tensor records =
      allocate(z, {blocks, call.problem.steps, sizeof(Record) / sizeof(float)}, ScalarType::Float);
  return call.gradients(upstream, blocks, [&](const PriorGradients& gradients) {
    launcher.launch(prior_gradient_kernel, blocks, kGates, sizeof(BlockState), call.problem,
                    gradients, static_cast<Record*>(records.mutable_data_ptr()));
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CUDA, library) {
  library.impl("lstm_prior_kl_gradients", TORCH_BOX(&lstm_prior_kl_gradients));
}

}  // namespace avoid
