// Stores that go straight to memory. They neither read the line first nor evict an operand.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "simd/vectors.h"

namespace jax_ops {

// A whole vector must be aligned. A shorter one, or any on another CPU, is stored as usual.
template <int N, class T>
JAX_OPS_INLINE inline void store_past_cache(T* to, Vec<T, N> vector) {
  if constexpr (N != kLanes<T>) {
    store<N>(to, vector);
  } else {
#if defined(__AVX512F__)
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to), (__m512i)vector);
#elif defined(__AVX2__)
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to), (__m256i)vector);
#elif defined(__x86_64__)
    _mm_stream_si128(reinterpret_cast<__m128i*>(to), (__m128i)vector);
#else
    store<N>(to, vector);
#endif
  }
}

// Until this, another core may not see those stores.
inline void finish_stores_past_cache() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace jax_ops
