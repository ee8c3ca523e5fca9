// singular_values for one instruction set. A lane is a column while a matrix is reduced, and a
// singular value during bisection, so one image is as efficient as a batch and its values never
// depend on its neighbours.
#include "singular_values/singular_values_lanes.h"

#include "common/shuffle.h"

namespace avoid {
namespace {

constexpr int kLongestRow = kLongestSide / kLanes;

struct Matrix {
  Real* data;
  int rows, vectors;

  Real* row(int index) const { return data + index * vectors; }
};

float& element(Real* row, int column) { return reinterpret_cast<float*>(row)[column]; }

template <class Pixel>
void read_matrix(const SpectrumProblem& problem, int64_t index, const Matrix& matrix) {
  const Pixel* const plane = static_cast<const Pixel*>(problem.images) +
                             index / problem.channels * problem.batch_stride +
                             index % problem.channels * problem.channel_stride;
  const int columns = problem.columns;
  const int64_t stride = problem.column_stride;
  for (int row = 0; row < matrix.rows; ++row) {
    const Pixel* __restrict source = plane + row * problem.row_stride;
    matrix.row(row)[matrix.vectors - 1] = Real{};
    float* __restrict target = &element(matrix.row(row), 0);
    for (int column = 0; column < columns; ++column) target[column] = source[column * stride];
  }
  __builtin_memset(matrix.row(matrix.rows), 0, kRowBlock * matrix.vectors * sizeof(Real));
}

// Leaves the squared elements of the lower bidiagonal form.
//
// Step k reflects row k onto the diagonal, and then column k onto the element below it. The second
// reflection is A -= left pending^T; it is put off until the next step sweeps the rows anyway, so
// each step reads the matrix once.
void bidiagonalise(const Matrix& matrix, float* diagonal, float* off_diagonal) {
  Real right[kLongestRow], pending[kLongestRow], gathered[kLongestRow];
  float left[kLongestSide + kRowBlock];
  const int vectors = matrix.vectors;
  for (int j = 0; j < vectors; ++j) pending[j] = gathered[j] = Real{};
  for (int i = 0; i < matrix.rows + kRowBlock; ++i) left[i] = 0.0f;

  for (int k = 0; k < matrix.rows; ++k) {
    const int first = k / kLanes;
    const Real lane = splat(k % kLanes);
    right[first] = lane_numbers() < lane ? Real{} : matrix.row(k)[first] - left[k] * pending[first];
    Real squares = right[first] * right[first];
    for (int j = first + 1; j < vectors; ++j) {
      right[j] = matrix.row(k)[j] - left[k] * pending[j];
      squares += right[j] * right[j];
    }
    diagonal[k] = lane_sum(squares)[0];
    const Reflector across = reflector(element(right, k), diagonal[k]);
    right[first] += lane_numbers() == lane ? splat(across.shift) : Real{};
    const float head = element(right, k);

    float column_squares[kRowBlock] = {};
    for (int top = k + 1; top < matrix.rows; top += kRowBlock) {
      Real* const block = matrix.row(top);
      Real weights[kRowBlock], dots[kRowBlock] = {};
      AVOID_UNROLL
      for (int i = 0; i < kRowBlock; ++i) weights[i] = splat(left[top + i]);
      for (int j = first; j < vectors; ++j) {
        const Real update = pending[j], direction = right[j];
        AVOID_UNROLL
        for (int i = 0; i < kRowBlock; ++i) {
          dots[i] += (block[i * vectors + j] -= weights[i] * update) * direction;
        }
      }
      AVOID_UNROLL
      for (int i = 0; i < kRowBlock; ++i) {
        dots[i] = lane_sum(dots[i]) * across.scale;
        weights[i] = element(block + i * vectors, k) - dots[i] * head;
        left[top + i] = weights[i][0];
        column_squares[i] += weights[i][0] * weights[i][0];
      }
      for (int j = first; j < vectors; ++j) {
        const Real direction = right[j];
        Real sum{};
        AVOID_UNROLL
        for (int i = 0; i < kRowBlock; ++i) {
          sum += (block[i * vectors + j] -= dots[i] * direction) * weights[i];
        }
        gathered[j] += sum;
      }
    }

    off_diagonal[k] = 0.0f;
    for (const float part : column_squares) off_diagonal[k] += part;
    const Reflector down = reflector(left[k + 1], off_diagonal[k]);
    left[k + 1] += down.shift;
    for (int j = first; j < vectors; ++j) {
      pending[j] = (gathered[j] + down.shift * matrix.row(k + 1)[j]) * down.scale;
      gathered[j] = Real{};
    }
  }
}

// Bisection waits on a chain of divisions, so it takes this many vectors of values at a time. A
// small matrix has fewer, and shares its turn with the next ones.
constexpr int kChains = 8;

// Up to kChains vectors of values that have yet to be found.
struct Queue {
  int size, length = 0;
  Bidiagonal matrices[kChains];
  struct {
    int first;
    float norm, *values;
  } targets[kChains];

  template <int Count = kChains>
  void flush() {
    if constexpr (Count > 0) {
      if (length < Count) return flush<Count - 1>();
      Real found[Count];
      for (int i = 0; i < Count; ++i)
        found[i] = splat(size - 1 - targets[i].first) - lane_numbers();
      bisect(matrices, size, found);
      for (int i = 0; i < Count; ++i) {
        const auto [first, norm, values] = targets[i];
        for (int lane = 0; lane < kLanes && first + lane < size; ++lane) {
          values[first + lane] = norm * found[i][lane];
        }
      }
      length = 0;
    }
  }
};

}  // namespace

template <>
void spectrum_matrices<kLanes>(const SpectrumProblem& problem, int64_t begin, int64_t end,
                               float* scratch, float* values) {
  const int size = problem.rows;
  const Matrix matrix{reinterpret_cast<Real*>(scratch), size,
                      (problem.columns + kLanes - 1) / kLanes};
  float reduced[kChains][2][kLongestSide];  // the queue holds fewer matrices than this
  Queue queue{size};
  for (int64_t index = begin; index < end; ++index) {
    (problem.is_int16 ? read_matrix<int16_t> : read_matrix<uint8_t>)(problem, index, matrix);
    auto& [diagonal, off_diagonal] = reduced[index % kChains];
    bidiagonalise(matrix, diagonal, off_diagonal);

    double total = 0.0;
    for (int i = 0; i < size; ++i) total += double{diagonal[i]} + off_diagonal[i];
    const float scale = total > 0.0 ? 1.0 / total : 0.0, norm = sqrt(total);
    for (int i = 0; i < size; ++i) {
      diagonal[i] *= scale;
      off_diagonal[i] *= scale;
    }
    for (int first = 0; first < size; first += kLanes) {
      queue.matrices[queue.length] = {diagonal, off_diagonal};
      queue.targets[queue.length] = {first, norm, values + index * size};
      if (++queue.length == kChains) queue.flush();
    }
  }
  queue.flush();
}

}  // namespace avoid
