// The gradient of the Euclidean norm: x times a weight, cotangent / norm, for each norm.
#include <cfloat>
#include <cmath>

#include "elementwise/broadcast.h"
#include "runtime/memory.h"
#include "simd/floats.h"

namespace jax_ops {
namespace {

// Each norm is sqrt(total) / scale, as `sum_squares` leaves it.
struct Norms {
  const float *cotangent, *total, *scale;

  Norms from(int64_t i) const { return {cotangent + i, total + i, scale + i}; }
};

template <class Float>
[[gnu::noinline]] void find_weights(const Norms norms, int count, Float* __restrict weights) {
  for (int i = 0; i < count; ++i) {
    weights[i] = norms.cotangent[i] * (norms.scale[i] / std::sqrt(Float{norms.total[i]}));
  }
  for (int i = 0; i < count; ++i) weights[i] = norms.total[i] == 0 ? 0 : weights[i];
}

bool are_in_range(const Norms norms, int count, const float* weights) {
  int any_huge = 0, any_tiny = 0;
  for (int i = 0; i < count; ++i) {
    float size = std::abs(weights[i]);
    any_huge |= !(size <= FLT_MAX);
    any_tiny |= (size < FLT_MIN) & (norms.total[i] != 0) & (norms.cotangent[i] != 0);
  }
  return !any_huge && !any_tiny;
}

constexpr int kMostWeights = 1024;

// Multiplies a block of x by its weights. There is a norm for each row if `by_row`, and otherwise
// one for each column.
template <class T>
void weigh_block(Norms norms, bool by_row, Rows<const T> x, Rows<T> out, int64_t rows,
                 int64_t length) {
  alignas(kVectorBytes) float weights[kMostWeights];
  int count = by_row ? rows : length;
  find_weights(norms, count, weights);
  if (are_in_range(norms, count, weights)) [[likely]] {
    auto multiply = [](auto n, auto weight, auto value, T* to)
                        JAX_OPS_INLINE { store_floats<n>(to, weight * to_floats<T, n>(value)); };
    return map_rows(Rows<const float>{weights, by_row, by_row}, x, out, rows, length, multiply);
  }
  double exact[kMostWeights];
  find_weights(norms, count, exact);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < length; ++column) {
      float product = exact[by_row ? row : column] * load_floats<1>(x[row] + column)[0];
      store_floats<1>(out[row] + column, Vec<float, 1>{product});
    }
  }
}

template <class T>
void weigh_plane(Norms norms, bool by_row, Rows<const T> x, Rows<T> out, int64_t rows,
                 int64_t length) {
  int64_t weights = by_row ? rows : length;
  for (int64_t begin = 0; begin < weights; begin += kMostWeights) {
    int64_t count = std::min<int64_t>(kMostWeights, weights - begin);
    int64_t at = by_row ? begin * x.pitch : begin;
    weigh_block<T>(norms.from(begin), by_row, {x.first + at, x.pitch}, {out.first + at, out.pitch},
                   by_row ? count : rows, by_row ? length : count);
  }
}

}  // namespace

void norm_grad(const Call& call) {
  require(call.operands.size() == 4 && call.results.size() == 1, "wrong number of buffers");
  const Array &cotangent = call.operands[0], &x = call.operands[3], &out = call.results[0];
  for (const Array& array : std::span(call.operands).first(3)) {
    require(array.dtype == kDType<float>, "sums must be float32");
    require(array.size == cotangent.size, "an operand does not have the planned size");
  }
  Norms norms{cotangent.as<float>(), call.operands[1].as<float>(), call.operands[2].as<float>()};
  Tiling tiling(call);
  require(tiling.shape.product() == x.size, "an operand does not have the planned size");
  require(out.size == x.size && out.dtype == x.dtype, "the result is not like x");
  Sizes norm_strides = broadcast_strides(cotangent, Sizes(call.list("norm_shape")), tiling.shape);
  Sizes strides = tiling.shape.strides();
  int row = tiling.rank() - 2, column = row + 1;
  bool by_row = !norm_strides[column];
  require(by_row ? norm_strides[row] || !strides[row] : !norm_strides[row],
          "kept and reduced axes must alternate");

  prefer_huge_pages(out);
  Floats::dispatch(x.dtype, [&]<class T>(T) {
    Workers(call).run(tiling.tiles(), [&](int64_t tile, int64_t) {
      Box box = tiling.box(tile);
      int64_t first_norm = box.origin.dot(norm_strides), origin = box.origin.dot(strides);
      auto plane = [&](int64_t norm_at, int64_t at) {
        weigh_plane<T>(
            norms.from(first_norm + norm_at), by_row, {x.as<T>() + origin + at, strides[row]},
            {out.as<T>() + origin + at, strides[row]}, box.extent[row], box.extent[column]);
      };
      walk(box.extent, row, plane, norm_strides, strides);
    });
  });
}

}  // namespace jax_ops
