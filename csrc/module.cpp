// The ops' schemas, and the Python module that says how they were built. Importing the module
// registers the CPU kernels, which are linked into it. No tensor crosses pybind11.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "common/dispatch.h"
#include "common/tensor.h"

STABLE_TORCH_LIBRARY(avoid_ext, library) {
  library.def("mixture_log_prob(Tensor params, Tensor images, bool per_pixel=False) -> Tensor");
  library.def("mixture_log_prob_backward(Tensor upstream, Tensor params, Tensor images) -> Tensor");
  library.def("singular_values(Tensor images) -> Tensor");
  library.def("rank_search(Tensor images, float tolerance) -> Tensor");
  library.def("lstm_prior_kl(Tensor z, Tensor mean, Tensor logvar, Tensor[] weights) -> Tensor");
  library.def("image_statistics(Tensor images) -> Tensor");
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

}  // namespace
}  // namespace avoid

PYBIND11_MODULE(_native, module) {
  module.attr("source_hash") = AVOID_SOURCE_HASH;
  module.attr("cuda_architectures") = AVOID_CUDA_ARCHITECTURES;
  module.def("instruction_sets", &avoid::instruction_set_names);
  module.def("instruction_set", &avoid::active_instruction_set);
  module.def("use_instruction_set", &avoid::use_instruction_set);
}
