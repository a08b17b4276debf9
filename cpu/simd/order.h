// Comparisons of vectors of any element type T, false where a side is NaN. Halves are compared by
// their bits, at twice the lanes that converting them would leave.
#pragma once

#include <limits>

#include "simd/vectors.h"

namespace jax_ops {

template <class T>
constexpr int16_t kInfinityBits = std::is_same_v<T, Float16> ? 0x7c00 : 0x7f80;

template <class T>
constexpr T highest() {
  if constexpr (kIsHalf<T>) return T{kInfinityBits<T>};
  using Limits = std::numeric_limits<T>;
  return Limits::has_infinity ? Limits::infinity() : Limits::max();
}

template <class T>
constexpr T lowest() {
  if constexpr (kIsHalf<T>) {
    return T{static_cast<int16_t>(kInfinityBits<T> | 0x8000)};
  } else {
    return std::is_integral_v<T> ? std::numeric_limits<T>::min() : -highest<T>();
  }
}

template <class T, class V>
JAX_OPS_INLINE inline auto is_nan(V v) {
  if constexpr (kIsHalf<T>) {
    return (v & 0x7fff) > kInfinityBits<T>;
  } else {
    return v != v;
  }
}

// From sign and magnitude to two's complement, where -0 and +0 are one. A NaN gets `nan`.
template <class T, class V>
JAX_OPS_INLINE inline V rank_of_half(V v, int16_t nan) {
  V magnitude = v & 0x7fff;
  return is_nan<T>(v) ? splat<V>(nan) : v < 0 ? -magnitude : magnitude;
}

template <class T, class Compare, class V>
JAX_OPS_INLINE inline auto compare_upward(Compare compare, V low, V high) {
  if constexpr (kIsHalf<T>) {
    return compare(rank_of_half<T>(low, INT16_MAX), rank_of_half<T>(high, INT16_MIN));
  } else {
    return compare(low, high);
  }
}

template <class T, class V>
JAX_OPS_INLINE inline auto less(V a, V b) {
  return compare_upward<T>([](V a, V b) JAX_OPS_INLINE { return a < b; }, a, b);
}

template <class T, class V>
JAX_OPS_INLINE inline auto at_most(V a, V b) {
  return compare_upward<T>([](V a, V b) JAX_OPS_INLINE { return a <= b; }, a, b);
}

template <class T, class V>
JAX_OPS_INLINE inline auto equal(V a, V b) {
  return compare_upward<T>([](V a, V b) JAX_OPS_INLINE { return a == b; }, a, b);
}

}  // namespace jax_ops
