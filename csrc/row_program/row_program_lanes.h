// The vectorised part of row_program.
#pragma once

#include "row_program/row_program_math.h"

namespace avoid {

// Any step but a product, for `rows` files that are `pitch` apart.
template <int Width>
void run_step(Step step, const float* constants, float* files, int64_t pitch, int64_t rows);

}  // namespace avoid
