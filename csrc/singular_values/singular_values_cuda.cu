// singular_values and rank_search on CUDA.
//
// Threads: a block takes one matrix and holds it in shared memory. It has a thread for each column,
// so one warp up to 32 x 32. Thread t works on row t where rows are multiplied by a vector, on
// column t where columns are, and on value t during bisection: no product needs a sum across
// threads. rank_search adds a kernel with a thread for each image.
//
// Precision: float32, with every sum in an order that depends only on the matrix's shape and on
// which memory holds it.
//
// Limits: a matrix too large for shared memory (above 120 x 120 in 64 KB, 236 x 236 in 227 KB) is
// held in global memory instead. There eight threads share eight rows, so that loads are coalesced.
#include "common/launch.cuh"
#include "common/warp.cuh"
#include "singular_values/singular_values.h"

namespace avoid {
namespace {

// Rows and columns are swept four at a time, into four sums. That overlaps the loads, and rounds
// less than one running sum. Unrolling them further spills registers.
constexpr int kSweep = 4;
// This many float4 are one cache line of global memory.
constexpr int kGroup = 8;
constexpr int kMostWarps = kLongestSide / kWarp;
constexpr int64_t kMostOverflowFloats = 16 << 20;

// What the column sweep needs of a row: its weights in the two reflections that it has yet to
// receive, and its element in the column that is being reflected.
struct alignas(16) RowTerms {
  float left, dot, leading;
};

// Where each array starts in shared memory, in floats. The matrix comes first if it is on the chip.
// It is padded with zeros to whole sweeps there, and to whole groups and cache lines otherwise.
struct Layout {
  int rows, columns, pitch;
  int row_terms, left, pending, right, diagonal, off_diagonal, partial_sums, corner, floats;

  Layout(const SpectrumProblem& problem, bool on_chip) {
    const int tall = on_chip ? kSweep : kGroup, wide = on_chip ? kSweep : kGroup * kSweep;
    rows = divide_up(problem.rows, tall) * tall;
    columns = divide_up(problem.columns, wide) * wide;
    // An odd number of float4 starts the rows in different banks.
    pitch = on_chip ? columns | kSweep : columns;
    row_terms = on_chip ? rows * pitch : 0;
    left = row_terms + rows * sizeof(RowTerms) / sizeof(float);
    pending = left + (on_chip ? 0 : rows);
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

// The same for this thread's row of a matrix in global memory, if that is row `first` or later.
// Each thread of a group takes every eighth sweep of all the group's rows. Every thread must call.
AVOID_INLINE float sweep_rows_in_groups(const float* matrix, const float* memory, int first,
                                        const Layout& layout) {
  const int member = threadIdx.x % kGroup, top = threadIdx.x - member;
  float sums[kGroup] = {};
  if (top + kGroup > first && top < layout.rows) {
    const float4 a = load_four(memory + layout.left + top);
    const float4 b = load_four(memory + layout.left + top + 4);
    const float left[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
    AVOID_KEEP_LOOP
    for (int column = (first / (kGroup * kSweep) * kGroup + member) * kSweep;
         column < layout.columns; column += kGroup * kSweep) {
      const float4 update = load_four(memory + layout.pending + column);
      const float4 direction = load_four(memory + layout.right + column);
      AVOID_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        const float4 elements = load_four(matrix + ((top + i) * layout.pitch + column));
        sums[i] += fmaf(-left[i], update.x, elements.x) * direction.x;
        sums[i] += fmaf(-left[i], update.y, elements.y) * direction.y;
        sums[i] += fmaf(-left[i], update.z, elements.z) * direction.z;
        sums[i] += fmaf(-left[i], update.w, elements.w) * direction.w;
      }
    }
  }
  // Each round hands half of the rows to a partner, until a thread has only its own.
  AVOID_UNROLL
  for (int half = kGroup / 2; half > 0; half /= 2) {
    AVOID_UNROLL
    for (int i = 0; i < kGroup / 2; ++i) {
      if (i >= half) continue;
      const float lower = sums[i], upper = sums[i + half];
      sums[i] = (member & half ? upper : lower) + from_partner(member & half ? lower : upper, half);
    }
  }
  return sums[0];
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
template <bool OnChip>
AVOID_INLINE float2 bidiagonalise(int size, const Layout& layout, float* matrix, float* memory) {
  const int thread = threadIdx.x;
  RowTerms* const row_terms = reinterpret_cast<RowTerms*>(memory + layout.row_terms);
  float *const all_pending = memory + layout.pending, *const all_right = memory + layout.right;
  const bool has_column = thread < layout.columns;

  float2 squares{};
  float left = 0.0f, pending = 0.0f;
  float right = has_column ? matrix[thread] : 0.0f;  // this column's element of row k
  for (int k = 0;; ++k) {
    if (thread == k) memory[layout.corner] = right;
    if (!OnChip && thread < layout.rows) memory[layout.left + thread] = left;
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
    float rest = OnChip ? 0.0f : sweep_rows_in_groups(matrix, memory, k + 1, layout);
    if (thread > k && thread < size) {
      const float* const row = matrix + thread * layout.pitch;
      const float first = fmaf(-left, all_pending[k], row[k]);
      if (OnChip) rest = sweep_row(row, left, all_pending, all_right, k + 1, layout.columns);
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
  float* const matrix = working_memory<OnChip>(overflow);
  float* const memory = reinterpret_cast<float*>(shared_memory);
  // Known to be in whole float4, these are loaded four rows at a time.
  float* const diagonal = memory + layout.diagonal / kSweep * kSweep;
  float* const off_diagonal = memory + layout.off_diagonal / kSweep * kSweep;
  const int rows = layout.rows / kSweep * kSweep;
  const int thread = threadIdx.x, size = problem.rows;
  for (int64_t index = blockIdx.x; index < problem.batch * problem.channels; index += gridDim.x) {
    if (problem.is_int16) {
      read_column<int16_t>(problem, index, layout, matrix);
    } else {
      read_column<uint8_t>(problem, index, layout, matrix);
    }
    const float2 squares = bidiagonalise<OnChip>(size, layout, matrix, memory);

    const float total = block_sum(squares.x + squares.y, memory + layout.partial_sums + kMostWarps);
    const float scale = total > 0.0f ? 1.0f / total : 0.0f;
    if (thread < rows) {  // the padding adds values of zero
      diagonal[thread] = squares.x * scale;
      off_diagonal[thread] = squares.y * scale;
    }
    __syncthreads();
    if (thread < size) {
      float value[1] = {static_cast<float>(rows - 1 - thread)};
      const Bidiagonal reduced{diagonal, off_diagonal};
      bisect(&reduced, rows, value);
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
  float* const values = result.mutable_data_ptr<float>();
  const int64_t matrices = problem.batch * problem.channels;
  const int threads = divide_up(problem.columns, kWarp) * kWarp;
  const Layout whole(problem, true), vectors(problem, false);
  const int bytes = whole.floats * sizeof(float);
  if (bytes <= launcher.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)) {
    launcher.launch(spectrum_kernel<true>, matrices, threads, bytes, {}, problem, whole, values);
    return result;
  }
  // Not launch_with_memory, because the vectors stay in shared memory.
  const int64_t floats = vectors.rows * vectors.pitch;
  const int64_t blocks = std::min(matrices, divide_up(kMostOverflowFloats, floats));
  const Tensor buffer = allocate(images, {blocks, floats}, ScalarType::Float);
  launcher.launch(spectrum_kernel<false>, blocks, threads, vectors.floats * sizeof(float),
                  {buffer.mutable_data_ptr<float>(), floats}, problem, vectors, values);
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
