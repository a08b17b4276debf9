// Max pooling, with or without argmax. What a vector's lanes hold depends on the shape: channels,
// the taps of one wide window, or neighbouring outputs.
#include "pooling/along_rows.h"
#include "pooling/winners.h"
#include "runtime/memory.h"

namespace jax_ops {
namespace {

constexpr int N = kFloatLanes;

// Calls visit(the example's input, its rows and the taps in each, the output's offset).
template <class T, class Visit>
JAX_OPS_INLINE inline void for_windows(const PoolArrays<T>& arrays, const Box& box, Visit visit) {
  Range outputs = along(box, kWidth);
  arrays.for_output_rows(
      box, [&](const T* example, const InputRows& rows, int64_t offset) JAX_OPS_INLINE {
        for (int64_t w = outputs.begin; w < outputs.end; ++w) {
          visit(example, rows, arrays.width.taps(w), offset + w * arrays.channels);
        }
      });
}

int64_t first_index(const InputRows& rows, Taps taps) {
  return rows.planes && taps.count ? rows.first_index + taps.first : kNoIndex;
}

template <class T>
void scan_window(const PoolArrays<T>& arrays, const T* channel, const InputRows& rows, Taps taps,
                 int64_t offset) {
  Wide<T> best = kLowest<T>;
  int64_t best_index = first_index(rows, taps);
  rows.for_each([&](int64_t row) {
    for (int64_t j = 0; j < taps.count; ++j) {
      int64_t index = row + taps.first + j * arrays.width.dilation;
      Wide<T> tap = load_wide<1>(channel + index * arrays.channels)[0];
      if (tap > best || tap != tap) best = tap, best_index = index;
    }
  });
  arrays.store_one(offset, best, best_index);
}

// The scalar fallback. It serves any shape, even a volume whose flat indices don't fit int32.
template <class T>
void pool_one_by_one(const PoolArrays<T>& arrays, const Box& box) {
  Range channels = along(box, kChannel);
  for_windows(arrays, box, [&](const T* example, const InputRows& rows, Taps taps, int64_t offset) {
    for (int64_t c = channels.begin; c < channels.end; ++c) {
      scan_window(arrays, example + c, rows, taps, offset + c);
    }
  });
}

// Pools one window for kVectors vectors of channels. The last vector may overlap the one before, so
// as to end at `end`.
template <class T, bool kWithArgmax, int kVectors>
void pool_channels(const PoolArrays<T>& arrays, const T* example, const InputRows& rows, Taps taps,
                   int64_t offset, int64_t begin, int64_t end) {
  auto channel = [&](int v) { return v + 1 < kVectors ? begin + v * N : end - N; };
  Winners<T> best[kVectors];
  unroll<kVectors>(
      [&](auto v) { best[v].index = splat<IntVec, int32_t>(first_index(rows, taps)); });
  int64_t dilation = arrays.width.dilation, channels = arrays.channels;
  rows.for_each([&](int64_t row) JAX_OPS_INLINE {
    for (int64_t j = 0, index = row + taps.first; j < taps.count; ++j, index += dilation) {
      unroll<kVectors>([&](auto v) JAX_OPS_INLINE {
        prefetch_stream(example + index * channels + channel(v));
        best[v].meet_next(load_wide(example + index * channels + channel(v)),
                          splat<IntVec, int32_t>(index));
      });
    }
  });
  unroll<kVectors>([&](auto v) JAX_OPS_INLINE {
    store_wide(arrays.y + offset + channel(v), best[v].value);
    if constexpr (kWithArgmax) arrays.template store_argmax<N>(offset + channel(v), best[v].index);
  });
}

template <class T, bool kWithArgmax, int kVectors>
void pool_along_channels(const PoolArrays<T>& original, const Box& box) {
  const PoolArrays<T> arrays = original;  // A copy, which the stores can't alias.
  Range channels = along(box, kChannel);
  for_windows(arrays, box, [&](const T* example, const InputRows& rows, Taps taps, int64_t offset) {
    for (int64_t c = channels.begin; c < channels.end; c += kVectors * N) {
      int64_t end = std::min(c + kVectors * N, channels.end);
      int64_t begin = std::max(end - kVectors * N, channels.begin);
      pool_channels<T, kWithArgmax, kVectors>(arrays, example, rows, taps, offset, begin, end);
    }
  });
}

// Puts the taps of one window in the lanes. It needs one channel, and windows that are several
// vectors wide and not dilated.
template <class T, bool kWithArgmax>
void pool_along_taps(const PoolArrays<T>& arrays, const Box& box) {
  constexpr int kSideBySide = 4;
  for_windows(arrays, box, [&](const T* example, const InputRows& rows, Taps taps, int64_t offset) {
    if (taps.count < N || !rows.planes) return scan_window(arrays, example, rows, taps, offset);
    Winners<T> best[kSideBySide];
    unroll<kSideBySide>(
        [&](auto v) { best[v].index = splat<IntVec, int32_t>(first_index(rows, taps)); });
    rows.for_each([&](int64_t row) JAX_OPS_INLINE {
      int64_t begin = row + taps.first, last = begin + taps.count - N;
      for (int64_t at = begin; at < last + N; at += kSideBySide * N) {
        unroll<kSideBySide>([&](auto v) JAX_OPS_INLINE {
          int32_t index = std::min(at + v * N, last);
          best[v].meet_next(load_wide(example + index), lane_numbers() + index);
        });
      }
    });
    Winners<T> all = best[0];
    unroll<kSideBySide - 1>([&](auto v) { all.template meet<kWithArgmax>(best[v + 1]); });
    for (int distance = N / 2; distance; distance /= 2) {
      all.template meet<kWithArgmax>(Winners<T>::permuted(all, all, lane_numbers() + distance));
    }
    arrays.store_one(offset, all.value[0], kWithArgmax ? all.index[0] : kNoIndex);
  });
}

template <class T, bool kWithArgmax>
void pool_tile(const PoolArrays<T>& arrays, const Box& box) {
  using AlongRows = PoolAlongRows<T, kWithArgmax>;
  const Window& width = arrays.width;
  int64_t channels = box.extent[kChannel];
  if (arrays.volume() > INT32_MAX - N) return pool_one_by_one(arrays, box);
  if (channels > 3 * N) return pool_along_channels<T, kWithArgmax, 4>(arrays, box);
  if (channels > N) return pool_along_channels<T, kWithArgmax, 2>(arrays, box);
  if (channels == N) return pool_along_channels<T, kWithArgmax, 1>(arrays, box);
  if (channels < arrays.channels) return pool_one_by_one(arrays, box);

  bool rows_suit = AlongRows::suits(arrays);
  bool wide_windows = channels == 1 && width.dilation == 1 && width.size >= 2 * N;
  if (wide_windows && (width.stride >= N || !rows_suit)) {
    return pool_along_taps<T, kWithArgmax>(arrays, box);
  }
  return rows_suit ? AlongRows::run(arrays, box) : pool_one_by_one(arrays, box);
}

}  // namespace

void pool(const Call& call) {
  bool with_argmax = call.results.size() == 2;
  require(call.operands.size() == 1 && (with_argmax || call.results.size() == 1),
          "wrong number of buffers");
  const Array &x = call.operands[0], &y = call.results.front(), &argmax = call.results.back();
  Tiling tiling(call);
  Pooling pooling(call, tiling);
  require(tiling.shape == pooling.output_shape(), "the plan does not tile the result");
  require(x.size == pooling.input_shape().product(), "the operand does not have the planned size");
  require(y.size == tiling.shape.product() && argmax.size == y.size,
          "a result does not have the planned size");
  require(y.dtype == x.dtype, "the buffers differ in dtype");
  bool narrow = with_argmax && argmax.dtype == kDType<int32_t>,
       wide = argmax.dtype == kDType<int64_t>;
  require(!with_argmax || wide || (narrow && pooling.volume() <= INT32_MAX),
          "argmax's dtype can't number the volume");

  for (const Array& result : call.results) prefer_huge_pages(result);
  using Pooled = Floats::With<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t>;
  Pooled::dispatch(x.dtype, [&]<class T>(T) {
    PoolArrays<T> arrays{pooling,
                         x.as<T>(),
                         x.as<T>() + x.size,
                         y.as<T>(),
                         narrow ? argmax.as<int32_t>() : nullptr,
                         wide ? argmax.as<int64_t>() : nullptr};
    auto kernel = with_argmax ? pool_tile<T, true> : pool_tile<T, false>;
    Workers(call).run(tiling.tiles(),
                      [&](int64_t tile, int64_t) { kernel(arrays, tiling.box(tile)); });
  });
}

}  // namespace jax_ops
