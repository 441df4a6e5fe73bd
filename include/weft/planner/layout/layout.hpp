// Gives every value a place: a buffer, an offset and strides. Views then move no data, and where one has to, or a
// kernel needs another layout, a copy is added. A copy is a pointwise identity, so it can join a neighbour's step.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "weft/passes/shared_weights.hpp"
#include "weft/planner/layout/preference.hpp"

namespace weft::detail {

struct Place {
  ValueId buffer = none;  ///< The value that owns the memory: an input, an output, or a virtual value.
  SymInt offset = 0;      ///< In bytes.
};

/// A graph whose values have their final strides and alignment.
struct PlacedIr {
  Ir ir;
  std::vector<Place> places;  ///< By value.
};

/// Moves each view to just before its first reader, or to the end. Where it stood, it would count as waiting for its
/// source, and keep later nodes out of the source's step.
inline void delay_views(Ir& ir) {
  std::vector<NodeId> position(ir.nodes.size(), ir.node_count());  // before which node each one is needed
  for (NodeId index = ir.node_count() - 1; index >= 0; --index) {
    if (ir.nodes[index].op.role() != Role::view) position[index] = index;
    for_each_present(ir.nodes[index].inputs, [&](ValueId id) {
      const NodeId source = ir[id].producer;
      if (source != none) position[source] = std::min(position[source], position[index]);
    });
  }
  std::vector<std::vector<NodeId>> at(ir.nodes.size() + 1);
  for (NodeId index = 0; index < ir.node_count(); ++index) at[position[index]].push_back(index);
  std::vector<Node> nodes = std::exchange(ir.nodes, {});
  for (const std::vector<NodeId>& indices : at) {
    for (const NodeId index : indices) ir.append(std::move(nodes[index]));
  }
}

class Placer {
 public:
  static PlacedIr place(Ir ir) {
    choose_orders(ir);
    Placer placer(std::move(ir));
    placer.place_callers_memory();
    placer.place_residents();
    placer.place_backwards();
    placer.place_forwards();
    delay_views(placer.ir_);
    return {std::move(placer.ir_), std::move(placer.places_)};
  }

 private:
  explicit Placer(Ir ir) : ir_(std::move(ir)), places_(ir_.values.size()), residents_(ir_) {}

  bool is_placed(ValueId id) const { return places_[id].buffer != none; }

  void own(ValueId id, Dims strides, int alignment = default_alignment) {
    places_[id] = {id, 0};
    ir_[id].strides = std::move(strides);
    ir_[id].alignment = std::min(alignment, default_alignment);
  }

  /// Puts `id` into the memory of `host`, `elements` after its start.
  void alias(ValueId id, ValueId host, Dims strides, const SymInt& elements = 0) {
    const auto [buffer, start] = places_[host];
    const SymInt offset = start + elements * element_bytes(ir_[host].type);
    const std::int64_t bits = offset.divisor() | ir_[buffer].alignment;
    places_[id] = {buffer, offset};
    ir_[id].strides = std::move(strides);
    ir_[id].alignment = static_cast<int>(bits & -bits);
  }

  /// A virtual value with the type, dims and order of `model`, and no place yet.
  ValueId add_twin(ValueId model, bool is_constant) {
    const Value& value = ir_[model];
    places_.emplace_back();
    return ir_.add_value({.name = value.name + "'",
                          .type = value.type,
                          .dims = value.dims,
                          .order = value.order,
                          .is_constant = is_constant});
  }

  Node copy_node(ValueId from, ValueId to, const Node& cause) const {
    return {Pointwise{}, cause.name, {from}, {to}, arithmetic_type(ir_[from].type)};
  }

  void place_callers_memory() {
    for (ValueId id = 0; id < ir_.value_count(); ++id) {
      const Value& value = ir_[id];
      if (value.overwrites != none) {
        alias(id, value.overwrites, ir_[value.overwrites].strides);
      } else if (value.is_input() || value.is_output) {
        own(id, strides_of(value), value.is_constant ? default_alignment : alignment_of(value));
      }
    }
  }

  void place_residents() {
    for (const auto& [id, resident] : residents_.all()) {
      const std::int64_t bits = resident.home.offset | default_alignment;
      places_[id] = {resident.weight, resident.home.offset - residents_.find(resident.weight)->offset};
      ir_[id].strides = resident.home.strides;
      ir_[id].alignment = static_cast<int>(bits & -bits);
    }
  }

