// Keeps float32 sums accurate however many terms meet in a row, at the cost of a byte for each row.
#pragma once

#include <unordered_map>
#include <vector>

#include "scatter/indices.h"

namespace jax_ops {

// Counts the additions to the rows that one task owns. Each time that a row's byte wraps, what the
// row holds moves to a float64 *carry*. Most rows never get one.
class Carries {
 public:
  // So many terms keep a float32 sum within 5e-5. A byte may wrap early in a batch of hits.
  static constexpr int kMostTerms = 256 + Hits::kMost;

  Carries(float* sums, int64_t width, Range rows, Range columns)
      : sums_(sums + columns.begin),
        width_(width),
        columns_(columns.size()),
        first_row_(rows.begin),
        additions_(rows.size()) {}

  void count(const Hits& hits) {
    const int64_t *row = hits.rows, *end = row + hits.count;
    while ((row = count_until_wrap(row, end)) != end) carry(*row++);
  }

  // Gives each row its carry back.
  void settle() {
    for (const auto& [row, carry] : carries_) {
      float* sums = sums_ + row * width_;
      for (int64_t i = 0; i < columns_; ++i) sums[i] = sums[i] + carry[i];
    }
  }

 private:
  [[gnu::noinline]] const int64_t* count_until_wrap(const int64_t* row, const int64_t* end) {
    uint8_t* additions = additions_.data();
    const int64_t first_row = first_row_;
#pragma GCC unroll 4
    for (; row != end; ++row) {
      if (++additions[*row - first_row] == 0) break;
    }
    return row;
  }

  void carry(int64_t row) {
    double* carry = carries_.try_emplace(row, columns_).first->second.data();
    float* sums = sums_ + row * width_;
    for (int64_t i = 0; i < columns_; ++i) carry[i] += std::exchange(sums[i], 0.0f);
  }

  float* sums_;
  int64_t width_, columns_, first_row_;
  std::vector<uint8_t> additions_;
  std::unordered_map<int64_t, std::vector<double>> carries_;
};

}  // namespace jax_ops
