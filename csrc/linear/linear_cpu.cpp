// linear on the CPU: a piece is one strip of the weights against a block of rows. It packs the
// strip as it goes, a few rows at a time, so the weights may have any strides and no copy of them
// is kept.
#include <algorithm>
#include <optional>

#include "common/dispatch.h"
#include "common/product.h"
#include "common/tensor.h"
#include "common/threads.h"

namespace avoid {
namespace {

constexpr const char* kOp = "linear";
constexpr int64_t kBlockRows = 12 * kTileRows;
constexpr int64_t kBlockWords = 128;         // so that a packed block fits the first-level cache
constexpr int64_t kPieceProducts = 1 << 19;  // a few microseconds

struct LinearProblem {
  Matrix rows, weight;  // the summed axis is the depth of both
  const float* bias;
  float* out;
  bool rectifies, paired;
};

Matrix by_depth(const Tensor& tensor) {
  return {tensor.const_data_ptr<float>(), tensor.size(1), tensor.size(0), tensor.stride(1),
          tensor.stride(0)};
}

template <int Width>
void block(const LinearProblem& problem, int64_t top, int64_t first, float* scratch) {
  const Matrix &rows = problem.rows, &weight = problem.weight;
  const int64_t height = std::min(kBlockRows, rows.columns - top);
  const int64_t width = std::min<int64_t>(kStrip, weight.columns - first);
  float *const packed = scratch, *const sums = packed + kBlockWords * kStrip;
  float* const pairs = sums + kBlockRows * kStrip;
  alignas(64) float bias[kStrip] = {};
  if (problem.bias) std::copy_n(problem.bias + first, width, bias);
  float* const out = problem.out + top * weight.columns + first;
  if (height == 1 && rows.depth_stride == 1) {
    const float* row = rows.data + top * rows.column_stride;
    if (problem.paired) to_pairs<Width>(row, weight.depth, pairs), row = pairs;
    add_row_product<Width>(row,
                           {weight.data + first * weight.column_stride, weight.depth, width,
                            weight.depth_stride, weight.column_stride},
                           problem.paired, bias);
    std::transform(bias, bias + width, out,
                   [&](float sum) { return problem.rectifies && sum < 0 ? 0 : sum; });
    return;
  }
  const int64_t length = kBlockWords << problem.paired;
  // Sums that are read again stay in a compact buffer, where their rows do not evict one another.
  const bool direct = width % kLine == 0 && weight.depth <= length;

  for (int64_t k = 0; k == 0 || k < weight.depth; k += length) {
    const int64_t depth = std::min(length, weight.depth - k);
    const int64_t words = (depth + problem.paired) >> problem.paired;
    const float* const corner =
        weight.data + k * weight.depth_stride + first * weight.column_stride;
    pack<Width>({corner, depth, width, weight.depth_stride, weight.column_stride},
                {packed, words, 0, words, problem.paired}, 0, width);
    Rows<const float> left{rows.data + top * rows.column_stride + k * rows.depth_stride,
                           rows.column_stride};
    if (problem.paired) {
      for (int64_t i = 0; i < height; ++i) {
        to_pairs<Width>(left.data + i * left.pitch, depth, pairs + i * kBlockWords);
      }
      left = {pairs, kBlockWords};
    }
    multiply<Width>({.rows = height,
                     .columns = padded(width),
                     .depth = words,
                     .left = left,
                     .right = packed,
                     .out = {direct ? out : sums, direct ? weight.columns : kStrip},
                     .bias = bias,
                     .accumulates = k > 0,
                     .rectifies = problem.rectifies && k + length >= weight.depth,
                     .paired = problem.paired,
                     .left_step = problem.paired ? 1 : rows.depth_stride});
  }
  for (int64_t i = 0; !direct && i < height; ++i) {
    std::copy_n(sums + i * kStrip, width, out + i * weight.columns);
  }
}

Tensor linear(const Tensor& rows, const Tensor& weight, const std::optional<Tensor>& bias,
              bool relu, bool reduced) {
  AVOID_CHECK(rows.dim() == 2 && weight.dim() == 2, kOp,
              ": rows and weight must have shapes [M, K] and [N, K], got ", describe(rows), " and ",
              describe(weight));
  const int64_t count = rows.size(0), depth = rows.size(1), columns = weight.size(0);
  check_float32(kOp, "rows", rows, {count, depth});
  check_float32(kOp, "weight", weight, {columns, depth});
  if (bias) check_float32(kOp, "bias", *bias, {columns});
  const Tensor left = reduced ? dense(rows) : rows, start = bias ? dense(*bias) : rows;
  const Tensor result = allocate(rows, {count, columns}, ScalarType::Float);
  const LinearProblem problem{by_depth(left),
                              by_depth(weight),
                              bias ? start.const_data_ptr<float>() : nullptr,
                              result.mutable_data_ptr<float>(),
                              relu,
                              reduced};
  const int64_t strips = padded(columns, kStrip) / kStrip;
  const int64_t blocks = padded(count, kBlockRows) / kBlockRows;
  const int64_t products = std::clamp(count, int64_t{16}, kBlockRows) * kStrip * (depth + 1);
  parallel(strips * blocks, 1 + kPieceProducts / products, [&](int64_t begin, int64_t end) {
    float* const scratch = workspace(
        Lifetime::kPiece, (kBlockWords + kBlockRows) * kStrip + kBlockRows * kBlockWords + depth);
    with_lanes(reduced, [&](auto lanes) {
      for (int64_t piece = begin; piece < end; ++piece) {
        block<lanes>(problem, piece / strips * kBlockRows, piece % strips * kStrip, scratch);
      }
    });
  });
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) { library.impl("linear", TORCH_BOX(&linear)); }

}  // namespace avoid
