// Turns a scatter's indices into rows of ref, and drops those that fall outside.
#pragma once

#include "runtime/call.h"
#include "runtime/tiling.h"
#include "runtime/workers.h"
#include "simd/selection.h"

namespace jax_ops {

// Some updates, in order, and the row of ref at which each lands. They fit the L1 cache.
struct Hits {
  static constexpr int kMost = 512;
  static constexpr int kMostAhead = 32;  // Room past the last, for a loop that looks ahead.

  int count = 0;
  alignas(kVectorBytes) int64_t updates[kMost + kMostAhead], rows[kMost + kMostAhead];
};

// ref is (batch, *bounds, width), and the indices are (batch, updates of one example, len(bounds)).
class Indices {
 public:
  Indices(const Call& call, const Array& array)
      : data_(array.data), bounds_(call.list("bounds")), batch_(call.integer("batch")) {
    int64_t coordinates = checked_product(batch_, bounds_.size());
    require(coordinates > 0 && array.size % coordinates == 0,
            "the indices do not have the planned size");
    count_ = array.size / coordinates;
    for (int64_t bound : bounds_) rows_ = checked_product(rows_, bound);
    require(rows_ > 0, "ref has no rows");
    find_ = Integers::dispatch(array.dtype, []<class I>(I) { return &Indices::find_any<I>; });
    if (array.dtype == kDType<int32_t> && rows_ <= INT32_MAX) find_ = &Indices::find_int32;
  }

  int64_t count() const { return batch_ * count_; }
  int64_t rows() const { return checked_product(batch_, rows_); }

  // The updates that may land in some rows: those of the same examples.
  Range updates_for(Range rows) const {
    return {rows.begin / rows_ * count_, ceil_div(rows.end, rows_) * count_};
  }

  // Calls visit(hits, the updates that they are among) for those `updates` that land in `rows`.
  template <class Visit>
  void for_hits(Range updates, Range rows, Visit visit) const {
    Hits hits;
    for (int64_t begin = updates.begin; begin < updates.end; begin += Hits::kMost) {
      Range some{begin, std::min(begin + Hits::kMost, updates.end)};
      hits.count = 0;
      for (int64_t example = begin / count_; example * count_ < some.end; ++example) {
        (this->*find_)(some.within({example * count_, (example + 1) * count_}), example * rows_,
                       rows.within({example * rows_, (example + 1) * rows_}), hits);
      }
      visit(hits, some);
    }
  }

 private:
  // Both append to `hits`, for updates and rows of the example that starts at `first_row`.
  // As unsigned, a negative coordinate is a huge one.

  template <class Index>
  void find_any(Range updates, int64_t first_row, Range rows, Hits& hits) const {
    const std::span<const int64_t> bounds = bounds_;
    const Index* index = static_cast<const Index*>(data_) + updates.begin * bounds.size();
    int found = hits.count;
    for (int64_t update = updates.begin; update < updates.end; ++update) {
      uint64_t row = 0;
      bool inside = true;
      for (uint64_t bound : bounds) {
        uint64_t coordinate = *index++;
        inside &= coordinate < bound;
        row = row * bound + coordinate;
      }
      row += first_row;
      hits.updates[found] = update;
      hits.rows[found] = row;
      found += inside & (row - rows.begin < static_cast<uint64_t>(rows.size()));
    }
    hits.count = found;
  }

  // The usual case: one coordinate, which vectors can filter.
  void find_int32(Range updates, int64_t first_row, Range rows, Hits& hits) const {
    constexpr int N = kFloatLanes;
    if (bounds_.size() > 1 || updates.size() < N) {
      return find_any<int32_t>(updates, first_row, rows, hits);
    }
    const uint32_t* indices = static_cast<const uint32_t*>(data_) + updates.begin;
    uint32_t begin = rows.begin - first_row, size = rows.size();
    alignas(kVectorBytes) int32_t kept_updates[Hits::kMost + N], kept_rows[Hits::kMost + N];
    int found = 0, whole = updates.size() / N * N;
    for (int i = 0; i < whole; i += N) {
      prefetch_stream(indices + i);
      auto row = load<N>(indices + i) - begin;
      Selection inside(row, size);
      store<N>(kept_updates + found, inside.packed(lane_numbers() + i));
      store<N>(kept_rows + found, inside.packed((IntVec)row));
      found += inside.count();
    }
    for (int i = 0, to = hits.count; i < found; ++i) {
      hits.updates[to + i] = updates.begin + kept_updates[i];
      hits.rows[to + i] = rows.begin + kept_rows[i];
    }
    hits.count += found;
    find_any<int32_t>({updates.begin + whole, updates.end}, first_row, rows, hits);
  }

  const void* data_;
  std::span<const int64_t> bounds_;
  int64_t batch_, count_, rows_ = 1;  // The last two are of one example.
  void (Indices::*find_)(Range, int64_t, Range, Hits&) const;
};

}  // namespace jax_ops
