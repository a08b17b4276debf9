// Edges in the order of their receivers, and the batches in which kernels take them.
#pragma once

#include <span>

#include "runtime/tiling.h"

namespace jax_ops {

struct Entry {
  int32_t row, edge;
};

// Consecutive entries. A *run* is those of them that have one receiver.
struct Batch {
  static constexpr int kMost = 512;      // So many terms keep a float32 sum within 3e-5.
  static constexpr int kMostAhead = 32;  // How far past its last edge a batch can be read.

  int count, runs;
  int32_t edges[kMost + kMostAhead], senders[kMost + kMostAhead], rows[kMost + kMostAhead];
  int32_t run_of[kMost], row_of_run[kMost];
};

class SortedEdges {
 public:
  // With no `senders`, each edge reads the row of its own number.
  SortedEdges(const Array& entries, const Array* senders, int64_t rows, int64_t source_rows)
      : entries_(entries.as<Entry>(), entries.size / 2),
        senders_(senders ? senders->as<int32_t>() : nullptr),
        last_source_(source_rows - 1) {
    require(entries.dtype == kDType<int32_t> && (!senders || senders->dtype == entries.dtype),
            "edges must be int32");
    require(count() == (senders ? senders->size : source_rows),
            "the edges do not have the planned size");
    require(0 < rows && rows <= INT32_MAX && 0 < source_rows && source_rows <= INT32_MAX,
            "a size is out of range");
    kept_ = first_where([&](int64_t i) { return entries_[i].row >= rows; });
  }

  int64_t count() const { return entries_.size(); }
  int64_t kept() const { return kept_; }  // The dropped edges come after these.
  const Entry& operator[](int64_t i) const { return entries_[i]; }

  // The first entry that passes a test which all later ones pass too.
  template <class Test>
  int64_t first_where(Test test) const {
    auto fails = [&](const Entry& entry) { return !test(&entry - entries_.data()); };
    return std::partition_point(entries_.begin(), entries_.end(), fails) - entries_.begin();
  }

  // Calls visit(batch) for some entries that are all kept, `most` at a time.
  template <class Visit>
  void for_batches(Range some, int64_t most, Visit visit) const {
    Batch batch;
    for (int64_t begin = some.begin; begin < some.end; begin += most) {
      fill(batch, {begin, std::min(begin + most, some.end)});
      visit(batch);
    }
  }

 private:
  void fill(Batch& batch, Range some) const {
    batch.count = some.size();
    for (int i = 0; i < batch.count + Batch::kMostAhead; ++i) {
      Entry entry = entries_[std::min(some.begin + i, kept_ - 1)];
      batch.edges[i] = entry.edge;
      batch.rows[i] = entry.row;
      batch.senders[i] =
          senders_ ? std::min<uint32_t>(senders_[entry.edge], last_source_) : entry.edge;
    }
    int run = -1;
    for (int i = 0, row = -1; i < batch.count; ++i) {
      run += batch.rows[i] != row;
      batch.run_of[i] = run;
      batch.row_of_run[run] = row = batch.rows[i];
    }
    batch.runs = run + 1;
  }

  std::span<const Entry> entries_;
  const int32_t* senders_;
  uint32_t last_source_;
  int64_t kept_;
};

}  // namespace jax_ops
