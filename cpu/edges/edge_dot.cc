// For each edge and head, the dot product of the two rows that the edge joins. Edges are taken in
// the order of their receivers, so that only the senders' rows miss the cache.
#include "edges/graph.h"

namespace jax_ops {
namespace {

template <class V>
JAX_OPS_INLINE inline auto sum_of_lanes(V vector) {
  if constexpr (sizeof(vector[0]) == sizeof(float)) {
    return add_lanes(vector);
  } else {
    double sum = 0;
    for (size_t lane = 0; lane < sizeof(V) / sizeof(double); ++lane) sum += vector[lane];
    return sum;
  }
}

template <class T, class AnyKeys>
class Dots {
  using H = Held<T>;

 public:
  Dots(const Graph& graph, H* out)
      : target_(graph.data<T>(kTarget)),
        source_(graph.data<T>(kSource)),
        keys_(graph),
        out_(out),
        width_(graph.width),
        heads_(graph.heads) {}

  void operator()(const Batch& batch) const {
    const Dots self = *this;  // Stores to the result can't change a local copy.
    const int64_t features = width_ / heads_;
    const int ahead = edges_ahead(width_ * sizeof(T));
    for (int i = 0, count = batch.count; i < count; ++i) {
      const Ends ends(batch, i, self.width_), later(batch, i + ahead, self.width_);
      H* dots = self.out_ + ends.edge * self.heads_;
      prefetch(self.out_ + later.edge * self.heads_);
      self.keys_.prefetch_scales(later, 0);
      prefetch(self.source_ + later.source + self.width_ - 1);
      if (features == 1) {  // There is nothing to sum, so the heads fill vectors together.
        for_vectors<kLanes<H>>(self.heads_, [&](auto n, int64_t head) JAX_OPS_INLINE {
          store<n>(dots + head, self.template products<n>(ends, later, head, head, true));
        });
        continue;
      }
      for (int64_t head = 0; head < self.heads_; ++head) {
        dots[head] = self.dot(ends, later, {head * features, (head + 1) * features}, head);
      }
    }
  }

 private:
  template <int n>
  JAX_OPS_INLINE auto products(const Ends& ends, const Ends& later, int64_t column, int64_t head,
                               bool each) const {
    prefetch(source_ + later.source + column);
    prefetch(target_ + later.target + column);
    keys_.prefetch_row(later, column);
    auto product = load_as<H, n>(target_ + ends.target + column) *
                   load_as<H, n>(source_ + ends.source + column);
    return keys_.template where_tied<n>(product, ends, column, head, each);
  }

  // A long row is summed in pieces, so that its length costs no accuracy.
  JAX_OPS_INLINE H dot(const Ends& ends, const Ends& later, Range columns, int64_t head) const {
    constexpr int64_t kPiece = Batch::kMost * kLanes<H>;
    double total = 0;
    for (int64_t start = columns.begin; start < columns.end; start += kPiece) {
      const int64_t length = std::min(kPiece, columns.end - start);
      Vec<H> sums{};
      for_vectors<kLanes<H>>(length, [&](auto n, int64_t offset) JAX_OPS_INLINE {
        auto terms = products<n>(ends, later, start + offset, head, false);
        if constexpr (n == kLanes<H>) {
          sums += terms;
        } else {
          total += sum_of_lanes(terms);
        }
      });
      if (length >= kLanes<H>) total += sum_of_lanes(sums);
    }
    return total;
  }

  const T *target_, *source_;
  AnyKeys keys_;
  H* out_;
  int64_t width_, heads_;
};

template <class T>
std::function<void(const Batch&)> dots_of(const Graph& graph, Held<T>* out) {
  if constexpr (!kIs16BitFloat<T>) {
    if (graph.has(kSourceKey)) return Dots<T, Keys<T>>(graph, out);
  }
  return Dots<T, NoKeys>(graph, out);
}

}  // namespace

void edge_dot(const Call& call) {
  const Graph graph(call);
  const Array& out = call.results[0];
  const SortedEdges& edges = graph.edges;
  require(graph.has(kTarget) && graph.has(kSource), "a buffer is missing");
  require(graph.tiling.shape[0] == edges.count() && graph.tiling.grid[1] == 1,
          "a tile must hold whole edges");
  require(out.size == checked_product(edges.count(), graph.heads),
          "the result does not have the planned size");
  prefer_huge_pages(out);

  Types<float, Float16, BFloat16, double>::dispatch(graph.source_dtype(), [&]<class T>(T) {
    using H = Held<T>;
    require(out.dtype == kDType<H>, "the buffers differ in dtype");
    const auto dots = dots_of<T>(graph, out.as<H>());
    graph.workers.run(graph.tiling.tiles(), [&](int64_t tile, int64_t) {
      Range entries = along(graph.tiling.box(tile), 0);
      edges.for_batches(entries.within({0, edges.kept()}), graph.chain, dots);
      Range dropped = entries.within({edges.kept(), edges.count()});
      for (int64_t i = dropped.begin; i < dropped.end; ++i) {
        std::fill_n(out.as<H>() + edges[i].edge * graph.heads, graph.heads, 0);
      }
    });
  });
}

}  // namespace jax_ops
