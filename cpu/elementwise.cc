// where(x <= limit, fill, passed), for operands that broadcast against each other.
#include "runtime/call.h"
#include "runtime/memory.h"
#include "runtime/tiling.h"
#include "runtime/workers.h"
#include "simd/order.h"

namespace jax_ops {
namespace {

// The last two axes of a tile, in one array.
template <class T>
struct Rows {
  T* first;
  int64_t pitch;
};

template <bool kRepeats, int N, class T>
JAX_OPS_INLINE inline Vec<T, N> read(const T* row, int64_t column) {
  return kRepeats ? splat<Vec<T, N>>(*row) : load<N>(row + column);
}

template <class T, bool kPassedRepeats, bool kXRepeats>
void gate_rows(Rows<const T> passed, Rows<const T> x, Rows<T> out, int64_t rows, int64_t length,
               T limit, T fill) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* passed_row = passed.first + row * passed.pitch;
    const T* x_row = x.first + row * x.pitch;
    T* out_row = out.first + row * out.pitch;
    for_vectors<kLanes<T>>(length, [&](auto n, int64_t i) JAX_OPS_INLINE {
      using V = Vec<T, n>;
      V open = read<kPassedRepeats, n>(passed_row, i);
      auto closed = at_most<T>(read<kXRepeats, n>(x_row, i), splat<V>(limit));
      store<n>(out_row + i, closed ? splat<V>(fill) : open);
    });
  }
}

Sizes broadcast_strides(const Array& operand, const Sizes& shape, const Sizes& result_shape) {
  require(shape.rank() == result_shape.rank() && shape.product() == operand.size,
          "an operand does not have the planned size");
  for (int axis = 0; axis < shape.rank(); ++axis) {
    require(shape[axis] == 1 || shape[axis] == result_shape[axis], "an operand does not broadcast");
  }
  return shape.strides();
}

template <class T>
T from_bits(int64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
void gate_as(const Call& call, const Array& passed, const Array& x, const Array& out) {
  Tiling tiling(call);
  require(tiling.shape.product() == out.size, "the result does not have the planned size");
  Sizes passed_strides = broadcast_strides(passed, Sizes(call.list("passed_shape")), tiling.shape);
  Sizes x_strides = broadcast_strides(x, Sizes(call.list("x_shape")), tiling.shape);
  Sizes out_strides = tiling.shape.strides();
  T limit = from_bits<T>(call.integer("limit")), fill = from_bits<T>(call.integer("fill"));

  int row = tiling.rank() - 2, column = row + 1;
  require(passed_strides[column] || x_strides[column] || !out_strides[column],
          "no operand has the result's last axis");
  auto kernel = !passed_strides[column] ? gate_rows<T, true, false>
                : !x_strides[column]    ? gate_rows<T, false, true>
                                        : gate_rows<T, false, false>;
  prefer_huge_pages(out);
  Workers(call).run(tiling.tiles(), [&](int64_t tile, int64_t) {
    Box box = tiling.box(tile);
    const T* passed_origin = passed.as<T>() + box.origin.dot(passed_strides);
    const T* x_origin = x.as<T>() + box.origin.dot(x_strides);
    T* out_origin = out.as<T>() + box.origin.dot(out_strides);
    auto gate_plane = [&](int64_t passed_at, int64_t x_at, int64_t out_at) {
      kernel({passed_origin + passed_at, passed_strides[row]}, {x_origin + x_at, x_strides[row]},
             {out_origin + out_at, out_strides[row]}, box.extent[row], box.extent[column], limit,
             fill);
    };
    walk(box.extent, row, gate_plane, passed_strides, x_strides, out_strides);
  });
}

}  // namespace

void gate(const Call& call) {
  require(!call.operands.empty() && call.results.size() == 1, "wrong number of buffers");
  const Array &passed = call.operands.front(), &x = call.operands.back(), &out = call.results[0];
  require(passed.dtype == out.dtype && x.dtype == out.dtype, "the buffers differ in dtype");
  Floats::With<int8_t, uint8_t, int32_t, int64_t>::dispatch(
      out.dtype, [&]<class T>(T) { gate_as<T>(call, passed, x, out); });
}

}  // namespace jax_ops
