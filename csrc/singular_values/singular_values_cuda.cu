// singular_values and rank_search on CUDA.
//
// Threads: a block takes one matrix and holds it in shared memory. It has a thread for each column,
// so one warp up to 32 x 32. Thread t works on row t where rows are multiplied by a vector, on
// column t where columns are, and on value t during bisection: no product needs a sum across
// threads. rank_search adds a kernel with a thread for each image.
//
// Precision: float32, with every sum in an order that depends on the matrix's shape alone.
//
// Limits: a matrix too large for shared memory (above 120 x 120 in 64 KB, 236 x 236 in 227 KB) is
// held in global memory instead.
#include "common/launch.cuh"
#include "common/warp.cuh"
#include "singular_values/singular_values.h"

namespace avoid {
namespace {

// Rows and columns are swept four at a time, into four sums. That overlaps the loads, and rounds
// less than one running sum. Unrolling them further spills registers.
constexpr int kSweep = 4;
constexpr int kMostWarps = kLongestSide / kWarp;

// What the column sweep needs of a row: its weights in the two reflections that it has yet to
// receive, and its element in the column that is being reflected.
struct alignas(16) RowTerms {
  float left, dot, leading;
};

// Where each array starts in a block's working memory, in floats. The matrix comes first, and is
// padded with zeros to whole sweeps.
struct Layout {
  int rows, columns, pitch;
  int row_terms, pending, right, diagonal, off_diagonal, partial_sums, corner, floats;

