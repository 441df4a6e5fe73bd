// Which nodes of a placed graph must follow which, and which sets of them can be one step.
#pragma once

#include <algorithm>
#include <limits>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/step.hpp"
#include "weft/passes/widen.hpp"
#include "weft/planner/layout/layout.hpp"

namespace weft::detail {

/// The nodes of one step, in rising order.
using Group = std::vector<NodeId>;

inline bool holds(const Group& group, NodeId node) { return std::binary_search(group.begin(), group.end(), node); }

/// A step, and for each of its operands the graph's value.
struct Extract {
  Step step;
  std::vector<ValueId> operands;
};

class Flow {
 public:
  explicit Flow(PlacedIr placed)
      : ir_(std::move(placed.ir)),
        places_(std::move(placed.places)),
        readers_(readers_of(ir_)),
        successors_(ir_.nodes.size()),
        does_work_(ir_.nodes.size()) {
    std::unordered_map<ValueId, NodeId> next_update;  // by buffer
    for (NodeId index = ir_.node_count() - 1; index >= 0; --index) {
      std::vector<NodeId>& after = successors_[index];
      for_each_present(node(index).outputs,
                       [&](ValueId id) { after.insert(after.end(), readers_[id].begin(), readers_[id].end()); });
      for_each_present(node(index).inputs, [&](ValueId id) {
        const auto update = next_update.find(places_[id].buffer);
        if (update != next_update.end() && node(index).op.role() != Role::view) after.push_back(update->second);
      });
      sort_rising(after);
      bool yields = is_custom(node(index));
      for_each_present(node(index).outputs, [&](ValueId id) { yields = yields || leaves(id, {}); });
      does_work_[index] = yields && node(index).op.role() != Role::view;
      for_each_present(node(index).outputs, [&](ValueId id) {
        if (ir_[id].overwrites != none) next_update[places_[id].buffer] = index;
      });
    }
  }

  const Ir& ir() const { return ir_; }
  const Node& node(NodeId index) const { return ir_.nodes[index]; }
  const Value& result(NodeId index) const { return ir_[node(index).outputs.front()]; }
  const Place& place(ValueId id) const { return places_[id]; }

  /// The readers of its results, and the in-place updates of what it reads, in rising order.
  const std::vector<NodeId>& successors(NodeId index) const { return successors_[index]; }

  /// False for a view, and for a node whose wanted results are all empty.
  bool does_work(NodeId index) const { return does_work_[index]; }

  /// The first node outside `group` that has to wait for it, or `none`.
  NodeId first_successor(const Group& group) const {
    NodeId first = none;
    for (const NodeId member : group) {
      const auto& after = successors_[member];
      const auto outside = std::find_if(after.begin(), after.end(), [&](NodeId each) { return !holds(group, each); });
      if (outside != after.end() && (first == none || *outside < first)) first = *outside;
    }
    return first;
  }

  /// The same, but it looks through views, since nothing has to run for those.
  NodeId first_successor_past_views(const Group& group) const {
    std::set<NodeId> waiting;
    for (const NodeId member : group) waiting.insert(successors_[member].begin(), successors_[member].end());
    for (const NodeId next : waiting) {  // those that are added come later
      if (node(next).op.role() == Role::view) {
        waiting.insert(successors_[next].begin(), successors_[next].end());
      } else if (!holds(group, next)) {
        return next;
      }
    }
    return none;
  }

  /// The views that lead from a result of `group` to `id`, in their order. There are none if it is no such view.
  std::vector<NodeId> views_between(const Group& group, ValueId id) const {
    std::vector<NodeId> views;
    for (NodeId source = ir_[id].producer; !holds(group, source); source = ir_[node(source).inputs.front()].producer) {
      if (source == none || node(source).op.role() != Role::view || node(source).inputs.size() > 1) return {};
      views.insert(views.begin(), source);
    }
    return views;
  }

  /// A step runs in the position of its last node, so nothing before that may wait for it. Steps that each keep this
  /// rule form no cycle, however the other nodes are grouped.
  bool can_be_step(const Group& group) const {
    const NodeId waiting = first_successor(group);
    return (waiting == none || waiting > group.back()) && can_share_kernel(group);
  }

  /// What a step needs apart from that order.
  bool can_share_kernel(const Group& group) const {
    return std::all_of(group.begin(), group.end(), [&](NodeId member) {
      if (group.size() > 1 && is_custom(node(member))) return false;
      return result(member).is_constant == result(group.front()).is_constant && !races(member, group);
    });
  }

