// What the planner knows of a `Weights`: where its tensors lie, and which values of a graph only show them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "weft/ops/view.hpp"
#include "weft/passes/constants.hpp"

namespace weft::detail {

/// A plan reads such constants where they are. Only what it has to derive from them takes more memory.
struct SharedWeights {
  struct Home {
    Dims strides;
    /// The piece of device memory that holds it, alone or with others. Without one it is copied like any constant.
    int stack = none;
    std::int64_t offset = 0;   ///< In bytes.
    bool is_borrowed = false;  ///< It is the caller's memory, which may change before any run.
  };

  std::map<ValueId, Home> homes;  ///< Of all constant inputs.
  Dims stack_bytes = {};
  bool is_updatable = false;  ///< If so, no rewrite may depend on their values.
  bool has_borrowed = false;
};

/// `ir` with these constants, if there are any.
inline Ir with_weights(Ir ir, std::shared_ptr<const SharedWeights> weights) {
  if (!weights) return ir;
  for (const auto& [id, home] : weights->homes) {
    ir[id].strides = home.strides;
    ir[id].order = order_of(ir[id].dims, home.strides);
    ir[id].is_constant = true;
  }
  ir.weights = std::move(weights);
  return ir;
}

/// Where the result of a view lies within its source.
struct ViewLayout {
  Dims strides;
  std::int64_t start = 0;  ///< In elements.
};

/// For a view of one operand, which has `strides`. Nothing if it takes a copy.
inline std::optional<ViewLayout> view_layout(const Ir& ir, const Node& view, Dims strides) {
  const Dims& from = ir[view.inputs[0]].dims;
  const Dims& to = ir[view.outputs[0]].dims;
  if (const auto* transpose = view.op.as<Transpose>()) return ViewLayout{select(strides, transpose->permutation)};
  if (view.op.as<Broadcast>() != nullptr) return ViewLayout{broadcast_strides(from, strides, rank(to))};
  if (const auto* slice = view.op.as<Slice>()) {
    const std::int64_t start = slice->start * strides[slice->axis];
    strides[slice->axis] *= slice->step;
    return ViewLayout{std::move(strides), start};
  }
  std::optional<Dims> reshaped = reshaped_strides(from, strides, to);
  return reshaped ? std::optional(ViewLayout{*std::move(reshaped)}) : std::nullopt;
}

/// The reverse: the strides at which a view's operands lie within a result that has `strides`, if there are any.
inline std::optional<Dims> operand_strides(const Ir& ir, const Node& view, const Dims& strides) {
  if (view.op.as<Slice>() != nullptr || view.op.as<Broadcast>() != nullptr) return std::nullopt;
  if (view.op.as<Reshape>() != nullptr)
    return reshaped_strides(ir[view.outputs[0]].dims, strides, ir[view.inputs[0]].dims);
  Dims moved = strides;
  if (const auto* transpose = view.op.as<Transpose>()) {
    for (int axis = 0; axis < rank(strides); ++axis) moved[transpose->permutation[axis]] = strides[axis];
  }
  return moved;
}

/// The constants that are in a stack already: its weights, and views of them.
class Residents {
 public:
  struct Resident {
    ValueId weight;  ///< The input in which it starts.
    SharedWeights::Home home;
  };

  explicit Residents(const Ir& ir) : ir_(ir) {
    if (!ir.weights) return;
    for (const auto& [id, home] : ir.weights->homes) {
      if (home.stack != none) all_.emplace(id, Resident{id, home});
    }
    for (const Node& node : ir.nodes) {
      if (node.op.role() == Role::view && is_constant(ir, node) && ir[node.outputs[0]].elements() > 0) consider(node);
    }
  }

  const std::unordered_map<ValueId, Resident>& all() const { return all_; }

  /// Null if `id` is none.
  const SharedWeights::Home* find(ValueId id) const {
    const auto found = all_.find(id);
    return found != all_.end() ? &found->second.home : nullptr;
  }

  /// Whether `next` goes on from the resident `first`, at `position` along `axis`.
  bool continues(ValueId first, ValueId next, int axis, std::int64_t position) const {
    const SharedWeights::Home& start = *find(first);
    const SharedWeights::Home* home = find(next);
    return home != nullptr && home->stack == start.stack &&
           same_strides(ir_[next].dims, home->strides, start.strides) &&
           home->offset == start.offset + position * start.strides[axis] * element_bytes(ir_[first].type);
  }

 private:
  void consider(const Node& view) {
    const auto source = all_.find(view.inputs[0]);
    if (source == all_.end()) return;
    Resident result = source->second;
    if (const auto* concat = view.op.as<Concat>()) {
      std::int64_t position = 0;
      for (const ValueId id : view.inputs) {
        if (!continues(view.inputs[0], id, concat->axis, position)) return;
        position += ir_[id].dims[concat->axis];
      }
    } else if (std::optional<ViewLayout> layout = view_layout(ir_, view, result.home.strides)) {
      result.home.strides = std::move(layout->strides);
      result.home.offset += layout->start * element_bytes(ir_[view.inputs[0]].type);
    } else {
      return;
    }
    all_.emplace(view.outputs[0], std::move(result));
  }

  const Ir& ir_;
  std::unordered_map<ValueId, Resident> all_;
};

}  // namespace weft::detail
