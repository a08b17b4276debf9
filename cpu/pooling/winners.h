// The running maximum of a vector of windows, and the arrays that a forward pass works on.
#pragma once

#include <limits>

#include "pooling/windows.h"
#include "simd/floats.h"

namespace jax_ops {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
constexpr int32_t kNowhere = -1;

// If nothing reads `place`, the compiler drops its upkeep.
struct Winners {
  FloatVec value = splat<FloatVec>(kMinusInfinity);
  IntVec place = splat<IntVec>(kNowhere);

  // For taps that come in the order of their places, once `place` is that of the first.
  JAX_OPS_INLINE void meet_next(FloatVec tap, IntVec tap_place) {
    auto wins = (tap > value) | (tap != tap);
    value = wins ? tap : value;
    place = wins ? tap_place : place;
  }

  // For any order: the last NaN wins, or else the first maximum. Nowhere is after every place.
  template <bool kWithPlace>
  JAX_OPS_INLINE void meet(const Winners& other) {
    if constexpr (kWithPlace) {
      using Unsigned = Vec<uint32_t>;
      auto first = [](IntVec a, IntVec b) { return (Unsigned)a < (Unsigned)b ? a : b; };
      auto last = [](IntVec a, IntVec b) { return a > b ? a : b; };
      IntVec among_numbers = other.value == value  ? first(place, other.place)
                             : other.value > value ? other.place
                                                   : place;
      IntVec if_other_is_nan = value != value ? last(place, other.place) : other.place;
      place = other.value != other.value ? if_other_is_nan : among_numbers;
    }
    auto wins = (other.value > value) | (other.value != other.value);
    value = wins ? other.value : value;
  }

  JAX_OPS_INLINE static Winners permuted(const Winners& low, const Winners& high, IntVec index) {
    return {permute(low.value, high.value, index), permute(low.place, high.place, index)};
  }
};

// The rows of the input that lie under one row of outputs.
struct InputRows {
  int64_t first_place, planes, plane_step, rows, row_step;

  InputRows(const Pooling& pooling, Taps d, Taps h)
      : first_place(pooling.place(d.count ? d.first : 0, h.count ? h.first : 0, 0)),
        planes(h.count ? d.count : 0),
        plane_step(d.count > 1 ? pooling.place(pooling.depth.dilation, 0, 0) : 0),
        rows(h.count),
        row_step(h.count > 1 ? pooling.place(0, pooling.height.dilation, 0) : 0) {}

  // Calls visit(the place of the row's first input), in order.
  template <class Visit>
  JAX_OPS_INLINE void for_each(Visit visit) const {
    for (int64_t d = 0, plane = first_place; d < planes; ++d, plane += plane_step) {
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
  JAX_OPS_INLINE void store_places(int64_t at, Vec<int32_t, N> places) const {
    if (argmax32) return store<N>(argmax32 + at, places);
    for (int lane = 0; lane < N; ++lane) argmax64[at + lane] = places[lane];
  }

  void store_one(int64_t at, float value, int64_t place) const {
    store_floats<1>(y + at, Vec<float, 1>{value});
    if (argmax32) argmax32[at] = place;
    if (argmax64) argmax64[at] = place;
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
