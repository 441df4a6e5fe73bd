// A concatenation that extends an earlier one reads that one. Both then lie in one buffer, and neither takes a copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/ops/view.hpp"

namespace weft::detail {

/// Turns concat(a, b), concat(a, b, c) into ab = concat(a, b), concat(ab, c), and likewise at the other end.
inline void nest_concatenations(Ir& ir) {
  struct Earlier {
    std::vector<ValueId> parts;
    ValueId result;
  };
  using End = std::pair<int, ValueId>;  // an axis, and the first or the last part
  std::map<End, Earlier> by_first;
  std::map<End, Earlier> by_last;
  const std::unordered_set<ValueId> updated = updated_values(ir);
  for (Node& node : ir.nodes) {
    const auto* concat = node.op.as<Concat>();
    if (concat == nullptr) continue;
    const Earlier own{node.inputs, node.outputs.front()};
    const End first(concat->axis, own.parts.front());
    const End last(concat->axis, own.parts.back());
    const auto shorter = [&](const std::map<End, Earlier>& earlier, const End& end) {
      const auto found = earlier.find(end);
      return found != earlier.end() && found->second.parts.size() < own.parts.size() ? &found->second : nullptr;
    };
    const Earlier* head = shorter(by_first, first);
    const Earlier* tail = shorter(by_last, last);
    if (head != nullptr && std::equal(head->parts.begin(), head->parts.end(), own.parts.begin())) {
      node.inputs.erase(node.inputs.begin() + 1, node.inputs.begin() + std::ssize(head->parts));
      node.inputs.front() = head->result;
    } else if (tail != nullptr && std::equal(tail->parts.rbegin(), tail->parts.rend(), own.parts.rbegin())) {
      node.inputs.erase(node.inputs.end() - std::ssize(tail->parts), node.inputs.end() - 1);
      node.inputs.back() = tail->result;
    }
    if (!must_round(ir[own.result]) && !updated.contains(own.result)) by_first[first] = by_last[last] = own;
  }
}

}  // namespace weft::detail
