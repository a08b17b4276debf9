// The gradient of max pooling. A tile of the input's gradient is summed in float32 scratch, from
// every output whose window overlaps it, so no element has two writers.
#include <limits>

#include "pooling/examples.h"
#include "pooling/windows.h"
#include "runtime/memory.h"
#include "simd/floats.h"

namespace jax_ops {
namespace {

// A box of one example's inputs with consecutive flat indices, and the planes, rows and columns of
// the outputs whose windows overlap it.
struct Slab {
  Range indices, channels;
  Range planes, rows, columns;
  int64_t example = 0;
  Examples::Pair offsets = {};  // Where each operand holds that example.

  int64_t size() const { return indices.size() * channels.size(); }
};

template <class T, class Index>
class PoolGrad : Pooling {
 public:
  PoolGrad(const Pooling& pooling, const Examples& examples, const Call& call)
      : Pooling(pooling),
        examples_(examples),
        grad_(call.operands[0].as<T>()),
        argmax_(call.operands[1].as<Index>()),
        out_(call.results[0].as<T>()) {
    for (int i = 0, channel = 0; i < kBlock;
         ++i, channel = channel + 1 < channels ? channel + 1 : 0) {
      channel_of_[i] = channel;
    }
  }

  void fill_tile(const Box& box, float* sums) const {
    // Flat indices are consecutive only across whole axes, so a slab spans the last axis that the
    // tile cuts, and the whole axes after it.
    bool whole_rows = box.extent[kWidth] == width.inputs;
    bool whole_planes = whole_rows && box.extent[kHeight] == height.inputs;
    int64_t planes = whole_planes ? box.extent[kDepth] : 1;
    int64_t rows = whole_rows ? box.extent[kHeight] : 1;
    int64_t w = box.origin[kWidth], columns = box.extent[kWidth];
    Range examples = along(box, kBatch), depths = along(box, kDepth), heights = along(box, kHeight);
    for (int64_t d = depths.begin; d < depths.end; d += planes) {
      for (int64_t h = heights.begin; h < heights.end; h += rows) {
        Slab slab{{flat_index(d, h, w), flat_index(d, h, w) + planes * rows * columns},
                  along(box, kChannel),
                  depth.outputs_over(d, planes),
                  height.outputs_over(h, rows),
                  width.outputs_over(w, columns)};
        for (slab.example = examples.begin; slab.example < examples.end; ++slab.example) {
          auto own = examples_[slab.example];
          slab.offsets = {output_offset(own.values, 0, 0, 0), output_offset(own.argmax, 0, 0, 0)};
          fill_slab(slab, sums);
        }
      }
    }
  }

 private:
  static constexpr int kBlock = 256;

  void fill_slab(const Slab& slab, float* scratch) const {
    T* out = out_ + (slab.example * volume() + slab.indices.begin) * channels + slab.channels.begin;
    int64_t length = slab.channels.size();
    bool contiguous = length == channels;
    if constexpr (std::is_same_v<T, float>) {
      if (contiguous) return sum_slab(slab, out);
    }
    sum_slab(slab, scratch);
    if (contiguous) return copy_floats(scratch, slab.size(), out);
    for (int64_t i = 0; i < slab.indices.size(); ++i) {
      copy_floats(scratch + i * length, length, out + i * channels);
    }
  }

  void sum_slab(const Slab& slab, float* sums) const {
    std::fill_n(sums, slab.size(), 0);
    // Whole rows of outputs are contiguous, as are whole planes, so they are merged into one run.
    int64_t run = slab.columns.size(), rows = slab.rows.size(), planes = slab.planes.size();
    if (run == width.outputs && rows > 0) run *= std::exchange(rows, 1);
    if (run == height.outputs * width.outputs && planes > 0) run *= std::exchange(planes, 1);
    for (int64_t d = slab.planes.begin; d < slab.planes.begin + planes; ++d) {
      for (int64_t h = slab.rows.begin; h < slab.rows.begin + rows; ++h) {
        int64_t begin = output_offset(0, d, h, slab.columns.begin);
        add_run(slab, {begin, begin + run * channels}, sums);
      }
    }
  }

