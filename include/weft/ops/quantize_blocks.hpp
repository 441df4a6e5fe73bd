// Blocks of elements that share a scale. A `block` has a size for each axis, and the last one of an axis may be
// partial.
#pragma once

#include <cstdint>

#include "weft/ops/view.hpp"

namespace weft::detail {

/// `block` is for the last axes of `x`.
inline void check_block(const Operands& in, const Value& x, const Dims& block) {
  in.require(rank(block) <= x.rank(), "the block ", block, " has more axes than ", x.name);
  const Dims sizes = with_rank(block, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    in.require(sizes[axis] > 0 && sizes[axis] <= max_elements, "the block ", block, " is empty or too large");
    in.require(sizes[axis] == 1 || !x.is_ranged(axis), "axis ", axis, " is ranged, so a block has size 1 along it");
  }
}

inline Dims block_counts(Dims dims, const Dims& block) {
  const Dims sizes = with_rank(block, rank(dims));
  for (int axis = 0; axis < rank(dims); ++axis) dims[axis] = ceil_div(dims[axis], sizes[axis]);
  return dims;
}

/// `dims` as the axes before `axis`, then `count` runs of `length` along it, then the axes after it.
inline Dims in_runs(const Dims& dims, int axis, std::int64_t count, std::int64_t length) {
  return {element_count({dims.begin(), dims.begin() + axis}), count, length,
          element_count({dims.begin() + axis + 1, dims.end()})};
}

/// A parameter with an entry for each `block` along `axis`, as one for each `finer`, of an axis of `size`.
/// One that is left out, or is the same all along the axis, stays as it is.
inline ValueId emit_refined(Emitter& e, ValueId id, int axis, std::int64_t block, std::int64_t finer,
                            std::int64_t size) {
  if (id == none || e[id].rank() == 0 || e[id].dims[axis] == 1 || block == finer) return id;
  Dims dims = e[id].dims;
  const ValueId entries = emit_reshape(e, id, in_runs(dims, axis, dims[axis], 1));
  const ValueId runs = e.add(Broadcast{in_runs(dims, axis, dims[axis], block / finer)}, {entries});
  dims[axis] *= block / finer;
  const ValueId repeated = emit_reshape(e, runs, dims);
  const std::int64_t count = ceil_div(size, finer);
  return dims[axis] == count ? repeated : e.add(Slice{axis, 0, count}, {repeated});
}

/// A shape for a tensor in which the parameters of its blocks broadcast. An axis is split in two if its blocks are
/// whole and the rank allows. Along the others a parameter is repeated.
class BlockSplit {
 public:
  BlockSplit(const Dims& dims, const Dims& block) : whole_(dims), block_(with_rank(block, rank(dims))) {
    for (int axis = 0; axis < rank(dims); ++axis) {
      const bool divides = block_[axis] > 1 && dims[axis] > block_[axis] && dims[axis] % block_[axis] == 0;
      if (divides && rank(dims) + std::ssize(split_) < max_rank) split_.push_back(axis);
    }
  }

  Dims dims() const {
    Dims dims = whole_;
    for (auto axis = split_.rbegin(); axis != split_.rend(); ++axis) {
      dims[*axis] /= block_[*axis];
      dims.insert(dims.begin() + *axis + 1, block_[*axis]);
    }
    return dims;
  }

  /// `id` has the tensor's rank, or one element.
  ValueId emit_parameter(Emitter& e, ValueId id) const {
    if (id == none || e[id].elements() == 1) return emit_reshape(e, id, {});
    for (int axis = 0; axis < rank(whole_); ++axis) {
      if (!contains(split_, axis)) id = emit_refined(e, id, axis, block_[axis], 1, whole_[axis]);
    }
    Dims dims = e[id].dims;
    for (auto axis = split_.rbegin(); axis != split_.rend(); ++axis) dims.insert(dims.begin() + *axis + 1, 1);
    return emit_reshape(e, id, dims);
  }

 private:
  Dims whole_;
  Dims block_;
  Axes split_;
};

}  // namespace weft::detail
