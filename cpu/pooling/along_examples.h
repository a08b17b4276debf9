// Pools with the examples in the lanes: for short rows, and fewer channels than lanes.
//
// A few examples are transposed into the cache, where they are the channels of one. So every lane
// has work however small the volume is, and however its windows lie.
#pragma once

#include "pooling/along_channels.h"

namespace jax_ops {

// Rows of an array, one for each example. Nothing from `end` on may be touched.
template <class T>
struct ExampleRows {
  T *first, *end;
  int64_t pitch, count, length;

  // Calls in_blocks(row, lane, element) for squares, or one_by_one(address, lane, element), or
  // contiguous(address, lane) for a vector of rows of length 1. Lanes past the last row repeat it.
  template <class W, class InBlocks, class OneByOne, class Contiguous>
  JAX_OPS_INLINE void cover(InBlocks in_blocks, OneByOne one_by_one, Contiguous contiguous) const {
    constexpr int N = kLanes<W>, B = kBlockLanes<W>;
    for (int64_t lane = 0; lane < count; lane += N) {
      T* rows[N];
      for (int i = 0; i < N; ++i) rows[i] = first + std::min(lane + i, count - 1) * pitch;
      if (pitch == 1 && lane + N <= count) {
        contiguous(rows[0], lane);
      } else if (length >= B || (length == pitch && lane + N <= count && end - rows[N - 1] >= B)) {
        for (int64_t next = 0; next < length; next += B) {
          int64_t at = std::min(next, std::max<int64_t>(0, length - B));
          in_blocks([&](int i) JAX_OPS_INLINE { return rows[i] + at; }, lane, at);
        }
      } else {
#pragma GCC unroll 1
        for (int64_t i = 0; i < N * length; ++i)
          one_by_one(rows[i % N] + i / N, lane + i % N, i / N);
      }
    }
  }
};

// Element j of row i goes to lanes[j * width + i]. A few more elements may be written.
template <class W, class T>
[[gnu::noinline]] void to_lanes(ExampleRows<const T> rows, W* lanes, int64_t width) {
  constexpr int N = kLanes<W>, B = kBlockLanes<W>;
  // The next examples follow these, so a square fetches as much of them as it reads.
  const bool is_dense = rows.length == rows.pitch;
  const int64_t ahead = std::max<int64_t>(4096, N * rows.pitch * sizeof(T));
  rows.template cover<W>(
      [&](auto row, int64_t lane, int64_t at) JAX_OPS_INLINE {
        for (size_t i = 0; is_dense && i < N * B; i += kCacheLine / sizeof(T)) {
          prefetch(row(0), ahead + (at * (N - 1) + i) * sizeof(T));
        }
        Columns<W> columns = load_columns<W>(row);
        unroll<B>([&](auto j)
                      JAX_OPS_INLINE { store<N>(lanes + (at + j) * width + lane, columns[j]); });
      },
      [&](const T* from, int64_t lane, int64_t at) {
        lanes[at * width + lane] = load_wide<W, 1>(from)[0];
      },
      [&](const T* from, int64_t lane) { store<N>(lanes + lane, load_wide<W>(from)); });
}

template <class W, class T>
[[gnu::noinline]] void from_lanes(const W* lanes, int64_t width, ExampleRows<T> rows) {
  constexpr int N = kLanes<W>, B = kBlockLanes<W>;
  rows.template cover<W>(
      [&](auto row, int64_t lane, int64_t at) JAX_OPS_INLINE {
        Columns<W> columns;
        unroll<B>([&](auto j)
                      JAX_OPS_INLINE { columns[j] = load<N>(lanes + (at + j) * width + lane); });
        store_columns<W>(row, columns);
      },
      [&](T* to, int64_t lane, int64_t at) {
        store_wide<W, 1>(to, load<1>(lanes + at * width + lane));
      },
      [&](T* to, int64_t lane) { store_wide<W>(to, load<N>(lanes + lane)); });
}

template <class Fold, class T>
class AlongExamples {
  using W = typename Fold::Value;
  using Index = IndexFor<W>;
  static constexpr int N = kLanes<W>, kMostLanes = 16 * N;
  static constexpr int kCapacity = (128 << 10) / sizeof(W), kInL1 = kCapacity / 5;
  static constexpr int kSlack = kBlockLanes<W> * kMostLanes;
  static constexpr int kResults = 1 + Fold::kHasIndex;

