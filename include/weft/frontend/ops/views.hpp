// Reshapes, transposes, slices and concatenation.
#pragma once

#include <string>
#include <vector>

#include "weft/frontend/ops/pointwise.hpp"

namespace weft::frontend {

/// A view that has no type keeps its data's, whatever the graph's.
inline void yield_view(Call& call, const Tensor& y, const Dims& strides) {
  if (TensorRecord& result = call.record("Y"); result.type == Type::NOT_SET) result.type = call.record("x").type;
  call.yield("Y", y, strides);
}

/// The sizes and strides of the runs of elements in memory, from the innermost on. Axes without a gap make one run.
inline Dims runs_of(const Dims& dims, const Dims& strides) {
  require(dims.size() == strides.size(), Code::ATTRIBUTE_NOT_SET, "the dims ", dims, " need a stride each");
  const Axes order = detail::order_of(dims, strides);
  Dims runs;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (dims[*axis] == 1) continue;
    if (!runs.empty() && runs.end()[-2] * runs.back() == strides[*axis]) {
      runs.end()[-2] *= dims[*axis];
    } else {
      runs.insert(runs.end(), {dims[*axis], strides[*axis]});
    }
  }
  return runs;
}

/// `VIEW_ONLY` keeps the order of the elements in memory, and `LOGICAL` their row-major order.
inline void lower_reshape(Call& call) {
  using enum fe::ReshapeMode_t;
  Graph& g = call.g;
  const Tensor x = call.tensor("x");
  const Dims dims = requested_dims(call, "Y");
  const Dims strides = requested_strides(call, "Y");
  if (call.integer("mode", VIEW_ONLY) == LOGICAL) return yield_view(call, g.reshape(x, dims), strides);
  const Dims& old_strides = call.record("x").strides;
  require_support(runs_of(dims, strides) == runs_of(x.dims(), old_strides), "a VIEW_ONLY reshape to ", dims,
                  " with the strides ", strides, " must have the elements of ", x.dims(), " with ", old_strides);
  const Axes order = detail::order_of(dims, strides);
  const Tensor stored = permuted(g, x, detail::order_of(x.dims(), old_strides));
  yield_view(call, permuted(g, g.reshape(stored, detail::select(dims, order)), inverse_of(order)), strides);
}

inline void lower_transpose(Call& call) {
  const Dims given = call.integers("permutation");
  const Axes order(given.begin(), given.end());
  const Tensor y = call.g.transpose(call.tensor("x"), order);
  require(std::ranges::all_of(order, [](int axis) { return axis >= 0; }), Code::INVALID_VALUE,
          "the permutation has a negative axis");
  yield_view(call, y, detail::select(call.record("x").strides, order));
}

inline void lower_slice(Call& call) {
  Tensor y = call.tensor("x");
  const Dims bounds = call.integers("bounds");
  Dims steps = call.integers("steps");
  require(std::ssize(bounds) == 2 * y.rank(), Code::ATTRIBUTE_NOT_SET, "each axis needs a slice");
  require(std::ssize(steps) <= y.rank(), Code::INVALID_VALUE, "there are more strides than axes");
  steps.resize(y.rank(), 1);
  Dims strides = call.record("x").strides;
  for (int axis = 0; axis < y.rank(); ++axis) {
    y = call.g.slice(y, axis, bounds[2 * axis], bounds[2 * axis + 1], {.step = steps[axis]});
    strides[axis] *= steps[axis];
  }
  yield_view(call, y, strides);
}

inline void lower_concatenate(Call& call) {
  std::vector<Tensor> parts = {call.tensor("0")};
  while (call.has(std::to_string(parts.size()))) parts.push_back(call.tensor(std::to_string(parts.size())));
  call.accept("in_place_index");  // it only allows a copy to be saved, which the planner does for any part
  call.yield_like("Y", call.g.concat(parts, call.axis("axis", parts.front().rank())), "0");
}

}  // namespace weft::frontend
