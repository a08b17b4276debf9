// where(x <= limit, fill, passed), for operands that broadcast against each other.
#include "elementwise/broadcast.h"
#include "runtime/memory.h"
#include "simd/order.h"
#include "simd/streaming.h"

namespace jax_ops {
namespace {

template <class T>
T from_bits(int64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
void threshold_rows(Rows<const T> passed, Rows<const T> x, Rows<T> out, int64_t rows,
                    int64_t length, T limit, T fill, bool past_cache) {
  bool aligned = (reinterpret_cast<uintptr_t>(out.first) | out.pitch * sizeof(T)) % kCacheLine == 0;
  bool streams = past_cache && aligned;
  map_rows(passed, x, out, rows, length, [=](auto n, auto kept, auto value, T* to) JAX_OPS_INLINE {
    using V = Vec<T, n>;
    V thresholded = at_most<T>(value, splat<V>(limit)) ? splat<V>(fill) : kept;
    streams ? store_past_cache<n>(to, thresholded) : store<n>(to, thresholded);
  });
}

template <class T>
void threshold_as(const Call& call, const Array& passed, const Array& x, const Array& out) {
  Tiling tiling(call);
  require(tiling.shape.product() == out.size, "the result does not have the planned size");
  Sizes passed_strides = broadcast_strides(passed, Sizes(call.list("passed_shape")), tiling.shape);
  Sizes x_strides = broadcast_strides(x, Sizes(call.list("x_shape")), tiling.shape);
  Sizes out_strides = tiling.shape.strides();
  T limit = from_bits<T>(call.integer("limit")), fill = from_bits<T>(call.integer("fill"));

  int row = tiling.rank() - 2, column = row + 1;
  require(passed_strides[column] || x_strides[column] || !out_strides[column],
          "no operand has the result's last axis");
  bool past_cache = call.integer("past_cache");
  prefer_huge_pages(out);
  Workers(call).run(tiling.tiles(), [&](int64_t tile, int64_t) {
    Box box = tiling.box(tile);
    const T* passed_origin = passed.as<T>() + box.origin.dot(passed_strides);
    const T* x_origin = x.as<T>() + box.origin.dot(x_strides);
    T* out_origin = out.as<T>() + box.origin.dot(out_strides);
    auto threshold_plane = [&](int64_t passed_at, int64_t x_at, int64_t out_at) {
      threshold_rows(Rows<const T>::at(passed_origin + passed_at, passed_strides),
                     Rows<const T>::at(x_origin + x_at, x_strides),
                     Rows<T>::at(out_origin + out_at, out_strides), box.extent[row],
                     box.extent[column], limit, fill, past_cache);
    };
    walk(box.extent, row, threshold_plane, passed_strides, x_strides, out_strides);
    if (past_cache) finish_stores_past_cache();
  });
}

}  // namespace

void threshold(const Call& call) {
  require(!call.operands.empty() && call.results.size() == 1, "wrong number of buffers");
  const Array &passed = call.operands.front(), &x = call.operands.back(), &out = call.results[0];
  require(passed.dtype == out.dtype && x.dtype == out.dtype, "the buffers differ in dtype");
  Numbers::dispatch(out.dtype, [&]<class T>(T) { threshold_as<T>(call, passed, x, out); });
}

}  // namespace jax_ops
