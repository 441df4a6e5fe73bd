// Recording a stream's work as a CUDA graph, and shaping that graph while it is recorded.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "weft/engines/cuda.hpp"

namespace weft::detail {

using CudaGraph = Owned<cudaGraph_t, cudaGraphDestroy>;
using CudaGraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

/// Enqueues on a stream that has begun to capture, and ends that. A graph that it `owns` goes if anything fails.
inline cudaGraph_t finish_capture(cudaStream_t stream, const std::function<void()>& enqueue, bool owns) {
  cudaGraph_t graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess && owns) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "end a capture");
  return graph;
}

/// The relaxed mode lets libraries load their kernels meanwhile, and leaves other threads alone.
inline CudaGraph capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "begin a capture");
  return CudaGraph(finish_capture(stream, enqueue, true));
}

inline void capture_into(cudaGraph_t graph, std::span<const cudaGraphNode_t> dependencies, cudaStream_t stream,
                         const std::function<void()>& enqueue) {
  check(cudaStreamBeginCaptureToGraph(stream, graph, dependencies.data(), nullptr, dependencies.size(),
                                      cudaStreamCaptureModeRelaxed),
        "begin a capture");
  finish_capture(stream, enqueue, false);
}

inline CudaGraphExec instantiate(const CudaGraph& graph) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get(), 0), "instantiate a graph");
  return CudaGraphExec(executable);
}

struct Edges {
  std::vector<cudaGraphNode_t> from;
  std::vector<cudaGraphEdgeData> data;

  static Edges of(cudaGraph_t graph) {
#if CUDART_VERSION >= 13000
    const auto get_edges = cudaGraphGetEdges;
#else
    const auto get_edges = cudaGraphGetEdges_v2;
#endif
    std::size_t count = 0;
    check(get_edges(graph, nullptr, nullptr, nullptr, &count), "list a graph's edges");
    Edges edges{std::vector<cudaGraphNode_t>(count), std::vector<cudaGraphEdgeData>(count)};
    std::vector<cudaGraphNode_t> to(count);
    if (count > 0)
      check(get_edges(graph, edges.from.data(), to.data(), edges.data.data(), &count), "list a graph's edges");
    return edges;
  }
};

/// Equal for graphs of which one can update an instance of the other. CUDA lets more pass, but then keeps the old
/// edges, so that a kernel may start early which does not wait by itself.
inline std::string outline_of(cudaGraph_t graph) {
  const std::vector<cudaGraphEdgeData> edges = Edges::of(graph).data;
  std::string outline(reinterpret_cast<const char*>(edges.data()), edges.size() * sizeof(cudaGraphEdgeData));

  std::size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count), "list a graph's nodes");
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) check(cudaGraphGetNodes(graph, nodes.data(), &count), "list a graph's nodes");
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(node, &type), "describe a node");
    cudaLaunchAttributeValue value{};
    if (type == cudaGraphNodeTypeKernel)
      check(cudaGraphKernelNodeGetAttribute(node, cudaLaunchAttributeClusterDimension, &value), "describe a node");
    for (const unsigned part :
         {static_cast<unsigned>(type), value.clusterDim.x, value.clusterDim.y, value.clusterDim.z})
      outline += static_cast<char>(part);
  }
  return outline;
}

inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "query the stream");
  return status == cudaStreamCaptureStatusActive;
}

/// The nodes that a capturing stream's next work will wait for. Setting them forks and joins on a single stream.
struct Frontier {
  cudaGraph_t graph = nullptr;
  std::vector<cudaGraphNode_t> nodes;
  std::vector<cudaGraphEdgeData> edges;

  static Frontier of(cudaStream_t stream) {
#if CUDART_VERSION >= 13000
    const auto query = cudaStreamGetCaptureInfo;
#else
    const auto query = cudaStreamGetCaptureInfo_v3;
#endif
    Frontier frontier;
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    const cudaGraphEdgeData* edges = nullptr;
    std::size_t count = 0;
    check(query(stream, &status, nullptr, &frontier.graph, &nodes, &edges, &count), "query a capture");
    for (std::size_t i = 0; i < count; ++i) frontier.add(nodes[i], edges != nullptr ? edges[i] : cudaGraphEdgeData{});
    return frontier;
  }

  void add(cudaGraphNode_t node, const cudaGraphEdgeData& edge = {}) {
    if (std::find(nodes.begin(), nodes.end(), node) != nodes.end()) return;
    nodes.push_back(node);
    edges.push_back(edge);
  }

  void add(const Frontier& other) {
    for (std::size_t i = 0; i < other.nodes.size(); ++i) add(other.nodes[i], other.edges[i]);
  }

  void set_on(cudaStream_t stream) {
#if CUDART_VERSION >= 13000
    const auto update = cudaStreamUpdateCaptureDependencies;
#else
    const auto update = cudaStreamUpdateCaptureDependencies_v2;
#endif
    check(update(stream, nodes.data(), edges.data(), nodes.size(), cudaStreamSetCaptureDependencies),
          "branch a capture");
  }
};

/// Records `launch(0)` to `launch(count - 1)` on a capturing stream as parallel branches, and joins them.
template <class Enqueue>
void branch(cudaStream_t stream, std::size_t count, const Enqueue& launch) {
  Frontier start = Frontier::of(stream);
  Frontier ends;
  for (std::size_t index = 0; index < count; ++index) {
    if (index > 0) start.set_on(stream);
    launch(index);
    ends.add(Frontier::of(stream));
  }
  ends.set_on(stream);
}

/// Knows whether a CUDA graph that it was tied to still exists, or a copy or an instance of one.
class GraphTies {
 public:
  void tie_to(cudaGraph_t graph) const {
    auto tie = std::make_unique<Token>(token_);
    const auto cut = [](void* owned) { std::default_delete<Token>()(static_cast<Token*>(owned)); };
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, tie.get(), cut, 1, cudaUserObjectNoDestructorSync), "create a user object");
    std::ignore = tie.release();
    check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove), "tie a plan to a graph");
  }

  bool any() const { return token_.use_count() > 1; }

 private:
  using Token = std::shared_ptr<int>;

  Token token_ = std::make_shared<int>();
};

/// Adds a copy of `child` to `parent`, as one node.
inline cudaGraphNode_t add_child(cudaGraph_t parent, std::span<const cudaGraphNode_t> dependencies,
                                 const CudaGraph& child) {
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddChildGraphNode(&node, parent, dependencies.data(), dependencies.size(), child.get()),
        "add a plan to a graph");
  return node;
}

/// Adds a node to what `stream` is capturing.
inline cudaGraphNode_t append_node(cudaGraphNodeParams& parameters, cudaStream_t stream) {
#if CUDART_VERSION >= 13000
  const auto add = cudaGraphAddNode;
#else
  const auto add = cudaGraphAddNode_v2;
#endif
  const Frontier before = Frontier::of(stream);
  cudaGraphNode_t node = nullptr;
  check(add(&node, before.graph, before.nodes.data(), nullptr, before.nodes.size(), &parameters),
        "add a node to a graph");
  Frontier after;
  after.add(node);
  after.set_on(stream);
  return node;
}

/// The same with a copy of `graph`.
inline void embed(const CudaGraph& graph, cudaStream_t stream) {
  cudaGraphNodeParams parameters = {};
  parameters.type = cudaGraphNodeTypeGraph;
  parameters.graph.graph = graph.get();
  append_node(parameters, stream);
}

}  // namespace weft::detail
