// quantise, dequantise and requantise_gelu on the CPU: rows spread over the threads.
#include <optional>
#include <tuple>

#include "common/dispatch.h"
#include "common/tensor.h"
#include "common/threads.h"
#include "quantise/quantise_lanes.h"

namespace avoid {
namespace {

// Checks the operands of each stage, and holds them.
class StagesCall {
 public:
  StagesCall(const char* op, const Tensor& matrix, int64_t multiple) : op_(op), matrix_(matrix) {
    AVOID_CHECK(matrix.dim() == 2 && matrix.size(1) > 0 && matrix.size(1) % multiple == 0, op,
                ": it needs a matrix whose width ", multiple, " divides, got ", describe(matrix));
    stages.width = matrix.size(1);
  }

  const float* accept(const char* name, const Tensor& tensor, const Shape& shape) {
    check_float32(op_, name, tensor, shape);
    return held_.emplace_back(dense(tensor)).const_data_ptr<float>();
  }

  void accept_sums(const Tensor& row_scales, const Tensor& column_scales, const Tensor& bias) {
    AVOID_CHECK(matrix_.scalar_type() == ScalarType::Int, op_, ": sums must be int32, got ",
                describe(matrix_));
    stages.sums = held_.emplace_back(dense(matrix_)).const_data_ptr<int32_t>();
    stages.row_scales = accept("row_scales", row_scales, {matrix_.size(0)});
    stages.column_scales = accept("column_scales", column_scales, {stages.width});
    stages.bias = accept("bias", bias, {stages.width});
  }

  Tensor to_values() {
    const Tensor values = allocate(matrix_, shape_of(matrix_), ScalarType::Float);
    stages.values = values.mutable_data_ptr<float>();
    run();
    return values;
  }

  std::tuple<Tensor, Tensor> to_levels() {
    const Tensor levels = allocate(matrix_, shape_of(matrix_), ScalarType::Char);
    const Tensor scales = allocate(matrix_, {matrix_.size(0)}, ScalarType::Float);
    stages.levels = levels.mutable_data_ptr<int8_t>();
    stages.scales = scales.mutable_data_ptr<float>();
    run();
    return {levels, scales};
  }

  RowStages stages;

 private:
  void run() const {
    parallel(matrix_.size(0), 1 + (1 << 15) / stages.width, [&](int64_t begin, int64_t end) {
      float* const scratch = workspace(Lifetime::kPiece, stages.width);
      with_lanes([&](auto lanes) { run_stages<lanes>(stages, begin, end, scratch); });
    });
  }

  const char* op_;
  Tensor matrix_;
  std::vector<Tensor> held_;
};

std::tuple<Tensor, Tensor> quantise(const Tensor& rows, const std::vector<Tensor>& norm,
                                    double epsilon) {
  StagesCall call("quantise", rows, kRotated);
  AVOID_CHECK(norm.empty() || norm.size() == 2,
              "quantise: norm must be empty, or a weight and a bias");
  call.stages.rows = call.accept("rows", rows, shape_of(rows));
  if (!norm.empty()) {
    call.stages.norm_weight = call.accept("norm[0]", norm[0], {rows.size(1)});
    call.stages.norm_bias = call.accept("norm[1]", norm[1], {rows.size(1)});
    call.stages.epsilon = epsilon;
  }
  return call.to_levels();
}

Tensor dequantise(const Tensor& sums, const Tensor& row_scales, const Tensor& column_scales,
                  const Tensor& bias, const std::optional<Tensor>& residual) {
  StagesCall call("dequantise", sums, 16);
  call.accept_sums(row_scales, column_scales, bias);
  if (residual) call.stages.rows = call.accept("residual", *residual, shape_of(sums));
  return call.to_values();
}

std::tuple<Tensor, Tensor> requantise_gelu(const Tensor& sums, const Tensor& row_scales,
                                           const Tensor& column_scales, const Tensor& bias) {
  StagesCall call("requantise_gelu", sums, kRotated);
  call.accept_sums(row_scales, column_scales, bias);
  call.stages.gelu = true;
  return call.to_levels();
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("quantise", TORCH_BOX(&quantise));
  library.impl("dequantise", TORCH_BOX(&dequantise));
  library.impl("requantise_gelu", TORCH_BOX(&requantise_gelu));
}

}  // namespace avoid
