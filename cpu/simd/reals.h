// Loads and stores for arithmetic that is in float64 for float64 data, and otherwise in float32.
#pragma once

#include "simd/floats.h"

namespace jax_ops {

template <class T>
using RealFor = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T, int N>
JAX_OPS_INLINE inline Vec<RealFor<T>, N> to_reals(Vec<T, N> values) {
  if constexpr (std::is_same_v<T, double>) {
    return values;
  } else {
    return to_floats<T, N>(values);
  }
}

template <int N, class T>
JAX_OPS_INLINE inline Vec<RealFor<T>, N> load_reals(const T* from) {
  if constexpr (std::is_same_v<T, double>) {
    return load<N>(from);
  } else {
    return load_floats<N>(from);
  }
}

template <int N, class T>
JAX_OPS_INLINE inline void store_reals(T* to, Vec<RealFor<T>, N> values) {
  if constexpr (std::is_same_v<T, double>) {
    store<N>(to, values);
  } else {
    store_floats<N>(to, values);
  }
}

template <class Real, int N = kLanes<Real>>
JAX_OPS_INLINE inline Real sum_of_lanes(Vec<Real, N> vector) {
  if constexpr (std::is_same_v<Real, float>) {
    return add_lanes(vector);
  } else if constexpr (N == 2) {
    return vector[0] + vector[1];
  } else {
    const Real* lanes = reinterpret_cast<const Real*>(&vector);
    return sum_of_lanes<Real, N / 2>(load<N / 2>(lanes) + load<N / 2>(lanes + N / 2));
  }
}

}  // namespace jax_ops
