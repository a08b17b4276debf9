// The batch of two operands, values and argmax. Under `vmap`, several examples may share either.
#pragma once

#include "runtime/tiling.h"

namespace jax_ops {

// An operand's batch axis of length 1 stands for every example along that axis.
class Examples {
 public:
  struct Pair {
    int64_t values, argmax;
  };

  Examples(const Call& call, int64_t batch) {
    Sizes values(call.list("values_batch")), argmax(call.list("argmax_batch"));
    require(values.rank() == argmax.rank(), "the operands' batches differ in rank");
    shape_ = values;
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (values[axis] == 1) shape_[axis] = argmax[axis];
      require(argmax[axis] == 1 || argmax[axis] == shape_[axis], "the batches don't broadcast");
    }
    require(shape_.product() == batch, "the operands do not have the planned batch");
    count_ = {values.product(), argmax.product()};
    values_strides_ = values.strides(), argmax_strides_ = argmax.strides();
    is_shared_ = values != argmax;
  }

  // Returns how many examples each operand holds.
  Pair count() const { return count_; }

  // Returns which of its own examples each operand has for one of the result's.
  Pair operator[](int64_t example) const {
    if (!is_shared_) return {example, example};
    Pair own{0, 0};
    for (int axis = shape_.rank() - 1; axis >= 0; example /= shape_[axis--]) {
      own.values += example % shape_[axis] * values_strides_[axis];
      own.argmax += example % shape_[axis] * argmax_strides_[axis];
    }
    return own;
  }

 private:
  Sizes shape_, values_strides_, argmax_strides_;
  Pair count_;
  bool is_shared_;
};

}  // namespace jax_ops
