// The running maximum of a vector of windows, and the arrays that a forward pass works on.
#pragma once

#include "pooling/windows.h"
#include "simd/order.h"
#include "simd/widening.h"

namespace jax_ops {

template <class T>
constexpr Wide<T> kLowest = lowest<std::conditional_t<std::is_integral_v<T>, T, float>>();
constexpr int32_t kNoIndex = -1;

// In each lane, the maximum so far and its flat index. If nothing reads `index`, the compiler
// removes the code that updates it.
template <class T>
struct Winners {
  using Values = Vec<Wide<T>>;

  Values value = splat<Values>(kLowest<T>);
  IntVec index = splat<IntVec>(kNoIndex);

  // Takes in one more tap. Taps must come in order of flat index, and `index` must start as that of
  // the first tap, so that a window of the lowest value gives its first tap.
  JAX_OPS_INLINE void meet_next(Values tap, IntVec tap_index) {
    auto wins = (tap > value) | (tap != tap);
    value = wins ? tap : value;
    index = wins ? tap_index : index;
  }

  // Merges winners that may come in any order: the last NaN wins, or else the first maximum. Ties
  // compare indices as unsigned, so that kNoIndex loses to every real index.
  template <bool kWithArgmax>
  JAX_OPS_INLINE void meet(const Winners& other) {
    if constexpr (kWithArgmax) {
      using Unsigned = Vec<uint32_t>;
      auto first = [](IntVec a, IntVec b) { return (Unsigned)a < (Unsigned)b ? a : b; };
      auto last = [](IntVec a, IntVec b) { return a > b ? a : b; };
      IntVec among_numbers = other.value == value  ? first(index, other.index)
                             : other.value > value ? other.index
                                                   : index;
      IntVec if_other_is_nan = value != value ? last(index, other.index) : other.index;
      index = other.value != other.value ? if_other_is_nan : among_numbers;
      // The value follows the index, since -0 ties with +0.
      value = index == other.index ? other.value : value;
    } else {
      auto wins = (other.value > value) | (other.value != other.value);
      value = wins ? other.value : value;
    }
  }

  JAX_OPS_INLINE static Winners permuted(const Winners& low, const Winners& high, IntVec lanes) {
    return {permute(low.value, high.value, lanes), permute(low.index, high.index, lanes)};
  }
};

// The rows of the input that lie under one row of outputs.
struct InputRows {
  int64_t first_index, planes, plane_step, rows, row_step;

  InputRows(const Pooling& pooling, Taps d, Taps h)
      : first_index(pooling.flat_index(d.count ? d.first : 0, h.count ? h.first : 0, 0)),
        planes(h.count ? d.count : 0),
        plane_step(d.count > 1 ? pooling.flat_index(pooling.depth.dilation, 0, 0) : 0),
        rows(h.count),
        row_step(h.count > 1 ? pooling.flat_index(0, pooling.height.dilation, 0) : 0) {}

  // Calls visit(the flat index of the row's first input) for each row, in order.
  template <class Visit>
  JAX_OPS_INLINE void for_each(Visit visit) const {
    for (int64_t d = 0, plane = first_index; d < planes; ++d, plane += plane_step) {
      for (int64_t h = 0, row = plane; h < rows; ++h, row += row_step) visit(row);
    }
  }
};

template <class T>
struct PoolArrays : Pooling {
  const T *x, *x_end;
  T* y;
  int32_t* argmax32;  // At most one of the two is not null.
  int64_t* argmax64;

  template <int N>
  JAX_OPS_INLINE void store_argmax(int64_t at, Vec<int32_t, N> indices) const {
    if (argmax32) return store<N>(argmax32 + at, indices);
    for (int lane = 0; lane < N; ++lane) argmax64[at + lane] = indices[lane];
  }

  void store_one(int64_t at, Wide<T> value, int64_t index) const {
    store_wide<1>(y + at, Vec<Wide<T>, 1>{value});
    if (argmax32) argmax32[at] = index;
    if (argmax64) argmax64[at] = index;
  }

  // Calls visit(the example's input, the rows under an output row, that row's offset in y).
  template <class Visit>
  JAX_OPS_INLINE void for_output_rows(const Box& box, Visit visit) const {
    Range examples = along(box, kBatch), planes = along(box, kDepth), rows = along(box, kHeight);
    for (int64_t b = examples.begin; b < examples.end; ++b) {
      const T* example = x + b * volume() * channels;
      for (int64_t d = planes.begin; d < planes.end; ++d) {
        Taps depth_taps = depth.taps(d);
        for (int64_t h = rows.begin; h < rows.end; ++h) {
          visit(example, InputRows(*this, depth_taps, height.taps(h)), output_offset(b, d, h, 0));
        }
      }
    }
  }
};

}  // namespace jax_ops
