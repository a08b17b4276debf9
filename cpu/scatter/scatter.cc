// The scatter, and the position of its winners.
#include "scatter/ranks.h"
#include "scatter/runs.h"
#include "scatter/strategies.h"

namespace jax_ops {
namespace {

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

}  // namespace

void scatter(const Call& call) {
  bool fresh = call.operands.size() == 2;  // With no ref.
  Scatter s(call, operands(call, fresh ? 2 : 3));
  const Array& out = call.results[0];
  require(fresh || out.data == call.operands[0].data, "the result must be ref's buffer");
  const Array& updates = call.operands.back();
  Numbers::With<double>::dispatch(updates.dtype, [&]<class T>(T) {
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
          run_in_workspace<double>(call, s, steps_of(rule, s.width, apply_in_runs), round);
        });
      }
    });
  });
}

void scatter_arg(const Call& call) {
  Scatter s(call, operands(call, 2));
  const Array &updates = call.operands[1], &out = call.results[0];
  require(out.dtype == kDType<int32_t> && s.indices.count() <= INT32_MAX,
          "positions must fit int32");
  auto finish = [&](int64_t first, const uint64_t* ranks, int64_t length) {
    positions_of(out.as<int32_t>() + first, ranks, length, s.indices.example_updates(),
                 s.indices.examples() > 1);
  };
  using Ranked = Floats::With<int32_t, uint32_t, int16_t, uint16_t, int8_t, uint8_t>;
  Steps steps = Ranked::dispatch(updates.dtype, [&]<class T>(T) {
    Rank<T> rule{nullptr, updates.as<T>(), call.integer("combiner") ? UINT32_MAX : 0};
    return steps_of(rule, s.width, apply_ranks);
  });
  run_in_workspace<uint64_t>(call, s, steps, finish);
}

}  // namespace jax_ops
