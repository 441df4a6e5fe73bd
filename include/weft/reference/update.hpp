// In-place updates, as functions from the old elements to the new.
#pragma once

#include <utility>

#include "weft/ops/update.hpp"
#include "weft/reference/pointwise.hpp"

namespace weft::detail::cpu {

inline Arrays evaluate(const Accumulate& /*op*/, const Call& call) {
  return evaluate(Pointwise{PointwiseMode::add}, call);
}

inline Arrays evaluate(const CacheWrite& op, const Call& call) {
  const Value& cache = call.result();
  const Dims& dims = call.dims(CacheWrite::values);
  const Dims strides = dense_strides(cache.dims);
  const Array values = converted(call.unconverted(CacheWrite::values), cache.type);
  const Integers& positions = call.unconverted(CacheWrite::position).integers;
  const Integers entries = indices_along(0, dims);
  const Integers rows = indices_along(op.axis, dims);

  Array next = call.unconverted(CacheWrite::cache);
  next.untouched.assign(cache.elements(), true);
  for_each_offset(dims, strides, [&](Index index, Index offset) {
    const Index position = positions[positions.size() == 1 ? 0 : entries[index]];
    if (position < -rows[index] || position >= cache.dims[op.axis] - rows[index]) return;
    const Index target = offset + position * strides[op.axis];
    if (is_float(cache.type)) {
      next.reals[target] = values.reals[index];
    } else {
      next.integers[target] = values.integers[index];
    }
    next.untouched[target] = false;
  });
  return results(std::move(next));
}

}  // namespace weft::detail::cpu
