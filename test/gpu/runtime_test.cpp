// The runtime's API, on one small graph.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cstring>
#include <functional>
#include <future>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "gpu/block.hpp"
#include "weft/runtime/early_start.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Captures what `enqueue` puts on `stream`, under the strictest mode, and checks that only the replay does the work.
void capture_and_replay(const Run& run, const GuardedBlock& workspace, cudaStream_t stream,
                        const std::function<void()>& enqueue) {
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK_NOTHROW(enqueue());
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  const detail::Owned<cudaGraph_t, cudaGraphDestroy> owned_graph(graph);
  CHECK_THAT(run.outcome().failure, ContainsSubstring("never written"));

  cudaGraphExec_t instance = nullptr;
  REQUIRE(cudaGraphInstantiate(&instance, graph, 0) == cudaSuccess);
  const detail::Owned<cudaGraphExec_t, cudaGraphExecDestroy> owned_instance(instance);
  CHECK(run.launches(workspace, stream, [&] { REQUIRE(cudaGraphLaunch(instance, stream) == cudaSuccess); }));
}

TEST_CASE_METHOD(Compiled, "a pack takes names, ports and DLPack tensors", "[runtime]") {
  std::int64_t dims[] = {64, 64};
  DLTensor w = {run.gpu["w"], {kDLCUDA, 0}, 2, {kDLFloat, 16, 1}, dims, nullptr, 0};
  const auto pack = [&] {
    return VariantPack{
        {"project::A", run.gpu["x"]}, {"project::B", &w}, {"gain", run.gpu["gain"]}, {"mix::C", run.gpu["y"]}};
  };
  execute(pack());
  CHECK(run.outcome());
  CHECK(launches(bind(pack()), run));
  w.device.device_type = kDLCPU;
  CHECK_THAT(refusal([&] { execute(pack()); }), ContainsSubstring("\"w\"") && ContainsSubstring("not on GPU"));
}

TEST_CASE_METHOD(Compiled, "rebind changes the pointers, unless it throws", "[runtime]") {
  BoundPlan bound = bind(run.pack());
  CHECK_THAT(refusal([&] { bound.rebind({}, workspace.data()); }), ContainsSubstring("missing"));
  bound.launch();
  const Run other(block({}, positive, 1));
  const GuardedBlock other_workspace = make_workspace(plan.workspace_size());
  bound.rebind(other.pack(), other_workspace.data());
  bound.launch();
  CHECK(run.outcome());
  CHECK(other.outcome());
  CHECK(other.launches(other_workspace, context.stream(), [&] { bound.launch(); }));
}

TEST_CASE_METHOD(Compiled, "launch follows the work on the stream that it is given", "[runtime]") {
  const auto stream = detail::create_stream();
  // x is NaN until a copy that waits behind a long fill.
  const std::size_t bytes = run.host["x"].tensor().size_in_bytes();
  const GuardedBlock x(bytes, 16);
  const GuardedBlock ballast(std::size_t{1} << 30, 16);
  const BoundPlan delayed = bind(run.pack().set("x", x.data()));
  CHECK(run.launches(workspace, stream.get(), [&] {
    x.poison(stream.get());
    ballast.poison(stream.get());
    copy_async(x.data(), run.gpu["x"], bytes, stream.get());
    delayed.launch(stream.get());
  }));
}

TEST_CASE_METHOD(Compiled, "execute can be captured", "[runtime]") {
  capture_and_replay(run, workspace, context.stream(), [&] { execute(run.pack()); });
}

TEST_CASE_METHOD(Compiled, "launch can be captured", "[runtime]") {
  const BoundPlan bound = bind(run.pack());
  const auto stream = detail::create_stream();
  capture_and_replay(run, workspace, stream.get(), [&] { bound.launch(stream.get()); });
}

TEST_CASE_METHOD(Compiled, "the handle may be on the default stream, and stays there", "[runtime]") {
  REQUIRE(cudnnSetStream(context.handle(), nullptr) == CUDNN_STATUS_SUCCESS);
  plan = compile(block().graph(), context.handle());
  execute(run.pack());
  const Run launched;
  const BoundPlan bound = bind(launched.pack());
  CHECK(run.outcome());
  CHECK(launched.launches(workspace, nullptr, [&] { bound.launch(); }));
  cudaStream_t stream = context.stream();
  CHECK(cudnnGetStream(context.handle(), &stream) == CUDNN_STATUS_SUCCESS);
  CHECK(stream == nullptr);
}

