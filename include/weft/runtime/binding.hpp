// What a `BoundPlan` holds: a plan, captured with its pointers.
#pragma once

#include <memory>
#include <utility>

#include "weft/runtime/executable.hpp"

namespace weft::detail {

class Binding {
 public:
  Binding(std::shared_ptr<const Executable> executable, cudnnHandle_t handle)
      : executable_(std::move(executable)), handle_(handle) {}

  cudaStream_t stream() const { return stream_; }
  const CudaGraph& graph() const { return graph_; }

  /// Captures anew, and updates the instantiated graph, which costs far less than instantiating another.
  void bind(const VariantPack& pack, void* workspace) {
    cudaStream_t stream = stream_of(handle_);
    const Arguments arguments = executable_->check_arguments(pack, workspace);
    const CaptureStream side(handle_);
    CudaGraph graph = capture(side.stream(), [&] { executable_->enqueue(arguments, handle_, side.stream()); });
    if (!instance_ || !update(graph)) instance_ = instantiate(graph);
    graph_ = std::move(graph);
    stream_ = stream;
  }

  void launch(cudaStream_t stream) const {
    if (is_capturing(stream)) return embed(graph_, stream);
    check(cudaGraphLaunch(instance_.get(), stream), "launch the plan");
  }

 private:
  /// Fails if the graph's shape has changed, as when a scalar has moved between the host and the GPU.
  bool update(const CudaGraph& graph) {
    cudaGraphExecUpdateResultInfo result{};
    if (cudaGraphExecUpdate(instance_.get(), graph.get(), &result) == cudaSuccess) return true;
    cudaGetLastError();
    return false;
  }

  std::shared_ptr<const Executable> executable_;
  cudnnHandle_t handle_;
  cudaStream_t stream_ = nullptr;
  CudaGraph graph_;
  CudaGraphExec instance_;
};

}  // namespace weft::detail
