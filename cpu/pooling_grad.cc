// The gradient of max pooling. A tile of the input's gradient is summed in float32 scratch, from
// every output whose window reaches it, so no element has two writers.
#include "pooling/windows.h"
#include "runtime/memory.h"
#include "simd/floats.h"

namespace jax_ops {
namespace {

// Gradients that belong to another tile are added to spare elements past this one's, which takes
// no branch. There are several, so that one such addition doesn't wait for the last.
constexpr int64_t kSpares = 64;

// A box of one example whose places are consecutive, and the outputs that reach it.
struct Slab {
  int64_t example;
  Range places, channels;
  Range planes, rows, columns;

  int64_t size() const { return places.size() * channels.size(); }
};

template <class T, class Index>
class PoolGrad : Pooling {
 public:
  PoolGrad(const Pooling& pooling, const Call& call)
      : Pooling(pooling),
        grad_(call.operands[0].as<T>()),
        argmax_(call.operands[1].as<Index>()),
        out_(call.results[0].as<T>()) {}

  void fill_tile(const Box& box, float* sums) const {
    // A slab is the last axis that the tile cuts, and the whole ones after it.
    bool whole_rows = box.extent[kWidth] == width.inputs;
    bool whole_planes = whole_rows && box.extent[kHeight] == height.inputs;
    int64_t planes = whole_planes ? box.extent[kDepth] : 1;
    int64_t rows = whole_rows ? box.extent[kHeight] : 1;
    int64_t w = box.origin[kWidth], columns = box.extent[kWidth];
    Range examples = along(box, kBatch), depths = along(box, kDepth), heights = along(box, kHeight);
    for (int64_t d = depths.begin; d < depths.end; d += planes) {
      for (int64_t h = heights.begin; h < heights.end; h += rows) {
        Slab slab{examples.begin,
                  {place(d, h, w), place(d, h, w) + planes * rows * columns},
                  along(box, kChannel),
                  depth.outputs_over(d, planes),
                  height.outputs_over(h, rows),
                  width.outputs_over(w, columns)};
        for (; slab.example < examples.end; ++slab.example) fill_slab(slab, sums);
      }
    }
  }

 private:
  void fill_slab(const Slab& slab, float* sums) const {
    std::fill_n(sums, slab.size() + kSpares, 0);
    // Whole rows and planes of outputs are one run.
    int64_t run = slab.columns.size(), rows = slab.rows.size(), planes = slab.planes.size();
    if (run == width.outputs && rows > 0) run *= std::exchange(rows, 1);
    if (run == height.outputs * width.outputs && planes > 0) run *= std::exchange(planes, 1);
    for (int64_t d = slab.planes.begin; d < slab.planes.begin + planes; ++d) {
      for (int64_t h = slab.rows.begin; h < slab.rows.begin + rows; ++h) {
        add_run(slab, output_offset(slab.example, d, h, slab.columns.begin), run, sums);
      }
    }

    T* out = out_ + (slab.example * volume() + slab.places.begin) * channels + slab.channels.begin;
    int64_t length = slab.channels.size();
    if (length == channels) return copy_floats(sums, slab.size(), out);
    for (int64_t i = 0; i < slab.places.size(); ++i) {
      copy_floats(sums + i * length, length, out + i * channels);
    }
  }

  void add_run(const Slab& slab, int64_t offset, int64_t outputs, float* sums) const {
    const T* grad = grad_ + offset + slab.channels.begin;
    const Index* argmax = argmax_ + offset + slab.channels.begin;
    uint64_t first = slab.places.begin, places = slab.places.size();
    uint64_t length = slab.channels.size(), spare = slab.size();
    auto add = [&](int64_t i, uint64_t length, uint64_t channel) JAX_OPS_INLINE {
      uint64_t place = static_cast<int64_t>(argmax[i]) - first;
      uint64_t inside = -static_cast<uint64_t>(place < places);
      uint64_t at = ((place * length + channel) & inside) | ((spare + i % kSpares) & ~inside);
      sums[at] += load_floats<1>(grad + i)[0];
    };
    if (channels == 1) {
      for (int64_t i = 0; i < outputs; ++i) add(i, 1, 0);
      return;
    }
    for (int64_t i = 0; i < outputs * channels; i += channels) {
      for (uint64_t channel = 0; channel < length; ++channel) add(i + channel, length, channel);
    }
  }

  const T* grad_;
  const Index* argmax_;
  T* out_;
};

}  // namespace

void pool_grad(const Call& call) {
  require(call.operands.size() == 2 && call.results.size() == 1, "wrong number of buffers");
  const Array &grad = call.operands[0], &argmax = call.operands[1], &out = call.results[0];
  Tiling tiling(call);
  Pooling pooling(call, tiling);
  require(tiling.shape == pooling.input_shape(), "the plan does not tile the result");
  require(grad.size == pooling.output_shape().product() && argmax.size == grad.size,
          "an operand does not have the planned size");
  require(out.size == tiling.shape.product(), "the result does not have the planned size");
  require(out.dtype == grad.dtype, "the buffers differ in dtype");

  prefer_huge_pages(out);
  Workers workers(call);
  Scratch<float> sums(workers.count(), tiling.tile.product() / tiling.tile[kBatch] + kSpares);
  Floats::dispatch(grad.dtype, [&]<class T>(T) {
    Types<int32_t, int64_t>::dispatch(argmax.dtype, [&]<class Index>(Index) {
      PoolGrad<T, Index> kernel(pooling, call);
      workers.run(tiling.tiles(), [&](int64_t tile, int64_t worker) {
        kernel.fill_tile(tiling.box(tile), sums[worker]);
      });
    });
  });
}

}  // namespace jax_ops
