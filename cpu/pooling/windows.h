// The geometry of the windows, for both max pooling and its gradient.
#pragma once

#include "runtime/call.h"
#include "runtime/tiling.h"
#include "runtime/workers.h"

namespace jax_ops {

// The axes of every pooling plan.
enum Axis { kBatch, kDepth, kHeight, kWidth, kChannel };

// The inputs first, first + dilation, ... that lie under one window.
struct Taps {
  int64_t first, count;
};

// The windows along one spatial axis. The planner's `Window` has the same attributes.
struct Window {
  int64_t inputs, outputs, size, stride, padding, dilation;

  Window(const Call& call, std::string_view axis) {
    auto values = call.list(axis);
    require(values.size() == 6, "a window must have six attributes");
    inputs = values[0], outputs = values[1], size = values[2];
    stride = values[3], padding = values[4], dilation = values[5];
    require(std::min({inputs, outputs, size, stride, dilation}) >= 1 && padding >= 0,
            "a window attribute is too small");
    int64_t farthest = std::max(checked_product(outputs, stride), checked_product(size, dilation));
    require(std::max({farthest, inputs, padding}) < int64_t{1} << 56,
            "a window attribute is too large");
  }

  int64_t span() const { return (size - 1) * dilation + 1; }
  int64_t start(int64_t output) const { return output * stride - padding; }
  int64_t inputs_under(int64_t outputs) const { return (outputs - 1) * stride + span(); }

  Taps taps(int64_t output) const {
    int64_t first = start(output), count = size;
    if (first + span() > inputs) count = taps_within(inputs - first);
    if (first < 0) {
      int64_t skipped = taps_within(-first);
      first += skipped * dilation;
      count -= skipped;
    }
    return {first, std::max<int64_t>(count, 0)};
  }

  // Returns the outputs whose windows overlap the inputs [first, first + count).
  Range outputs_over(int64_t first, int64_t count) const {
    int64_t begin = std::max<int64_t>(0, ceil_div(first + padding - span() + 1, stride));
    return {begin, std::min(outputs, (first + count - 1 + padding) / stride + 1)};
  }

 private:
  int64_t taps_within(int64_t length) const {
    return dilation == 1 ? length : ceil_div(length, dilation);
  }
};

// Channels-first is the case of one channel, with the real channels counted in the batch.
struct Pooling {
  Window depth, height, width;
  int64_t batch, channels;

  Pooling(const Call& call, const Tiling& tiling)
      : depth(call, "depth"), height(call, "height"), width(call, "width") {
    require(tiling.rank() == 5, "the plan has the wrong rank");
    batch = tiling.shape[kBatch];
    channels = tiling.shape[kChannel];
  }

  Sizes input_shape() const {
    return Sizes(std::array{batch, depth.inputs, height.inputs, width.inputs, channels});
  }
  Sizes output_shape() const {
    return Sizes(std::array{batch, depth.outputs, height.outputs, width.outputs, channels});
  }
  int64_t volume() const { return depth.inputs * height.inputs * width.inputs; }

  // Returns an input's flat index within its volume, which is what argmax holds.
  int64_t flat_index(int64_t d, int64_t h, int64_t w) const {
    return (d * height.inputs + h) * width.inputs + w;
  }

  int64_t output_offset(int64_t b, int64_t d, int64_t h, int64_t w) const {
    return (((b * depth.outputs + d) * height.outputs + h) * width.outputs + w) * channels;
  }
};

}  // namespace jax_ops
