// The scatter, and the kernels of its gradient. `ScatterPlan` in tiling/ describes the strategies.
// None needs atomics, and all give the same bits on every run.
#include <array>
#include <optional>

#include "scatter/bins.h"
#include "scatter/ranks.h"
#include "scatter/runs.h"

namespace jax_ops {
namespace {

enum Strategy : int64_t { kByUpdates, kByColumns, kByRows };

// The sizes of a call, checked against its buffers.
struct Scatter {
  Indices indices;
  Tiling tiling;
  Workers workers;
  Strategy strategy;
  int64_t width;

  // `buffers` are any number that are like ref, then the indices and the updates.
  Scatter(const Call& call, std::span<const Array> buffers)
      : indices(call, buffers.end()[-2]),
        tiling(call),
        workers(call),
        strategy(static_cast<Strategy>(call.integer("strategy"))),
        width(tiling.shape[1]) {
    require(kByUpdates <= strategy && strategy <= kByRows, "unknown strategy");
    require(tiling.rank() == 2 &&
                tiling.shape[0] == (strategy == kByRows ? indices.rows() : indices.count()),
            "the plan's shape does not match the indices");
    require(buffers.back().size == checked_product(indices.count(), width),
            "the updates do not have the planned size");
    for (const Array& array : buffers.first(buffers.size() - 2)) {
      require(array.size == checked_product(indices.rows(), width),
              "an operand does not have the planned size");
    }
  }

  Range range(int64_t tile, int axis) const { return along(tiling.box(tile), axis); }
};

std::span<const Array> operands(const Call& call, size_t count) {
  require(call.operands.size() == count && call.results.size() == 1, "wrong number of buffers");
  return call.operands;
}

// The kernels of ties take all but the indices in the dtype of the updates.
std::span<const Array> operands_of_one_dtype(const Call& call, size_t count) {
  for (const Array& array : operands(call, count).first(count - 2)) {
    require(array.dtype == call.operands.back().dtype, "the buffers differ in dtype");
  }
  return call.operands;
}

// A rule with its types erased, so that the strategies are compiled once. `out` is the result, or
// a private copy of it.
struct Steps {
  std::function<void(void* out, Range elements)> start;
  std::function<void(void* out, Hits& hits, Range columns)> apply;
  std::function<void(void* out, const void* copy, Range elements)> merge;
  std::function<void(Range elements)> finish = {};  // If any, once all their updates are in.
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

void in_pieces(const Workers& workers, const Array& array, const std::function<void(Range)>& work) {
  constexpr int64_t kPieceBytes = 256 << 10;
  int64_t piece = kPieceBytes / itemsize(array.dtype);
  workers.run(ceil_div(array.size, piece), [&](int64_t index, int64_t) {
    work({index * piece, std::min((index + 1) * piece, array.size)});
  });
}

void by_rows(const Call& call, const Scatter& s, const Steps& steps, const Array& out, bool fresh) {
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
    auto apply = [&](Hits& hits, auto...) { steps.apply(out.data, hits, {0, s.width}); };
    bins ? bins->for_hits(owner, apply)
         : s.indices.for_hits(s.indices.updates_for(rows), rows, apply);
    if (steps.finish) steps.finish(elements);
  });
}

void apply_updates(const Scatter& s, const Steps& steps, void* out, Range updates, Range columns) {
  s.indices.for_hits(updates, {0, s.indices.rows()},
                     [&](Hits& hits, Range) { steps.apply(out, hits, columns); });
}

void by_columns(const Scatter& s, const Steps& steps, const Array& out) {
  s.workers.run(s.tiling.grid[1], [&](int64_t tile, int64_t) {
    apply_updates(s, steps, out.data, {0, s.indices.count()}, s.range(tile, 1));
  });
}

void by_updates(const Call& call, const Scatter& s, const Steps& steps, const Array& out) {
  int64_t count = call.integer("copies");
  require(0 <= count && count < s.tiling.tiles(), "there are more copies than tiles");
  Scratch<std::byte> copies(count, out.bytes());
  s.workers.run(count + 1, [&](int64_t task, int64_t) {
    void* target = task ? copies[task - 1] : out.data;
    if (task) steps.start(target, {0, out.size});
    Range tiles = even_part(s.tiling.tiles(), count + 1, task);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      apply_updates(s, steps, target, s.range(tile, 0), s.range(tile, 1));
    }
  });
  if (!count) return;
  in_pieces(s.workers, out, [&](Range elements) {
    for (int64_t copy = 0; copy < count; ++copy) steps.merge(out.data, copies[copy], elements);
  });
}

// A `fresh` result holds nothing yet.
void run(const Call& call, const Scatter& s, const Steps& steps, const Array& out, bool fresh) {
  require(out.size == checked_product(s.indices.rows(), s.width),
          "the result does not have the planned size");
  if (fresh) prefer_huge_pages(out);
  if (s.strategy == kByRows) return by_rows(call, s, steps, out, fresh);
  if (fresh) in_pieces(s.workers, out, [&](Range elements) { steps.start(out.data, elements); });
  s.strategy == kByColumns ? by_columns(s, steps, out) : by_updates(call, s, steps, out);
  if (steps.finish) in_pieces(s.workers, out, steps.finish);
}

Steps counting_steps(const Call& call, int64_t width) {
  const Array &result = call.operands.end()[-3], &updates = call.operands.back();
  return Floats::dispatch(result.dtype, [&]<class T>(T) {
    return steps_of(CountTies<T>{nullptr, result.as<T>(), updates.as<T>()}, width, apply);
  });
}