TEST_CASE_METHOD(Compiled, "a scalar on the host is read during execute, or during bind", "[runtime]") {
  const Hint fixed = {.values = {1.5}};
  const Run executed(block({}, fixed));
  float gain = 1.5F;
  execute(executed.pack().set("gain", &gain));
  gain = 0;
  CHECK(executed.outcome());

  const Run launched(block({}, fixed));
  gain = 1.5F;
  BoundPlan bound = bind(launched.pack().set("gain", &gain));
  gain = 0;
  CHECK(launches(bound, launched));

  bound.rebind(run.pack(), workspace.data());  // from the host to the device
  CHECK(launches(bound, run));
}

TEST_CASE_METHOD(Compiled, "a scalar on the device is read at each launch", "[runtime]") {
  CHECK(launches(bind(run.pack()), run));  // each round has another gain
}

TEST_CASE_METHOD(Compiled, "a bound plan outlives its plan", "[runtime]") {
  const Run served(block({.is_constant = true}));
  const CompileOptions options = {.constants = served.gpu.constants()};
  const GuardedBlock ample = make_workspace(std::size_t{1} << 27);
  const BoundPlan bound =
      compile(block().graph(), context.handle(), options).bind(context.handle(), served.pack(), ample.data());
  CHECK(served.launches(ample, context.stream(), [&] { bound.launch(); }));
}

TEST_CASE_METHOD(Compiled, "constants are copied, from the host or the device", "[runtime]") {
  for (const bool on_host : {true, false}) {
    const Run donor;
    const std::size_t bytes = donor.host["w"].tensor().size_in_bytes();
    plan = compile(block().graph(), context.handle(),
                   {.constants = {{"w", on_host ? donor.host["w"].data() : donor.gpu["w"]}}});
    std::memset(donor.host["w"].data(), 0xff, bytes);
    REQUIRE(cudaMemset(donor.gpu["w"], 0xff, bytes) == cudaSuccess);
    CHECK(plan.memory().constants >= bytes);

    CHECK(outcome_of(plan, Trial(block({.is_constant = true}))));
  }
}

TEST_CASE_METHOD(Compiled, "tuning reports its progress, and gives back what it allocates", "[runtime]") {
  std::map<void*, std::size_t> held;
  const auto allocate = [&](std::size_t bytes) {
    void* address = nullptr;
    CHECK(cudaMalloc(&address, bytes) == cudaSuccess);
    held[address] = bytes;
    return address;
  };
  const auto deallocate = [&](void* address, std::size_t bytes) {
    CHECK(held[address] == bytes);
    held.erase(address);
    cudaFree(address);
  };
  std::vector<Progress> reports;
  {
    const Plan tuned = compile(block().graph(), context.handle(),
                               {.effort = Effort::tuned,
                                .constants = {{"w", run.gpu["w"]}},
                                .time_budget = std::chrono::seconds(5),
                                .progress = [&](const Progress& now) { reports.push_back(now); },
                                .allocator = {allocate, deallocate}});
    CHECK(held.size() == 1);  // the constants
    CHECK(outcome_of(tuned, Trial(block({.is_constant = true}))));
  }
  CHECK(held.empty());
  REQUIRE_FALSE(reports.empty());
  CHECK(std::is_sorted(reports.begin(), reports.end(), [](Progress a, Progress b) { return a.done < b.done; }));
  CHECK(reports.back().done == reports.back().total);
}

TEST_CASE_METHOD(Compiled, "a profile times every step", "[runtime]") {
  const std::string before = to_string(plan);
  const Plan profiled = plan.profile(context.handle(), run.pack(), workspace.data());
  REQUIRE(profiled.steps().size() == plan.steps().size());
  for (const StepInfo& step : profiled.steps()) CHECK(step.microseconds.value_or(0) > 0);
  CHECK(to_string(plan) == before);
  CHECK_THAT(to_string(profiled), ContainsSubstring("GB/s"));
  CHECK_NOTHROW(workspace.check_guards());
  CHECK(outcome_of(profiled, run.trial));
}

