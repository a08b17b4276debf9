// The arrays and windows of one pass, and walking through the windows of a tile.
#pragma once

#include "pooling/divisors.h"
#include "pooling/folds.h"

namespace jax_ops {

// What the lanes don't change: the windows, and for a mean their divisors or weights.
template <class W>
struct Geometry : Pooling {
  Factors<W> factors[3] = {};  // Along D, H and W.
  Weights<W> weights[3] = {};
};

// Prefetches at some distance from `at`, perhaps outside its array.
JAX_OPS_INLINE inline void prefetch(const void* at, int64_t bytes_ahead) {
  prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + bytes_ahead));
}

// The rows of the input that lie under one row of outputs.
template <class W>
struct InputRows {
  Taps planes, rows;  // There are no planes if there are no rows.
  int64_t first_index;
  W divisor;
};

// The inputs under one window.
template <class W, class T>
struct Patch {
  const T* example;
  InputRows<W> rows;
  Taps taps;
  W divisor;

  int64_t first_index() const {
    return rows.planes.count && taps.count ? rows.first_index + taps.first : kNoIndex;
  }
};

template <class Fold, class T>
struct Job : Geometry<typename Fold::Value> {
  using W = typename Fold::Value;
  static constexpr int N = kLanes<W>;

  const T *x, *x_end;
  T* y;
  int32_t* argmax32 = nullptr;  // At most one of the two is not null.
  int64_t* argmax64 = nullptr;
  // The first elements that x and y hold, where they hold only a part of one example.
  int64_t x_origin = 0, y_origin = 0;

  JAX_OPS_INLINE W weight(int axis, int64_t input) const {
    if constexpr (Fold::kWeighs) return this->weights[axis - kDepth][input];
    return 1;
  }

  JAX_OPS_INLINE W factor(int axis, int64_t output, Taps taps) const {
    if constexpr (Fold::kDivides) return this->factors[axis - kDepth](output, taps);
    return 1;
  }

  // Calls visit(the flat index of the row's first input, its weight) for each row, in order.
  template <class Visit>
  JAX_OPS_INLINE void for_rows(const InputRows<W>& under, Visit visit) const {
    for (int64_t i = 0, d = under.planes.first; i < under.planes.count;
         ++i, d += this->depth.step) {
      W of_plane = weight(kDepth, d);
      for (int64_t j = 0, h = under.rows.first; j < under.rows.count; ++j, h += this->height.step) {
        visit(this->flat_index(d, h, 0), of_plane * weight(kHeight, h));
      }
    }
  }

  // Calls visit(the example's input, the rows under an output row, that row's offset in y).
  template <class Visit>
  JAX_OPS_INLINE void for_output_rows(const Box& box, Visit visit) const {
    Range examples = along(box, kBatch), planes = along(box, kDepth), rows = along(box, kHeight);
    Taps first_planes = this->depth.taps(planes.begin), first_rows = this->height.taps(rows.begin);
    for (int64_t b = examples.begin; b < examples.end; ++b) {
      const T* example = x + b * this->volume() * this->channels;
      for (int64_t d = planes.begin; d < planes.end; ++d) {
        Taps deep = d == planes.begin ? first_planes : this->depth.taps(d);
        for (int64_t h = rows.begin; h < rows.end; ++h) {
          Taps high = h == rows.begin ? first_rows : this->height.taps(h);
          InputRows<W> under{high.count ? deep : Taps{}, high,
                             this->flat_index(deep.first, high.first, 0),
                             factor(kDepth, d, deep) * factor(kHeight, h, high)};
          visit(example, under, this->output_offset(b, d, h, 0) - y_origin);
        }
      }
    }
  }

  // Calls visit(a window's patch, its offset in y). All the rows share a table of their taps.
  template <class Visit>
  JAX_OPS_INLINE void for_windows(const Box& box, Visit visit) const {
    constexpr int64_t kTable = 256;
    Taps table[kTable];
    for (auto [first, end] = along(box, kWidth); first < end; first += kTable) {
      int64_t begin = first, count = std::min(kTable, end - begin);
      for (int64_t i = 0; i < count; ++i) table[i] = this->width.taps(begin + i);
      for_output_rows(box, [&](const T* example, InputRows<W> rows, int64_t at) JAX_OPS_INLINE {
        for (int64_t i = 0; i < count; ++i) {
          W divisor = rows.divisor * factor(kWidth, begin + i, table[i]);
          visit(Patch<W, T>{example, rows, table[i], divisor}, at + (begin + i) * this->channels);
        }
      });
    }
  }

  template <class Divisor>
  JAX_OPS_INLINE void store(int64_t at, const Fold& fold, Divisor divisor) const {
    store_wide<W>(y + at, Fold::kDivides ? fold.value / divisor : fold.value);
    if constexpr (Fold::kHasIndex) {
      argmax32 ? store_wide<IndexFor<W>>(argmax32 + at, fold.index)
               : store_wide<IndexFor<W>>(argmax64 + at, fold.index);
    }
  }

  // Stores only the first `count` lanes.
  template <class Divisor>
  JAX_OPS_INLINE void store(int64_t at, const Fold& fold, Divisor divisor, int count) const {
    Vec<W> values = Fold::kDivides ? fold.value / divisor : fold.value;
#pragma GCC unroll 1
    for (int lane = 0; lane < count; ++lane) {
      store_wide<W, 1>(y + at + lane, Vec<W, 1>{values[lane]});
      if constexpr (Fold::kHasIndex) store_index(at + lane, fold.index[lane]);
    }
  }

  void store_index(int64_t at, int64_t index) const {
    argmax32 ? argmax32[at] = index : argmax64[at] = index;
  }
};

}  // namespace jax_ops