// Runs `steps` on workspace of type Held, and has `finish` make the result of it.
template <class Held, class Finish>
void run_in_workspace(const Call& call, const Scatter& s, Steps steps, Finish finish) {
  const Array& out = call.results[0];
  Scratch<Held> held(1, out.size);
  prefer_huge_pages(out);
  steps.finish = [&](Range elements) {
    finish(elements.begin, held[0] + elements.begin, elements.size());
  };
  run(call, s, steps, {held[0], kDType<Held>, out.size}, /*fresh=*/true);
}

// Applies a rule whose result has the shape of the updates. A dropped update gets zeros.
template <class Rule>
void gather(const Scatter& s, Rule rule, const Array& out) {
  require(s.strategy == kByUpdates, "a gather's plan must tile the updates");
  prefer_huge_pages(out);
  s.workers.run(s.tiling.tiles(), [&](int64_t tile, int64_t) {
    Range columns = s.range(tile, 1);
    s.indices.for_hits(s.range(tile, 0), {0, s.indices.rows()}, [&](Hits& hits, Range seen) {
      for (int64_t update = seen.begin; hits.count < seen.size() && update < seen.end; ++update) {
        std::fill_n(rule.target(0, update * s.width + columns.begin), columns.size(),
                    typename Rule::Out{});
      }
      apply(rule, hits, s.width, columns);
    });
  });
}

}  // namespace

void scatter(const Call& call) {
  bool fresh = call.operands.size() == 2;  // With no ref.
  Scatter s(call, operands(call, fresh ? 2 : 3));
  const Array& out = call.results[0];
  require(fresh || out.data == call.operands[0].data, "the result must be ref's buffer");
  const Array& updates = call.operands.back();
  Numbers::dispatch(updates.dtype, [&]<class T>(T) {
    with_combiner<T>(call.integer("combiner"), [&]<class Combiner>(Combiner) {
      Combine<T, Combiner> rule{nullptr, updates.as<T>()};
      if constexpr (std::is_same_v<typename Combiner::Accumulator, T>) {
        require(out.dtype == updates.dtype, "the buffers differ in dtype");
        run(call, s, steps_of(rule, s.width, apply_folding_runs), out, fresh);
      } else {
        Floats::dispatch(out.dtype, [&]<class Out>(Out) {
          auto round = [&](int64_t first, const double* sums, int64_t length) {
            round_sums(out.as<Out>() + first, sums, length, fresh);
          };
          run_in_workspace<double>(call, s, steps_of(rule, s.width, apply), round);
        });
      }
    });
  });
}

void scatter_arg(const Call& call) {
  Scatter s(call, operands(call, 2));
  const Array &updates = call.operands[1], &out = call.results[0];
  const int64_t batch = call.integer("batch"), count = s.indices.count();
  require(out.dtype == kDType<int32_t> && count <= INT32_MAX, "positions must fit int32");
  auto finish = [&](int64_t first, const uint64_t* ranks, int64_t length) {
    positions_of(out.as<int32_t>() + first, ranks, length, count / batch, batch > 1);
  };
  using Ranked = Floats::With<int32_t, uint32_t, int16_t, uint16_t, int8_t, uint8_t>;
  Steps steps = Ranked::dispatch(updates.dtype, [&]<class T>(T) {
    Rank<T> rule{nullptr, updates.as<T>(), call.integer("combiner") ? UINT32_MAX : 0};
    return steps_of(rule, s.width, apply_ranks);
  });
  run_in_workspace<uint64_t>(call, s, steps, finish);
}

void gather_rows(const Call& call) {
  const Array &ref = operands(call, 2)[0], &out = call.results[0];
  Scatter s(call, std::array{ref, call.operands[1], out});
  require(out.dtype == ref.dtype, "the buffers differ in dtype");
  Floats::dispatch(out.dtype,
                   [&]<class T>(T) { gather(s, GatherRows<T>{out.as<T>(), ref.as<T>()}, out); });
}

void count_ties(const Call& call) {
  Scatter s(call, operands_of_one_dtype(call, 3));
  require(call.results[0].dtype == kDType<int32_t>, "ties are counted in int32");
  run(call, s, counting_steps(call, s.width), call.results[0], /*fresh=*/true);
}

// The operands are (cotangent, [ref], result, indices, updates). Shares overwrite the counts.
void share_ties(const Call& call) {
  bool with_ref = call.operands.size() == 5;
  Scatter s(call, operands_of_one_dtype(call, with_ref ? 5 : 4));
  const Array& out = call.results[0];
  require(out.dtype == kDType<float> && call.operands[0].dtype == out.dtype,
          "shares must be float32");
  Steps steps = counting_steps(call, s.width);
  steps.finish = [&](Range elements) {
    auto first = [&](const Array& array) { return array.as<float>() + elements.begin; };
    divide_among_ties(first(out), first(call.operands[0]),
                      with_ref ? first(call.operands[1]) : nullptr, first(call.operands.end()[-3]),
                      elements.size());
  };
  run(call, s, steps, out, /*fresh=*/true);
}

void gather_ties(const Call& call) {
  Scatter s(call, operands_of_one_dtype(call, 4));
  const Array &updates = call.operands[3], &out = call.results[0];
  require(out.size == updates.size && out.dtype == updates.dtype, "the result is not like updates");
  Floats::dispatch(out.dtype, [&]<class T>(T) {
    const T *share = call.operands[0].as<T>(), *result = call.operands[1].as<T>();
    gather(s, GatherTies<T>{out.as<T>(), share, result, updates.as<T>()}, out);
  });
}

}  // namespace jax_ops