TEST_CASE_METHOD(Compiled, "a profile leaves the tensors as one run does", "[runtime]") {
  const auto count = [](TestGraph& g) {
    const Tensor x = g.tensor("x", {64, 64});
    const Tensor total = g.accumulate(g.tensor("total", {64, 64}), x);
    g.softmax(g.matmul(total, x)).set_output().set_name("y");
  };
  const Run counted({"count", count, {f32}});
  plan = compile(counted.trial.graph(), context.handle());
  const GuardedBlock room = make_workspace(plan.workspace_size());
  plan.profile(context.handle(), {{"x", counted.gpu["x"]}, {"total", counted.gpu["total"]}, {"y", counted.gpu["y"]}},
               room.data());
  CHECK(counted.outcome());
}

TEST_CASE_METHOD(Compiled, "a plan prints as text and as a picture", "[runtime]") {
  std::ostringstream printed;
  printed << plan;
  CHECK(printed.str() == to_string(plan));
  REQUIRE(plan.steps().size() >= 2);
  for (const StepInfo& step : plan.steps()) {
    CHECK_THAT(printed.str(), ContainsSubstring(step.engine) && ContainsSubstring(step.summary));
  }
  CHECK_THAT(plan.to_dot(),
             ContainsSubstring("digraph") && ContainsSubstring("cluster") && ContainsSubstring("project"));
}

TEST_CASE_METHOD(Compiled, "two threads run one plan, with a handle each", "[runtime]") {
  const Context other_context;
  const Run other(block({}, positive, 1));
  const GuardedBlock other_workspace = make_workspace(plan.workspace_size());
  const auto serve = [&](const Context& mine, const Run& memory, const GuardedBlock& scratch) {
    for (int round = 0; round < 20; ++round) {
      plan.bind(mine.handle(), memory.pack(), scratch.data()).launch();
      for (int call = 0; call < 10; ++call) plan.execute(mine.handle(), memory.pack(), scratch.data());
    }
  };
  std::future<void> second = std::async(std::launch::async, [&] { serve(other_context, other, other_workspace); });
  serve(context, run, workspace);
  second.get();
  CHECK(run.outcome());
  CHECK(other.outcome());
  CHECK(launches(bind(run.pack()), run));
}

TEST_CASE_METHOD(Compiled, "a capture shows whether work may start early", "[runtime]") {
  const Plan own = compile(run.trial.graph(), context.handle(), {.allowed_engines = {"generated"}});
  const GuardedBlock memory = make_workspace(own.workspace_size() + 1);
  const auto may_start_early = [&](bool clears_first) {
    return detail::may_start_early(context.stream(), [&] {
      if (clears_first) detail::check(cudaMemsetAsync(memory.data(), 0, 1, context.stream()), "clear a byte");
      own.execute(context.handle(), run.pack(), memory.data());
    });
  };
  CHECK(may_start_early(false) == (detail::current_gpu().architecture >= 90));
  CHECK_FALSE(may_start_early(true));
}

TEST_CASE_METHOD(Compiled, "bad arguments are refused, and harm nothing", "[runtime]") {
  const auto with_x = [&](void* address) { return refusal([&] { execute(run.pack().set("x", address)); }); };
  CHECK_THAT(with_x(static_cast<char*>(run.gpu["x"]) + 2), ContainsSubstring("\"x\"") && ContainsSubstring("aligned"));
  CHECK_THAT(with_x(run.host["x"].data()), ContainsSubstring("\"x\"") && ContainsSubstring("GPU"));

  for (void* bad : std::initializer_list<void*>{nullptr, workspace.data() + 4, run.host["y"].data()}) {
    CHECK_THAT(refusal([&] { plan.execute(context.handle(), run.pack(), bad); }), ContainsSubstring("workspace"));
    CHECK_THAT(refusal([&] { plan.bind(context.handle(), run.pack(), bad); }), ContainsSubstring("workspace"));
  }
  CHECK_THAT(refusal([&] { plan.execute(nullptr, run.pack(), workspace.data()); }), ContainsSubstring("handle"));
  CHECK_THAT(refusal([&] { plan.bind(nullptr, run.pack(), workspace.data()); }), ContainsSubstring("handle"));
  CHECK_THAT(refusal([&] { compile(run.trial.graph(), nullptr); }), ContainsSubstring("handle"));

  CHECK_THAT(run.outcome().failure, ContainsSubstring("never written"));
  CHECK(launches(bind(run.pack()), run));
}

}  // namespace
}  // namespace weft::test