 public:
  // The volume is cut into slabs along its first axis, so that each is contiguous.
  AlongExamples(const Job<Fold, T>& job, const Box& box) : job_(job), box_(box) {
    while (axis_ < kWidth && job.window(axis_).inputs * job.window(axis_).outputs == 1) ++axis_;
    for (int axis = axis_ + 1; axis <= kWidth; ++axis) {
      read_ *= job.window(axis).inputs, written_ *= job.window(axis).outputs;
      is_contiguous_ &= box.extent[axis] == job.window(axis).outputs;
    }
    // The lanes for four vectors share the work of finding a window, if the slabs stay thick.
    thickness_ = thickness_for(4 * N);
    if (thickness_ < std::min<int64_t>(8, box.extent[axis_])) thickness_ = thickness_for(N);
  }

  bool suits() const { return is_contiguous_ && thickness_ && 2 * box_.extent[kBatch] > N; }

  [[gnu::noinline]] void run() const {
    for (auto [begin, end] = along(box_, axis_); begin < end; begin += thickness_) {
      pool_slab({begin, std::min(begin + thickness_, end)});
    }
  }

 private:
  // Returns how many outputs along that axis fit the scratch with their inputs, for some lanes.
  int64_t thickness_for(int lanes) const {
    const Window& window = job_.window(axis_);
    const int64_t room = kCapacity / lanes;
    double read = 1.0 * window.inputs * read_, written = 1.0 * window.outputs * written_ * kResults;
    if (read + written <= room) return window.outputs;
    int64_t for_inputs =
        std::clamp<int64_t>(room * read / (read + written), room / 8, room * 7 / 8);
    return std::min(window.outputs_within(for_inputs / read_),
                    (room - for_inputs) / written_ / kResults);
  }

  void pool_slab(Range outputs) const {
    const Range inputs = job_.window(axis_).under(outputs), examples = along(box_, kBatch);
    const int64_t x_length = inputs.size() * read_, y_length = outputs.size() * written_;
    const int64_t x_pitch = job_.volume() * job_.channels, y_pitch = job_.output_offset(1, 0, 0, 0);
    const int64_t length = x_length + kResults * y_length;
    int64_t vectors = std::max(kInL1 / N / length, std::min<int64_t>(4, kCapacity / N / length));
    vectors = std::min({vectors, ceil_div(examples.size(), N), int64_t{kMostLanes / N}});
    const int64_t width =
        N * (vectors < examples.size() / N ? std::bit_floor<uint64_t>(vectors) : vectors);

    // Vectors are moved as bytes, so the indices may lie among the values.
    alignas(kCacheLine) W x[kCapacity + 3 * kSlack];
    W* y = x + x_length * width + kSlack;
    Index* argmax = reinterpret_cast<Index*>(y + y_length * width + kSlack);
    Job<Fold, W> staged{job_, x, y, y};
    staged.channels *= width;
    staged.x_origin = inputs.begin * read_ * width,
    staged.y_origin = outputs.begin * written_ * width;
    if constexpr (sizeof(Index) == 4) staged.argmax32 = argmax;
    if constexpr (sizeof(Index) == 8) staged.argmax64 = argmax;
    Box box = box_;
    box.origin[kBatch] = 0, box.extent[kBatch] = 1, box.extent[kChannel] = staged.channels;
    box.origin[axis_] = outputs.begin, box.extent[axis_] = outputs.size();

    for (int64_t b = examples.begin; b < examples.end; b += width) {
      int64_t count = std::min(width, examples.end - b);
      if (count <= width - N) std::fill_n(x, x_length * width, 0);  // For the idle lanes.
      const T* first = job_.x + b * x_pitch + inputs.begin * read_;
      to_lanes<W, T>({first, job_.x_end, x_pitch, count, x_length}, x, width);
      AlongChannels<Fold, W>::run(staged, box);
      auto rows_of = [&]<class Out>(Out* result) -> ExampleRows<Out> {
        return {result + b * y_pitch + outputs.begin * written_, result + examples.end * y_pitch,
                y_pitch, count, y_length};
      };
      from_lanes(y, width, rows_of(job_.y));
      if constexpr (Fold::kHasIndex) {
        job_.argmax32 ? from_lanes(argmax, width, rows_of(job_.argmax32))
                      : from_lanes(argmax, width, rows_of(job_.argmax64));
      }
    }
  }

  const Job<Fold, T>& job_;
  const Box& box_;
  int axis_ = kDepth;
  int64_t read_ = job_.channels, written_ = job_.channels;  // For each position along that axis.
  int64_t thickness_;
  bool is_contiguous_ = true;
};

}  // namespace jax_ops
