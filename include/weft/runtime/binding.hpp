// What a `BoundPlan` holds: a plan, captured with its pointers.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "weft/core/lru.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/runtime/executable.hpp"

namespace weft::detail {

class Binding {
 public:
  Binding(std::shared_ptr<const Executable> executable, Instance instance, cudnnHandle_t handle)
      : executable_(std::move(executable)), instance_(std::move(instance)), handle_(handle) {}
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;
  virtual ~Binding() = default;

  cudaStream_t stream() const { return stream_; }
  const Executable& executable() const { return *executable_; }

  /// If it throws, the old pointers still hold.
  void bind(const VariantPack& pack, void* workspace) {
    cudaStream_t stream = stream_of(handle_);
    bind(executable_->check_arguments(pack, workspace, instance_), CaptureStream(handle_));
    stream_ = stream;
  }

  /// For the launches that follow on the stream. With `in_captures`, for those that are already captured too.
  virtual void set_sizes(const Sizes& sizes, cudaStream_t /*stream*/, bool /*in_captures*/) { require_no_sizes(sizes); }

  virtual void launch(cudaStream_t stream) const {
    if (is_capturing(stream)) return embed(graph_, stream);
    check(cudaGraphLaunch(launchable_.get(), stream), "launch the plan");
  }

  virtual cudaGraphNode_t add_to(cudaGraph_t graph, std::span<const cudaGraphNode_t> dependencies) {
    cudaGraphNode_t node = add_child(graph, dependencies, graph_);
    added_[node] = outline_;
    return node;
  }

  virtual void update(cudaGraphExec_t instance, cudaGraphNode_t node) const {
    if (const auto added = added_.find(node); added != added_.end() && added->second != outline_) {
      fail(ErrorCode::unsupported,
           "the plan now launches its kernels in another way than when it was added: add it again");
    }
    check(cudaGraphExecChildGraphNodeSetParams(instance, node, graph_.get()), "update a plan in a graph");
  }

 protected:
  cudnnHandle_t handle() const { return handle_; }

  virtual void bind(const Arguments& arguments, const CaptureStream& side) { record(arguments, side); }

  /// Captures anew, and updates an instantiated graph, which costs far less than instantiating another.
  void record(const Arguments& arguments, const CaptureStream& side) {
    CudaGraph graph = capture(side.stream(), [&] { executable_->enqueue(arguments, handle_, side.stream()); });
    std::string outline = outline_of(graph.get());
    const Launchable* similar = launchables_.find(outline);
    if (similar != nullptr && updates(*similar, graph)) {
      launchable_ = *similar;
      graph_ = std::move(graph);
    } else {
      replace(std::move(graph));
      launchables_.put(outline, launchable_, 1);
    }
    outline_ = std::move(outline);
  }

  void replace(CudaGraph graph) {
    launchable_ = instantiate(graph);
    graph_ = std::move(graph);
  }

 private:
  using Launchable = std::shared_ptr<CUgraphExec_st>;

  static constexpr std::size_t most_outlines = 32;

  static bool updates(const Launchable& launchable, const CudaGraph& graph) {
    cudaGraphExecUpdateResultInfo result{};
    if (cudaGraphExecUpdate(launchable.get(), graph.get(), &result) == cudaSuccess) return true;
    cudaGetLastError();
    return false;
  }

  std::shared_ptr<const Executable> executable_;
  Instance instance_;  // against which packs are checked
  cudnnHandle_t handle_;
  cudaStream_t stream_ = nullptr;
  CudaGraph graph_;
  std::string outline_;
  Launchable launchable_;
  Lru<std::string, Launchable> launchables_{most_outlines};  // by outline
  std::map<cudaGraphNode_t, std::string> added_;             // the outline of each node that `add_to` has made
};

}  // namespace weft::detail
