// A run as the nodes of the caller's CUDA graph.
#pragma once

#include <vector>

#include "weft/frontend/program.hpp"
#include "weft/runtime/capture.hpp"

namespace weft::frontend {

inline std::vector<cudaGraphNode_t> nodes_of(cudaGraph_t graph) {
  std::size_t count = 0;
  detail::check(cudaGraphGetNodes(graph, nullptr, &count), "list a graph's nodes");
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) detail::check(cudaGraphGetNodes(graph, nodes.data(), &count), "list a graph's nodes");
  return nodes;
}

/// Replaces the nodes of `graph`. Runs of one plan give graphs of one form, so each can update another's instance.
inline void record_run(const Program& program, cudnnHandle_t handle, fe::detail::Pack pack, void* workspace,
                       cudaGraph_t graph) {
  const Program::Addresses addresses = program.addresses_in(pack);
  const Variant& variant = program.variant_for(addresses, {});
  const detail::BesideCapture beside_capture;
  const detail::CaptureStream side(handle);
  for (cudaGraphNode_t node : nodes_of(graph)) detail::check(cudaGraphDestroyNode(node), "remove a node");
  detail::capture_into(graph, {}, side.stream(), [&] { program.execute(variant, handle, addresses, workspace); });
}

}  // namespace weft::frontend
