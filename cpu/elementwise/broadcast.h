// The loop of an elementwise kernel, for two operands that broadcast against each other.
#pragma once

#include "runtime/call.h"
#include "runtime/tiling.h"
#include "simd/vectors.h"

namespace jax_ops {

inline Sizes broadcast_strides(const Array& operand, const Sizes& shape, const Sizes& whole) {
  require(shape.rank() == whole.rank() && shape.product() == operand.size,
          "an operand does not have the planned size");
  for (int axis = 0; axis < shape.rank(); ++axis) {
    require(shape[axis] == 1 || shape[axis] == whole[axis], "an operand does not broadcast");
  }
  return shape.strides();
}

// The last two axes of a tile, in one array.
template <class T>
struct Rows {
  T* first;
  int64_t pitch = 0;
  bool repeats = false;  // Whether one element stands for a whole row.

  static Rows at(T* first, const Sizes& strides) {
    return {first, strides[strides.rank() - 2], !strides[strides.rank() - 1]};
  }

  T* operator[](int64_t row) const { return first + row * pitch; }
};

namespace broadcast {

constexpr int kJoinedLength = 1024;

// Copies short rows end to end into a buffer that fits the L1 cache, unless they are contiguous
// already.
template <class T>
class Joined {
 public:
  Joined(Rows<const T> rows, int64_t length) : rows_(rows), length_(length) {}

  // Returns `count` rows as one. The first call must have `first_row` 0 and the largest `count`,
  // because a broadcast row is copied only then, and later calls reuse the buffer.
  Rows<const T> of(int64_t first_row, int64_t count) {
    const Rows<const T> rows = rows_;
    const int64_t length = length_;
    if (!rows.repeats && rows.pitch == length) return {rows[first_row]};
    if (first_row && !rows.pitch) return {buffer_};
    for (int64_t row = 0; row < count; ++row) {
      const T* from = rows[first_row + row];
      T* to = buffer_ + row * length;
      if (rows.repeats) {
        auto value = splat<Vec<T, kStep>>(*from);
        for (int64_t i = 0; i < length; i += kStep) store<kStep>(to + i, value);
      } else {
        std::copy_n(from, length, to);
      }
    }
    return {buffer_};
  }

 private:
  // The elements in one store, which may overhang its row. Stores are at most 32 bytes, because
  // wider ones would more often straddle two cache lines.
  static constexpr int kStep = std::min(kVectorBytes, 32) / sizeof(T);

  Rows<const T> rows_;
  int64_t length_;
  alignas(kVectorBytes) T buffer_[kJoinedLength + kStep];
};

template <bool kRepeats, int n, class T>
JAX_OPS_INLINE inline Vec<T, n> read(const T* row, int64_t column) {
  return kRepeats ? splat<Vec<T, n>>(*row) : load<n>(row + column);
}

template <bool kARepeats, bool kBRepeats, class A, class T, class Op>
[[gnu::noinline]] void row_by_row(Rows<const A> a, Rows<const T> b, Rows<T> out, int64_t rows,
                                  int64_t length, const Op op) {
  for (int64_t row = 0; row < rows; ++row) {
    const A* a_row = a[row];
    const T* b_row = b[row];
    T* out_row = out[row];
    for_vectors<kLanes<A>>(length, [&](auto n, int64_t i) JAX_OPS_INLINE {
      op(n, read<kARepeats, n>(a_row, i), read<kBRepeats, n>(b_row, i), out_row + i);
    });
  }
}

}  // namespace broadcast

// Calls op(Count<n>{}, n elements of a, n of b, where their results go) all over `out`.
// A is at least as wide as T, and if both operands repeat, the rows have one element.
template <class A, class T, class Op>
void map_rows(Rows<const A> a, Rows<const T> b, Rows<T> out, int64_t rows, int64_t length, Op op) {
  using namespace broadcast;
  constexpr int N = kLanes<A>, kManyRows = 16;
  // A ragged row has more partial vectors in its tail than whole ones, so joining rows is faster.
  bool ragged = std::popcount<uint64_t>(length % N) > length / N;
  if (!ragged || rows < kManyRows || out.pitch != length) {
    if (a.repeats) return row_by_row<true, false>(a, b, out, rows, length, op);
    if (b.repeats) return row_by_row<false, true>(a, b, out, rows, length, op);
    return row_by_row<false, false>(a, b, out, rows, length, op);
  }
  Joined<A> joined_a(a, length);
  Joined<T> joined_b(b, length);
  int64_t step = std::bit_floor<uint64_t>(kJoinedLength / length);
  for (int64_t row = 0; row < rows; row += step) {
    int64_t count = std::min(step, rows - row);
    row_by_row<false, false>(joined_a.of(row, count), joined_b.of(row, count), Rows<T>{out[row]}, 1,
                             count * length, op);
  }
}

}  // namespace jax_ops
