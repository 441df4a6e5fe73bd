// Which convolutions are worth a draft in their other layout. They are known by their names.
#pragma once

#include <algorithm>
#include <vector>

#include "weft/planner/draft.hpp"

namespace weft::detail {

/// The kernels for 8 bits have one layout only, and the layout of a ranged graph must not depend on timing.
inline bool has_other_layout(const Flow& flow, NodeId index) {
  const Node& node = flow.node(index);
  return node.op.as<Convolution>() != nullptr && flow.does_work(index) && !flow.result(index).is_constant &&
         is_wide_float(flow.ir()[node.inputs.front()].type) && flow.ir().symbols == nullptr;
}

/// Those that need copies for their layout, and have no convolution before or after them to share that cost with.
inline Names lone_convolutions_with_copies(const Flow& flow) {
  const NodeId count = flow.ir().node_count();
  const auto convolves = [&](NodeId index) { return flow.node(index).op.as<Convolution>() != nullptr; };
  std::vector<bool> follows(count);
  Names copying;
  for (NodeId index = 0; index < count; ++index) {
    for (const NodeId next : flow.successors(index))
      follows[next] = follows[next] || follows[index] || convolves(index);
    const bool is_copy = mode_of(flow.node(index)) == PointwiseMode::identity;
    if (is_copy && !flow.result(index).is_constant) copying.insert(flow.node(index).name);
  }
  std::vector<bool> precedes(count);
  Names lone;
  for (NodeId index = count - 1; index >= 0; --index) {
    for (const NodeId next : flow.successors(index))
      precedes[index] = precedes[index] || precedes[next] || convolves(next);
    const std::string& name = flow.node(index).name;
    if (has_other_layout(flow, index) && !follows[index] && !precedes[index] && copying.contains(name))
      lone.insert(name);
  }
  return lone;
}

/// Those whose step `is_wanted`.
inline Names convolutions_in(const Draft& draft, const auto& is_wanted) {
  Names names;
  for (const Task& task : draft.tasks()) {
    for (const NodeId member : task.group) {
      if (has_other_layout(draft.flow, member) && is_wanted(*task.job)) names.insert(draft.flow.node(member).name);
    }
  }
  return names;
}

}  // namespace weft::detail
