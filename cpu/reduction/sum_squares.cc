// The sum of squares over some axes of one array, or over the leaves of a tree.
#include "reduction/squares.h"
#include "runtime/call.h"
#include "runtime/memory.h"
#include "runtime/tiling.h"
#include "runtime/workers.h"

namespace jax_ops {
namespace {

using Results = Floats::With<int32_t>;
using Summable = Results::With<Float8E4M3, Float8E5M2>;

// The plan takes a complex number as two floats, along one more reduced axis.
Array as_real(const Array& x) {
  return x.dtype == kComplex64 ? Array{x.data, kDType<float>, 2 * x.size} : x;
}

// Turns float64 sums into results, as `numerics.finished` does.
class Finisher {
 public:
  Finisher(const Call& call, int64_t outputs)
      : finish_(static_cast<Finish>(call.integer("finish"))), results_(call.results) {
    require(finish_ == kHalf || finish_ == kRoot || finish_ == kSums, "unknown finish");
    require(results_.size() == (finish_ == kSums ? 2 : 1), "wrong number of results");
    for (const Array& result : results_) {
      require(result.size == outputs, "a result does not have the planned size");
      require(finish_ != kSums || result.dtype == kDType<float>, "sums must be float32");
      prefer_huge_pages(result);
    }
    store_ = Results::dispatch(results_[0].dtype, []<class T>(T) { return &store_as<T>; });
  }

  void write(const double* sums, Range outputs) const {
    constexpr int64_t kBlock = 512;
    for (int64_t at = outputs.begin; at < outputs.end; at += kBlock, sums += kBlock) {
      int count = std::min(kBlock, outputs.end - at);
      alignas(kVectorBytes) float totals[kBlock], scales[kBlock], unconverted[kBlock];
      bool is_float32 = results_[0].dtype == kDType<float>;
      float* values = is_float32 ? results_[0].as<float>() + at : unconverted;
      if (finish_ == kHalf) {
        for (int i = 0; i < count; ++i) values[i] = sums[i] / 2;
      } else if (finish_ == kSums) {
        to_range(sums, count, values, results_[1].as<float>() + at);
      } else if (round_if_in_range(sums, count, totals)) {
        for (int i = 0; i < count; ++i) values[i] = std::sqrt(totals[i]);
      } else {
        to_range(sums, count, totals, scales);
        for (int i = 0; i < count; ++i) values[i] = std::sqrt(totals[i]) * inverse(scales[i]);
      }
      if (!is_float32) store_(values, count, results_[0], at);
    }
  }

 private:
  enum Finish : int64_t { kHalf, kRoot, kSums };

  // Returns 1 / scale by negating the exponent. `scale` must be a power of two.
  static float inverse(float scale) {
    return std::bit_cast<float>(2 * std::bit_cast<uint32_t>(1.0f) - std::bit_cast<uint32_t>(scale));
  }

  static bool round_if_in_range(const double* sums, int count, float* totals) {
    int any_outside = 0;
    for (int i = 0; i < count; ++i) {
      totals[i] = sums[i];
      any_outside |= (totals[i] > kScale) | (totals[i] < 1 / kScale);
    }
    return !any_outside;
  }

  static void to_range(const double* sums, int count, float* totals, float* scales) {
    if (round_if_in_range(sums, count, totals)) {
      std::fill_n(scales, count, 1);
      return;
    }
    for_vectors<kFloatLanes>(count, [&](auto n, int i) JAX_OPS_INLINE {
      auto total = load<n>(totals + i), one = splat<Vec<float, n>>(1.0f);
      store<n>(scales + i, total > kScale ? one / kScale : total < 1 / kScale ? one * kScale : one);
    });
    for (int i = 0; i < count; ++i) totals[i] = sums[i] * scales[i] * scales[i];
  }

  template <class T>
  static void store_as(const float* values, int count, const Array& result, int64_t at) {
    T* to = result.as<T>() + at;
    if constexpr (std::is_integral_v<T>) {
      for (int i = 0; i < count; ++i) to[i] = values[i] < 0x1p31f ? T(values[i]) : INT32_MAX;
    } else {
      copy_floats(values, count, to);
    }
  }

