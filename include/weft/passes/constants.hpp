// Finding what depends on constants alone. Such nodes run once, when the plan is made.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/ir/symbols.hpp"
#include "weft/ops/block_scale.hpp"

namespace weft::detail {

inline bool is_known(const Value& value) { return value.is_constant || value.literal; }

inline bool is_constant(const Ir& ir, const Node& node) { return ir[node.outputs.front()].is_constant; }

/// Marks the results that follow from the constant inputs, and moves their nodes to the front, so that a rewrite
/// can use any of them anywhere. What the caller observes has to be written by every run, and so is never constant.
/// Nor are dequantized blocks: a weight that is packed to save memory stays packed. Nor is what depends on a range.
inline void propagate_constants(Ir& ir) {
  std::vector<Node> others;
  for (Node& node : std::exchange(ir.nodes, {})) {
    bool constant = node.op.as<BlockDequantize>() == nullptr && !is_custom(node) && !symbols_of(ir).is_ranged(ir, node);
    for_each_present(node.inputs, [&](ValueId id) { constant = constant && is_known(ir[id]); });
    for_each_present(node.outputs, [&](ValueId id) { constant = constant && !is_observed(ir[id]); });
    for_each_present(node.outputs, [&](ValueId id) { ir[id].is_constant = constant; });
    if (constant) {
      ir.append(std::move(node));
    } else {
      others.push_back(std::move(node));
    }
  }
  for (Node& node : others) ir.append(std::move(node));
}

}  // namespace weft::detail
