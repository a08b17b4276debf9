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
  int64_t first_index, planes, rows;  // There are no planes if there are no rows.
  const W *plane_weights, *row_weights;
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
    return rows.planes && taps.count ? rows.first_index + taps.first : kNoIndex;
  }
};

// Calls visit(some of the outputs, their taps), so that many rows or examples can share a table.
template <class Visit>
JAX_OPS_INLINE inline void in_tables(const Window& window, Range outputs, Visit visit) {
  constexpr int64_t kEntries = 256;
  Taps table[kEntries];
  for (int64_t begin = outputs.begin; begin < outputs.end; begin += kEntries) {
    Range some{begin, std::min(begin + kEntries, outputs.end)};
    window.tabulate(some, table);
    visit(some, table);
  }
}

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

  JAX_OPS_INLINE const W* weights_from(int axis, int64_t input) const {
    return Fold::kWeighs ? this->weights[axis - kDepth].from(input) : nullptr;
  }

  JAX_OPS_INLINE W factor(int axis, int64_t output, Taps taps) const {
    if constexpr (Fold::kDivides) return this->factors[axis - kDepth](output, taps);
    return 1;
  }

  // Calls visit(the flat index of the row's first input, its weight) for each row, in order.
  template <class Visit>
  JAX_OPS_INLINE void for_rows(const InputRows<W>& under, Visit visit) const {
    const int64_t deep = this->depth.step, high = this->height.step;
    // A step that is never taken may be too large to multiply.
    const uint64_t row_step = uint64_t(high) * this->width.inputs;
    const uint64_t plane_step = uint64_t(deep) * this->height.inputs * this->width.inputs;
    uint64_t plane = under.first_index;
    for (int64_t d = 0; d < under.planes; ++d, plane += plane_step) {
      uint64_t row = plane;
      int64_t h = 0;
      do {
        visit(row, Fold::kWeighs ? under.plane_weights[d * deep] * under.row_weights[h * high] : 1);
      } while (row += row_step, ++h < under.rows);
    }
  }

  // Calls visit(the example's input, the rows under an output row, that row's offset in y).
  template <class Visit>
  JAX_OPS_INLINE void for_output_rows(const Box& box, Visit visit) const {
    const Range examples = along(box, kBatch), planes = along(box, kDepth);
    const Taps first_planes = this->depth.taps(planes.begin);
    const int64_t pitch = this->width.outputs * this->channels;
    in_tables(this->height, along(box, kHeight), [&](Range rows, const Taps* table) JAX_OPS_INLINE {
      for (int64_t b = examples.begin; b < examples.end; ++b) {
        const T* example = x + b * this->volume() * this->channels;
        for (int64_t d = planes.begin; d < planes.end; ++d) {
          const Taps deep = d == planes.begin ? first_planes : this->depth.taps(d);
          const W* plane_weights = weights_from(kDepth, deep.first);
          const W of_plane = factor(kDepth, d, deep);
          int64_t at = this->output_offset(b, d, rows.begin, 0) - y_origin;
          for (int64_t h = rows.begin; h < rows.end; ++h, at += pitch) {
            const Taps high = table[h - rows.begin];
            visit(example,
                  InputRows<W>{this->flat_index(deep.first, high.first, 0),
                               high.count ? deep.count : 0, high.count, plane_weights,
                               weights_from(kHeight, high.first),
                               of_plane * factor(kHeight, h, high)},
                  at);
          }
        }
      }
    });
  }

  // Calls visit(a window's patch, its offset in y).
  template <class Visit>
  JAX_OPS_INLINE void for_windows(const Box& box, Visit visit) const {
    in_tables(this->width, along(box, kWidth), [&](Range some, const Taps* table) JAX_OPS_INLINE {
      for_output_rows(box, [&](const T* example, InputRows<W> rows, int64_t at) JAX_OPS_INLINE {
        for (int64_t w = some.begin; w < some.end; ++w) {
          const Taps taps = table[w - some.begin];
          W divisor = rows.divisor * factor(kWidth, w, taps);
          visit(Patch<W, T>{example, rows, taps, divisor}, at + w * this->channels);
        }
      });
    });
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
