// In-place updates, as functions from the old elements to the new.
#pragma once

#include <cstdint>
#include <utility>

#include "weft/ops/update.hpp"
#include "weft/reference/pointwise.hpp"

namespace weft::detail::cpu {

inline Arrays evaluate(const Accumulate& op, const Call& call) {
  if (!op.replaces) return evaluate(Pointwise{PointwiseMode::add}, call);
  if (is_float(call.compute())) return results(broadcast_to(call.elements(1), call.dims(1), call.dims(0)));
  return results(broadcast_to(call.elements<std::int64_t>(1), call.dims(1), call.dims(0)));
}

inline Arrays evaluate(const CacheWrite& op, const Call& call) {
  const Value& cache = call.result();
  const Dims& dims = call.dims(CacheWrite::values);
  const Dims strides = dense_strides(cache.dims);
  const Array values = converted(call.unconverted(CacheWrite::values), cache.type);
  const Integers& positions = call.unconverted(CacheWrite::position).integers;
  const Integers entries = indices_along(0, dims);
  const Integers rows = indices_along(op.axis, dims);

  const Index page_size = cache.dims[op.axis];
  const Index pages_per_entry = op.is_paged ? call.dims(CacheWrite::page_table)[1] : 1;
  const Integers* table = op.is_paged ? &call.unconverted(CacheWrite::page_table).integers : nullptr;

  Array next = call.unconverted(CacheWrite::cache);
  next.untouched.assign(cache.elements(), true);
  for_each_offset(dims, strides, [&](Index index, Index offset) {
    const Index position = positions[positions.size() == 1 ? 0 : entries[index]];
    if (position < -rows[index] || position >= pages_per_entry * page_size - rows[index]) return;
    const Index row = position + rows[index];
    Index target = offset + (row % page_size - rows[index]) * strides[op.axis];
    if (table != nullptr) {
      const Index page = (*table)[entries[index] * pages_per_entry + row / page_size];
      if (page < 0 || page >= cache.dims[0]) return;
      target += (page - entries[index]) * strides[0];
    }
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
