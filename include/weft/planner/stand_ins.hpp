// Makes sure that the passes and the layout of a graph with stand-ins hold at all sizes.
//
// They would not if one of them added or divided ranged numbers, or made up a number that a stand-in happens to divide.
// Either shows as a difference once the graph is planned with stand-ins twice as large.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/graph/symbolic.hpp"
#include "weft/passes/pipeline.hpp"
#include "weft/planner/layout/layout.hpp"

namespace weft::detail {

/// A line for each node of a placed graph, with symbols in place of their stand-ins.
inline void spell_nodes(const PlacedIr& placed, std::vector<std::string>& lines) {
  const Symbols& symbols = symbols_of(placed.ir);
  const auto spelt = [&](const Dims& numbers) {
    std::string out;
    for (const std::int64_t number : numbers) out += symbols(number).spell("s", "") + ',';
    return out;
  };
  for (const Node& node : placed.ir.nodes) {
    const Dims sizes = node.op.sizes();
    std::string& line = lines.emplace_back(text(node.op.name(), " \"", node.name, "\"\n", spelt(sizes)));
    line += node.op.with_sizes(Dims(sizes.size())).attributes();
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for_each_present(*ids, [&](ValueId id) {
        const Value& value = placed.ir[id];
        if (value.literal) {
          line += symbols.is_ranged(value) ? spelt({Symbols::whole(*value.literal)}) : to_string(*value.literal);
        } else {
          line += text(';', id, spelt(value.dims), spelt(value.strides), placed.places[id].offset.spell("s", ""));
        }
      });
    }
  }
}

/// Of every form that the planner may give `graph`, whatever the engines take whole.
inline std::vector<std::string> spell_forms(const Ir& graph) {
  std::vector<std::string> lines;
  for (Rewritten& form : run_passes(graph, {})) {
    spell_nodes(Placer::place(form.ir), lines);
    expand(form.ir, [](const Node& node) { return node.op.role() == Role::reduction; });
    propagate_constants(form.ir);
    spell_nodes(Placer::place(std::move(form.ir)), lines);
  }
  return lines;
}

/// The graph with stand-ins that can be trusted. Throws `unsupported` if there are none.
inline Ir trusted_stand_ins(const SymbolicGraph& graph, const std::vector<ValueId>& constants,
                            const std::shared_ptr<const SharedWeights>& weights = {}) {
  // A choice for speed may change on the way to larger stand-ins too, so there are a few tries.
  constexpr int largest_scale = 16;
  Ir earlier;
  std::vector<std::string> earlier_lines;
  std::string obstacle;
  for (int scale = 1; scale <= largest_scale; scale *= 2) {
    Ir ir = with_weights(graph.with_stand_ins(scale), weights);
    for (const ValueId id : constants) ir[id].is_constant = true;
    std::vector<std::string> lines;
    try {
      lines = spell_forms(ir);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_graph) throw;
      fail(ErrorCode::unsupported, "a rewrite needs fixed sizes: ", error.what());
    }
    if (scale > 1 && lines == earlier_lines) return earlier;
    const auto differing = std::ranges::mismatch(lines, earlier_lines).in1;
    if (differing != lines.end()) obstacle = differing->substr(0, differing->find("\"\n") + 1);
    earlier = std::move(ir);
    earlier_lines = std::move(lines);
  }
  fail(ErrorCode::unsupported, obstacle, " is planned in another way at each size");
}

}  // namespace weft::detail
