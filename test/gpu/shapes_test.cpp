// Plans of graphs with ranges.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <future>
#include <memory>
#include <vector>

#include "gpu/block.hpp"
#include "weft/runtime/access.hpp"
#include "weft/runtime/executable.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

void add_ranged_layer(TestGraph& g, const Dim& batch, const Dim& side) {
  const Tensor x = g.tensor("x", {batch, 16, side, side}, {.layout = channels_last});
  // Every size must find the same weights, whatever the seeds.
  const Tensor w =
      g.set_hint(g.tensor("w", {32, 16, 3, 3}), {.values = {0.5, -0.25, 1, -1, 0.125}, .is_constant = true});
  g.relu(g.conv_fprop(x, w, {.padding = {1, 1}})).set_output().set_name("y");
}

Trial layer_at(std::int64_t batch, std::int64_t side = 8) {
  return Trial({"layer", [=](TestGraph& g) { add_ranged_layer(g, batch, side); }, {f16}});
}

Plan ranged_layer(CompileOptions options = {}) {
  TestGraph g({f16});
  add_ranged_layer(g, g.range("batch", 1, 64), g.range("side", 1, 100));
  const Memory memory = layer_at(1).fresh_memory();
  options.constants = memory.constants();
  return compile(g, Context().handle(), options);  // neither the handle nor the constants outlive this call
}

TEST_CASE("one graph is right at every batch in its range, and touches nothing else", "[runtime][shapes]") {
  require_gpu();
  std::size_t allocations = 0;  // that are live
  const Allocator counting = {
      [&](std::size_t bytes) {
        void* address = nullptr;
        allocations += cudaMalloc(&address, bytes) == cudaSuccess ? 1 : 0;
        return address;
      },
      [&](void* address, std::size_t) { allocations -= cudaFree(address) == cudaSuccess ? 1 : 0; }};
  const Plan plan = ranged_layer({.allocator = counting, .cache = Cache({.disk_limit = 0})});
  for (int batch = 1; batch <= 64; ++batch) {
    CAPTURE(batch);
    CHECK(outcome_of(plan.specialize({{"batch", batch}, {"side", 8}}), layer_at(batch)));
  }
  CHECK(allocations <= 3);  // the sizes share their constants
  CHECK_THAT(refusal([&] { plan.specialize({{"batch", 65}, {"side", 8}}); }), ContainsSubstring("batch"));
  CHECK_THAT(refusal([&] { plan.specialize({{"batch", 1}}); }), ContainsSubstring("side"));
}

TEST_CASE("a size that was seen, or saved, is only looked up", "[runtime][shapes]") {
  require_gpu();
  const Cache cache({.disk_limit = 0});
  const auto cycle = [&](const Plan& plan) {
    const CacheStatistics before = cache.statistics();
    for (const int side : {7, 8, 20, 33, 64})
      CHECK(outcome_of(plan.specialize({{"batch", 1}, {"side", side}}), layer_at(1, side)));
    return cache.statistics().hits + cache.statistics().misses - before.hits - before.misses;
  };
  const Plan plan = ranged_layer({.cache = cache});
  CHECK(cycle(plan) > 0);
  CHECK(cycle(plan) == 0);

  const Memory memory = layer_at(1).fresh_memory();
  const Plan restored =
      plan_from_json(to_json(plan)).restore(Context().handle(), {.constants = memory.constants(), .cache = cache});
  CHECK(cycle(restored) == 0);
  CHECK(outcome_of(restored.specialize({{"batch", 2}, {"side", 9}}), layer_at(2, 9)));
}

