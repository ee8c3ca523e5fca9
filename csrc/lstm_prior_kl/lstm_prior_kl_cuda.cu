// lstm_prior_kl on CUDA: recurrence, head and KL in one kernel, with the weights in registers.
//
// Threads: a block of twelve warps takes up to 32 samples through all steps. Four lanes share a
// unit of a layer, and each holds a quarter of its weights. Eight warps hold the LSTM's four gates
// and the head's first layer, which read the same hidden state, so a value loaded from shared
// memory feeds five products. Four warps hold the second layer, and the first of those also does
// the last layer and the KL, a lane to a sample. The layers form a pipeline, each a step behind the
// one before, so a step costs one barrier and the head runs beside the recurrence, not after it.
//
// Precision: float32 without tensor cores, and float64 for the sum over steps. Every sum runs in
// the same order however samples are grouped, so a sample's result does not depend on its batch.
//
// Limits: any batch and any number of steps, in 54 KB of shared memory.
#include "common/launch.cuh"
#include "common/warp.cuh"
#include "lstm_prior_kl/lstm_prior_kl.h"

namespace avoid {
namespace {

static_assert(kHeadWide == kHidden, "the head's first layer is laid out as a fifth gate");

constexpr int kParts = 4;  // lanes that share a unit; they are kUnitsPerWarp apart
constexpr int kUnitsPerWarp = kWarp / kParts;
constexpr int kChunks = kHidden / kParts / 4;  // of four inputs each, that a lane multiplies
constexpr int kRecurrentThreads = kHidden * kParts;
constexpr int kThreads = kRecurrentThreads + kHeadNarrow * kParts;
constexpr int kMostSamples = kWarp;
constexpr int kPipelineLag = 3;  // steps from a hidden state's computation to its KL

using Row = float[kHidden + kUnitsPerWarp];  // padded, so that a warp's parts hit distinct banks

// What each layer hands on. A step reads one of these and writes the other.
struct alignas(16) Activations {
  Row hidden[kMostSamples], wide[kMostSamples];
  float narrow[kMostSamples][kHeadNarrow + 1];
  float input[kMostSamples];
};

struct BlockState {
  Activations activations[2];
  Row cell[kMostSamples];
  float output_weight[kHeadOutputs][kHeadNarrow];
};

// One lane's quarter of the weights of five units. A lane of the second layer uses the first alone:
// an array of its own would cost every lane registers.
struct Weights {
  float weight[5][kChunks][4], bias[5];

  static AVOID_INLINE int first_input(int chunk, int part) { return (chunk * kParts + part) * 4; }

  AVOID_INLINE void load(int output, const LinearWeights& layer, int unit, int part) {
    bias[output] = layer.bias[unit];
    AVOID_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      AVOID_UNROLL
      for (int i = 0; i < 4; ++i) {
        weight[output][chunk][i] = layer.weight[unit * kHidden + first_input(chunk, part) + i];
      }
    }
  }

  // Multiplies Group rows, and leaves in `results` the outputs for row `part % Group`.
  //
  // Each lane numbers the rows so that its own comes first. In a group of four it then passes on
  // the sums that it does not need, which takes three shuffles for four rows instead of eight.
  template <int Group, int Outputs>
  AVOID_INLINE void apply(const Row* rows, int part, float (&results)[Outputs]) const {
    float sums[Outputs][Group] = {};
    AVOID_UNROLL
    for (int row = 0; row < Group; ++row) {
      AVOID_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const float4 inputs = load_four(rows[(row ^ part) % Group] + first_input(chunk, part));
        AVOID_UNROLL
        for (int output = 0; output < Outputs; ++output) {
          const float* const factors = weight[output][chunk];
          float& sum = sums[output][row];
          sum = fmaf(factors[1], inputs.y, fmaf(factors[0], inputs.x, sum));
          sum = fmaf(factors[3], inputs.w, fmaf(factors[2], inputs.z, sum));
        }
      }
    }
    AVOID_UNROLL
    for (int output = 0; output < Outputs; ++output) {
      float* const sum = sums[output];
      sum[0] += from_partner(sum[2 % Group], 2 * kUnitsPerWarp);
      if constexpr (Group > 1) sum[1] += from_partner(sum[3], 2 * kUnitsPerWarp);
      results[output] = (sum[0] + from_partner(sum[1 % Group], kUnitsPerWarp)) + bias[output];
    }
  }
};

// One lane's share of the network, and its work in a step. Group is 4, or 1 for a lone sample.
template <int Group>
class Lane {
 public:
  AVOID_INLINE explicit Lane(const PriorProblem& problem)
      : unit_(threadIdx.x % kRecurrentThreads / kWarp * kUnitsPerWarp +
              threadIdx.x % kUnitsPerWarp),
        part_(threadIdx.x % kWarp / kUnitsPerWarp) {
    if (threadIdx.x >= kRecurrentThreads) {
      weights_.load(0, problem.head[1], unit_, part_);
      return;
    }
    AVOID_UNROLL
    for (int gate = 0; gate < 4; ++gate) {
      const int index = gate * kHidden + unit_;
      weights_.load(gate, problem.recurrent, index, part_);
      weights_.bias[gate] += problem.input.bias[index];
      input_weight_[gate] = problem.input.weight[index];
    }
    weights_.load(4, problem.head[0], unit_, part_);
  }

