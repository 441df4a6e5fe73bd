// From a graph with ranges to the fixed graph for one set of sizes.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "weft/ir/sizing.hpp"
#include "weft/ir/state.hpp"

namespace weft::detail {

/// The sizes in the order of `ranges`. Throws unless each range has one that lies within it, and there are no others.
inline Dims checked_sizes(const std::vector<Range>& ranges, const Sizes& sizes) {
  for (const auto& given : sizes) {
    if (std::any_of(ranges.begin(), ranges.end(), [&](const Range& range) { return range.name == given.first; })) {
      continue;
    }
    std::vector<std::string> names;
    names.reserve(ranges.size());
    for (const Range& range : ranges) names.push_back(range.name);
    fail(ErrorCode::invalid_argument, "no range is named \"", given.first, "\"; the graph has ",
         names.empty() ? "none" : joined(names, ", "));
  }
  Dims ordered;
  for (const Range& range : ranges) {
    const auto given = sizes.find(range.name);
    if (given == sizes.end() || given->second < range.min || given->second > range.max) {
      fail(ErrorCode::invalid_argument, "range \"", range.name, "\" needs a size from ", range.min, " to ", range.max,
           given == sizes.end() ? "" : text(", not ", given->second));
    }
    ordered.push_back(given->second);
  }
  return ordered;
}

inline void require_no_sizes(const Sizes& sizes) {
  if (sizes.empty()) return;
  fail(ErrorCode::invalid_argument, "the plan's graph has no range named \"", sizes.begin()->first, '"');
}

/// Types and dim orders stay those of the largest sizes, so that a caller's buffers mean the same at every size.
inline Ir resized(const GraphState& state, Sizing& sizing) {
  const Ir& largest = state.ir();
  Ir ir = largest;
  for (ValueId id = 0; id < ir.value_count(); ++id) {
    const Value& value = largest[id];
    const ValueDescription given = state.value_description(id);
    if (value.producer == none) {
      if (given.dims) sizing.set(id, sizing.input_dims(largest, value, *given.dims, given.where));
    } else if (const NodeDescription* described = state.node_description(value.producer)) {
      const Node& node = largest.nodes[value.producer];
      if (id == node.outputs.front()) {
        auto [op, inference] = sizing.infer(largest, node, *described, given.dims);
        ir.nodes[value.producer].op = std::move(op);
        for (std::size_t port = 0; port < node.outputs.size(); ++port) {
          if (node.outputs[port] == none) continue;
          sizing.set(node.outputs[port], std::move(inference.results[port].dims));
          ir[node.outputs[port]].follows = inference.results[port].follows;
        }
      }
    }
    ir[id].dims = sizing.dims_of(largest, id);
    ir[id].labels.clear();
    if (given.strides.is_ranged()) ir[id].strides = sizing.strides(largest, value, given.strides, given.where);
    if (!value.strides.empty()) ir[id].order = order_of(ir[id].dims, ir[id].strides, value.order);
  }
  return ir;
}

/// It has no ranges, and keeps every id, name and the serial, so the tensors of `state` are keys of its packs.
/// Its strides have yet to pass `validate`.
inline GraphState specialized(const GraphState& state, const Sizes& sizes) {
  Sizing sizing;
  sizing.sizes = checked_sizes(state.ranges(), sizes);
  if (sizes.empty()) return state;
  try {
    return state.with_fixed_sizes(resized(state, sizing));
  } catch (const Error& error) {
    sizing.blame(error, state.ranges());
  }
}

}  // namespace weft::detail