  /// Lets producers write straight into outputs and concatenations, through any views in between.
  void place_backwards() {
    std::vector<Node> reversed;
    reversed.reserve(ir_.nodes.size());
    for (auto node = ir_.nodes.rbegin(); node != ir_.nodes.rend(); ++node) {
      const ValueId result = node->outputs.front();
      if (node->op.as<Concat>() != nullptr && !is_placed(result)) own(result, strides_of(ir_[result]));
      std::vector<Node> before;
      const bool claims = node->op.role() == Role::view && is_placed(result) && residents_.find(result) == nullptr;
      if (claims && !claim_operands(*node, before)) {
        node->outputs[0] = add_twin(result, ir_[node->inputs[0]].is_constant);
        reversed.push_back(copy_node(node->outputs[0], result, *node));
      }
      reversed.push_back(std::move(*node));
      for (; !before.empty(); before.pop_back()) reversed.push_back(std::move(before.back()));
    }
    for (ir_.nodes.clear(); !reversed.empty(); reversed.pop_back()) ir_.nodes.push_back(std::move(reversed.back()));
  }

  /// Places a view's operands inside its result, by way of `copies` for those that have a place already.
  /// Returns false if no strides describe them there.
  bool claim_operands(Node& view, std::vector<Node>& copies) {
    const ValueId result = view.outputs[0];
    const Value& whole = ir_[result];
    const std::optional<Dims> strides = operand_strides(ir_, view, whole.strides);
    if (!strides) return false;
    const auto* concat = view.op.as<Concat>();
    SymInt elements;
    for (ValueId& operand : view.inputs) {
      if (is_placed(operand) || ir_[operand].is_constant != whole.is_constant) {
        const ValueId source = std::exchange(operand, add_twin(operand, whole.is_constant));
        copies.push_back(copy_node(source, operand, view));
      }
      alias(operand, result, *strides, elements);
      if (concat != nullptr) elements += symbols_of(ir_)(ir_[operand].dims[concat->axis] * whole.strides[concat->axis]);
    }
    return true;
  }

  void place_forwards() {
    for (Node& node : std::exchange(ir_.nodes, {})) {
      if (node.op.role() == Role::contraction || is_custom(node)) {
        place_as_preferred(std::move(node));
        continue;
      }
      if (node.op.role() == Role::view && !is_placed(node.outputs[0])) place_view(node);
      if (node.op.role() == Role::pointwise) reuse_copies(node);
      for_each_present(node.outputs, [this](ValueId id) {
        if (!is_placed(id)) own(id, strides_of(ir_[id]));
      });
      ir_.append(std::move(node));
    }
  }

  void place_view(Node& view) {
    const ValueId result = view.outputs[0];
    ValueId& source = view.inputs[0];
    if (std::optional<ViewLayout> layout = view_layout(ir_, view, ir_[source].strides)) {
      alias(result, source, std::move(layout->strides), symbols_of(ir_)(layout->start));
    } else {
      source = copy_of(source, dense_strides(ir_[source].dims), view);
      alias(result, source, dense_strides(ir_[result].dims));
    }
  }

  void place_as_preferred(Node node) {
    const auto preference = is_custom(node) ? std::nullopt : std::optional(Preference(ir_, node, residents_));
    const auto strides_for = [&](ValueId id, bool is_result) {
      return preference ? preference->strides_for(ir_[id], is_result) : strides_for_custom(ir_, node, ir_[id]);
    };
    for_each_present(node.inputs, [&](ValueId& id) {
      if (const auto strides = strides_for(id, false)) id = copy_of(id, *strides, node);
    });
    std::vector<Node> after;
    for_each_present(node.outputs, [&](ValueId& id) {
      if (!is_placed(id)) ir_[id].alignment = default_alignment;
      const auto strides = is_written_padded(ir_, node, ir_[id]) ? dense_strides(ir_[id].dims) : strides_for(id, true);
      if (strides && is_placed(id)) {
        const ValueId target = std::exchange(id, add_twin(id, ir_[id].is_constant));
        after.push_back(copy_node(id, target, node));
      }
      if (!is_placed(id)) own(id, strides.value_or(strides_of(ir_[id])));
    });
    ir_.append(std::move(node));
    for (Node& copy : after) ir_.append(std::move(copy));
  }

  /// `id` with `strides`. Later readers that want the same share the copy.
  ValueId copy_of(ValueId id, const Dims& strides, const Node& reader) {
    const auto [entry, is_new] = copies_.try_emplace({id, strides}, none);
    if (is_new) {
      entry->second = add_twin(id, ir_[id].is_constant);
      own(entry->second, strides);
      ir_.append(copy_node(id, entry->second, reader));
    }
    return entry->second;
  }

  /// Where a convolution had a block's input converted, the block's residual addition reads that copy too.
  void reuse_copies(Node& node) {
    const Value& result = ir_[node.outputs[0]];
    if (result.overwrites != none) return;
    for (ValueId& id : node.inputs) {
      const auto copy = copies_.find({id, dense_strides(result.dims, pointwise_order(ir_, node, result))});
      if (copy != copies_.end()) id = copy->second;
    }
  }

  Ir ir_;
  std::vector<Place> places_;
  Residents residents_;
  std::map<std::pair<ValueId, Dims>, ValueId> copies_;  // by source and strides
};

}  // namespace weft::detail
