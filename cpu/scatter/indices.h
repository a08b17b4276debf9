// Turns a scatter's indices into rows of ref, and drops those that fall outside.
#pragma once

#include "runtime/call.h"
#include "runtime/tiling.h"
#include "runtime/workers.h"

namespace jax_ops {

// An update, and the row of ref at which it lands.
struct Hit {
  int64_t update, row;
};

// Some updates of one example, and their indices as they are.
struct PlainHits {
  const int32_t* indices;
  Range updates;
  int64_t first_row;
  uint32_t rows;
};

// So many hits are found, then applied, at a time. They stay in the L1 cache.
constexpr int64_t kMostHits = 512;

// ref is (batch, *bounds, width), and the indices are (batch, updates of one example, len(bounds)).
class Indices {
 public:
  Indices(const Call& call, const Array& array)
      : data_(array.data), is_int32_(array.dtype == kDType<int32_t>), bounds_(call.list("bounds")), batch_(call.integer("batch")) {
    int64_t coordinates = checked_product(batch_, bounds_.rank());
    require(coordinates > 0 && array.size % coordinates == 0,
            "the indices do not have the planned size");
    count_ = array.size / coordinates;
    rows_ = bounds_.product();
    find_ = Integers::dispatch(array.dtype, [&]<class Index>(Index) {
      return bounds_.rank() == 1 ? &Indices::find_as<Index, true> : &Indices::find_as<Index, false>;
    });
  }

  int64_t count() const { return batch_ * count_; }
  int64_t rows() const { return checked_product(batch_, rows_); }

  // Calls visit(hits, how many, the updates that they are from) until all `updates` are seen.
  template <class Visit>
  void for_hits(Range updates, Visit visit) const {
    Hit hits[kMostHits];
    for (int64_t begin = updates.begin; begin < updates.end; begin += kMostHits) {
      Range some{begin, std::min(begin + kMostHits, updates.end)};
      visit(hits, (this->*find_)(some, hits), some);
    }
  }

  // Whether each index is one int32, which a loop can use with no step between.
  bool plain() const { return is_int32_ && bounds_.rank() == 1 && rows_ <= INT32_MAX; }

  template <class Visit>
  void for_plain_hits(Range updates, Visit visit) const {
    for_examples(updates, [&](Range some, int64_t first_row) {
      visit(PlainHits{static_cast<const int32_t*>(data_), some, first_row, uint32_t(rows_)});
    });
  }

 private:
  template <class Visit>
  void for_examples(Range updates, Visit visit) const {
    for (int64_t example = updates.begin / count_; example * count_ < updates.end; ++example) {
      Range own{example * count_, (example + 1) * count_};
      visit(Range{std::max(own.begin, updates.begin), std::min(own.end, updates.end)}, example * rows_);
    }
  }

  template <class Index, bool kOneCoordinate>
  int64_t find_as(Range updates, Hit* hits) const {
    const Index* indices = static_cast<const Index*>(data_);
    const int depth = kOneCoordinate ? 1 : bounds_.rank();
    const uint64_t first_bound = bounds_[0];
    int64_t found = 0;
    for_examples(updates, [&](Range some, uint64_t first_row) {
      for (int64_t update = some.begin; update < some.end; ++update) {
        // A negative coordinate becomes a huge one.
        uint64_t row = indices[update * depth];
        bool inside = row < first_bound;
        for (int axis = 1; axis < depth; ++axis) {
          uint64_t coordinate = indices[update * depth + axis], bound = bounds_[axis];
          inside &= coordinate < bound;
          row = row * bound + coordinate;
        }
        hits[found] = {update, static_cast<int64_t>(first_row + row)};
        found += inside;
      }
    });
    return found;
  }

  const void* data_;
  bool is_int32_;
  Sizes bounds_;
  int64_t batch_, count_, rows_;  // The last two are of one example.
  int64_t (Indices::*find_)(Range, Hit*) const;
};

}  // namespace jax_ops
