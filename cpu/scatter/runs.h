// Runs of updates into one row, where each would wait for the store of the one before.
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

// Where the rows of single elements come in runs, as sorted ones do, each is folded in a register.
template <class T, class Combiner>
void apply_in_runs(Combine<T, Combiner> rule, Hits& hits, int64_t width, Range columns) {
  constexpr int kShortestRun = 8;  // A shorter one doesn't repay the misprediction at its end.
  const int count = hits.count;
  int ends = 0;
  for (int i = 1; width == 1 && i < count; ++i) ends += hits.rows[i] != hits.rows[i - 1];
  if (width > 1 || ends * kShortestRun >= count) return apply(rule, hits, width, columns);
  hits.rows[count] = -1;
  for (int i = 0; i < count;) {
    const int64_t row = hits.rows[i];
    auto held = load<1>(rule.out + row);
    do {
      held = rule.merged(
          held, load_as<typename Combiner::Accumulator, 1>(rule.updates + hits.updates[i]));
    } while (hits.rows[++i] == row);
    store<1>(rule.out + row, held);
  }
}

// A run of a whole batch lies end to end, so whole vectors can fold it into a few rows, whatever
// their width.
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
  apply_in_runs(rule, hits, width, columns);
}

}  // namespace jax_ops
