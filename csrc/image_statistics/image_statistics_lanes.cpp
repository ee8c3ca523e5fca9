// image_statistics for one instruction set: a lane is a column.
//
// A cosine transform is two matrix products, eight rows at a time, and its coefficients go into
// their bands without being stored.
#include "image_statistics/image_statistics_lanes.h"

#include "common/shuffle.h"

namespace avoid {
namespace {

constexpr int kLongest = kLongestStatisticsSide;

struct Matrix {
  float* data;
  int pitch;

  float* operator[](int row) const { return data + row * pitch; }
};

// One kind of transform. Both bases are [point, frequency], and zero outside their blocks.
struct Transform {
  Matrix down, across, bands;
  int block_height, block_width;
};

AVOID_INLINE Real up_to(int end, int first, Real value) {
  return lane_numbers() < splat(end - first) ? value : Real{};
}

void fill_basis(const Matrix& basis, int side, int block) {
  float wave[4 * kLongest];
  for (int i = 0; i < 4 * block; ++i) wave[i] = cos(M_PI * i / (2 * block));
  for (int first = 0; first + block <= side; first += block) {
    for (int frequency = 0; frequency < block; ++frequency) {
      const float scale = cosine_scale(frequency, block);
      for (int point = 0, phase = frequency; point < block; ++point) {
        basis[first + point][first + frequency] = scale * wave[phase];
        phase += 2 * frequency;
        if (phase >= 4 * block) phase -= 4 * block;
      }
    }
  }
}

class Measurer {
 public:
  Measurer(const StatisticsProblem& problem, float* scratch)
      : problem_(problem), height_(problem.height), width_(problem.width) {
    const int pitch = statistics_pitch(height_, width_);
    __builtin_memset(scratch, 0, kStatisticsMatrices * pitch * pitch * sizeof(float));
    const auto matrix = [&](int index) { return Matrix{scratch + index * pitch * pitch, pitch}; };
    plane_ = matrix(0);
    whole_ = {matrix(1), matrix(2), matrix(3), height_, width_};
    blocks_ = {matrix(4), matrix(5), matrix(6), kBlock, kBlock};
    prepare(whole_, [&](int row, int column) { return ring_of(row, column, height_, width_); });
    prepare(blocks_,
            [&](int row, int column) { return block_band_of(row, column, height_, width_); });
  }

  void measure(const uint8_t* image, float* statistics) {
    for (int plane = 0; plane < problem_.colours; ++plane) {
      read_plane(image, plane);
      if (plane == 0) measure_residuals(statistics + problem_.residuals);
      centre_plane(plane, statistics);
      measure_bands<0, kRings>(whole_, statistics + plane * kBands);
      measure_bands<kRings, kBands>(blocks_, statistics + plane * kBands);
    }
    read_with_border(image);
    measure_outline(statistics);
  }

 private:
  template <class BandOf>
  void prepare(const Transform& transform, BandOf band_of) {
    fill_basis(transform.down, height_, transform.block_height);
    fill_basis(transform.across, width_, transform.block_width);
    for (int row = 0; row < height_ + kBlock; ++row) {
      for (int column = 0; column < width_ + kLanes; ++column) {
        const int band = band_of(row, column);
        transform.bands[row][column] = band;
        if (band != kNoBand) ++members_[band];
      }
    }
  }

  // The sum of term(row, column) over the image's first `rows` and `columns`.
  template <class Term>
  AVOID_INLINE float total(int rows, int columns, Term term) const {
    Real sum{};
    for (int column = 0; column < columns; column += kLanes) {
      Real part{};
      for (int row = 0; row < rows; ++row) part += term(row, column);
      sum += up_to(columns, column, part);
    }
    return lane_sum(sum)[0];
  }

  void read_plane(const uint8_t* image, int plane) {
    const int width = width_, area = height_ * width, colours = problem_.colours;
    for (int row = 0; row < height_; ++row) {
      const uint8_t* __restrict source = image + row * width;
      float* __restrict target = plane_[row];
      for (int column = 0; column < width; ++column) {
        target[column] = plane_value(source + column, area, colours, plane);
      }
    }
  }

  void measure_residuals(float* target) const {
    const int rows = height_ - 1, columns = width_ - 1;
    const auto size = [&](int row, int column) {
      const float *const upper = plane_[row] + column, *const lower = plane_[row + 1] + column;
      return residual_size(load(lower + 1), load(lower), load(upper + 1), load(upper));
    };
    const auto average = [&](auto of) {
      return total(rows, columns, [&](int row, int column) { return of(size(row, column)); }) /
             (rows * columns);
    };
    const float mean = average([](Real value) { return value; });
    write_residuals(mean, average([&](Real value) { return (value - mean) * (value - mean); }),
                    average([](Real value) { return value == 0.0f ? splat(1.0f) : Real{}; }),
                    target);
  }