  explicit Layout(const SpectrumProblem& problem) {
    rows = divide_up(problem.rows, kSweep) * kSweep;
    columns = divide_up(problem.columns, kSweep) * kSweep;
    pitch = columns | kSweep;  // an odd number of float4, so that rows start in different banks
    row_terms = rows * pitch;
    pending = row_terms + rows * sizeof(RowTerms) / sizeof(float);
    right = pending + columns;
    diagonal = right + columns;
    off_diagonal = diagonal + rows;
    partial_sums = off_diagonal + rows;
    corner = partial_sums + 2 * kMostWarps;
    floats = corner + kSweep;
  }
};

template <class Pixel>
AVOID_INLINE void read_column(const SpectrumProblem& problem, int64_t index, const Layout& layout,
                              float* matrix) {
  const int column = threadIdx.x;
  if (column >= layout.columns) return;
  const Pixel* const pixels = static_cast<const Pixel*>(problem.images);
  const int64_t top = index / problem.channels * problem.batch_stride +
                      index % problem.channels * problem.channel_stride +
                      column * problem.column_stride;
  for (int row = 0; row < layout.rows; ++row) {
    const bool inside = row < problem.rows && column < problem.columns;
    matrix[row * layout.pitch + column] = inside ? pixels[top + row * problem.row_stride] : 0;
  }
}

// (row - left pending) . right, over the sweeps from column `first` to `end`.
AVOID_INLINE float sweep_row(const float* row, float left, const float* pending, const float* right,
                             int first, int end) {
  float4 sums{};
  AVOID_KEEP_LOOP
  for (int column = first / kSweep * kSweep; column < end; column += kSweep) {
    const float4 elements = load_four(row + column);
    const float4 update = load_four(pending + column), direction = load_four(right + column);
    sums.x += fmaf(-left, update.x, elements.x) * direction.x;
    sums.y += fmaf(-left, update.y, elements.y) * direction.y;
    sums.z += fmaf(-left, update.z, elements.z) * direction.z;
    sums.w += fmaf(-left, update.w, elements.w) * direction.w;
  }
  return (sums.x + sums.y) + (sums.z + sums.w);
}

// Applies both reflections to a column, over the sweeps from row `first`. Returns its product with
// the leading column.
AVOID_INLINE float sweep_column(float* column, float pending, float right, const RowTerms* rows,
                                int first, const Layout& layout) {
  float sums[kSweep] = {};
  AVOID_KEEP_LOOP
  for (int top = first / kSweep * kSweep; top < layout.rows; top += kSweep) {
    float elements[kSweep];
    AVOID_UNROLL
    for (int i = 0; i < kSweep; ++i) {
      const RowTerms row = rows[top + i];
      const float element = fmaf(-row.left, pending, column[(top + i) * layout.pitch]);
      elements[i] = fmaf(-row.dot, right, element);
      sums[i] += elements[i] * row.leading;
    }
    AVOID_UNROLL
    for (int i = 0; i < kSweep; ++i) column[(top + i) * layout.pitch] = elements[i];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Returns the squares of this thread's two elements of the lower bidiagonal form.
//
// Step k reflects row k onto the diagonal, and then column k onto the element below it. The second
// reflection is A -= left pending^T; it is put off until the next step sweeps the columns anyway,
// so each step writes the matrix once. Finished rows and columns take part with weights of zero.
AVOID_INLINE float2 bidiagonalise(int size, const Layout& layout, float* memory) {
  const int thread = threadIdx.x;
  float* const matrix = memory;
  RowTerms* const row_terms = reinterpret_cast<RowTerms*>(memory + layout.row_terms);
  float *const all_pending = memory + layout.pending, *const all_right = memory + layout.right;
  const bool has_column = thread < layout.columns;

  float2 squares{};
  float left = 0.0f, pending = 0.0f;
  float right = has_column ? matrix[thread] : 0.0f;  // this column's element of row k
  for (int k = 0;; ++k) {
    if (thread == k) memory[layout.corner] = right;
    if (has_column) {
      all_pending[thread] = pending;
      all_right[thread] = thread > k ? right : 0.0f;
    }
    const float row_norm = block_sum(right * right, memory + layout.partial_sums);
    if (thread == k) squares.x = row_norm;
    if (k + 1 == size) return squares;
    const Reflector across = reflector(memory[layout.corner], row_norm);
    const float head = memory[layout.corner] + across.shift;

    RowTerms terms{};
    if (thread > k && thread < size) {
      const float* const row = matrix + thread * layout.pitch;
      const float first = fmaf(-left, all_pending[k], row[k]);
      const float rest = sweep_row(row, left, all_pending, all_right, k + 1, layout.columns);
      const float dot = (first * head + rest) * across.scale;
      terms = {left, dot, first - dot * head};
    }
    if (thread < layout.rows) row_terms[thread] = terms;
    left = terms.leading;
    const float column_norm = block_sum(left * left, memory + layout.partial_sums + kMostWarps);
    if (thread == k) squares.y = column_norm;
    const float below = row_terms[k + 1].leading;
    const Reflector down = reflector(below, column_norm);

    if (thread > k && has_column) {
      const float product = sweep_column(matrix + thread, pending, right, row_terms, k + 1, layout);
      const float next = matrix[(k + 1) * layout.pitch + thread];
      pending = (product + down.shift * next) * down.scale;
      right = next - (below + down.shift) * pending;
    } else {
      right = 0.0f;
    }
  }
}

// Left to choose, the compiler spills to save registers. These bounds allow 64, or 128 for the
// wider addresses of global memory.
template <bool OnChip>
__global__ void __launch_bounds__(kLongestSide, OnChip ? 4 : 2)
    spectrum_kernel(Overflow overflow, SpectrumProblem problem, Layout layout, float* values) {
  float* const memory = working_memory<OnChip>(overflow);
  float *const diagonal = memory + layout.diagonal, *const off_diagonal =
                                                        memory + layout.off_diagonal;
  const int thread = threadIdx.x, size = problem.rows;
  for (int64_t index = blockIdx.x; index < problem.batch * problem.channels; index += gridDim.x) {
    if (problem.is_int16) {
      read_column<int16_t>(problem, index, layout, memory);
    } else {
      read_column<uint8_t>(problem, index, layout, memory);
    }
    const float2 squares = bidiagonalise(size, layout, memory);

    const float total = block_sum(squares.x + squares.y, memory + layout.partial_sums + kMostWarps);
    const float scale = total > 0.0f ? 1.0f / total : 0.0f;
    if (thread < size) {
      diagonal[thread] = squares.x * scale;
      off_diagonal[thread] = squares.y * scale;
    }
    __syncthreads();
    if (thread < size) {
      float value[1] = {static_cast<float>(size - 1 - thread)};
      const Bidiagonal matrix{diagonal, off_diagonal};
      bisect(&matrix, size, value);
      values[index * size + thread] = sqrtf(total) * value[0];
    }
  }
}

__global__ void __launch_bounds__(kWarp)
    rank_kernel(SpectrumProblem problem, const float* values, float budget, int64_t* ranks) {
  for (int64_t image = int64_t{blockIdx.x} * kWarp + threadIdx.x; image < problem.batch;
       image += int64_t{gridDim.x} * kWarp) {
    ranks[image] = smallest_rank(values + image * problem.channels * problem.rows, problem.channels,
                                 problem.rows, budget);
  }
}

Tensor decompose(const Launcher& launcher, const Tensor& images, const SpectrumProblem& problem) {
  const Tensor result = allocate_values(images, problem);
  const Layout layout(problem);
  launcher.launch_with_memory(spectrum_kernel<true>, spectrum_kernel<false>,
                              problem.batch * problem.channels,
                              divide_up(problem.columns, kWarp) * kWarp, layout.floats, problem,
                              layout, result.mutable_data_ptr<float>());
  return result;
}

Tensor singular_values(const Tensor& images) {
  const SpectrumProblem problem = check_spectrum("singular_values", images);
  return decompose(Launcher(images), images, problem);
}

Tensor rank_search(const Tensor& images, double tolerance) {
  const SpectrumProblem problem = check_spectrum("rank_search", images);
  const float budget = error_budget(problem, tolerance);
  const Launcher launcher(images);
  const Tensor spectra = decompose(launcher, images, problem);
  const Tensor result = allocate(images, {problem.batch}, ScalarType::Long);
  launcher.launch(rank_kernel, divide_up(problem.batch, kWarp), kWarp, 0, problem,
                  spectra.const_data_ptr<float>(), budget, result.mutable_data_ptr<int64_t>());
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CUDA, library) {
  library.impl("singular_values", TORCH_BOX(&singular_values));
  library.impl("rank_search", TORCH_BOX(&rank_search));
}

}  // namespace avoid
