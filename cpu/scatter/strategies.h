// Runs a rule over all the updates. `ScatterPlan` in tiling/ describes the strategies. None needs
// atomics, and all give the same bits on every run.
#pragma once

#include <array>
#include <numeric>
#include <optional>

#include "scatter/bins.h"
#include "scatter/carries.h"
#include "scatter/rules.h"

namespace jax_ops {

enum Strategy : int64_t { kByUpdates, kByColumns, kByRows };

// The sizes of a call, checked against its buffers.
struct Scatter {
  Indices indices;
  OwnExamples own_updates;
  Tiling tiling;
  Workers workers;
  Strategy strategy;
  int64_t width;
  bool rows_are_cached;

  Scatter(const Call& call, const Array& index_array)
      : indices(call, index_array),
        own_updates(Sizes(call.list("batch")), Sizes(call.list("updates_batch"))),
        tiling(call),
        workers(call),
        strategy(static_cast<Strategy>(call.integer("strategy"))),
        width(tiling.shape[1]),
        rows_are_cached(call.integer("cached")) {
    require(kByUpdates <= strategy && strategy <= kByRows, "unknown strategy");
    require(tiling.rank() == 2 &&
                tiling.shape[0] == (strategy == kByRows ? indices.rows() : indices.count()),
            "the plan's shape does not match the indices");
  }

  // `buffers` are any number that are like ref, then the indices and the updates.
  Scatter(const Call& call, std::span<const Array> buffers) : Scatter(call, buffers.end()[-2]) {
    int64_t updates = checked_product(own_updates.count(), indices.example_updates());
    require(buffers.back().size == checked_product(updates, width),
            "the updates do not have the planned size");
    for (const Array& array : buffers.first(buffers.size() - 2)) {
      require(array.size == checked_product(indices.rows(), width),
              "an operand does not have the planned size");
    }
  }

  Range range(int64_t tile, int axis) const { return along(tiling.box(tile), axis); }

  // Readies hits for a rule. Their updates are numbered as they lie in their buffer, which
  // examples may share.
  Hits& prepared(Hits& hits) const {
    hits.are_cached = rows_are_cached;
    std::fill_n(hits.rows + hits.count, Hits::kMostAhead, 0);
    if (hits.are_consecutive && own_updates.is_shared()) {
      std::iota(hits.updates, hits.updates + hits.count, hits.updates[0]);
      hits.are_consecutive = false;
    }
    if (!hits.are_consecutive) std::fill_n(hits.updates + hits.count, Hits::kMostAhead, 0);
    const int64_t each = indices.example_updates();
    for (int i = 0; i < hits.count && own_updates.is_shared();) {
      int64_t example = hits.updates[i] / each, shift = (own_updates[example] - example) * each;
      while (i < hits.count && hits.updates[i] < (example + 1) * each) hits.updates[i++] += shift;
    }
    return hits;
  }
};

inline std::span<const Array> operands(const Call& call, size_t count) {
  require(call.operands.size() == count && call.results.size() == 1, "wrong number of buffers");
  return call.operands;
}

// A rule with its types erased, so that the strategies are compiled once. `out` is the result, or
// a private copy of it.
struct Steps {
  std::function<void(void* out, Range elements)> start;
  std::function<void(void* out, Hits& hits, Range columns)> apply;
  std::function<void(void* out, const void* copy, Range elements)> merge;
  std::function<void(Range elements)> finish = {};  // If any, once all their updates are in.
  bool sums_float32 = false;
};

// Applies hits to the rows and columns of `out` that one task alone writes.
class Task {
 public:
  Task(const Scatter& s, const Steps& steps, void* out, Range rows, Range columns)
      : scatter_(s), steps_(steps), out_(out) {
    if (steps.sums_float32 && s.indices.example_updates() > Carries::kMostTerms) {
      carries_.emplace(static_cast<float*>(out), s.width, rows, columns);
    }
  }

  void apply(Hits& hits, Range columns) {
    steps_.apply(out_, scatter_.prepared(hits), columns);
    if (carries_) carries_->count(hits);
  }

  void apply(Range updates, Range rows, Range columns) {
    scatter_.indices.for_hits(updates, rows, [&](Hits& hits, Range) { apply(hits, columns); });
  }

  void settle() {
    if (carries_) carries_->settle();
  }

