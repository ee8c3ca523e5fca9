// The vectorised part of window_means.
#pragma once

namespace avoid {

// For one map. `summary` gets the largest mean and the mean of the whole map, and `scratch` holds a
// row.
template <int Width>
void means_of_windows(const float* map, int height, int width, int window, float* scratch,
                      float* means, float* summary);

}  // namespace avoid
