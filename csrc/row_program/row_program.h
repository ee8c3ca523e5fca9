// row_program: the checks and allocation that every device shares.
#pragma once

#include "common/tensor.h"
#include "row_program/row_program_math.h"

namespace avoid {

// Checked arguments, but for the steps' contents. Holds the tensors that `problem` points into.
class ProgramCall {
 public:
  ProgramCall(const std::vector<Tensor>& inputs, const Tensor& steps, const Tensor& constants,
              int64_t slots, int64_t outputs) {
    AVOID_CHECK(steps.scalar_type() == ScalarType::Int && steps.dim() == 2 && steps.size(1) == 6,
                kOp, ": steps must be int32 of shape [S, 6], got ", describe(steps));
    check_float32(kOp, "constants", constants, {constants.numel()});
    check_same_device(kOp, "constants", constants, "steps", steps);
    AVOID_CHECK(!inputs.empty() && inputs.size() <= kMostInputs, kOp, ": it takes 1 to ",
                kMostInputs, " inputs, got ", inputs.size());
    int64_t width = 0;
    for (const Tensor& input : inputs) {
      AVOID_CHECK(input.dim() == 2 && input.scalar_type() == ScalarType::Float &&
                      input.size(0) == inputs[0].size(0),
                  kOp, ": each input must be float32 of shape [B, F], got ", describe(input));
      check_same_device(kOp, "an input", input, "steps", steps);
      const Tensor& rows = held_.emplace_back(input.stride(1) == 1 ? input : dense(input));
      problem.inputs[problem.input_count++] = {rows.const_data_ptr<float>(), rows.stride(0),
                                               rows.size(1)};
      width += rows.size(1);
    }
    AVOID_CHECK(outputs >= 0 && std::max(width, outputs) <= slots && slots <= kMostSlots, kOp, ": ",
                slots, " slots do not suit ", width, " inputs and ", outputs, " outputs");
    problem.steps = static_cast<const Step*>(held_.emplace_back(dense(steps)).const_data_ptr());
    problem.constants = held_.emplace_back(dense(constants)).const_data_ptr<float>();
    problem.batch = inputs[0].size(0);
    problem.step_count = steps.size(0);
    problem.constant_count = constants.numel();
    problem.slots = slots;
    problem.outputs = outputs;
    result = allocate(steps, {problem.batch, outputs}, ScalarType::Float);
    problem.result = result.mutable_data_ptr<float>();
  }

  static constexpr const char* kOp = "row_program";
  ProgramProblem problem{};
  Tensor result;

 private:
  static constexpr int64_t kMostSlots = 1 << 22;

  std::vector<Tensor> held_;
};

}  // namespace avoid
