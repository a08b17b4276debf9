// What the sum of a window is divided by: the product of one factor for each axis.
#pragma once

#include <bit>
#include <limits>
#include <vector>

#include "pooling/windows.h"

namespace jax_ops {

// The planner's `Divisor`. Its two numbers come as the bits of doubles, and are 0 to count taps.
template <class W>
struct Factors {
  W usual = 0, last = 0;
  int64_t last_output = 0;

  Factors() = default;
  Factors(const Call& call, int axis, const Window& window) : last_output(window.outputs - 1) {
    auto bits = call.list("divisors");
    require(bits.size() == 6, "there must be two divisors for each axis");
    auto number = [&](int i) {
      constexpr double kLargest = std::numeric_limits<W>::max();
      return std::clamp(std::bit_cast<double>(bits[2 * (axis - kDepth) + i]), -kLargest, kLargest);
    };
    usual = number(0), last = number(1);
  }

  W operator()(int64_t output, Taps taps) const {
    if (usual == 0) return std::max<int64_t>(taps.count, 1);
    return output < last_output ? usual : last;
  }
};

// The reciprocal of each window's factor. One entry stands for all that lie inside the input.
template <class W>
class Weights {
 public:
  Weights() = default;
  Weights(const Factors<W>& factors, const Window& window, std::vector<W>& table) {
    if (window.kind == Window::kSliding) {
      int64_t ending_inside =
          ceil_div(window.inputs + window.padding - window.span() + 1, window.stride);
      first_alike_ = factors.usual == 0 ? ceil_div(window.padding, window.stride) : 0;
      int64_t end =
          std::min(factors.usual == 0 ? ending_inside : window.outputs, window.outputs - 1);
      others_alike_ = std::max<int64_t>(0, end - first_alike_ - 1);
    }
    for (int64_t o = 0; o < window.outputs; o += o == first_alike_ ? others_alike_ + 1 : 1) {
      table.push_back(1 / factors(o, window.taps(o)));
    }
    table_ = table.data();
  }

  W operator[](int64_t output) const { return table_[entry(output)]; }
  bool are_alike(int64_t a, int64_t b) const { return entry(a) == entry(b); }

 private:
  int64_t entry(int64_t output) const {
    return output - std::clamp<int64_t>(output - first_alike_, 0, others_alike_);
  }

  const W* table_ = nullptr;
  int64_t first_alike_ = 0, others_alike_ = 0;
};

}  // namespace jax_ops
