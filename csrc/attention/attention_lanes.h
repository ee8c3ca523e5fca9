// The vectorised part of attention.
#pragma once

#include "common/product.h"

namespace avoid {

constexpr int kQueryRows = 2 * kTileRows;

// One head of one image. `keys` and `values` are packed.
struct Head {
  const float *queries, *keys, *values;
  float* out;
  int64_t tokens, size, query_pitch, out_pitch;
  bool paired;
};

// At most kQueryRows queries from `first`. `scratch` holds, for each of that many, a padded row of
// tokens and a line, and a row of `size`.
template <int Width>
void attend(const Head& head, int64_t first, float* scratch);

}  // namespace avoid
