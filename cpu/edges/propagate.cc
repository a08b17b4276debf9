// Message passing: combines weight * source[sender] into each receiver, and never stores a message.
#include "edges/merge_path.h"

namespace jax_ops {
namespace {

template <class T, class Combiner, class AnyKeys>
class Messages {
  using H = Held<T>;

 public:
  explicit Messages(const Graph& graph)
      : source_(graph.data<T>(kSource)),
        weights_(graph, kWeights),
        keys_(graph),
        width_(graph.width),
        features_(graph.width / graph.heads) {}

  // A run adds up in the L1 cache, not in registers, so no branch depends on where it ends.
  void operator()(const Batch& batch, Range columns, H* held) const {
    const Messages self = *this;  // Stores to `held` can't change a local copy.
    // Heads of a single feature fill vectors together, each lane with its own weight.
    const bool each = features_ == 1;
    const int64_t first_head = columns.begin / features_;
    const int ahead = edges_ahead(columns.size() * sizeof(T));
    for (int i = 0, count = batch.count; i < count; ++i) {
      const Ends ends(batch, i, self.width_), later(batch, i + ahead, self.width_);
      H* run = held + batch.run_of[i] * columns.size();
      prefetch(self.weights_.at(later.edge, first_head));
      self.keys_.prefetch_scales(later, first_head);
      self.prefetch_row(later, columns.end - 1);
      for (int64_t start = columns.begin, head = first_head; start < columns.end; ++head) {
        int64_t stop = each ? columns.end : std::min(columns.end, (head + 1) * self.features_);
        for_vectors<kLanes<H>>(stop - start, [&](auto n, int64_t offset) JAX_OPS_INLINE {
          int64_t column = start + offset;
          self.prefetch_row(later, column);
          auto message = self.template read<n>(ends, column, each ? column : head, each);
          H* to = run + (column - columns.begin);
          store<n>(to, Combiner::step(load<n>(to), message));
        });
        start = stop;
      }
    }
  }

 private:
  static constexpr bool kKeyed = !std::is_same_v<AnyKeys, NoKeys>;

  template <int n>
  JAX_OPS_INLINE auto read(const Ends& ends, int64_t column, int64_t head, bool each) const {
    auto message = splat<Vec<H, n>>(H{1});
    if (!kKeyed || source_) message = load_as<H, n>(source_ + ends.source + column);
    if constexpr (std::is_floating_point_v<H>) {
      message *= load_per_head<n>(weights_.at(ends.edge, head), each);
    }
    return keys_.template where_tied<n>(message, ends, column, head, each);
  }

  JAX_OPS_INLINE void prefetch_row(const Ends& ends, int64_t column) const {
    if (!kKeyed || source_) prefetch(source_ + ends.source + column);
    keys_.prefetch_row(ends, column);
  }

  const T* source_;
  PerHead<H> weights_;
  AnyKeys keys_;
  int64_t width_, features_;
};

template <class T, class Combiner>
Fold<Held<T>> fold_of(const Graph& graph) {
  if constexpr (std::is_floating_point_v<T> && std::is_same_v<Combiner, Sum<T>>) {
    if (graph.has(kSourceKey)) return Messages<T, Combiner, Keys<T>>(graph);
  }
  return Messages<T, Combiner, NoKeys>(graph);
}

}  // namespace

// If there is a target, the result is its buffer, and the sums are added to it.
void propagate(const Call& call) {
  const Graph graph(call);
  const Array& out = call.results[0];
  const bool fresh = !graph.has(kTarget);
  require(out.size == checked_product(graph.rows, graph.width),
          "the result does not have the planned size");
  require(fresh || out.data == call.operands[0].data, "the result must be ref's buffer");
  if (fresh) prefer_huge_pages(out);

  using Sources = Types<float, Float16, BFloat16, double, int32_t, int64_t>;
  Sources::dispatch(graph.source_dtype(), [&]<class T>(T) {
    using H = Held<T>;
    with_combiner<H>(call.integer("combiner"), [&]<class Carrier>(Carrier) {
      constexpr bool kSumsFloats = std::is_same_v<Carrier, Sum<double>>;
      using Combiner = std::conditional_t<kSumsFloats, Sum<H>, Carrier>;
      require(fresh || kSumsFloats, "only floats are added to a ref");
      MergePath<Combiner, Carrier>(graph, {out, graph.width, fresh})
          .run(fold_of<T, Combiner>(graph));
    });
  });
}

}  // namespace jax_ops
