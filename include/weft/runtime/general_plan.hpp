// The one program that runs a graph at all sizes of its ranges.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/graph/symbolic.hpp"
#include "weft/planner/live_obstacle.hpp"
#include "weft/runtime/executable.hpp"

namespace weft::detail {

struct GeneralPlan {
  SymbolicGraph graph;
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<const std::vector<StepInfo>> steps;
  Cache cache;
  Gpu gpu;

  Instance instance_with(Dims symbols) const {
    return instance_of(executable->program(), executable->interface(), std::move(symbols));
  }

  Instance instance_at(const Sizes& sizes) const { return instance_with(graph.symbols_at(sizes)); }

  Sizes largest_sizes() const {
    Sizes sizes;
    for (const Range& range : graph.graph()->ranges()) sizes[range.name] = range.max;
    return sizes;
  }

  /// At the largest sizes, with the workspace for all.
  Instance whole() const {
    Instance instance = instance_at(largest_sizes());
    instance.workspace = executable->program().memory.workspace;
    return instance;
  }

  /// Why the kernels cannot read the sizes from device memory; empty if they can.
  std::string live_obstacle() const {
    if (!graph.grows_with_one_range())
      return "the graph has several ranges that vary, or none, or a size that shrinks as its range grows";
    return detail::live_obstacle(executable->program());
  }
};

}  // namespace weft::detail
