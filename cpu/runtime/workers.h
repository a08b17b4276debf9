// Runs a plan's tasks on XLA's thread pool.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "runtime/call.h"

namespace jax_ops {

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  Range within(Range other) const {
    return {std::clamp(begin, other.begin, other.end), std::clamp(end, other.begin, other.end)};
  }
};

// One taker's run of the items, as `tiling.plan.share` deals them.
inline Range share(int64_t items, int64_t takers, int64_t taker) {
  int64_t each = items / takers, extra = items % takers;
  int64_t begin = taker * each + std::min(taker, extra);
  return {begin, begin + each + (taker < extra)};
}

class Workers {
 public:
  // As many as the plan has cores, if the pool has the threads.
  explicit Workers(const Call& call);

  int64_t count() const { return count_; }

  // Calls work(task, worker) for each task, and returns when all are done. Which worker takes a
  // task varies, so it may pick scratch memory and nothing else. `work` must not throw.
  void run(int64_t tasks, const std::function<void(int64_t task, int64_t worker)>& work) const;

 private:
  const Call& call_;
  int64_t count_;
};

}  // namespace jax_ops
