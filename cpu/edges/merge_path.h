// Combines sorted entries into their rows, in tiles of equal work however the rows differ in
// length.
//
// The work is a path with a step for each entry, and one for the end of each row (Merrill and
// Garland's merge path). A tile writes the rows that lie wholly inside it. It sets aside its part
// of its first and last rows, and once all tiles are done, the one in which a row ends adds these
// up.
#pragma once

#include "edges/graph.h"

namespace jax_ops {

// The rows of the result. It may be a 16-bit float where values are held in float32.
template <class H>
class Output {
 public:
  // Unless it is `fresh`, a row is added to what the result holds.
  Output(const Array& array, int64_t width, bool fresh)
      : array_(array), width_(width), fresh_(fresh) {
    bool narrow = array.dtype == kDType<Float16> || array.dtype == kDType<BFloat16>;
    require(array.dtype == kDType<H> || (narrow && std::is_same_v<H, float>),
            "the buffers differ in dtype");
  }

  bool fresh() const { return fresh_; }

  void write(int64_t row, Range columns, const H* values) const {
    int64_t at = row * width_ + columns.begin, length = columns.size();
    if constexpr (std::is_same_v<H, float>) {
      if (array_.dtype == kDType<Float16>) return put(array_.as<Float16>() + at, values, length);
      if (array_.dtype == kDType<BFloat16>) return put(array_.as<BFloat16>() + at, values, length);
    }
    put(array_.as<H>() + at, values, length);
  }

 private:
  template <class T>
  JAX_OPS_INLINE void put(T* to, const H* values, int64_t length) const {
    for_vectors<kLanes<H>>(length, [&](auto n, int64_t i) JAX_OPS_INLINE {
      auto value = load<n>(values + i);
      if constexpr (std::is_floating_point_v<H>) {
        if (!fresh_) {  // Where nothing was added ref keeps its bits, even those of -0.
          auto held = load_as<H, n>(to + i);
          value = value == 0 ? held : held + value;
        }
      }
      if constexpr (kIs16BitFloat<T>) {
        store_floats<n>(to + i, value);
      } else {
        store<n>(to + i, value);
      }
    });
  }

  Array array_;
  int64_t width_;
  bool fresh_;
};

// Combines the messages of a batch into `held`, which has a row for each of the batch's runs.
template <class H>
using Fold = std::function<void(const Batch&, Range columns, H* held)>;

// Runs are folded by `Combiner`. A row that spans batches is carried from one to the next by
// `Carrier`, whose accumulator may be wider.
template <class Combiner, class Carrier>
class MergePath {
  using H = typename Combiner::Accumulator;
  using Carry = typename Carrier::Accumulator;

 public:
  MergePath(const Graph& graph, Output<H> out)
      : graph_(graph),
        out_(out),
        held_(graph.workers.count(), checked_product(graph.chain + 1, graph.tiling.tile[1])),
        aside_(2 * graph.tiling.tiles(), graph.tiling.tile[1]),
        identity_(graph.tiling.tile[1], Combiner::kIdentity) {
    // A ref's other rows are not visited, so they take no steps.
    require(graph.tiling.shape[0] == graph.edges.count() + out.fresh() * graph.rows,
            "the plan's shape does not match the edges");
  }

  void run(const Fold<H>& fold) const {
    const int64_t tiles = graph_.tiling.tiles();
    graph_.workers.run(tiles, [&](int64_t tile, int64_t worker) { walk(tile, worker, fold); });
    graph_.workers.run(tiles,
                       [&](int64_t tile, int64_t worker) { finish_first_row(tile, worker); });
  }

 private:
  struct Point {
    int64_t entry, row;
  };

  Point after(int64_t steps) const {
    const SortedEdges& edges = graph_.edges;
    auto is_past = [&](int64_t i) { return i + out_.fresh() * edges[i].row >= steps; };
    int64_t entry = std::min(edges.first_where(is_past), edges.kept());
    if (out_.fresh()) return {entry, std::min(steps - entry, graph_.rows)};
    return {entry, entry < edges.kept() ? edges[entry].row : graph_.rows};
  }

  Carry* first_row_of(int64_t tile) const { return aside_[2 * tile]; }
  Carry* last_row_of(int64_t tile) const { return aside_[2 * tile + 1]; }
  Range range(int64_t tile, int axis) const { return along(graph_.tiling.box(tile), axis); }

  void walk(int64_t tile, int64_t worker, const Fold<H>& fold) const {
    const Range steps = range(tile, 0), columns = range(tile, 1);
    const Point begin = after(steps.begin), end = after(steps.end);
    const int64_t width = columns.size();
    H* held = held_[worker] + width;
    Carry* open = last_row_of(tile);
    int64_t open_row = begin.row;
    std::fill_n(open, width, Carrier::kIdentity);

    auto write_empty = [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end && out_.fresh(); ++row) {
        out_.write(row, columns, identity_.data());
      }
    };
    auto move_on_to = [&](int64_t row) {
      if (open_row == begin.row) {
        std::copy_n(open, width, first_row_of(tile));
      } else {
        write_carried(open_row, columns, open, worker);
      }
      write_empty({open_row + 1, row});
      std::fill_n(open, width, Carrier::kIdentity);
      open_row = row;
    };

    graph_.edges.for_batches({begin.entry, end.entry}, graph_.chain, [&](const Batch& batch) {
      const int32_t* rows = batch.row_of_run;
      const int last = batch.runs - 1;
      std::fill_n(held, batch.runs * width, Combiner::kIdentity);
      fold(batch, columns, held);
      if (rows[0] != open_row) move_on_to(rows[0]);
      carry(open, held, width);
      if (!last) return;
      move_on_to(rows[1]);
      for (int run = 1; run < last; ++run) {
        out_.write(rows[run], columns, held + run * width);
        write_empty({rows[run] + 1, rows[run + 1]});
      }
      open_row = rows[last];
      carry(open, held + last * width, width);
    });
    if (open_row < end.row) move_on_to(end.row);
  }

  void finish_first_row(int64_t tile, int64_t worker) const {
    const Range steps = range(tile, 0), columns = range(tile, 1);
    const int64_t row = after(steps.begin).row, across = graph_.tiling.grid[1];
    if (row == after(steps.end).row) return;
    for (int64_t earlier = tile - across; earlier >= 0; earlier -= across) {
      carry(first_row_of(tile), last_row_of(earlier), columns.size());
      if (after(range(earlier, 0).begin).row != row) break;
    }
    write_carried(row, columns, first_row_of(tile), worker);
  }

  template <class T>
  static void carry(Carry* to, const T* from, int64_t length) {
    for_vectors<kLanes<Carry>>(length, [&](auto n, int64_t i) JAX_OPS_INLINE {
      store<n>(to + i, Carrier::step(load<n>(to + i), load_as<Carry, n>(from + i)));
    });
  }

  void write_carried(int64_t row, Range columns, const Carry* values, int64_t worker) const {
    std::copy_n(values, columns.size(), held_[worker]);
    out_.write(row, columns, held_[worker]);
  }

  const Graph& graph_;
  Output<H> out_;
  Scratch<H> held_;  // For each worker: a row in which a carry is narrowed, and then the runs.
  Scratch<Carry> aside_;
  std::vector<H> identity_;
};

}  // namespace jax_ops
