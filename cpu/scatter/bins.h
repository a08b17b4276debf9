// Sorts a scatter's hits by the task that owns their row, so that each is handled once whatever
// the number of cores. Each chunk of updates is sorted by itself, by counting.
#pragma once

#include <bit>
#include <numeric>
#include <utility>

#include "runtime/memory.h"
#include "scatter/indices.h"

namespace jax_ops {

class Bins {
 public:
  Bins(const Indices& indices, int64_t owned_rows, int64_t chunk, const Workers& workers)
      : chunk_(checked_chunk(chunk, owned_rows)),
        chunks_(ceil_div(indices.count(), chunk)),
        owners_(ceil_div(indices.rows(), owned_rows)),
        shift_(std::countr_zero<uint64_t>(owned_rows)),
        entries_(chunks_, chunk),
        starts_(chunks_, owners_ + 2) {
    workers.run(chunks_, [&](int64_t index, int64_t) { sort_chunk(indices, index); });
  }

  // Calls visit(hits, how many) until all of an owner's are seen, in the order of their updates.
  template <class Visit>
  void for_hits(int64_t owner, Visit visit) const {
    Hit hits[kMostHits];
    int64_t found = 0, first_row = owner << shift_;
    for (int64_t index = 0; index < chunks_; ++index) {
      const Entry* entry = entries_[index] + starts_[index][owner];
      const Entry* end = entries_[index] + starts_[index][owner + 1];
      for (int64_t first_update = index * chunk_; entry < end;) {
        for (const Entry* stop = entry + std::min(end - entry, kMostHits - found); entry < stop;
             ++entry) {
          hits[found++] = {first_update + entry->update, first_row + entry->row};
        }
        if (found == kMostHits) visit(hits, std::exchange(found, 0));
      }
    }
    visit(hits, found);
  }

 private:
  // Counted from the start of the chunk, and from the owner's first row.
  struct Entry {
    uint32_t update, row;
  };

  static int64_t checked_chunk(int64_t chunk, int64_t owned_rows) {
    require(1 <= chunk && chunk <= UINT32_MAX, "the plan's chunk is out of range");
    require(std::has_single_bit<uint64_t>(owned_rows) && owned_rows - 1 <= UINT32_MAX,
            "a task must own a power of two of rows, at most 2^32");
    return chunk;
  }

  void sort_chunk(const Indices& indices, int64_t index) const {
    Range updates{index * chunk_, std::min((index + 1) * chunk_, indices.count())};
    Entry* entries = entries_[index];
    uint32_t* starts = starts_[index];
    const int shift = shift_;
    const int64_t row_mask = (int64_t{1} << shift) - 1;

    // Counts go two places up. Summing moves each bin's start one place up, and filling the bins
    // moves it home.
    std::fill_n(starts, owners_ + 2, 0);
    indices.for_hits(updates, [&](const Hit* hits, int64_t count, Range) {
      for (int64_t i = 0; i < count; ++i) ++starts[(hits[i].row >> shift) + 2];
    });
    std::partial_sum(starts, starts + owners_ + 2, starts);
    indices.for_hits(updates, [&](const Hit* hits, int64_t count, Range) {
      for (int64_t i = 0; i < count; ++i) {
        auto [update, row] = hits[i];
        entries[starts[(row >> shift) + 1]++] = {static_cast<uint32_t>(update - updates.begin),
                                                 static_cast<uint32_t>(row & row_mask)};
      }
    });
  }

  int64_t chunk_, chunks_, owners_;
  int shift_;
  Scratch<Entry> entries_;
  Scratch<uint32_t> starts_;
};

}  // namespace jax_ops