TEST_CASE("a size is compiled in the midst of a capture in the global mode", "[runtime][shapes]") {
  require_gpu();
  const Plan plan = ranged_layer({.cache = Cache::none()});
  const Context context;
  const Run run({"layer", [](TestGraph& g) { add_ranged_layer(g, 3, 8); }, {f16}});
  const GuardedBlock workspace = make_workspace(1 << 20);
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamBeginCapture(context.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK_NOTHROW(plan.specialize({{"batch", 3}, {"side", 8}})
                    .execute(context.handle(), {{"x", run.gpu["x"]}, {"y", run.gpu["y"]}}, workspace.data()));
  REQUIRE(cudaStreamEndCapture(context.stream(), &graph) == cudaSuccess);
  const detail::CudaGraphExec instance = detail::instantiate(detail::CudaGraph(graph));
  CHECK(run.launches(workspace, context.stream(),
                     [&] { REQUIRE(cudaGraphLaunch(instance.get(), context.stream()) == cudaSuccess); }));
}

TEST_CASE("a size that is forgotten goes on running in the CUDA graph that captured it", "[runtime][shapes]") {
  require_gpu();
  const auto build = [](TestGraph& g, const Dim& rows) {
    g.softmax(g.tensor("x", {rows, 64})).set_output().set_name("y");
  };
  TestGraph g({f16});
  build(g, g.range("rows", 1, 64));
  const Context context;
  const Plan plan = compile(g, context.handle(), {.cache = Cache::none(), .specialization_limit = 1});
  const Run run({"softmax", [&](TestGraph& fixed) { build(fixed, 5); }, {f16}});
  const GuardedBlock workspace = make_workspace(1 << 20);

  std::weak_ptr<const detail::GraphState> held_by_plan;
  const detail::CudaGraphExec instance = detail::instantiate(detail::capture(context.stream(), [&] {
    const Plan fixed = plan.specialize({{"rows", 5}});
    held_by_plan = detail::PlanAccess::executable(fixed).origin().graph;
    fixed.execute(context.handle(), {{"x", run.gpu["x"]}, {"y", run.gpu["y"]}}, workspace.data());
  }));
  for (const int rows : {6, 7}) plan.specialize({{"rows", rows}});
  REQUIRE_FALSE(held_by_plan.expired());
  CHECK(run.launches(workspace, context.stream(),
                     [&] { REQUIRE(cudaGraphLaunch(instance.get(), context.stream()) == cudaSuccess); }));
}

TEST_CASE("threads with ever-new sizes leave a plan bounded", "[runtime][shapes]") {
  require_gpu();
  const Plan plan = ranged_layer({.cache = Cache::none(), .specialization_limit = 4});
  const auto serve = [&](int batch) {
    std::vector<Plan> plans;
    for (int side = 4; side < 9; ++side) plans.push_back(plan.specialize({{"batch", batch}, {"side", side}}));
    return plans;
  };
  std::vector<std::future<std::vector<Plan>>> threads;
  for (int batch = 1; batch <= 4; ++batch) threads.push_back(std::async(std::launch::async, serve, batch));
  for (const auto& thread : threads) thread.wait();
  for (int batch = 1; batch <= 4; ++batch) {
    int side = 4;
    for (const Plan& fixed : threads[batch - 1].get()) CHECK(outcome_of(fixed, layer_at(batch, side++)));
  }
  CHECK_THAT(to_string(plan), ContainsSubstring("ready at 4 sizes"));
}

TEST_CASE("threads with ever-new sizes leave host memory bounded", "[runtime][shapes]") {
  require_gpu();
  // The libraries allocate too, so a plan with a limit is compared with one that keeps every size.
  const auto growth = [](const Plan& plan, int first_side) {
    const auto serve = [&](int batch) {
      for (int side = first_side; side < first_side + 16; ++side) plan.specialize({{"batch", batch}, {"side", side}});
    };
    const std::int64_t before = heap_bytes();
    std::vector<std::future<void>> threads;
    for (int batch = 1; batch <= 4; ++batch) threads.push_back(std::async(std::launch::async, serve, batch));
    for (auto& thread : threads) thread.get();
    return heap_bytes() - before;
  };
  const Cache small({.disk_limit = 0, .memory_limit = 1 << 16});
  const Plan bounded = ranged_layer({.cache = small, .specialization_limit = 4});
  growth(bounded, 4);
  const std::int64_t without_limit = growth(ranged_layer({.cache = Cache::none(), .specialization_limit = 64}), 20);
  CHECK(growth(bounded, 36) < without_limit / 4);
}

}  // namespace
}  // namespace weft::test
