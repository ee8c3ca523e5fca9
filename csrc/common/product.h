// The matrix product inside every fused CPU kernel: convolutions, attention, searches and the
// LSTM's gradient. A lane is a column of the result, and a tile of rows stays in registers.
//
// Operands are counted in words of four bytes. A word is a float, or in a `paired` product two
// bfloat16 numbers that follow each other along the axis that is summed. Sums are float32, and each
// runs in the same order whatever the number of rows, so a row's result does not depend on others.
#pragma once

#include <stdint.h>

namespace avoid {

constexpr int kLine = 16;      // columns are padded to a multiple of this
constexpr int kStrip = 64;     // columns that are packed side by side
constexpr int kTileRows = 24;  // a multiple of the rows of every tile

// Static, or the linker might keep the copy that was compiled for the widest instruction set.
static constexpr int64_t padded(int64_t count, int64_t multiple = kLine) {
  return (count + multiple - 1) / multiple * multiple;
}

// Row i starts at offsets[i], or without offsets at i * pitch.
template <class Word>
struct Rows {
  Word* data;
  int64_t pitch = 0;
  const int32_t* offsets = nullptr;
};

// out[i][n] = start + sum over segments s and k < depth of
//             left[i][left_segments[s] + k * left_step] * right[right_segments[s] + k * right_step
//             + n]
//
// Without a `right_step`, `right` is packed: strips of kStrip columns, the last perhaps narrower,
// each of them [segments * depth, its width].
struct Product {
  int64_t rows, columns, depth;  // `columns` is padded
  Rows<const float> left;
  const float* right;
  Rows<float> out;
  const float* bias = nullptr;  // the start, for each column
  bool accumulates = false;     // the start is what `out` holds
  bool rectifies = false;
  const float* gate = nullptr;  // laid out as `out`, which is zero where this is not positive
  bool paired = false, paired_out = false;
  int64_t left_step = 1, right_step = 0;
  int segments = 1;
  const int32_t *left_segments = nullptr, *right_segments = nullptr;
};

// Element (k, n) is at data[k * depth_stride + n * column_stride].
struct Matrix {
  const float* data;
  int64_t depth, columns, depth_stride, column_stride;
};

// Where a matrix goes in a packed `right`: at rows [first, first + depth) of `total`, in words.
struct Packing {
  float* data;
  int64_t total, first, depth;
  bool paired;
};

template <int Width>
void multiply(const Product& product);

// For one row, which would not repay packing. `sums`, padded to whole strips, get what `multiply`
// would add.
template <int Width>
void add_row_product(const float* row, const Matrix& matrix, bool paired, float* sums);

// Pads with zeros. Takes the columns [begin, end), where `begin` is a multiple of kStrip.
template <int Width>
void pack(const Matrix& matrix, const Packing& target, int64_t begin, int64_t end);

// Rounds `count` floats to bfloat16, and fills `words` up to a multiple of kLine numbers with
// zeros.
template <int Width>
void to_pairs(const float* source, int64_t count, float* words);

}  // namespace avoid