  // No band holds the mean, and without it the transforms round less.
  void centre_plane(int plane, float* statistics) {
    const auto pixels = [&](int row, int column) { return load(plane_[row] + column); };
    const float mean = total(height_, width_, pixels) / (height_ * width_);
    const float squares = total(height_, width_, [&](int row, int column) {
      const Real centred = up_to(width_, column, pixels(row, column) - mean);
      store(plane_[row] + column, centred);
      return centred * centred;
    });
    write_levels(problem_, plane, mean, squares / (height_ * width_), statistics);
  }

  template <int First, int End>
  void measure_bands(const Transform& transform, float* target) const {
    alignas(64) float half_done[kBlock][kLongest];
    Real sums[End - First] = {};
    for (int top = 0; top < height_; top += kBlock) {
      const int first_row = top - top % transform.block_height;
      if (first_row + transform.block_height > height_) break;
      for (int column = 0; column < width_; column += kLanes) {
        Real rows[kBlock] = {};
        for (int row = first_row; row < first_row + transform.block_height; ++row) {
          const Real pixels = load(plane_[row] + column);
          AVOID_UNROLL
          for (int i = 0; i < kBlock; ++i) rows[i] += transform.down[row][top + i] * pixels;
        }
        AVOID_UNROLL
        for (int i = 0; i < kBlock; ++i) store(half_done[i] + column, rows[i]);
      }
      for (int column = 0; column < width_; column += kLanes) {
        const int first = column - column % transform.block_width;
        const int reach = first + (transform.block_width > kLanes ? transform.block_width : kLanes);
        Real coefficients[kBlock] = {};
        for (int point = first; point < (reach < width_ ? reach : width_); ++point) {
          const Real basis = load(transform.across[point] + column);
          AVOID_UNROLL
          for (int i = 0; i < kBlock; ++i) coefficients[i] += half_done[i][point] * basis;
        }
        AVOID_UNROLL
        for (int i = 0; i < kBlock; ++i) {
          const Real size = log_magnitude(coefficients[i]);
          const Real bands = load(transform.bands[top + i] + column);
          AVOID_UNROLL
          for (int band = First; band < End; ++band) {
            sums[band - First] += bands == splat(band) ? size : Real{};
          }
        }
      }
    }
    for (int band = First; band < End; ++band) {  // a tiny image has no lowest ring
      target[band] = members_[band] ? lane_sum(sums[band - First])[0] / members_[band] : 0.0f;
    }
  }

  // The sum of the channels, one row down and one column across, with its edges repeated around it.
  void read_with_border(const uint8_t* image) {
    const int width = width_, area = height_ * width;
    const bool grey = problem_.colours == 1;
    for (int row = -1; row <= height_; ++row) {
      const uint8_t* __restrict source = image + (row + (row < 0) - (row == height_)) * width;
      float* __restrict target = plane_[row + 1] + 1;
      for (int at = 0; at < width; ++at) {
        target[at] = grey ? source[at] : source[at] + source[at + area] + source[at + 2 * area];
      }
      target[-1] = target[0];
      target[width] = target[width - 1];
    }
  }

  void measure_outline(float* statistics) const {
    const float share = 1.0f / problem_.colours;
    for (int cell_row = 0; cell_row < kCells; ++cell_row) {
      const Span rows = cell_span(cell_row, height_);
      alignas(64) float sums[kOrientations][kLongest];
      for (int column = 0; column < width_; column += kLanes) {
        Real votes[kOrientations] = {};
        for (int row = rows.begin; row < rows.end; ++row) {
          const float* const at = plane_[row + 1] + column + 1;
          add_votes((load(at + 1) - load(at - 1)) * share,
                    (load(at + plane_.pitch) - load(at - plane_.pitch)) * share, votes);
        }
        for (int i = 0; i < kOrientations; ++i) store(sums[i] + column, votes[i]);
      }
      for (int cell = 0; cell < kCells; ++cell) {
        for (int i = 0; i < kOrientations; ++i) {
          write_cell(problem_, i, cell_row, cell, sums[i], statistics);
        }
      }
    }
  }

  const StatisticsProblem& problem_;
  const int height_, width_;
  Matrix plane_;
  Transform whole_, blocks_;
  int members_[kBands] = {};
};

}  // namespace

template <>
void statistics_of_images<kLanes>(const StatisticsProblem& problem, int64_t begin, int64_t end,
                                  float* scratch) {
  Measurer measurer(problem, scratch);
  for (int64_t image = begin; image < end; ++image) {
    measurer.measure(problem.images + image * problem.colours * problem.height * problem.width,
                     problem.statistics + image * problem.features);
  }
}

}  // namespace avoid
