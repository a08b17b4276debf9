// What each scatter kernel does where an update meets its row, and the loop that applies it.
#pragma once

#include "runtime/memory.h"
#include "scatter/indices.h"
#include "simd/combiners.h"

namespace jax_ops {

// Below, `at` is an offset in ref and `from` one in the updates. Every rule has
// - next<n>(at, from), the new value of n elements of its result;
// - target(at, from), where that goes;
// - prefetch_row(at).
// One that writes ref's shape can also work on a private copy of it, which starts as `kStart` and
// is merged in the end.

template <class T, class Combiner>
struct Combine {
  using Out = typename Combiner::Accumulator;
  static constexpr Out kStart = Combiner::kIdentity;

  Out* out;
  const T* updates;

  template <class V>
  JAX_OPS_INLINE static V merged(V held, V update) {
    return Combiner::step(held, update);
  }
  template <int n>
  JAX_OPS_INLINE auto next(int64_t at, int64_t from) const {
    return merged(load<n>(out + at), load_as<Out, n>(updates + from));
  }
  JAX_OPS_INLINE Out* target(int64_t at, int64_t) const { return out + at; }
  JAX_OPS_INLINE void prefetch_row(int64_t at) const { prefetch(out + at); }
};

// Rounds float64 sums into the result, adding what it holds unless it is `fresh`.
template <class T>
void round_sums(T* out, const double* sums, int64_t length, bool fresh) {
  for_vectors<kLanes<double>>(length, [&](auto n, int64_t i) JAX_OPS_INLINE {
    auto sum = load<n>(sums + i);
    if (fresh) return store_floats<n>(out + i, from_doubles<n>(sum));
    // Where nothing was added ref keeps its bits, even those of -0 or a subnormal.
    auto held = load_floats<n>(out + i), total = from_doubles<n>(to_doubles<n>(held) + sum);
    store_floats<n>(out + i, from_doubles<n>(sum) == 0 ? held : total);
  });
}

template <class T>
struct GatherRows {
  using Out = T;

  T* updates;
  const T* ref;

  template <int n>
  JAX_OPS_INLINE auto next(int64_t at, int64_t) const {
    return load<n>(ref + at);
  }
  JAX_OPS_INLINE T* target(int64_t, int64_t from) const { return updates + from; }
  JAX_OPS_INLINE void prefetch_row(int64_t at) const { prefetch(ref + at); }
};

template <class T>
struct CountTies {
  using Out = int32_t;
  static constexpr Out kStart = 0;

  Out* out;
  const T *result, *updates;

  template <class V>
  JAX_OPS_INLINE static V merged(V a, V b) {
    return a + b;
  }
  template <int n>
  JAX_OPS_INLINE auto next(int64_t at, int64_t from) const {
    auto count = load<n>(out + at);
    if constexpr (std::is_same_v<T, double>) {
      auto ties = load<n>(result + at) == load<n>(updates + from) ? 1.0 : Vec<T, n>{};
      return from_doubles<n>(ties) != 0 ? count + 1 : count;
    } else {
      return load_floats<n>(result + at) == load_floats<n>(updates + from) ? count + 1 : count;
    }
  }
  JAX_OPS_INLINE Out* target(int64_t at, int64_t) const { return out + at; }
  JAX_OPS_INLINE void prefetch_row(int64_t at) const {
    prefetch(out + at);
    prefetch(result + at);
  }
};

// `shares` comes holding int32 counts. If there is a `ref`, it ties too where it equals the result.
inline void divide_among_ties(float* shares, const float* cotangent, const float* ref,
                              const float* result, int64_t length) {
  for_vectors<kFloatLanes>(length, [&](auto n, int64_t i) JAX_OPS_INLINE {
    auto ties = (Vec<int32_t, n>)load<n>(shares + i);
    if (ref) ties = load<n>(ref + i) == load<n>(result + i) ? ties + 1 : ties;
    auto divisor = __builtin_convertvector(ties < 1 ? 1 : ties, Vec<float, n>);
    store<n>(shares + i, load<n>(cotangent + i) / divisor);
  });
}

template <class T>
struct GatherTies {
  using Out = T;

