// Rewriting keeps every value's id and builds the list of nodes anew.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "weft/ir/ir.hpp"

namespace weft::detail {

/// Appends the nodes that replace one node. They take its name, and their float results its compute type.
class Emitter {
 public:
  Emitter(Ir& ir, const Node& node) : ir_(ir), node_(node) {}

  const Ir& ir() const { return ir_; }
  const Node& node() const { return node_; }
  ValueId input(int port) const { return node_.inputs[port]; }
  ValueId output(int port = 0) const { return node_.outputs[port]; }
  Value& operator[](ValueId id) { return ir_[id]; }

  ValueId literal(double number) { return ir_.add_literal(Number::of_real(number)); }
  ValueId integer(std::int64_t number) { return ir_.add_literal(Number::of_integer(number)); }

  /// A value that a later `define` must produce.
  ValueId declare(DataType type, Dims dims) {
    return ir_.add_value({.name = text(node_.name, "::", ir_.value_count()), .type = type, .dims = std::move(dims)});
  }

  /// Appends `op` and returns its first result.
  ValueId add(const Op& op, std::vector<ValueId> inputs) {
    const ValueId result = ir_.add_node(op, std::move(inputs), site()).outputs.front();
    ir_[result].name = text(node_.name, "::", result);
    return result;
  }

  /// Appends `op` as the producer of values that exist already.
  void define(std::vector<ValueId> outputs, const Op& op, std::vector<ValueId> inputs) {
    auto [settled, inference] = ir_.infer(op, inputs, site(ir_[outputs.front()].dims));
    for (std::size_t port = 0; port < outputs.size(); ++port) {
      if (outputs[port] != none) ir_[outputs[port]].follows = inference.results[port].follows;
    }
    ir_.append({std::move(settled), node_.name, std::move(inputs), std::move(outputs), inference.compute});
  }

 private:
  Site site(std::optional<Dims> requested_dims = {}) const {
    const DataType compute = promote(node_.compute, f32);
    return {
        .name = node_.name, .io_type = compute, .least_compute = compute, .requested_dims = std::move(requested_dims)};
  }

  Ir& ir_;
  const Node& node_;
};

/// Offers each node to `replace`, which either emits its replacement or returns false to keep it.
/// Returns whether any node was replaced.
inline bool rewrite(Ir& ir, const std::function<bool(Emitter&)>& replace) {
  bool changed = false;
  std::vector<Node> before = std::exchange(ir.nodes, {});
  ir.nodes.reserve(before.size());
  for (Node& node : before) {
    Emitter emitter(ir, node);
    if (replace(emitter)) {
      changed = true;
    } else {
      ir.append(std::move(node));
    }
  }
  return changed;
}

/// Drops the nodes on which nothing observed depends. Their values stay, unread.
inline void prune(Ir& ir) {
  const std::vector<bool> live = live_nodes(ir);
  NodeId index = 0;
  rewrite(ir, [&](Emitter&) { return !live[index++]; });
}

/// Leaves only live nodes, each in the form that its op documents as canonical, or each that `wanted` picks.
inline void canonicalize(Ir& ir, bool (*wanted)(const Node&) = nullptr) {
  while (
      rewrite(ir, [&](Emitter& e) { return (wanted == nullptr || wanted(e.node())) && e.node().op.canonicalize(e); })) {
  }
  prune(ir);
}

/// Replaces the compound nodes of a canonical graph that `wanted` picks by simple ones. The result is canonical.
inline void expand(Ir& ir, const std::function<bool(const Node&)>& wanted) {
  rewrite(ir, [&](Emitter& emitter) {
    const Node& node = emitter.node();
    if (!node.op.is_compound() || !wanted(node)) return false;
    node.op.expand(emitter);
    return true;
  });
  canonicalize(ir);
}

}  // namespace weft::detail