  /// The group as a graph of its own, with the views between its nodes, and with its values numbered by first use.
  Extract extract(const Group& group) const {
    Extract extract;
    Ir& ir = extract.step.ir;
    ir.allows_tf32 = may_use_tf32(ir_, node(group.front()));
    std::unordered_map<ValueId, ValueId> renumbered;
    std::vector<ValueId> outputs;
    const auto adopt = [&](ValueId& id, bool is_result) {
      const auto [entry, is_new] = renumbered.try_emplace(id, ir.value_count());
      if (is_new) {
        Value value = ir_[id];
        value.producer = value.follows = none;
        value.is_output = is_result && holds(group, ir_[id].producer) && leaves(id, group);
        value.overwrites = is_result && value.overwrites != none ? renumbered.at(value.overwrites) : none;
        if (value.is_output) outputs.push_back(id);
        if (!is_result && !value.literal) extract.operands.push_back(id);
        ir.add_value(std::move(value));
      }
      id = entry->second;
    };
    for (const NodeId member : with_views(group)) {
      Node copy = node(member);
      for_each_present(copy.inputs, [&](ValueId& id) { adopt(id, false); });
      for_each_present(copy.outputs, [&](ValueId& id) { adopt(id, true); });
      ir.append(std::move(copy));
    }
    keep_symbols(ir);
    extract.operands.insert(extract.operands.end(), outputs.begin(), outputs.end());
    for (const ValueId id : extract.operands) extract.step.operands.push_back(renumbered.at(id));
    return extract;
  }

 private:
  Group with_views(const Group& group) const {
    std::set<NodeId> nodes(group.begin(), group.end());
    for (const NodeId member : group) {
      for_each_present(node(member).inputs, [&](ValueId id) {
        for (const NodeId view : views_between(group, id)) nodes.insert(view);
      });
    }
    return {nodes.begin(), nodes.end()};
  }

  /// Only a step that has stand-ins is ranged.
  void keep_symbols(Ir& step) const {
    const Symbols& symbols = symbols_of(ir_);
    if (std::ranges::none_of(step.nodes, [&](const Node& each) { return symbols.is_ranged(step, each); })) return;
    step.symbols = ir_.symbols;
    for (Value& value : step.values) {
      if (!symbols.is_ranged(value.dims)) continue;
      for (const std::int64_t size : value.dims)
        value.labels.push_back(symbols.is_ranged(size) ? symbols.describe(size) : "");
    }
  }

  /// Whether a result of `group` has to reach memory. A contraction's cache writes start from what it stores.
  bool leaves(ValueId id, const Group& group) const {
    const auto outside = [&](NodeId reader) {
      if (!holds(group, reader)) return true;
      return node(reader).op.role() == Role::scatter && node(group.front()).op.role() == Role::contraction &&
             ir_[id].dims == result(group.front()).dims;
    };
    const bool is_always_written = is_observed(ir_[id]) || is_custom(node(ir_[id].producer));
    return ir_[id].elements() > 0 &&
           (is_always_written || std::any_of(readers_[id].begin(), readers_[id].end(), outside));
  }

  ValueId updated_buffer(NodeId index) const {
    return result(index).overwrites != none ? places_[result(index).overwrites].buffer : none;
  }

  /// Whether `writer` updates memory in place that another node of the group reads. The old value itself may be read
  /// by pointwise nodes that serve only the update, since each element is then read by the thread that writes it.
  bool races(NodeId writer, const Group& group) const {
    const ValueId buffer = updated_buffer(writer);
    if (buffer == none) return false;
    const bool is_one_pass = std::all_of(group.begin(), group.end(), [&](NodeId member) {
      return node(member).op.role() == Role::pointwise && (member == writer || !leaves(node(member).outputs[0], group));
    });
    const auto conflicts = [&](ValueId id) {
      return id != none && places_[id].buffer == buffer && !(is_one_pass && id == result(writer).overwrites);
    };
    return std::any_of(group.begin(), group.end(), [&](NodeId other) {
      return other != writer && std::any_of(node(other).inputs.begin(), node(other).inputs.end(), conflicts);
    });
  }

  Ir ir_;
  std::vector<Place> places_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<std::vector<NodeId>> successors_;
  std::vector<bool> does_work_;
};

}  // namespace weft::detail
