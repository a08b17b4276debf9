// Adds the squares in a matrix to float64 sums, one for each row or one for each column.
//
// Blocks of the matrix are summed in float32, in chains too short to lose accuracy. A block whose
// sums leave float32's range is summed again at another scale, while it is still in the cache.
#pragma once

#include <cmath>

#include "simd/floats.h"

namespace jax_ops {

// A sum above kScale is taken at the scale 1 / kScale, one below 1 / kScale at the scale kScale.
constexpr float kScale = 0x1p80f;

template <class T>
struct Matrix {
  const T* first;
  int64_t rows, columns, pitch;
  const T* buffer_end;

  const T* row(int64_t index) const { return first + index * pitch; }

  // Returns the block at (top, left), cut short where the matrix ends.
  Matrix block(int64_t top, int64_t left, int64_t most_rows, int64_t most_columns) const {
    return {row(top) + left, std::min(most_rows, rows - top),
            std::min(most_columns, columns - left), pitch, buffer_end};
  }
};

namespace squares {

constexpr int N = kFloatLanes;
constexpr int kLongestChain = 64;  // The most additions in a row in float32.
constexpr int kSideBySide = 4;     // Independent chains or rows hide adder and memory latency.
constexpr int kRowBlock = kLongestChain * kSideBySide * N;
constexpr int kMostSums = 4096;  // The most sums that one block gives.

template <class T>
using BlockSums = void (*)(const Matrix<T>& block, float scale, float* sums);

template <class V>
JAX_OPS_INLINE inline V square(V v) {
  return v * v;
}

template <class T>
void of_long_rows(const Matrix<T>& block, float scale, float* sums) {
  int64_t length = block.columns, whole = length / N * N;
  auto in_tail = lane_numbers() < static_cast<int32_t>(length - whole);
  for (int64_t r = 0; r < block.rows; ++r) {
    const T* row = block.row(r);
    FloatVec chains[kSideBySide] = {};
    int64_t i = 0;
    for (; i + kSideBySide * N <= length; i += kSideBySide * N) {
      unroll<kSideBySide>(
          [&](auto c) { chains[c] += square(load_floats(row + i + c * N) * scale); });
    }
    for (; i < whole; i += N) chains[0] += square(load_floats(row + i) * scale);
    if (whole < length) {
      chains[1] += square(in_tail ? load_floats_before(block.buffer_end, row + i) * scale : 0);
    }
    sums[r] = add_lanes((chains[0] + chains[1]) + (chains[2] + chains[3]));
  }
}

// Sums kSideBySide rows at once. Their length must be a whole number of vectors.
template <class T>
void of_parallel_rows(const Matrix<T>& block, float scale, float* sums) {
  FloatVec chains[kSideBySide] = {};
  int64_t i = 0;
  if constexpr (std::is_same_v<T, BFloat16>) {
    // The order of a sum's terms is free, so even elements are widened by a shift and odd ones by a
    // mask, with no shuffle.
    for (; scale == 1 && i + 2 * N <= block.columns; i += 2 * N) {
      unroll<kSideBySide>([&](auto r) {
        auto pairs = (Vec<uint32_t>)load<2 * N>(block.row(r) + i);
        chains[r] += square((FloatVec)(pairs << 16));
        chains[r] += square((FloatVec)(pairs & 0xffff0000));
      });
    }
  }
  for (; i < block.columns; i += N) {
    unroll<kSideBySide>(
        [&](auto r) { chains[r] += square(load_floats(block.row(r) + i) * scale); });
  }
  unroll<kSideBySide>([&](auto r) { sums[r] = add_lanes(chains[r]); });
}

// Reduces `kCount` vectors, made by next(), to one, by adding neighbouring lanes.
template <int kCount, class Next>
JAX_OPS_INLINE inline FloatVec fold(Next& next) {
  if constexpr (kCount == 1) {
    return next();
  } else {
    FloatVec low = fold<kCount / 2>(next);
    return add_pairs(low, fold<kCount / 2>(next));
  }
}

// Sums short rows that lie end to end. It spreads them out to kSlot lanes each, and sums N rows at
// a time.
template <int kSlot, class T>
void of_short_rows(const Matrix<T>& block, float scale, float* sums) {
  int length = block.columns;
  IntVec source = int_lanes([&](int lane) { return lane / kSlot * length + lane % kSlot; });
  auto in_row = lane_numbers() % kSlot < length;
  const T* at = block.first;
  auto next = [&]() JAX_OPS_INLINE {
    prefetch_stream(at);
    FloatVec values = load_floats(std::exchange(at, at + N / kSlot * length));
    if constexpr (2 < kSlot && kSlot < N) values = permute(values, values, source);
    return square(in_row ? values * scale : 0);
  };
  int64_t r = 0;
  for (; r + N <= block.rows && block.buffer_end - at >= N * length + N; r += N) {
    store<N>(sums + r, fold<kSlot>(next));
  }
  if (r < block.rows) of_long_rows(block.block(r, 0, block.rows, length), scale, sums + r);
}

template <int kSlot, class T>
BlockSums<T> row_kernel(const Matrix<T>& matrix) {
  if constexpr (kSlot > N) {
    return of_long_rows;
  } else {
    bool fits = kSlot / 2 < matrix.columns && matrix.columns <= kSlot;
    if (fits && matrix.pitch == matrix.columns) return of_short_rows<kSlot>;
    return row_kernel<2 * kSlot>(matrix);
  }
}

template <int kRows, class T>
JAX_OPS_INLINE inline void add_rows(const T* first, int64_t step, int64_t length, float scale,
                                    float* sums) {
  for_vectors<N>(length, [&](auto n, int64_t i) JAX_OPS_INLINE {
    auto sum = load<n>(sums + i);
    unroll<kRows>([&](auto r) { sum += square(load_floats<n>(first + r * step + i) * scale); });
    store<n>(sums + i, sum);
  });
}

// Sums each column. The rows that are read side by side lie far apart, so that each is part of a
// long sequential stream.
template <class T>
void of_columns(const Matrix<T>& block, float scale, float* sums) {
  std::fill_n(sums, block.columns, 0);
  int64_t apart = block.rows / kSideBySide;
  for (int64_t r = 0; r < apart; ++r) {
    add_rows<kSideBySide>(block.row(r), apart * block.pitch, block.columns, scale, sums);
  }
  for (int64_t r = apart * kSideBySide; r < block.rows; ++r) {
    add_rows<1>(block.row(r), 0, block.columns, scale, sums);
  }
}

// Adds the `count` sums that `kernel` finds in `block`, each at the scale that suits it.
template <class T>
void add_in_range(BlockSums<T> kernel, const Matrix<T>& block, int count, double* sums) {
  alignas(kVectorBytes) float ordinary[kMostSums], scaled[kMostSums];
  kernel(block, 1, ordinary);
  int any_huge = 0, any_tiny = 0;
  for (int i = 0; i < count; ++i) {
    int huge = ordinary[i] > kScale, tiny = ordinary[i] < 1 / kScale;
    sums[i] += (huge | tiny) ? 0.0f : ordinary[i];
    any_huge |= huge;
    any_tiny |= tiny;
  }
  auto redo = [&](float scale, auto needs_it) {
    kernel(block, scale, scaled);
    double unscale = 1 / square<double>(scale);
    for (int i = 0; i < count; ++i) sums[i] += (needs_it(ordinary[i]) ? scaled[i] : 0) * unscale;
  };
  if (any_huge) redo(1 / kScale, [](float sum) { return sum > kScale; });
  if (any_tiny) redo(kScale, [](float sum) { return sum < 1 / kScale; });
}

template <class T>
void add_row_by_row(const Matrix<T>& matrix, double* sums) {
  if (!matrix.columns) return;
  BlockSums<T> kernel = row_kernel<2>(matrix);
  int64_t rows = std::clamp<int64_t>(kRowBlock / matrix.columns, 1, kMostSums);
  if (rows > N) rows -= rows % N;
  for (int64_t top = 0; top < matrix.rows; top += rows) {
    for (int64_t left = 0; left < matrix.columns; left += kRowBlock) {
      Matrix<T> block = matrix.block(top, left, rows, kRowBlock);
      add_in_range(kernel, block, block.rows, sums + top);
    }
  }
}

// Stream k starts at first + k * apart, and adds to sums[k * sums_apart].
template <class T>
void add_streams(const T* first, int64_t apart, int64_t length, double* sums, int64_t sums_apart) {
  Matrix<T> streams{first, kSideBySide, length, apart, nullptr};
  double totals[kSideBySide] = {};
  for (int64_t left = 0; left < length; left += kLongestChain * N) {
    Matrix<T> block = streams.block(0, left, kSideBySide, kLongestChain * N);
    add_in_range(of_parallel_rows, block, kSideBySide, totals);
  }
  for (int k = 0; k < kSideBySide; ++k) sums[k * sums_apart] += totals[k];
}

}  // namespace squares

// Reads long rows as several sequential streams at once, which gets more memory bandwidth than one
// stream does. The streams are rows that lie far apart, or else parts of one row.
template <class T>
void add_row_squares(const Matrix<T>& matrix, double* sums) {
  using namespace squares;
  constexpr int64_t kLongRow = 256, kLongStream = 4096;
  int64_t rows = matrix.rows, columns = matrix.columns;
  if (columns < kLongRow) return add_row_by_row(matrix, sums);

  int64_t apart = rows / kSideBySide, together = apart * kSideBySide, whole = columns / N * N;
  for (int64_t r = 0; r < apart; ++r) {
    add_streams(matrix.row(r), apart * matrix.pitch, whole, sums + r, apart);
  }
  add_row_by_row(matrix.block(0, whole, together, columns), sums);

  int64_t part = whole / kSideBySide < kLongStream ? 0 : whole / kSideBySide / N * N;
  for (int64_t r = together; r < rows; ++r) {
    add_streams(matrix.row(r), part, part, sums + r, 0);
    add_row_by_row(matrix.block(r, kSideBySide * part, 1, columns), sums + r);
  }
}

template <class T>
void add_column_squares(Matrix<T> matrix, double* sums) {
  using namespace squares;
  auto add = [](const Matrix<T>& matrix, double* sums) {
    for (int64_t top = 0; top < matrix.rows; top += kLongestChain) {
      for (int64_t left = 0; left < matrix.columns; left += kMostSums) {
        Matrix<T> block = matrix.block(top, left, kLongestChain, kMostSums);
        add_in_range(of_columns, block, block.columns, sums + left);
      }
    }
  };
  // Short rows that lie end to end are joined into rows of a whole number of vectors.
  constexpr int64_t kMostJoined = 1024;
  int64_t columns = matrix.columns;
  int64_t joined = std::min(kMostJoined / columns, matrix.rows / kSideBySide) / N * N;
  if (joined && matrix.pitch == columns) {
    int64_t length = joined * columns, rows = matrix.rows / joined;
    double joined_sums[kMostJoined];
    std::fill_n(joined_sums, length, 0);
    add({matrix.first, rows, length, length, matrix.buffer_end}, joined_sums);
    for (int64_t i = 0; i < length; i += columns) {
      for (int64_t column = 0; column < columns; ++column) sums[column] += joined_sums[i + column];
    }
    matrix = matrix.block(rows * joined, 0, matrix.rows, columns);
  }
  add(matrix, sums);
}

}  // namespace jax_ops
