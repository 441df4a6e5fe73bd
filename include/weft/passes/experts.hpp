// Lets a grouped matmul take in the gather before it, and meet the halves of its result in one epilogue.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "weft/ops/grouped_matmul.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

/// Reads the input of a grouped matmul through its gather's indices.
struct GatheredRowsRule final : Rule {
  Pattern rows = pattern::op(pattern::is<Gather>).shared().rounding();

  Pattern pattern() const override { return pattern::op(pattern::is<GroupedMatmul>, {rows}); }

  bool replace(Matcher& m, Emitter& e) const override {
    const Node& gather = m.node(rows);
    const Value& table = e[gather.inputs[Gather::data]];
    const DataType type = e[e.input(Grouped::input)].type;
    if (!is_half(type) || gather.op.as<Gather>()->axis != 0 || table.rank() != 2 || table.type != type) return false;
    std::vector<ValueId> inputs = e.node().inputs;
    inputs[Grouped::input] = gather.inputs[Gather::data];
    inputs[GroupedMatmul::rows] = gather.inputs[Gather::indices];
    e.define(e.node().outputs, e.node().op, inputs);
    return true;
  }
};

/// Whether `readers` are two slices of as many aligned columns each, and nothing else sees the result of `matmul`.
inline bool can_pair(const Ir& ir, const Node& matmul, const std::vector<NodeId>& readers) {
  constexpr std::size_t most_operands = 248;  // twice as many must fit a kernel's arguments
  const Value& y = ir[matmul.outputs.front()];
  const auto is_half_of_it = [&](NodeId reader) {
    const auto* slice = ir.nodes[reader].op.as<Slice>();
    return slice != nullptr && slice->axis == 1 && slice->step == 1 && 2 * (slice->stop - slice->start) == y.dim(1) &&
           slice->start * element_bytes(ir[matmul.inputs.back()].type) % default_alignment == 0;
  };
  return !must_round(y) && matmul.inputs.size() <= most_operands && readers.size() == 2 && is_half_of_it(readers[0]) &&
         is_half_of_it(readers[1]);
}

inline void gather_grouped_rows(Ir& ir) {
  const GatheredRowsRule rule;
  if (std::ranges::any_of(ir.nodes, pattern::is<GroupedMatmul>)) Matcher::apply(ir, {&rule});
}

/// Only kernels for 16 bits have this form.
inline void pair_grouped_matmuls(Ir& ir) {
  const auto is_wanted = [&](const Node& node) {
    return node.op.as<GroupedMatmul>() != nullptr && is_half(ir[node.inputs[Grouped::input]].type);
  };
  if (std::none_of(ir.nodes.begin(), ir.nodes.end(), is_wanted)) return;
  const Ir before = ir;
  const std::vector<std::vector<NodeId>> readers = readers_of(before);
  std::vector<bool> is_absorbed(before.nodes.size());
  NodeId index = 0;
  rewrite(ir, [&](Emitter& e) {
    if (is_absorbed[index++]) return true;
    if (!is_wanted(e.node()) || !can_pair(before, e.node(), readers[e.output()])) return false;
    const std::vector<ValueId> weights = GroupedMatmul::weights(e.node().inputs);
    std::vector<ValueId> inputs = e.node().inputs;
    inputs.resize(inputs.size() - weights.size());
    std::vector<ValueId> halves;
    for (const NodeId reader : readers[e.output()]) {
      const Slice& columns = *before.nodes[reader].op.as<Slice>();
      for (const ValueId weight : weights) inputs.push_back(e.add(Slice{-1, columns.start, columns.stop}, {weight}));
      halves.push_back(before.nodes[reader].outputs.front());
      is_absorbed[reader] = true;
    }
    e.define(halves, GroupedMatmul{{}, true}, inputs);
    return true;
  });
  prune(ir);
}

}  // namespace weft::detail
