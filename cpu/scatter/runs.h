// A long run of updates into one row, where each would wait for the store of the one before.
#pragma once

#include <numeric>

#include "scatter/rules.h"

namespace jax_ops {

// Whether the hits are a full batch of consecutive updates, which all land in one row.
inline bool is_one_run(const Hits& hits) {
  constexpr int kLast = Hits::kMost - 1;
  if (hits.count <= kLast || hits.rows[kLast] != hits.rows[0]) return false;
  int64_t differences = hits.updates[kLast] - hits.updates[0] - kLast;
  for (int64_t row : std::span(hits.rows, Hits::kMost)) differences |= row - hits.rows[0];
  return !differences;
}

// Such a run lies end to end, so whole vectors can fold it into a few rows, whatever their width.
template <class T, class Combiner>
void apply_folding_runs(Combine<T, Combiner> rule, Hits& hits, int64_t width, Range columns) {
  constexpr int kFoldedRows = 16, kMostWidth = 256 / sizeof(T);
  alignas(kVectorBytes) T folded[kFoldedRows * kMostWidth];
  if (width <= kMostWidth && columns.size() == width && is_one_run(hits)) {
    const T* run = rule.updates + hits.updates[0] * width;
    int64_t length = kFoldedRows * width;
    std::copy_n(run, length, folded);
    for (int part = 1; part < Hits::kMost / kFoldedRows; ++part) {
      merge<decltype(rule)>(folded, run + part * length, length);
    }
    rule.updates = folded;
    hits.count = kFoldedRows;
    std::iota(hits.updates, hits.updates + kFoldedRows, 0);
  }
  apply(rule, hits, width, columns);
}

}  // namespace jax_ops
