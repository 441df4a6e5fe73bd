// Finding out whether a library asks for its kernels to start early, which it does not tell.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "weft/runtime/capture.hpp"

namespace weft::detail {

/// Whether a kernel that directly follows this node would get an edge that shows a request to start early.
inline bool allows_early_start(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type), "describe a node");
  if (type != cudaGraphNodeTypeKernel) return false;
  cudaLaunchAttributeValue value{};
  check(cudaGraphKernelNodeGetAttribute(node, cudaLaunchAttributeCooperative, &value), "describe a node");
  return value.cooperative == 0;
}

/// False only if all that `enqueue` puts on `stream` is seen to wait until the kernel ahead of it has ended. The work
/// is captured twice in a row, and never runs: the edges between the two show how it waits.
inline bool may_start_early(cudaStream_t stream, const std::function<void()>& enqueue) {
  std::vector<cudaGraphNode_t> ahead;
  const CudaGraph graph = capture(stream, [&] {
    enqueue();
    ahead = Frontier::of(stream).nodes;
    enqueue();
  });
  if (ahead.size() != 1 || !allows_early_start(ahead.front())) return true;
  const Edges edges = Edges::of(graph.get());
  for (std::size_t index = 0; index < edges.from.size(); ++index) {
    if (edges.from[index] != ahead.front()) continue;
    const cudaGraphEdgeData& edge = edges.data[index];
    if (edge.type != cudaGraphDependencyTypeDefault || edge.from_port != cudaGraphKernelNodePortDefault) return true;
  }
  return std::ranges::count(edges.from, ahead.front()) == 0;
}

}  // namespace weft::detail
