// The vectorised part of nearest_rows.
#pragma once

#include "common/product.h"

namespace avoid {

constexpr int kSearchRows = 2 * kTileRows;

struct SearchProblem {
  const float *points, *bank;               // contiguous
  const float *packed, *halves;             // both padded to whole strips
  int64_t count, entries, features, words;  // a row of `packed` has so many words
  bool paired;
  int64_t* nearest;
};

// At most kSearchRows points from `first`. `scratch` holds as many padded rows of features.
template <int Width>
void search_rows(const SearchProblem& problem, int64_t first, float* scratch);

}  // namespace avoid
