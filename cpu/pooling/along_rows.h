// Max pooling with neighbouring outputs of a row in the lanes: for fewer channels than lanes.
//
// The maximum is separable. The first pass takes it down each column of the input, over D and H,
// with contiguous loads. The second takes it along W, from a buffer in the L1 cache that holds the
// padding too, so a stride is one permutation and an edge is no special case.
#pragma once

#include "pooling/winners.h"

namespace jax_ops {

template <class T, bool kWithArgmax>
class PoolAlongRows {
  static constexpr int N = kFloatLanes;
  static constexpr int kCapacity = 2048;
  static constexpr int kMostRows = 64;
  static constexpr int kSideBySide = 4;  // Independent vectors hide a comparison's latency.

 public:
  static bool suits(const Pooling& pooling) {
    const Window& w = pooling.width;
    bool reads_little_in_vain = w.inputs_under(w.outputs) <= 2 * N * w.outputs * w.size;
    return reads_little_in_vain && (w.span() + w.stride) * pooling.channels <= kCapacity;
  }

  static void run(const PoolArrays<T>& arrays, const Box& box) {
    const Window& w = arrays.width;
    int64_t most = (kCapacity / arrays.channels - w.span()) / w.stride;
    Range outputs = along(box, kWidth);
    for (int64_t begin = outputs.begin; begin < outputs.end; begin += most) {
      PoolAlongRows(arrays, {begin, std::min(begin + most, outputs.end)}).pool(box);
    }
  }

 private:
  struct Buffer {
    // Whole vectors are read and written, up to two past the last element that matters.
    alignas(kVectorBytes) Wide<T> values[kCapacity + 2 * N];
    alignas(kVectorBytes) int32_t indices[kCapacity + 2 * N];

    JAX_OPS_INLINE Winners<T> get(int at) const {
      if constexpr (kWithArgmax) return {load<N>(values + at), load<N>(indices + at)};
      return {load<N>(values + at)};
    }
    JAX_OPS_INLINE void put(int at, const Winners<T>& winners) {
      store<N>(values + at, winners.value);
      if constexpr (kWithArgmax) store<N>(indices + at, winners.index);
    }
  };

  PoolAlongRows(const PoolArrays<T>& arrays, Range outputs)
      : arrays_(arrays), outputs_(outputs), channels_(arrays.channels) {
    const Window& w = arrays.width;
    int64_t start = w.start(outputs.begin), columns = w.inputs_under(outputs.size());
    first_input_ = std::clamp<int64_t>(start, 0, w.inputs);
    inside_ = (std::clamp<int64_t>(start + columns, 0, w.inputs) - first_input_) * channels_;
    margin_ = inside_ ? (first_input_ - start) * channels_ : 0;
    slots_ = ceil_div(columns, w.stride);
    pitch_ = slots_ * w.stride * channels_;
    most_rows_ = std::min(kMostRows, kCapacity / pitch_);
    for (int at = 0; at < most_rows_ * pitch_ + 2 * N; at += N) columns_.put(at, {});
    if constexpr (kWithArgmax) {
      for (int at = 0, column = first_input_; at < inside_ + N; at += channels_, ++column) {
        store<N>(column_of_ + at, splat<IntVec>(at < inside_ ? column : 0));
      }
    }
  }

  void pool(const Box& box) {
    arrays_.for_output_rows(box, [&](const T* example, const InputRows& rows, int64_t offset) {
      const T* first = example + first_input_ * channels_;
      int at = 0;
      for (; at + kSideBySide * N <= inside_; at += kSideBySide * N) {
        down_columns<kSideBySide, false>(first, rows, at);
      }
      for (; at < inside_; at += N) down_columns<1, true>(first, rows, at);
      offsets_[rows_] = offset + outputs_.begin * channels_;
      if (++rows_ == most_rows_) flush();
    });
    flush();
  }

  template <int kVectors, bool kMayOverhang>
  JAX_OPS_INLINE void down_columns(const T* first, const InputRows& rows, int at) {
    Winners<T> best[kVectors];
    unroll<kVectors>([&](auto v) { best[v].index = splat<IntVec, int32_t>(rows.first_index); });
    rows.for_each([&](int64_t index) JAX_OPS_INLINE {
      const T* taps = first + index * channels_ + at;
      unroll<kVectors>([&](auto v) JAX_OPS_INLINE {
        prefetch_stream(taps + v * N);
        best[v].meet_next(
            kMayOverhang ? load_wide_before(arrays_.x_end, taps) : load_wide(taps + v * N),
            splat<IntVec, int32_t>(index));
      });
    });
    int to = rows_ * pitch_ + margin_ + at;
    unroll<kVectors>([&](auto v) JAX_OPS_INLINE {
      Winners<T>& found = best[v];
      if constexpr (kWithArgmax) found.index += load<N>(column_of_ + at + v * N);
      if (!rows.planes) found = {};
      if constexpr (kMayOverhang) {
        auto is_inside = lane_numbers() < inside_ - at;
        found = {is_inside ? found.value : kLowest<T>, is_inside ? found.index : kNoIndex};
      }
      columns_.put(to + v * N, found);
    });
  }

  // A row's pitch is a whole number of strides, so the buffered rows are pooled as one long row.
  void along_width() {
    int stride = arrays_.width.stride * channels_, size = arrays_.width.size;
    int dilation = arrays_.width.dilation * channels_;
    int per_vector = std::min(N / channels_, (2 * N - channels_) / stride + 1);
    IntVec lanes =
        int_lanes([&](int lane) { return lane / channels_ * stride + lane % channels_; });
    auto tap = [&](int at) JAX_OPS_INLINE {
      return Winners<T>::permuted(columns_.get(at), columns_.get(at + N), lanes);
    };
    int slots = (rows_ - 1) * slots_ + outputs_.size();
    for (int slot = 0; slot < slots; slot += per_vector) {
      Winners<T> best = tap(slot * stride);
      for (int j = 1; j < size; ++j)
        best.template meet<kWithArgmax>(tap(slot * stride + j * dilation));
      pooled_.put(slot * channels_, best);
    }
  }

  void flush() {
    if (!rows_) return;
    along_width();
    int length = outputs_.size() * channels_, pitch = slots_ * channels_;
    if (length == pitch && offsets_[rows_ - 1] - offsets_[0] == (rows_ - 1) * pitch) {
      length *= std::exchange(rows_, 1);
    }
    for (int row = 0; row < rows_; ++row) {
      int64_t to = offsets_[row];
      for_vectors<N>(length, [&, from = row * pitch](auto n, int i) JAX_OPS_INLINE {
        store_wide<n>(arrays_.y + to + i, load<n>(pooled_.values + from + i));
        if (kWithArgmax)
          arrays_.template store_argmax<n>(to + i, load<n>(pooled_.indices + from + i));
      });
    }
    rows_ = 0;
  }

  const PoolArrays<T> arrays_;
  const Range outputs_;
  const int channels_;
  int64_t first_input_;

  // A buffered row is `margin_` elements of padding, `inside_` of the input, and padding up to
  // `pitch_`. It is `slots_` strides long. The first slots give the row's outputs, and the results
  // of the others are discarded.
  int margin_, inside_, pitch_, slots_;
  int most_rows_, rows_ = 0;
  int64_t offsets_[kMostRows];
  int32_t column_of_[kCapacity + 2 * N];
  Buffer columns_, pooled_;
};

}  // namespace jax_ops
