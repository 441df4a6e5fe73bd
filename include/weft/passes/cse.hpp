// Common-subexpression elimination.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <unordered_map>
#include <vector>

#include "weft/ir/rewrite.hpp"
#include "weft/ops/attention.hpp"

namespace weft::detail {

/// Whether a pointwise node, such as a widening cast or a broadcast, yields more bytes than it reads. Each reader then
/// does better to compute it anew than to load it.
inline bool is_cheaper_to_repeat(const Ir& ir, const Node& node) {
  if (node.op.role() != Role::pointwise) return false;
  const auto bytes = [&](ValueId id) { return static_cast<double>(ir[id].elements()) * element_bytes(ir[id].type); };
  double read = 0;
  for (const ValueId id : node.inputs) read += bytes(id);
  return bytes(node.outputs.front()) > read;
}

/// Equal for nodes that yield the same, if `first` maps equal values to one id. Empty if the caller sees its effects.
inline std::string expression_key(const Ir& ir, const Node& node, const std::vector<ValueId>& first) {
  if (is_custom(node)) return {};
  std::string key = text(node.op.name(), node.op.attributes(), ' ', node.compute);
  for (const ValueId id : node.inputs) {
    key += id != none && ir[id].literal ? text(' ', ir[id].type, '=', *ir[id].literal)
                                        : text(" #", id != none ? first[id] : none);
  }
  for (const ValueId id : node.outputs) {
    if (id != none && is_observed(ir[id])) return {};
    key += id != none ? text(' ', ir[id].type, ir[id].dims, ir[id].strides, ir[id].rounds) : " none";
  }
  return key;
}

/// Lets the readers of equal nodes all read the first. Only the nodes that `is_wanted` are compared, or else all.
inline void eliminate_common_subexpressions(Ir& ir, bool (*is_wanted)(const Ir&, const Node&) = nullptr) {
  std::vector<ValueId> first(ir.values.size());
  std::iota(first.begin(), first.end(), 0);
  std::vector<ValueId> read_as = first;
  std::unordered_map<std::string, const Node*> seen;
  for (Node& node : ir.nodes) {
    for (ValueId& id : node.inputs) {
      if (id == none) continue;
      const bool is_bias = attention_of(node.op) != nullptr && &id == &node.inputs[Attention::bias];
      const ValueId equal = is_bias ? first[id] : read_as[id];  // no kernel computes a bias as it reads it
      // Libraries tell a contraction's operands apart by their ids, so two never become one.
      const bool may_repeat = node.op.role() != Role::contraction;
      if (may_repeat || std::count(node.inputs.begin(), node.inputs.end(), equal) == 0) id = equal;
    }
    if (is_wanted != nullptr && !is_wanted(ir, node)) continue;
    const std::string key = expression_key(ir, node, first);
    if (key.empty()) continue;
    const Node& earliest = *seen.try_emplace(key, &node).first->second;
    for (std::size_t port = 0; port < node.outputs.size() && &earliest != &node; ++port) {
      const ValueId id = node.outputs[port];
      if (id == none) continue;
      first[id] = earliest.outputs[port];
      if (!is_cheaper_to_repeat(ir, node)) read_as[id] = first[id];
    }
  }
  prune(ir);
}

}  // namespace weft::detail
