// A concatenation takes its parts through memory, so a cast to a narrower float belongs before it.
#pragma once

#include <unordered_set>
#include <vector>

#include "weft/ops/rotary.hpp"
#include "weft/ops/view.hpp"

namespace weft::detail {

/// Gives a concatenation, or a rotary embedding, which ends in one, the result of the cast that alone reads it.
inline void narrow_concatenations(Ir& ir) {
  const std::vector<std::vector<NodeId>> readers = readers_of(ir);
  std::unordered_set<NodeId> absorbed;
  for (Node& node : ir.nodes) {
    if (node.op.as<Concat>() == nullptr && node.op.as<Rotary>() == nullptr) continue;
    const ValueId wide = node.outputs.front();
    if (readers[wide].size() != 1 || must_round(ir[wide]) || ir[wide].type != f32) continue;
    const Node& cast = ir.nodes[readers[wide].front()];
    if (mode_of(cast) != PointwiseMode::identity) continue;
    const Value& narrow = ir[cast.outputs.front()];
    if (!is_half(narrow.type) || narrow.dims != ir[wide].dims || narrow.overwrites != none) continue;
    node.outputs = cast.outputs;
    absorbed.insert(readers[wide].front());
  }
  NodeId index = 0;
  if (!absorbed.empty()) rewrite(ir, [&](Emitter&) { return absorbed.contains(index++); });
}

}  // namespace weft::detail
