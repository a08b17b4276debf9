// Loads and stores that convert any type of up to 32 bits to and from 32-bit lanes, exactly.
#pragma once

#include "simd/floats.h"

namespace jax_ops {

template <class T>
using Wide = std::conditional_t<!std::is_integral_v<T>, float,
                                std::conditional_t<sizeof(T) == 4, T, int32_t>>;

template <int N = kFloatLanes, class T>
JAX_OPS_INLINE inline Vec<Wide<T>, N> load_wide(const T* from) {
  if constexpr (!std::is_integral_v<T>) {
    return load_floats<N>(from);
  } else if constexpr (sizeof(T) == 4) {
    return load<N>(from);
  } else {
    // Compilers make one widening load of this, which they don't of a conversion by four times.
    return [&]<int... I>(std::integer_sequence<int, I...>) JAX_OPS_INLINE {
      return Vec<int32_t, N>{from[I]...};
    }(std::make_integer_sequence<int, N>{});
  }
}

template <class T>
[[gnu::noinline]] Vec<Wide<T>> load_last_wide(const T* from, const T* end) {
  T padded[kFloatLanes] = {};
  std::copy(from, end, padded);
  return load_wide(padded);
}

// Loads a whole vector for a row that may be shorter than one. It reads on into the next row, but
// never past the buffer's `end`.
template <class T>
JAX_OPS_INLINE inline Vec<Wide<T>> load_wide_before(const T* end, const T* from) {
  if (end - from < kFloatLanes) [[unlikely]] {
    return load_last_wide(from, end);
  }
  return load_wide(from);
}

template <int N = kFloatLanes, class T>
JAX_OPS_INLINE inline void store_wide(T* to, Vec<Wide<T>, N> values) {
  if constexpr (!std::is_integral_v<T>) {
    store_floats<N>(to, values);
  } else {
    constexpr int kHeld = sizeof(values) / 4;
    auto narrow =
        __builtin_convertvector(values, typename VectorOfBytes<T, kHeld * sizeof(T)>::type);
    std::memcpy(to, &narrow, N * sizeof(T));
  }
}

}  // namespace jax_ops
