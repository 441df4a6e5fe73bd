// A concatenation of views that lie side by side in one matrix, as keys and values do in their projection, is a view.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <unordered_set>
#include <utility>

#include "weft/core/sort.hpp"
#include "weft/ops/fused_matmul.hpp"

namespace weft::detail {

/// Where the elements of `id` lie in some value that is taken to be dense.
struct StridedView {
  ValueId id;
  Dims strides;
  std::int64_t offset;
};

/// The result of `node`, if that only shows the elements of `view` again.
inline std::optional<StridedView> view_through(const Ir& ir, const Node& node, const StridedView& view) {
  const Value& result = ir[node.outputs.front()];
  if (result.type != ir[view.id].type || result.rounds) return std::nullopt;
  StridedView next{node.outputs.front(), view.strides, view.offset};
  if (const auto* transpose = node.op.as<Transpose>()) {
    next.strides = select(view.strides, transpose->permutation);
  } else if (const auto* slice = node.op.as<Slice>(); slice != nullptr && slice->step == 1) {
    next.offset += slice->start * view.strides[slice->axis];
  } else if (node.op.as<Reshape>() != nullptr) {
    const std::optional<Dims> strides = reshaped_strides(ir[view.id].dims, view.strides, result.dims);
    if (!strides) return std::nullopt;
    next.strides = *strides;
  } else {
    return std::nullopt;
  }
  return next;
}

/// Views, each with the matrix that it shows.
using MatrixViews = std::map<ValueId, std::pair<ValueId, StridedView>>;

/// The result of a concatenation along `axis`, if each operand goes on where the one before ends.
inline std::optional<StridedView> joined_view(const Ir& ir, const Node& node, int axis, const MatrixViews& views) {
  for (const ValueId id : node.inputs) {
    if (!views.contains(id) || ir[id].elements() == 0 || views.at(id).first != views.at(node.inputs[0]).first)
      return std::nullopt;
  }
  if (node.inputs.size() < 2) return std::nullopt;
  StridedView whole = views.at(node.inputs[0]).second;
  whole.strides[axis] = (views.at(node.inputs[1]).second.offset - whole.offset) / ir[whole.id].dims[axis];
  whole.id = node.outputs.front();
  std::int64_t offset = whole.offset;
  for (const ValueId id : node.inputs) {
    const StridedView& part = views.at(id).second;
    if (part.offset != offset || !same_strides(ir[id].dims, part.strides, whole.strides)) return std::nullopt;
    offset += ir[id].dims[axis] * whole.strides[axis];
  }
  return whole;
}

/// Defines `view` as a run of the columns of `matrix`. Returns false if it is none.
inline bool emit_columns(Emitter& e, ValueId matrix, const StridedView& view) {
  const Dims dims = e[view.id].dims;
  const Dims whole = e[matrix].dims;
  const std::int64_t rows = element_count(whole) / whole.back();
  Dims run = whole;
  run.back() = element_count(dims) / rows;
  if (element_count(run) != element_count(dims) || view.offset + run.back() > whole.back()) return false;
  Axes order = axis_range(0, rank(dims));
  sort_by(order,
          [&](int axis) { return dims[axis] == 1 ? std::numeric_limits<std::int64_t>::min() : -view.strides[axis]; });
  const Dims ordered = select(dims, order);
  const std::optional<Dims> strides = reshaped_strides(run, dense_strides(whole), ordered);
  if (!strides || !same_strides(ordered, *strides, select(view.strides, order))) return false;
  Axes back = order;
  for (int axis = 0; axis < rank(dims); ++axis) back[order[axis]] = axis;
  const ValueId columns = e.add(Slice{-1, view.offset, view.offset + run.back()}, {matrix});
  e.define({view.id}, Transpose{back}, {emit_reshape(e, columns, ordered)});
  return true;
}

/// In the results of the nodes that `is_source` picks.
inline void join_neighbours(Ir& ir, bool (*is_source)(const Node&)) {
  const std::unordered_set<ValueId> updated = updated_values(ir);
  MatrixViews views;
  rewrite(ir, [&](Emitter& e) {
    const Node& node = e.node();
    const ValueId result = e.output();
    if (is_source(node) && !symbols_of(ir).is_ranged(ir[result].dim(-1))) {
      views.emplace(result, std::pair(result, StridedView{result, dense_strides(ir[result].dims), 0}));
      return false;
    }
    const auto source = node.op.role() == Role::view ? views.find(e.input(0)) : views.end();
    if (source == views.end()) return false;
    const ValueId matrix = source->second.first;
    if (const auto* concat = node.op.as<Concat>()) {
      if (must_round(ir[result]) || updated.contains(result) || ir[result].type != ir[matrix].type) return false;
      const std::optional<StridedView> whole = joined_view(ir, node, concat->axis, views);
      return whole && emit_columns(e, matrix, *whole);
    }
    if (std::optional<StridedView> next = view_through(ir, node, source->second.second))
      views.emplace(result, std::pair(matrix, *std::move(next)));
    return false;
  });
}

}  // namespace weft::detail