 private:
  const Scatter& scatter_;
  const Steps& steps_;
  void* out_;
  std::optional<Carries> carries_;
};

template <class Rule>
Steps steps_of(Rule rule, int64_t width, void (*apply)(Rule, Hits&, int64_t, Range)) {
  using Out = typename Rule::Out;
  return {[](void* out, Range elements) {
            std::fill_n(static_cast<Out*>(out) + elements.begin, elements.size(), Rule::kStart);
          },
          [=](void* out, Hits& hits, Range columns) {
            Rule redirected = rule;
            redirected.out = static_cast<Out*>(out);
            apply(redirected, hits, width, columns);
          },
          [](void* out, const void* copy, Range elements) {
            merge<Rule>(static_cast<Out*>(out) + elements.begin,
                        static_cast<const Out*>(copy) + elements.begin, elements.size());
          }};
}

inline void in_pieces(const Workers& workers, const Array& array,
                      const std::function<void(Range)>& work) {
  constexpr int64_t kPieceBytes = 256 << 10;
  int64_t piece = kPieceBytes / itemsize(array.dtype);
  workers.run(ceil_div(array.size, piece), [&](int64_t index, int64_t) {
    work({index * piece, std::min((index + 1) * piece, array.size)});
  });
}

inline void by_rows(const Call& call, const Scatter& s, const Steps& steps, const Array& out,
                    bool fresh) {
  int64_t owners = call.integer("owners"), chunk = call.integer("chunk");
  require(s.tiling.grid[1] == 1 && 1 <= owners && owners <= s.tiling.tiles(),
          "each task must own whole rows");
  std::optional<Bins> bins;
  if (chunk) bins.emplace(s.indices, s.tiling.tile[0], owners, chunk, s.workers);
  s.workers.run(owners, [&](int64_t owner, int64_t) {
    Range tiles = even_part(s.tiling.tiles(), owners, owner);
    Range rows{s.range(tiles.begin, 0).begin, s.range(tiles.end - 1, 0).end};
    Range elements{rows.begin * s.width, rows.end * s.width};
    if (fresh) steps.start(out.data, elements);
    const Range columns{0, s.width};
    Task task(s, steps, out.data, rows, columns);
    bins ? bins->for_hits(owner, [&](Hits& hits) { task.apply(hits, columns); })
         : task.apply(s.indices.updates_for(rows), rows, columns);
    task.settle();
    if (steps.finish) steps.finish(elements);
  });
}

inline void by_columns(const Scatter& s, const Steps& steps, const Array& out) {
  s.workers.run(s.tiling.grid[1], [&](int64_t tile, int64_t) {
    const Range rows{0, s.indices.rows()}, columns = s.range(tile, 1);
    Task task(s, steps, out.data, rows, columns);
    task.apply({0, s.indices.count()}, rows, columns);
    task.settle();
  });
}

inline void by_updates(const Call& call, const Scatter& s, const Steps& steps, const Array& out) {
  int64_t count = call.integer("copies");
  require(0 <= count && count < s.tiling.tiles(), "there are more copies than tiles");
  Scratch<std::byte> copies(count, out.bytes());
  s.workers.run(count + 1, [&](int64_t part, int64_t) {
    void* target = part ? copies[part - 1] : out.data;
    if (part) steps.start(target, {0, out.size});
    const Range rows{0, s.indices.rows()}, tiles = even_part(s.tiling.tiles(), count + 1, part);
    Task task(s, steps, target, rows, {0, s.width});
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      task.apply(s.range(tile, 0), rows, s.range(tile, 1));
    }
    task.settle();
  });
  if (!count) return;
  in_pieces(s.workers, out, [&](Range elements) {
    for (int64_t copy = 0; copy < count; ++copy) steps.merge(out.data, copies[copy], elements);
  });
}

// A `fresh` result holds nothing yet.
inline void run(const Call& call, const Scatter& s, const Steps& steps, const Array& out,
                bool fresh) {
  require(out.size == checked_product(s.indices.rows(), s.width),
          "the result does not have the planned size");
  if (fresh) prefer_huge_pages(out);
  if (s.strategy == kByRows) return by_rows(call, s, steps, out, fresh);
  if (fresh) in_pieces(s.workers, out, [&](Range elements) { steps.start(out.data, elements); });
  s.strategy == kByColumns ? by_columns(s, steps, out) : by_updates(call, s, steps, out);
  if (steps.finish) in_pieces(s.workers, out, steps.finish);
}

// Applies a rule whose result has the shape of the updates. A dropped update gets zeros. Then
// `finish` gets each run of the result, while that is in the cache.
template <class Rule>
void gather(const Scatter& s, Rule rule, const Array& out,
            void (*finish)(typename Rule::Out*, int64_t length) = nullptr) {
  require(s.strategy == kByUpdates && !s.own_updates.is_shared(),
          "a gather's plan must tile the updates");
  prefer_huge_pages(out);
  s.workers.run(s.tiling.tiles(), [&](int64_t tile, int64_t) {
    const Range columns = s.range(tile, 1);
    auto row_of = [&](int64_t update) { return rule.target(0, update * s.width + columns.begin); };
    s.indices.for_hits(s.range(tile, 0), {0, s.indices.rows()}, [&](Hits& hits, Range seen) {
      apply(rule, s.prepared(hits), s.width, columns);
      bool is_one_run = hits.count == seen.size() && columns.size() == s.width;
      if (finish && is_one_run) finish(row_of(seen.begin), seen.size() * s.width);
      if (is_one_run) return;
      for (int64_t update = seen.begin, i = 0; update < seen.end; ++update) {
        if (i == hits.count || hits.update(i) != update) {
          std::fill_n(row_of(update), columns.size(), typename Rule::Out{});
        } else if (++i, finish) {
          finish(row_of(update), columns.size());
        }
      }
    });
  });
}

}  // namespace jax_ops
