// The vectorised part of singular_values.
#pragma once

#include "singular_values/singular_values_math.h"

namespace avoid {

// Rows are updated this many at a time; the matrix is followed by as many rows of zeros.
constexpr int kRowBlock = 4;

// Fills `values` [matrices, rows] for matrices [begin, end). `scratch` holds rows + kRowBlock rows,
// each of the problem's columns rounded up to whole vectors.
template <int Width>
void spectrum_matrices(const SpectrumProblem& problem, int64_t begin, int64_t end, float* scratch,
                       float* values);

}  // namespace avoid
