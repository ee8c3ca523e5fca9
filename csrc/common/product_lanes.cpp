#include "common/product.h"
#include "common/shuffle.h"
#include "common/storage.h"

namespace avoid {
namespace {

// The sums of a tile take three quarters of the registers. Its rows' addresses must fit too.
constexpr int kWidestTile = kLanes == 16 ? 4 : 2;
constexpr int tallest_tile(int vectors) { return vectors == kWidestTile ? 6 : 8; }

template <bool Paired>
AVOID_INLINE void add_product(Real& sum, Real left, Real right) {
  if constexpr (!Paired) {
    sum += left * right;
  } else if constexpr (kLanes == 16) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
  } else {
    sum += (Real)((Bits)left & 0xffff0000u) * (Real)((Bits)right & 0xffff0000u);
    sum += (Real)((Bits)left << 16) * (Real)((Bits)right << 16);
  }
}

AVOID_INLINE Real splat_word(const float* word) {
  uint32_t bits;
  __builtin_memcpy(&bits, word, sizeof bits);
  return (Real)(Bits{} + bits);
}

template <class Word>
AVOID_INLINE int64_t start_of(const Rows<Word>& rows, int64_t row) {
  return rows.offsets ? rows.offsets[row] : row * rows.pitch;
}

// Rows from `top`, in as many whole tiles as there are, and the rest in lower ones.
template <bool Paired, int Vectors, int Height = tallest_tile(Vectors)>
void tiles(const Product& product, int64_t top, int64_t column, const float* right, int64_t step) {
  for (; top + Height <= product.rows; top += Height) {
    Real sums[Height][Vectors];
    const float* left[Height];
    AVOID_UNROLL
    for (int i = 0; i < Height; ++i) left[i] = product.left.data + start_of(product.left, top + i);
    if (product.accumulates) {
      AVOID_UNROLL
      for (int i = 0; i < Height; ++i) {
        const float* const out = product.out.data + start_of(product.out, top + i) + column;
        AVOID_UNROLL
        for (int j = 0; j < Vectors; ++j) sums[i][j] = load(out + j * kLanes);
      }
    } else {
      AVOID_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        const Real start = product.bias ? load(product.bias + column + j * kLanes) : Real{};
        AVOID_UNROLL
        for (int i = 0; i < Height; ++i) sums[i][j] = start;
      }
    }

    const float* next = right;
    for (int segment = 0; segment < product.segments; ++segment) {
      int64_t at = product.left_segments ? product.left_segments[segment] : 0;
      if (product.right_segments) next = right + product.right_segments[segment];
      for (const float* const end = next + product.depth * step; next != end; next += step) {
        Real factors[Vectors];
        AVOID_UNROLL
        for (int j = 0; j < Vectors; ++j) factors[j] = load(next + j * kLanes);
        AVOID_UNROLL
        for (int i = 0; i < Height; ++i) {
          const Real value = Paired ? splat_word(left[i] + at) : splat(left[i][at]);
          AVOID_UNROLL
          for (int j = 0; j < Vectors; ++j) add_product<Paired>(sums[i][j], value, factors[j]);
        }
        at += product.left_step;
      }
    }

    // Or what follows would be loaded ahead of the sums, and take the registers that they need.
    asm volatile("" ::: "memory");
    const Rows<float> rows = product.out;
    const float* const gate = product.gate;
    const auto finish = [&](auto write) __attribute__((always_inline)) {
      AVOID_UNROLL
      for (int i = 0; i < Height; ++i) {
        const int64_t start = start_of(rows, top + i);
        AVOID_UNROLL
        for (int j = 0; j < Vectors; ++j) write(start, column + j * kLanes, sums[i][j]);
      }
    };
    float* const out = rows.data;
    const Real floor = splat(product.rectifies ? 0.0f : -__builtin_inff());
    if (product.paired_out) {
      finish([&](int64_t row, int64_t n, Real sum) {
        store_pairs(out + row, n, at_least(sum, floor));
      });
    } else if (gate) {
      finish([&](int64_t row, int64_t n, Real sum) {
        store(out + row + n, load(gate + row + n) > 0.0f ? sum : Real{});
      });
    } else {
      finish([&](int64_t row, int64_t n, Real sum) { store(out + row + n, at_least(sum, floor)); });
    }
  }
  if constexpr (Height > 1) {
    constexpr int kLower = Height > 4 ? 4 : Height / 2;
    if (top < product.rows) tiles<Paired, Vectors, kLower>(product, top, column, right, step);
  }
}

template <bool Paired, int Vectors = kWidestTile>
void columns(const Product& product, int64_t column, int64_t end, const float* right,
             int64_t step) {
  for (; column + Vectors * kLanes <= end; column += Vectors * kLanes, right += Vectors * kLanes) {
    tiles<Paired, Vectors>(product, 0, column, right, step);
  }
  if constexpr (kLanes == kLine && Vectors > 1) {
    if (column < end) columns<Paired, Vectors - 1>(product, column, end, right, step);
  }
}

