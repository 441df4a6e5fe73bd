// A step as text: exactly, and in brief.
#pragma once

#include <string>
#include <vector>

#include "weft/engines/step.hpp"
#include "weft/graph/print.hpp"
#include "weft/ops/pointwise.hpp"

namespace weft::detail {

/// Equal for steps that one kernel can serve. It holds no names but those of ranges.
inline std::string key_of(const Step& step) {
  std::string key = step.ir.allows_tf32 ? "tf32;" : "";
  for (const Symbol& symbol : step.symbols().list()) key += text(Dims{symbol.least, symbol.most, symbol.stand_in});
  for (const Value& value : step.ir.values) {
    key += value.literal ? text(value.type, *value.literal) : type_and_dims(value);
    if (step.is_ranged()) key += text(value.dims);
    if (value.rounds && !value.is_input()) key += '!';
    if (value.is_input() || value.is_output) key += text(value.strides, value.alignment, '>', value.overwrites);
    key += ';';
  }
  for (const Node& node : step.ir.nodes) {
    key += text(node.op.name(), node.op.attributes(), node.inputs, node.outputs, node.compute, ';');
  }
  return key;
}

/// The step with names that every equal step has too, since what an engine says of one is repeated for all.
inline Step anonymous(Step step) {
  for (Node& node : step.ir.nodes) {
    node.name = node.op.name();
    const Signature ports = node.op.signature();
    for (std::size_t port = 0; port < node.inputs.size(); ++port) {
      if (node.inputs[port] == none || !step.ir[node.inputs[port]].is_input()) continue;
      step.ir[node.inputs[port]].name =
          text(node.name, "'s ", port < ports.inputs.size() ? ports.inputs[port] : "operand");
    }
    for_each_present(node.outputs, [&](ValueId id) { step.ir[id].name = text(node.name, "'s result"); });
  }
  return step;
}

/// As in "conv_fprop + add + relu -> f16[16,128,56,56]".
inline std::string summary_of(const Step& step) {
  std::vector<std::string> ops;
  for (const Node& node : step.ir.nodes) {
    if (node.op.role() == Role::view) continue;
    const bool is_copy = mode_of(node) == PointwiseMode::identity;
    ops.emplace_back(is_copy ? "copy" : node.op.name());
  }
  return text(joined(ops, " + "), " -> ", type_and_dims(step.ir[step.operands.back()]));
}

}  // namespace weft::detail