  Finish finish_;
  const std::vector<Array>& results_;
  void (*store_)(const float*, int, const Array&, int64_t);
};

// The second pass. It adds the groups' partial sums in a fixed order, so the result does not depend
// on which group finished first.
void add_groups(const Scratch<double>& partials, int64_t groups, int64_t outputs,
                const Workers& workers, const Finisher& finisher) {
  constexpr int64_t kSumsPerTask = 1 << 17;
  int64_t tasks = std::min(outputs, ceil_div(groups * outputs, kSumsPerTask));
  workers.run(tasks, [&](int64_t task, int64_t) {
    Range range = even_part(outputs, tasks, task);
    double* sums = partials[0];
    for (int64_t group = 1; group < groups; ++group) {
      for (int64_t i = range.begin; i < range.end; ++i) sums[i] += partials[group][i];
    }
    finisher.write(sums + range.begin, range);
  });
}

// With `parity` 0, keeps the last axis and every second one before it, and sets the others to 1.
// With `parity` 1, does the opposite.
Sizes every_other_axis(Sizes sizes, int parity) {
  for (int axis = sizes.rank() - 2 + parity; axis >= 0; axis -= 2) sizes[axis] = 1;
  return sizes;
}

template <class T>
void sum_axes(const Call& call, const Array& x) {
  Tiling tiling(call);
  require(tiling.shape.product() == x.size, "the operand does not have the planned size");
  bool last_reduced = call.integer("last_reduced");
  auto along = [&](int parity) {
    return Tiling(every_other_axis(tiling.shape, parity), every_other_axis(tiling.tile, parity));
  };
  Tiling kept = along(last_reduced), reduced = along(!last_reduced);
  int64_t outputs = kept.shape.product(), groups = call.integer("groups");
  require(1 <= groups && groups <= reduced.tiles(), "there are more groups than steps");
  Finisher finisher(call, outputs);
  Workers workers(call);
  Scratch<double> scratch(workers.count(), kept.tile.product());
  Scratch<double> partials(groups, groups > 1 ? outputs : 0);
  Sizes x_strides = tiling.shape.strides(), out_strides = kept.shape.strides();
  int row = tiling.rank() - 2, column = row + 1;

  workers.run(groups * kept.tiles(), [&](int64_t task, int64_t worker) {
    int64_t group = task / kept.tiles();
    Box out = kept.box(task % kept.tiles());
    Sizes sum_strides = out.extent.strides();
    double* sums = scratch[worker];
    std::fill_n(sums, out.extent.product(), 0);

    Range steps = even_part(reduced.tiles(), groups, group);
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      Box box = reduced.box(step);
      for (int axis = 0; axis <= column; ++axis) box.extent[axis] *= out.extent[axis];
      const T* origin = x.as<T>() + box.origin.dot(x_strides) + out.origin.dot(x_strides);
      auto add_plane = [&](int64_t x_at, int64_t sum_at) {
        Matrix<T> plane{origin + x_at, box.extent[row], box.extent[column], tiling.shape[column],
                        x.as<T>() + x.size};
        (last_reduced ? add_row_squares(plane, sums + sum_at)
                      : add_column_squares(plane, sums + sum_at));
      };
      walk(box.extent, row, add_plane, x_strides, sum_strides);
    }

    // The sums go out in runs, each as long as the tile is contiguous in the result.
    int cut = column;
    while (cut > 0 && out.extent[cut] == kept.shape[cut]) --cut;
    int64_t run = 1, origin = out.origin.dot(out_strides);
    for (int axis = cut; axis <= column; ++axis) run *= out.extent[axis];
    auto write_run = [&](int64_t sum_at, int64_t out_at) {
      if (groups > 1) {
        std::copy_n(sums + sum_at, run, partials[group] + origin + out_at);
      } else {
        finisher.write(sums + sum_at, {origin + out_at, origin + out_at + run});
      }
    };
    walk(out.extent, cut, write_run, sum_strides, out_strides);
  });
  if (groups > 1) add_groups(partials, groups, outputs, workers, finisher);
}

// Sums over all the leaves of a tree. The plan's shape is (batch, the leaves' rows end to end).
void sum_leaves(const Call& call) {
  Tiling tiling(call);
  require(tiling.rank() == 2, "the plan has the wrong rank");
  int64_t batch = tiling.shape[0], groups = tiling.grid[1];
  std::vector<int64_t> starts{0};
  for (const Array& operand : call.operands) {
    Array leaf = as_real(operand);
    Summable::dispatch(leaf.dtype, [](auto) {});
    require(leaf.size % batch == 0, "a leaf does not have the planned batch");
    starts.push_back(starts.back() + leaf.size / batch);
  }
  require(starts.back() == tiling.shape[1], "the leaves do not have the planned size");
  Finisher finisher(call, batch);
  Workers workers(call);
  Scratch<double> partials(groups, batch);

  workers.run(tiling.tiles(), [&](int64_t tile, int64_t) {
    Box box = tiling.box(tile);
    double* sums = partials[tile % groups] + box.origin[0];
    std::fill_n(sums, box.extent[0], 0);
    int64_t at = box.origin[1], end = at + box.extent[1];
    while (at < end) {
      size_t index = std::upper_bound(starts.begin(), starts.end(), at) - starts.begin() - 1;
      Array leaf = as_real(call.operands[index]);
      int64_t length = leaf.size / batch, columns = std::min(end, starts[index + 1]) - at;
      Summable::dispatch(leaf.dtype, [&]<class T>(T) {
        Matrix<T> whole{leaf.as<T>(), batch, length, length, leaf.as<T>() + leaf.size};
        add_row_squares(whole.block(box.origin[0], at - starts[index], box.extent[0], columns),
                        sums);
      });
      at += columns;
    }
  });
  add_groups(partials, groups, batch, workers, finisher);
}

}  // namespace

void sum_squares(const Call& call) {
  if (call.operands.size() != 1) return sum_leaves(call);
  Array x = as_real(call.operands[0]);
  Summable::dispatch(x.dtype, [&]<class T>(T) { sum_axes<T>(call, x); });
}

}  // namespace jax_ops
