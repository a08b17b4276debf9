// What each scatter kernel does where an update meets its row, and the loop that applies it.
#pragma once

#include "runtime/memory.h"
#include "scatter/indices.h"
#include "simd/floats.h"
#include "simd/order.h"

namespace jax_ops {

// A rule has
// - kStep, the elements that it takes at a time;
// - meet<n>(at, from), for n elements at offset `at` in ref and `from` in the updates;
// - prefetch(at, from), for one cache line of each.
// One that writes ref's shape also has `out`, the `kStart` of a private copy of that, and the
// merge<n>(out, copy) of such a copy.

template <class T, bool kIsMax>
struct Extreme {
  static constexpr int kStep = kLanes<T>;
  static constexpr T kStart = kIsMax ? lowest<T>() : highest<T>();

  T* out;
  const T* updates;

  template <int n>
  JAX_OPS_INLINE static void merge(T* to, const T* from) {
    auto old = load<n>(to), update = load<n>(from);
    auto better = (kIsMax ? less<T>(old, update) : less<T>(update, old)) ? update : old;
    store<n>(to, is_nan<T>(update) ? update : better);
  }
  template <int n>
  JAX_OPS_INLINE void meet(int64_t at, int64_t from) const {
    merge<n>(out + at, updates + from);
  }
  JAX_OPS_INLINE void prefetch(int64_t at, int64_t from) const {
    __builtin_prefetch(out + at);
    __builtin_prefetch(updates + from);
  }
};

template <class T>
struct CountTies {
  static constexpr int kStep = kFloatLanes;
  static constexpr int32_t kStart = 0;

  int32_t* out;
  const T *result, *updates;

  template <int n>
  JAX_OPS_INLINE static void merge(int32_t* to, const int32_t* from) {
    store<n>(to, load<n>(to) + load<n>(from));
  }
  template <int n>
  JAX_OPS_INLINE void meet(int64_t at, int64_t from) const {
    auto count = load<n>(out + at);
    auto tied = load_floats<n>(result + at) == load_floats<n>(updates + from);
    store<n>(out + at, tied ? count + 1 : count);
  }
  JAX_OPS_INLINE void prefetch(int64_t at, int64_t from) const {
    __builtin_prefetch(out + at);
    __builtin_prefetch(result + at);
    __builtin_prefetch(updates + from);
  }
};

template <class T>
struct GatherTies {
  static constexpr int kStep = kLanes<T>;

  T* out;
  const T *share, *result, *updates;

  template <int n>
  JAX_OPS_INLINE void meet(int64_t at, int64_t from) const {
    auto tied = equal<T>(load<n>(result + at), load<n>(updates + from));
    auto shared = load<n>(share + at);
    store<n>(out + from, tied ? shared : 0);
  }
  JAX_OPS_INLINE void prefetch(int64_t at, int64_t) const {
    __builtin_prefetch(share + at);
    __builtin_prefetch(result + at);
  }
};

// Applies a rule to some columns of each hit. Rows are scattered, so the loop fetches ahead.
template <class Rule>
[[gnu::noinline]] void apply(const Rule rule, const Hit* hits, int64_t count, int64_t width,
                             Range columns) {
  constexpr int64_t kLine = kCacheLine / sizeof(*rule.updates);
  constexpr int64_t kLinesAhead = 32, kMostLinesOfRow = 8;
  if (width == 1) {
    for (int64_t i = 0; i < count; ++i) rule.template meet<1>(hits[i].row, hits[i].update);
    return;
  }
  int64_t length = columns.size(), fetched = std::min(length, kMostLinesOfRow * kLine);
  int64_t ahead = kLinesAhead / ceil_div(fetched, kLine);
  for (int64_t i = -ahead; i < count; ++i) {
    if (i + ahead < count) {
      int64_t at = hits[i + ahead].row * width + columns.begin;
      int64_t from = hits[i + ahead].update * width + columns.begin;
      for (int64_t c = 0; c < fetched; c += kLine) rule.prefetch(at + c, from + c);
    }
    if (i < 0) continue;
    int64_t at = hits[i].row * width + columns.begin, from = hits[i].update * width + columns.begin;
    for_vectors<Rule::kStep>(
        length, [&](auto n, int64_t c) JAX_OPS_INLINE { rule.template meet<n>(at + c, from + c); });
  }
}

// For rows of one element, where storing the hits would cost as much as applying them.
template <class Rule>
[[gnu::noinline]] void apply_plain(const Rule rule, const PlainHits hits) {
  for (int64_t update = hits.updates.begin; update < hits.updates.end; ++update) {
    uint32_t row = hits.indices[update];
    if (row < hits.rows) rule.template meet<1>(hits.first_row + row, update);
  }
}

}  // namespace jax_ops
