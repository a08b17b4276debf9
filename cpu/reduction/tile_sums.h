// Adds the squares or products in a tile to float64 sums, over every second axis.
#pragma once

#include <optional>

#include "reduction/matrix.h"
#include "runtime/cells.h"
#include "runtime/workers.h"
#include "simd/gather.h"

namespace jax_ops {

// A sum above kScale is kept at the scale 1 / kScale, one below 1 / kScale at the scale kScale.
template <class Real>
constexpr Real kScale = std::is_same_v<Real, double> ? 0x1p600 : 0x1p80;

// With none, squares are summed in float32, and in float64's range. With one, the values are
// multiplied by it and summed in float64.
using Float64Scale = std::optional<double>;

// Throws unless the squares of `x` can be summed so.
void require_summable(const Array& x, bool in_float64);

void add_row_squares(const Array& x, Float64Scale scale, const Matrix& matrix, double* sums);

class TileSums {
 public:
  TileSums(const Call& call, bool in_float64);

  // `sums` are those of the box's tile, and have `sum_strides`.
  void add_squares(const Array& x, Float64Scale scale, const Box& box, double* sums) const;
  void add_products(const Array& x, const Array& y, const Box& box, double* sums) const;

  // Calls visit(box) for one group's share of the tiles that add to the sums of a `kept` box.
  template <class Visit>
  void for_steps(const Box& sums, int64_t groups, int64_t group, Visit visit) const {
    for (auto [step, end] = even_part(reduced.tiles(), groups, group); step < end; ++step) {
      Box box = reduced.box(step);
      for (int axis = 0; axis < kept.rank(); ++axis) {
        box.origin[axis] += sums.origin[axis];
        box.extent[axis] *= sums.extent[axis];
      }
      visit(box);
    }
  }

  const Tiling tiling;
  const bool last_reduced;
  const Tiling kept, reduced;  // Each has length 1 along the other's axes.
  const Sizes sum_strides;

 private:
  template <class Terms>
  void add(const Terms& terms, const Box& box, double* sums) const;
  template <class Terms>
  void sum_run(const Terms terms, int64_t first, int cells, typename Terms::Real* sums) const;

  const Sizes strides_;

  // Planes too small to fill vectors are taken as cells.
  enum { kPlanes, kKeptCells, kReducedCells } method_ = kPlanes;
  Cells cells_;
  std::vector<int32_t> sum_of_;  // For each element of a run.
  int sums_per_cell_ = 0, padded_sums_ = 0;
  // These list the first term of every sum of a run, then every second term, and so on.
  Gather<float> floats_by_term_;
  Gather<double> doubles_by_term_;
};

}  // namespace jax_ops
