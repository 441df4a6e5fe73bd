// A view is a value, but shares its source's memory. Where an in-place update would change a view that is still
// needed, the view becomes a copy.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "weft/ir/rewrite.hpp"
#include "weft/ops/pointwise.hpp"

namespace weft::detail {

inline void isolate_updates(Ir& ir) {
  const auto is_update = [](const Value& value) { return value.overwrites != none; };
  if (std::none_of(ir.values.begin(), ir.values.end(), is_update)) return;
  std::vector<NodeId> updated_at(ir.values.size(), std::numeric_limits<NodeId>::max());
  std::vector<NodeId> last_read(ir.values.size(), none);  // directly or through views
  for (NodeId index = ir.node_count() - 1; index >= 0; --index) {
    const Node& node = ir.nodes[index];
    const ValueId result = node.outputs.front();
    for_each_present(node.outputs, [&](ValueId id) {
      if (ir[id].overwrites != none) updated_at[ir[id].overwrites] = index;
    });
    const NodeId until = node.op.role() == Role::view ? std::max(index, last_read[result]) : index;
    for_each_present(node.inputs, [&](ValueId id) { last_read[id] = std::max(last_read[id], until); });
  }

  rewrite(ir, [&](Emitter& e) {
    const Node& node = e.node();
    if (node.op.role() == Role::view && last_read[e.output()] >= updated_at[e.input(0)]) {
      emit_into(e, e.output(), PointwiseMode::identity, {e.add(node.op, node.inputs)});
      return true;
    }
    if (node.op.role() != Role::scatter || std::count(node.inputs.begin(), node.inputs.end(), e.input(0)) == 1) {
      return false;
    }
    // It reads its own target at other positions than it writes.
    std::vector<ValueId> inputs = node.inputs;
    const ValueId copy = e.declare(e[e.input(0)].type, e[e.input(0)].dims);
    emit_into(e, copy, PointwiseMode::identity, {e.input(0)});
    std::replace(inputs.begin() + 1, inputs.end(), e.input(0), copy);
    e.define(node.outputs, node.op, inputs);
    return true;
  });
}

}  // namespace weft::detail
