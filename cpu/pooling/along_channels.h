// Pools with the channels in the lanes. It serves any shape, though few channels leave lanes idle.
#pragma once

#include "pooling/job.h"
#include "runtime/memory.h"

namespace jax_ops {

template <class Fold, class T>
class AlongChannels {
  using W = typename Fold::Value;
  static constexpr int N = kLanes<W>;
  static constexpr int kSideBySide = 4;  // Independent vectors hide a step's latency.
  static constexpr int kRun = kSideBySide * N;
  static constexpr int kStreams = 8;  // About as many as a prefetcher follows.
  static constexpr int kHeldRuns = 8192 / (kRun * sizeof(W));

 public:
  [[gnu::noinline]] static void run(const Job<Fold, T>& original, const Box& box) {
    const Job<Fold, T> job = original;  // A copy, which the stores can't alias.
    const Range channels = along(box, kChannel);
    const Window& width = job.width;
    bool read_once = width.outputs == 1 || width.pace() + 2 >= width.most_taps();
    bool in_parts = !Fold::kWeighs && read_once && job.most_taps() > 4 * kStreams &&
                    channels.size() >= 2 * kRun;
    job.for_windows(box, [&](const Patch<W, T>& patch, int64_t at) JAX_OPS_INLINE {
      int64_t c = channels.begin;
      if (channels.size() < N) {
        return job.store(at + c, few_channels(job, patch, c), patch.divisor, channels.size());
      }
      if (in_parts) c = pool_in_parts(original, patch, at, channels);
      for (; c + kRun <= channels.end; c += kRun) pool<kSideBySide>(job, patch, at, c);
      if (c + 2 * N <= channels.end) pool<2>(job, patch, at, std::exchange(c, c + 2 * N));
      for (; c < channels.end; c += N) pool<1>(job, patch, at, std::min(c, channels.end - N));
    });
  }

  // The lanes past the last channel hold nothing of use.
  JAX_OPS_INLINE static Fold few_channels(const Job<Fold, T>& job, const Patch<W, T>& patch,
                                          int64_t channel) {
    Fold fold = Fold::start(patch.first_index());
    for_taps(job, patch, channel, [&](const T* tap, Indices<W> index, W weight) JAX_OPS_INLINE {
      fold.take(load_wide_before<W>(job.x_end, tap), index, weight);
    });
    return fold;
  }

 private:
  template <class Visit>
  JAX_OPS_INLINE static void for_taps(const Job<Fold, T>& job, const Patch<W, T>& patch,
                                      int64_t channel, Visit visit) {
    job.for_rows(patch.rows, [&](int64_t row, W of_row) JAX_OPS_INLINE {
      for (int64_t j = 0, w = patch.taps.first; j < patch.taps.count; ++j, w += job.width.step) {
        visit(patch.example + ((row + w) * job.channels + channel - job.x_origin),
              splat<Indices<W>, IndexFor<W>>(row + w), of_row * job.weight(kWidth, w));
      }
    });
  }

  template <int kVectors>
  JAX_OPS_INLINE static void take(Fold* folds, const T* tap, Indices<W> index, W weight) {
    unroll<kVectors>(
        [&](auto v) JAX_OPS_INLINE { folds[v].take(load_wide<W>(tap + v * N), index, weight); });
  }

  template <int kVectors>
  JAX_OPS_INLINE static void pool(const Job<Fold, T>& job, const Patch<W, T>& patch, int64_t at,
                                  int64_t channel) {
    Fold folds[kVectors];
    unroll<kVectors>([&](auto v) JAX_OPS_INLINE { folds[v] = Fold::start(patch.first_index()); });
    for_taps(job, patch, channel, [&](const T* tap, Indices<W> index, W weight) JAX_OPS_INLINE {
      for (size_t i = 0; i < kVectors * N; i += kCacheLine / sizeof(T)) prefetch_stream(tap + i);
      take<kVectors>(folds, tap, index, weight);
    });
    unroll<kVectors>(
        [&](auto v) JAX_OPS_INLINE { job.store(at + channel + v * N, folds[v], patch.divisor); });
  }

  // Each tap of a large window is a stream of its own. So this takes a few taps at a time through
  // many channels, and holds their folds in the cache. It returns the first channel that it left.
  [[gnu::noinline]] static int64_t pool_in_parts(const Job<Fold, T>& job, Patch<W, T> patch,
                                                 int64_t at, Range channels) {
    std::array<Fold, kSideBySide> held[kHeldRuns];
    const int64_t step = job.width.step, pitch = job.channels;
    while (int64_t runs = std::min<int64_t>(kHeldRuns, channels.size() / kRun)) {
      for (int64_t r = 0; r < runs; ++r) held[r].fill(Fold::start(patch.first_index()));
      job.for_rows(patch.rows, [&](int64_t row, W) JAX_OPS_INLINE {
        int64_t index = row + patch.taps.first, end = index + patch.taps.count * step;
        for (; index < end; index += kStreams * step) {
          for (int64_t r = 0, stop = std::min(end, index + kStreams * step); r < runs; ++r) {
            std::array<Fold, kSideBySide> folds = held[r];
            for (int64_t i = index; i < stop; i += step) {
              const T* tap = patch.example + (i * pitch + channels.begin + r * kRun - job.x_origin);
              for (size_t c = 0; c < kRun; c += kCacheLine / sizeof(T)) {
                prefetch(tap + c, kStreams * step * pitch * sizeof(T));
              }
              take<kSideBySide>(folds.data(), tap, splat<Indices<W>, IndexFor<W>>(i), 1);
            }
            held[r] = folds;
          }
        }
      });
      for (int64_t v = 0; v < runs * kSideBySide; ++v, channels.begin += N) {
        job.store(at + channels.begin, held[v / kSideBySide][v % kSideBySide], patch.divisor);
      }
    }
    return channels.begin;
  }
};

}  // namespace jax_ops