  AVOID_INLINE void recur(const Activations& in, Activations& out, Row* cells, int samples) const {
    for (int first = 0; first < samples; first += Group) {
      float sums[5];
      weights_.apply<Group>(in.hidden + first, part_, sums);
      if (part_ >= Group) continue;
      const int sample = first + part_;
      AVOID_UNROLL
      for (int gate = 0; gate < 4; ++gate) sums[gate] += input_weight_[gate] * in.input[sample];
      const float cell = next_cell(cells[sample][unit_], sums[0], sums[1], sums[2]);
      cells[sample][unit_] = cell;
      out.hidden[sample][unit_] = gated_tanh(sums[3], cell);
      out.wide[sample][unit_] = rectify(sums[4]);
    }
  }

  AVOID_INLINE void narrow(const Activations& in, Activations& out, int samples) const {
    for (int first = 0; first < samples; first += Group) {
      float sum[1];
      weights_.apply<Group>(in.wide + first, part_, sum);
      if (part_ < Group) out.narrow[first + part_][unit_] = rectify(sum[0]);
    }
  }

 private:
  int unit_, part_;
  Weights weights_{};
  float input_weight_[4] = {};
};

// The head's last layer and the KL, for element `index` of the latents.
AVOID_INLINE float step_kl(const PriorProblem& problem, const BlockState& state,
                           const float* narrow, int64_t index) {
  const float mean = problem.mean[index], logvar = problem.logvar[index];
  float prior_mean = problem.head[2].bias[0], prior_logvar = problem.head[2].bias[1];
  AVOID_UNROLL
  for (int unit = 0; unit < kHeadNarrow; ++unit) {
    prior_mean += state.output_weight[0][unit] * narrow[unit];
    prior_logvar += state.output_weight[1][unit] * narrow[unit];
  }
  return gaussian_kl(mean, logvar, prior_mean, prior_logvar).kl;
}

// `samples` is the number that a block takes at once, a multiple of Group.
template <int Group>
__global__ void __launch_bounds__(kThreads)
    prior_kl_kernel(PriorProblem problem, int samples, float* kl) {
  BlockState& state = *reinterpret_cast<BlockState*>(shared_memory);
  const Lane<Group> lane(problem);
  const int thread = threadIdx.x, slot = thread % kWarp;
  if (thread < kHeadOutputs * kHeadNarrow) {
    state.output_weight[thread / kHeadNarrow][thread % kHeadNarrow] =
        problem.head[2].weight[thread];
  }

  for (int64_t first = int64_t{blockIdx.x} * samples; first < problem.batch;
       first += int64_t{gridDim.x} * samples) {
    for (int i = thread; i < samples * kHidden; i += kThreads) {
      const int sample = i / kHidden, unit = i % kHidden;
      state.cell[sample][unit] = 0.0f;
      state.activations[0].hidden[sample][unit] = state.activations[0].wide[sample][unit] = 0.0f;
    }
    if (thread < samples) state.activations[0].input[thread] = 0.0f;
    __syncthreads();

    // Reading z and adding up the KL go to different warps, and so to different schedulers.
    const bool has_sample = slot < samples && first + slot < problem.batch;
    const bool adds_kl = has_sample && thread / kWarp == kRecurrentThreads / kWarp;
    const bool reads_z = thread >= kThreads - kWarp;
    const int64_t start = (first + slot) * problem.steps;
    double total = 0.0;
    for (int64_t step = 0; step < problem.steps + kPipelineLag; ++step) {
      const Activations& in = state.activations[step % 2];
      Activations& out = state.activations[1 - step % 2];
      if (thread < kRecurrentThreads) {
        lane.recur(in, out, state.cell, samples);
      } else {
        const bool has_z = reads_z && has_sample && step < problem.steps;
        const float z = has_z ? problem.z[start + step] : 0.0f;
        lane.narrow(in, out, samples);
        if (reads_z) out.input[slot] = z;
        if (adds_kl && step >= kPipelineLag) {
          total += step_kl(problem, state, in.narrow[slot], start + step - kPipelineLag);
        }
      }
      __syncthreads();
    }
    if (adds_kl) kl[first + slot] = static_cast<float>(total);
  }
}

Tensor lstm_prior_kl(const Tensor& z, const Tensor& mean, const Tensor& logvar,
                     const std::vector<Tensor>& weights) {
  const PriorCall call(z, mean, logvar, weights);
  const Launcher launcher(z);
  const Tensor result = call.allocate_kl();
  // A block's registers fill a multiprocessor, so spread the batch before making blocks longer.
  const int64_t batch = call.problem.batch;
  const int64_t share = divide_up(batch, launcher.attribute(cudaDevAttrMultiProcessorCount));
  const int samples =
      share <= 1 ? 1 : std::min<int64_t>(divide_up(share, kParts) * kParts, kMostSamples);
  launcher.launch(samples == 1 ? prior_kl_kernel<1> : prior_kl_kernel<kParts>,
                  divide_up(batch, samples), kThreads, sizeof(BlockState), call.problem, samples,
                  result.mutable_data_ptr<float>());
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CUDA, library) {
  library.impl("lstm_prior_kl", TORCH_BOX(&lstm_prior_kl));
}

}  // namespace avoid
