// The vectorised part of quantise, dequantise and requantise_gelu.
#pragma once

#include <stdint.h>

namespace avoid {

constexpr int kRotated = 128;  // channels that are rotated together

// A row goes through each stage whose operands are given, in this order. All are contiguous.
struct RowStages {
  int64_t width;
  const float* rows = nullptr;  // the input, or the residual that is added to `sums`
  const int32_t* sums = nullptr;
  const float *row_scales = nullptr, *column_scales = nullptr, *bias = nullptr;
  bool gelu = false;
  float* values = nullptr;  // the output, if it is not quantised
  const float *norm_weight = nullptr, *norm_bias = nullptr;
  float epsilon = 0;
  int8_t* levels = nullptr;
  float* scales = nullptr;
};

// `scratch` holds a row.
template <int Width>
void run_stages(const RowStages& stages, int64_t begin, int64_t end, float* scratch);

}  // namespace avoid