  T* out;
  const T *share, *result, *updates;

  template <int n>
  JAX_OPS_INLINE auto next(int64_t at, int64_t from) const {
    auto shared = load<n>(share + at);
    return equal<T>(load<n>(result + at), load<n>(updates + from)) ? shared : 0;
  }
  JAX_OPS_INLINE T* target(int64_t, int64_t from) const { return out + from; }
  JAX_OPS_INLINE void prefetch_row(int64_t at) const {
    prefetch(share + at);
    prefetch(result + at);
  }
};

template <class Rule, class Out = typename Rule::Out>
void merge(Out* to, const Out* from, int64_t length) {
  for_vectors<kLanes<Out>>(length, [&](auto n, int64_t i) JAX_OPS_INLINE {
    prefetch_stream(from + i);
    store<n>(to + i, Rule::merged(load<n>(to + i), load<n>(from + i)));
  });
}

template <class Rule>
constexpr int kRuleLanes = std::min(kLanes<typename Rule::Out>, kLanes<decltype(*Rule::updates)>);

// Applies a rule to some columns of each hit, in the widest vectors that they fill. Rows are
// scattered, so it fetches those of a later hit as it goes.
template <class Rule, int n = kRuleLanes<Rule>>
[[gnu::noinline]] void apply(const Rule rule, Hits& hits, int64_t width, Range columns) {
  if constexpr (n > 1) {
    if (columns.size() < n) return apply<Rule, n / 2>(rule, hits, width, columns);
  }
  constexpr bool kWide = n == kRuleLanes<Rule>;
  const int count = hits.count;
  const int64_t last = columns.end - n;
  constexpr int64_t kBytesAhead = 8192;
  const int ahead = std::clamp<int64_t>(kBytesAhead / (columns.size() * sizeof(*rule.updates)), 1,
                                        Hits::kMostAhead);
  std::fill_n(hits.rows + count, Hits::kMostAhead, 0);
  std::fill_n(hits.updates + count, Hits::kMostAhead, 0);

  if (n == 1 && width == 1) {
    for (int i = 0; i < count; ++i) {
      const int64_t at = hits.rows[i], from = hits.updates[i];
      rule.prefetch_row(hits.rows[i + Hits::kMostAhead]);
      if (i % 8 == 0) prefetch_stream(rule.updates + from);
      store<n>(rule.target(at, from), rule.template next<n>(at, from));
    }
    return;
  }

  auto fetch = [&](int i, int64_t column) JAX_OPS_INLINE {
    rule.prefetch_row(hits.rows[i] * width + column);
    const auto* update = rule.updates + hits.updates[i] * width + column;
    kWide ? prefetch(update) : prefetch_stream(update);
  };
  for (int i = 1; i < std::min(ahead, count); ++i) {
    for (int64_t column = columns.begin; column < columns.end; column += n) fetch(i, column);
  }

  for (int i = 0; i < count; ++i) {
    int64_t at = hits.rows[i] * width, from = hits.updates[i] * width;
    auto next = [&](int64_t column) JAX_OPS_INLINE {
      fetch(i + ahead, column);
      return rule.template next<n>(at + column, from + column);
    };
    // The last vector may overlap the one before, so it is read before that is written.
    auto* target = rule.target(at, from);
    auto tail = next(last);
    if constexpr (kWide) {
      for (int64_t column = columns.begin; column < last; column += n) {
        store<n>(target + column, next(column));
      }
    } else if (n > 1 && columns.begin < last) {
      store<n>(target + columns.begin, next(columns.begin));
    }
    store<n>(target + last, tail);
  }
}

}  // namespace jax_ops
