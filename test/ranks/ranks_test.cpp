// Two processes through the real NCCL, on one GPU or two. This process only forks them, and never calls CUDA.
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <functional>
#include <future>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "../../samples/tensor_parallel/layer.hpp"
#include "../../samples/tensor_parallel/nccl_ranks.hpp"

namespace weft::test {
namespace {

using sample::Check;
using sample::check_cuda;
using sample::Data;
using sample::DeviceData;

constexpr int ranks = 2;
constexpr sample::Layer half_layer = {.type = f16, .tokens = 40, .width = 256, .heads = 4, .head = 64, .hidden = 512};
constexpr double half_tolerance = 2e-2;

/// `work` fills a `Check` on each rank. Catch2's assertions would not reach this process.
void check_on_ranks(double tolerance, const std::function<void(int, const Communicator&, Check&)>& work) {
  if (sample::count_gpus() == 0) SKIP("there is no GPU");
  const auto run_rank = [&](int rank, const Communicator& group) {
    Check check(tolerance);
    work(rank, group, check);
    std::cout << "rank " << rank << ": ";
    return check.report();
  };
  CHECK_NOTHROW(sample::run_nccl_ranks(ranks, std::chrono::seconds(120), run_rank));
}

/// Calls `run` on new inputs at the same addresses, with the outputs poisoned.
void check_run(Data data, const Data& expected, const DeviceData& device, const std::function<void()>& run,
               Check& check) {
  device.upload(data);
  run();
  device.download(data);
  sample::compare_outputs(data, expected, check);
}

Graph all_collectives(const Communicator& group) {
  Graph g;
  for (const DataType type : {f16, bf16, f32, f64, i32, i64}) {
    const Tensor x = g.tensor(std::string(to_string(type)), {6, type == f32 ? 50'002 : 10}, {.data_type = type});
    nccl::all_reduce(g, x, group).set_output();
    for (const int axis : {0, 1}) {
      nccl::all_gather(g, x, group, {.axis = axis}).set_output();
      nccl::reduce_scatter(g, x, group, {.axis = axis}).set_output();
      nccl::all_to_all(g, x, group, {.axis = axis}).set_output();
    }
  }
  return g;
}

/// Integers whose sums every type holds.
Data integers_for(const Graph& g, int rank, int request) {
  Data data(g);
  for (const Tensor& input : g.inputs()) {
    int count = request;
    for (double& value : data[input].values) value = (count += 2 * rank + 3) % 127 - 63;
  }
  return data;
}

Data collectives_on_reference(int rank, int request) {
  std::vector<std::future<Data>> results;
  for (const Communicator& group : host_communicators(ranks)) {
    results.push_back(std::async(std::launch::async, [=, own = static_cast<int>(results.size())] {
      const Graph g = all_collectives(group);
      Data data = integers_for(g, own, request);
      sample::run_on_reference(g, data);
      return data;
    }));
  }
  return results[rank].get();
}

TEST_CASE("each collective gives the reference's answer, on a stream and in a CUDA graph", "[collectives]") {
  check_on_ranks(0, [](int rank, const Communicator& group, Check& check) {
    const Graph g = all_collectives(group);
    const sample::Handle handle = sample::create_handle();
    const Plan plan = compile(g, handle.get());
    const DeviceData device(integers_for(g, rank, 0), plan);
    const auto check_request = [&](int request, const std::function<void()>& run) {
      check_run(integers_for(g, rank, request), collectives_on_reference(rank, request), device, run, check);
    };
    check_request(0, [&] { plan.execute(handle.get(), device.pack, device.workspace.data()); });
    const BoundPlan bound = plan.bind(handle.get(), device.pack, device.workspace.data());
    for (const int request : {1, 2}) check_request(request, [&] { bound.launch(); });
  });
}

/// One rank's part of the layer. It counts the calls of its custom op.
struct Shard {
  Shard(int own_rank, const Communicator& group, bool is_ranged = false)
      : rank(own_rank),
        swiglu(sample::swiglu_op([this, kernel = sample::SwigluKernel()](const CustomCall& call) {
          ++enqueues;
          kernel(call);
        })),
        graph(half_layer.describe(group, swiglu, is_ranged)) {}

  void check_next(const DeviceData& device, const std::function<void()>& run, Check& check) {
    const Data whole = half_layer.whole(requests++);
    check_run(sample::shard_of(whole, graph, rank), whole, device, run, check);
  }

  void check_tokens(int tokens, const DeviceData& device, const std::function<void()>& run, Check& check) const {
    const Data whole = half_layer.whole(tokens);
    Data data = sample::shard_of(whole, graph, rank);
    device.upload(data);
    run();
    device.download(data);
    // The layer is causal, so fewer tokens give its first rows.
    for (int at = 0; at < tokens * half_layer.width; ++at)
      check(data.arrays.back().values[at], whole.arrays.back().values[at]);
  }

  int rank;
  int enqueues = 0;
  int requests = 0;
  CustomOp swiglu;
  Graph graph;
  sample::Handle handle = sample::create_handle();
};

/// A capture of one launch. Its stream is ordered with the default one, on which the data is copied.
class CallersGraph {
 public:
  explicit CallersGraph(const BoundPlan& bound) {
    check_cuda(cudaStreamCreate(&stream_));
    check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    bound.launch(stream_);
    check_cuda(cudaStreamEndCapture(stream_, &graph_));
    check_cuda(cudaGraphInstantiate(&instance_, graph_, 0));
  }
  CallersGraph(const CallersGraph&) = delete;
  CallersGraph& operator=(const CallersGraph&) = delete;

  ~CallersGraph() {
    cudaGraphExecDestroy(instance_);
    cudaGraphDestroy(graph_);
    cudaStreamDestroy(stream_);
  }

  cudaStream_t stream() const { return stream_; }
  void launch() const { check_cuda(cudaGraphLaunch(instance_, stream_)); }

 private:
  cudaStream_t stream_ = nullptr;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t instance_ = nullptr;
};

TEST_CASE("a layer in one CUDA graph matches the whole, whatever each rank's effort and cache", "[layer]") {
  check_on_ranks(half_tolerance, [](int rank, const Communicator& group, Check& check) {
    Shard shard(rank, group);
    const Cache kept({.disk_limit = 0});
    // Rank 1 tunes, and then finds all in its cache. Rank 0 has none, and tunes second.
    for (const bool is_first : {true, false}) {
      const CompileOptions options = {.effort = rank == 1 || !is_first ? Effort::tuned : Effort::quick,
                                      .time_budget = std::chrono::seconds(10),
                                      .cache = rank == 1 ? kept : Cache::none()};
      const Plan plan = compile(shard.graph, shard.handle.get(), options);
      const DeviceData device(Data(shard.graph), plan);
      const BoundPlan bound = plan.bind(shard.handle.get(), device.pack, device.workspace.data());
      for (int launch = 0; launch < 3; ++launch)
        shard.check_next(
            device, [&] { bound.launch(); }, check);
    }
    if (shard.enqueues != 2) throw std::runtime_error("the custom op was called outside bind");
    if (rank == 1 && kept.statistics().hits == 0) throw std::runtime_error("the cache was not used");
  });
}

TEST_CASE("one bound layer serves each token count", "[sizes]") {
  check_on_ranks(half_tolerance, [](int rank, const Communicator& group, Check& check) {
    Shard shard(rank, group, true);
    const Plan plan = compile(shard.graph, shard.handle.get());
    const DeviceData device(Data(shard.graph), plan);
    BoundPlan bound = plan.bind(shard.handle.get(), device.pack, device.workspace.data());
    for (const int tokens : {7, 1, 40, 33})
      shard.check_tokens(
          tokens, device,
          [&] {
            bound.launch({{"tokens", tokens}});
          },
          check);
  });
}

TEST_CASE("a layer in the caller's CUDA graph follows each token count", "[sizes]") {
  check_on_ranks(half_tolerance, [](int rank, const Communicator& group, Check& check) {
    Shard shard(rank, group, true);
    const Plan plan = compile(shard.graph, shard.handle.get());
    const DeviceData device(Data(shard.graph), plan);
    BoundPlan bound = plan.bind_up_to(shard.handle.get(), device.pack, device.workspace.data(), {{"tokens", 36}});
    const CallersGraph captured(bound);
    for (const int tokens : {7, 1, 36, 33}) {
      const auto run = [&] {
        bound.set_sizes(captured.stream(), {{"tokens", tokens}});
        captured.launch();
      };
      shard.check_tokens(tokens, device, run, check);
    }
    if (shard.enqueues != 1) throw std::runtime_error("the custom op was called outside bind_up_to");
  });
}

TEST_CASE("a saved layer is profiled, bound again and captured by its caller", "[saved]") {
  check_on_ranks(half_tolerance, [](int rank, const Communicator& group, Check& check) {
    Shard shard(rank, group);
    cudnnHandle_t handle = shard.handle.get();
    std::vector<CustomOp> ops = group.ops();
    ops.push_back(shard.swiglu);
    const Plan plan = plan_from_json(to_json(compile(shard.graph, handle)), ops).restore(handle);
    const DeviceData first(Data(shard.graph), plan);
    shard.check_next(
        first, [&] { plan.profile(handle, first.pack, first.workspace.data()); }, check);

    const DeviceData second(Data(shard.graph), plan);
    BoundPlan bound = plan.bind(handle, first.pack, first.workspace.data());
    bound.rebind(second.pack, second.workspace.data());
    shard.check_next(
        second, [&] { bound.launch(); }, check);

    const CallersGraph captured(bound);
    shard.check_next(
        second, [&] { captured.launch(); }, check);
  });
}

}  // namespace
}  // namespace weft::test