  void add_run(const Slab& slab, Range run, float* sums) const {
    int64_t length = slab.channels.size();
    if (length == channels && channels <= kBlock) {
      for (int64_t at = run.begin, step = kBlock - kBlock % channels; at < run.end; at += step) {
        add_block(slab, at, std::min(step, run.end - at), sums);
      }
      return;
    }
    for (int64_t at = run.begin + slab.channels.begin; at < run.end; at += channels) {
      for (int64_t c = 0; c < length; c += kBlock) {
        add_block(slab, at + c, std::min<int64_t>(kBlock, length - c), sums + c);
      }
    }
  }

  // Finds the targets with vectors, which leaves the scalar loop only the additions.
  [[gnu::noinline]] void add_block(const Slab& slab, int64_t at, int count, float* sums) const {
    using Unsigned = std::make_unsigned_t<Index>;
    // The slab's end is clamped to what Index can hold. Otherwise a negative argmax, taken as
    // unsigned, could fall inside the slab.
    int64_t end = std::min<uint64_t>(slab.indices.end, std::numeric_limits<Index>::max() + 1ull);
    if (end <= slab.indices.begin) return;
    Unsigned first = slab.indices.begin, size = end - slab.indices.begin;
    uint32_t length = slab.channels.size();
    // To avoid a branch, a gradient that belongs to another slab is added here as a zero. The zeros
    // are spread over different elements, so that no addition waits for the one before.
    uint32_t spread = std::bit_floor<uint32_t>(std::min<int64_t>(count, slab.size())) - 1;
    alignas(kVectorBytes) uint32_t targets[kBlock];
    alignas(kVectorBytes) float values[kBlock];
    const T* grad = grad_ + slab.offsets.values + at;
    const Index* argmax = argmax_ + slab.offsets.argmax + at;
    for_vectors<kFloatLanes>(count, [&](auto n, int i) JAX_OPS_INLINE {
      prefetch_stream(grad + i);
      prefetch_stream(argmax + i);
      store<n>(values + i, load_floats<n>(grad + i));
    });
    for (int i = 0; i < count; ++i) {
      Unsigned offset = argmax[i] - first;
      uint32_t target = static_cast<uint32_t>(offset) * length + channel_of_[i];
      float value = values[i];
      targets[i] = offset < size ? target : i & spread;
      values[i] = offset < size ? value : 0;
    }
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) sums[targets[i]] += values[i];
  }

  const Examples& examples_;
  const T* grad_;
  const Index* argmax_;
  T* out_;
  uint32_t channel_of_[kBlock];
};

}  // namespace

void pool_grad(const Call& call) {
  require(call.operands.size() == 2 && call.results.size() == 1, "wrong number of buffers");
  const Array &grad = call.operands[0], &argmax = call.operands[1], &out = call.results[0];
  Tiling tiling(call);
  Pooling pooling(call, tiling);
  require(tiling.shape == pooling.input_shape(), "the plan does not tile the result");
  Examples examples(call, pooling.batch);
  int64_t pooled = pooling.output_shape().product() / pooling.batch;
  require(grad.size == examples.count().values * pooled &&
              argmax.size == examples.count().argmax * pooled,
          "an operand does not have the planned size");
  require(out.size == tiling.shape.product(), "the result does not have the planned size");
  require(out.dtype == grad.dtype, "the buffers differ in dtype");
  int64_t largest_slab = tiling.tile.product() / tiling.tile[kBatch];
  require(largest_slab <= INT32_MAX, "a tile is too large");

  prefer_huge_pages(out);
  Workers workers(call);
  Scratch<float> sums(workers.count(), largest_slab);
  Floats::dispatch(grad.dtype, [&]<class T>(T) {
    Types<int32_t, int64_t>::dispatch(argmax.dtype, [&]<class Index>(Index) {
      PoolGrad<T, Index> kernel(pooling, examples, call);
      workers.run(tiling.tiles(), [&](int64_t tile, int64_t worker) {
        kernel.fill_tile(tiling.box(tile), sums[worker]);
      });
    });
  });
}

}  // namespace jax_ops