// Rows [k, k + kLanes) of the columns from n on. The processor would not foresee the next rows.
AVOID_INLINE void load_square(const Matrix& matrix, int64_t k, int64_t n, Real (&square)[kLanes]) {
  const float* const corner = matrix.data + k * matrix.depth_stride + n * matrix.column_stride;
  const int64_t height = matrix.depth - k, width = matrix.columns - n;
  if (matrix.column_stride == 1) {
    AVOID_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      square[i] = i < height ? load_first(corner + i * matrix.depth_stride, width) : Real{};
      __builtin_prefetch(corner + (i + 2 * kLanes) * matrix.depth_stride, 0, 2);
    }
  } else if (matrix.depth_stride == 1) {
    AVOID_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      square[i] = i < width ? load_first(corner + i * matrix.column_stride, height) : Real{};
      __builtin_prefetch(corner + (i + kLanes) * matrix.column_stride, 0, 2);
    }
    transpose(square);
  } else {
    float values[kLanes][kLanes] = {};
    for (int i = 0; i < kLanes && i < height; ++i) {
      for (int j = 0; j < kLanes && j < width; ++j) {
        values[i][j] = corner[i * matrix.depth_stride + j * matrix.column_stride];
      }
    }
    AVOID_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = load(values[i]);
  }
}

AVOID_INLINE Real paired_rows(Real first, Real second) {
  return (Real)(round_off((Bits)first, 16) | round_off((Bits)second, 16) << 16);
}

// Each square goes from its transposition straight into the sums, in the order that `tiles` has.
template <bool Paired>
AVOID_INLINE void add_square(Real& sum, const float* row, const Matrix& matrix, int64_t k,
                             int64_t n) {
  Real square[kLanes];
  const auto add = [&](int64_t count) __attribute__((always_inline)) {
    AVOID_UNROLL
    for (int i = 0; i < kLanes; i += 1 + Paired) {
      if (i >= count) break;
      const Real factor = Paired ? paired_rows(square[i], square[i | 1]) : square[i];
      add_product<Paired>(sum, splat_word(row + (k >> Paired) + (i >> Paired)), factor);
    }
  };
  if (matrix.depth - k < kLanes || matrix.columns - n < kLanes || matrix.depth_stride != 1) {
    load_square(matrix, k, n, square);
    return add(matrix.depth - k);
  }
  const float* next = matrix.data + k + n * matrix.column_stride;
  AVOID_UNROLL
  for (int i = 0; i < kLanes; ++i, next += matrix.column_stride) {
    square[i] = load(next);
    __builtin_prefetch(next + 4 * kLine, 0, 2);
  }
  transpose(square);
  add(kLanes);
}

// Two vectors of columns at a time, since each sum waits for its last product.
template <bool Paired>
void one_row(const float* row, const Matrix matrix, float* sums) {
  for (int64_t n = 0; n < matrix.columns; n += 2 * kLanes) {
    Real both[] = {load(sums + n), load(sums + n + kLanes)};
    for (int64_t k = 0; k < matrix.depth; k += kLanes) {
      add_square<Paired>(both[0], row, matrix, k, n);
      if (n + kLanes < matrix.columns) add_square<Paired>(both[1], row, matrix, k, n + kLanes);
    }
    store(sums + n, both[0]);
    store(sums + n + kLanes, both[1]);
  }
}

}  // namespace

template <>
void add_row_product<kLanes>(const float* row, const Matrix& matrix, bool paired, float* sums) {
  (paired ? one_row<true> : one_row<false>)(row, matrix, sums);
}

template <>
void multiply<kLanes>(const Product& product) {
  for (int64_t first = 0; first < product.columns; first += kStrip) {
    const int64_t end = first + kStrip < product.columns ? first + kStrip : product.columns;
    const int64_t step = product.right_step ? product.right_step : end - first;
    const float* const right =
        product.right + first * (product.right_step ? 1 : product.segments * product.depth);
    (product.paired ? columns<true> : columns<false>)(product, first, end, right, step);
  }
}

template <>
void pack<kLanes>(const Matrix& source, const Packing& packing, int64_t begin, int64_t end) {
  const Matrix matrix = source;  // copies, which no store can alias
  const Packing target = packing;
  const int64_t all = padded(matrix.columns), depth = target.depth << target.paired;
  for (int64_t n = begin; n < padded(end) && n < all; n += kLanes) {
    const int64_t strip = n / kStrip * kStrip, width = all - strip < kStrip ? all - strip : kStrip;
    float* const top = target.data + strip * target.total + target.first * width + n - strip;
    for (int64_t k = 0; k < depth; k += kLanes) {
      Real square[kLanes];
      load_square(matrix, k, n, square);
      if (target.paired) {
        AVOID_UNROLL
        for (int i = 0; i < kLanes; i += 2) {
          if (k + i < depth)
            store(top + (k + i) / 2 * width, paired_rows(square[i], square[i + 1]));
        }
      } else {
        AVOID_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (k + i < depth) store(top + (k + i) * width, square[i]);
        }
      }
    }
  }
}

template <>
void to_pairs<kLanes>(const float* source, int64_t count, float* words) {
  for (int64_t at = 0; at < padded(count); at += kLanes) {
    store_pairs(words, at, load_first(source + at, count - at));
  }
}

}  // namespace avoid
