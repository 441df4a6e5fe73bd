// A run as the nodes of the caller's CUDA graph.
#pragma once

#include <algorithm>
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

/// Only the driver can read the parameters of a kernel that the runtime did not launch.
inline void copy_kernel_parameters(cudaGraphNode_t source, cudaGraphNode_t target) {
  using Access = int (*)(cudaGraphNode_t, void*);
  const auto entry = [](const char* name) {
    void* found = nullptr;
    detail::check(cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault), "reach the driver");
    require(found != nullptr, Code::CUDA_API_FAILED, "the driver has no ", name);
    return reinterpret_cast<Access>(found);
  };
  static const Access get = entry("cuGraphKernelNodeGetParams");
  static const Access set = entry("cuGraphKernelNodeSetParams");
  void* parameters[16] = {};  // room for a CUDA_KERNEL_NODE_PARAMS_v2
  int status = get(source, parameters);
  if (status == 0) status = set(target, parameters);
  require(status == 0, Code::CUDA_API_FAILED, "the driver failed to update a kernel's node, with error ", status);
}

/// Returns false for a kind of node that cannot change.
inline bool copy_parameters(cudaGraphNode_t source, cudaGraphNode_t target) {
  cudaGraphNodeType type{};
  detail::check(cudaGraphNodeGetType(source, &type), "describe a node");
  if (type == cudaGraphNodeTypeKernel) {
    copy_kernel_parameters(source, target);
  } else if (cudaMemsetParams fill{}; type == cudaGraphNodeTypeMemset) {
    detail::check(cudaGraphMemsetNodeGetParams(source, &fill), "describe a node");
    detail::check(cudaGraphMemsetNodeSetParams(target, &fill), "update a node");
  } else if (cudaMemcpy3DParms copy{}; type == cudaGraphNodeTypeMemcpy) {
    detail::check(cudaGraphMemcpyNodeGetParams(source, &copy), "describe a node");
    detail::check(cudaGraphMemcpyNodeSetParams(target, &copy), "update a node");
  } else {
    return type == cudaGraphNodeTypeEmpty;
  }
  return true;
}

/// One call of a program, to be recorded.
class RecordedRun {
 public:
  RecordedRun(const Program& program, cudnnHandle_t handle, fe::detail::Pack pack, void* workspace)
      : program_(program),
        addresses_(program.addresses_in(pack)),
        variant_(program.variant_for(addresses_, {{}, {}, {}, pack.other_booleans})),
        workspace_(workspace),
        side_(handle) {}

  void populate(cudaGraph_t graph) const {
    require(nodes_of(graph).empty(), Code::INVALID_VALUE, "the CUDA graph must be empty");
    detail::capture_into(graph, {}, side_.stream(), [&] { enqueue(); });
  }

  /// An instance knows a child graph by its nodes, so they stay, unless this run has another form.
  void update(cudaGraph_t graph) const {
    const detail::CudaGraph fresh = detail::capture(side_.stream(), [&] { enqueue(); });
    const std::vector<cudaGraphNode_t> sources = nodes_of(fresh.get());
    const std::vector<cudaGraphNode_t> targets = nodes_of(graph);
    const bool has_same_form = detail::outline_of(fresh.get()) == detail::outline_of(graph);
    if (has_same_form && std::ranges::equal(sources, targets, copy_parameters)) return;
    for (cudaGraphNode_t node : targets) detail::check(cudaGraphDestroyNode(node), "remove a node");
    populate(graph);
  }

 private:
  void enqueue() const { program_.execute(variant_, side_.handle(), addresses_, workspace_); }

  const Program& program_;
  Program::Addresses addresses_;
  const Variant& variant_;
  void* workspace_;
  detail::BesideCapture beside_capture_;
  detail::CaptureStream side_;
};

}  // namespace weft::frontend
