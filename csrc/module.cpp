// The ops' schemas, and the Python module that says how they were built. Importing the module
// registers the CPU kernels, which are linked into it. No tensor crosses pybind11.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "common/dispatch.h"
#include "common/tensor.h"
#include "common/threads.h"

STABLE_TORCH_LIBRARY(avoid_ext, library) {
  library.def("mixture_log_prob(Tensor params, Tensor images, bool per_pixel=False) -> Tensor");
  library.def("mixture_log_prob_backward(Tensor upstream, Tensor params, Tensor images) -> Tensor");
  library.def("singular_values(Tensor images) -> Tensor");
  library.def("rank_search(Tensor images, float tolerance) -> Tensor");
  library.def("lstm_prior_kl(Tensor z, Tensor mean, Tensor logvar, Tensor[] weights) -> Tensor");
  library.def(
      "lstm_prior_kl_gradients(Tensor upstream, Tensor z, Tensor mean, Tensor logvar, Tensor[] "
      "weights) -> (Tensor, Tensor, Tensor)");
  library.def("image_statistics(Tensor images) -> Tensor");
  library.def(
      "linear(Tensor rows, Tensor weight, Tensor? bias, bool relu, bool reduced) -> Tensor");
  library.def("encoder_features(Tensor images, Tensor[] weights, bool reduced) -> Tensor");
  library.def(
      "encoder_features_backward(Tensor upstream, Tensor images, Tensor[] weights) -> Tensor");
  library.def(
      "decoder_log_prob(Tensor features, Tensor images, Tensor[] weights, bool per_pixel, bool "
      "reduced) -> Tensor");
  library.def(
      "decoder_log_prob_gradients(Tensor features, Tensor images, Tensor[] weights, float scale) "
      "-> (Tensor, Tensor, Tensor)");
  library.def("window_means(Tensor maps, int window) -> (Tensor, Tensor)");
  library.def(
      "row_program(Tensor[] inputs, Tensor steps, Tensor constants, int slots, int outputs) -> "
      "Tensor");
  library.def("nearest_rows(Tensor points, Tensor bank, Tensor halves) -> Tensor");
  library.def("attention(Tensor qkv, int heads, bool reduced) -> Tensor");
  library.def("quantise(Tensor rows, Tensor[] norm, float epsilon) -> (Tensor, Tensor)");
  library.def(
      "dequantise(Tensor sums, Tensor row_scales, Tensor column_scales, Tensor bias, Tensor? "
      "residual) -> Tensor");
  library.def(
      "requantise_gelu(Tensor sums, Tensor row_scales, Tensor column_scales, Tensor bias) -> "
      "(Tensor, Tensor)");
}

namespace avoid {
namespace {

std::vector<std::string> instruction_set_names() {
  std::vector<std::string> names;
  for (const auto& set : instruction_sets()) names.push_back(set.name);
  return names;
}

std::string active_instruction_set() {
  for (const auto& set : instruction_sets()) {
    if (set.lanes == active_lanes) return set.name;
  }
  fail("no instruction set has ", active_lanes.load(), " lanes");
}

void use_instruction_set(const std::string& name) {
  for (const auto& set : instruction_sets()) {
    if (set.name != name) continue;
    active_lanes = set.lanes;
    return;
  }
  fail("this processor has no instruction set named '", name, "'");
}

std::tuple<int, int, int> exchange_counts(int pool, int openmp, int mkl) {
  const Threads before = exchange_threads({pool, openmp, mkl});
  return {before.pool, before.openmp, before.mkl};
}

// Calls work(0) to work(count - 1) on the pool. They overlap wherever torch releases the GIL.
void call_each(int64_t count, const pybind11::function& work) {
  const pybind11::gil_scoped_release release;
  parallel(count, 1, [&](int64_t begin, int64_t end) {
    const pybind11::gil_scoped_acquire acquire;
    for (int64_t index = begin; index < end; ++index) work(index);
  });
}

}  // namespace
}  // namespace avoid

PYBIND11_MODULE(_native, module) {
  module.attr("source_hash") = AVOID_SOURCE_HASH;
  module.attr("cuda_architectures") = AVOID_CUDA_ARCHITECTURES;
  module.def("instruction_sets", &avoid::instruction_set_names);
  module.def("instruction_set", &avoid::active_instruction_set);
  module.def("use_instruction_set", &avoid::use_instruction_set);
  module.def("has_paired_products", &avoid::has_paired_products);
  module.def("exchange_threads", &avoid::exchange_counts);
  module.def("pool_threads", &avoid::pool_threads);
  module.def("call_each", &avoid::call_each);
}
