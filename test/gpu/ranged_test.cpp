// The general plan of a graph with ranges, and its CUDA graph.
#include "support/ranged.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstdint>
#include <future>
#include <vector>

#include "gpu/block.hpp"
#include "gpu/room.hpp"
#include "weft/core/element.hpp"
#include "weft/runtime/capture.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE_METHOD(NeedsGpu, "a general plan runs each size with no compilation", "[ranged][general]") {
  for (const RangedCase& each : ranged_cases()) {
    const Cache cache({.disk_limit = 0});
    const Plan plan = general_plan(each, {.cache = cache});
    INFO(to_string(plan));
    const CacheStatistics before = cache.statistics();
    const GuardedBlock workspace = make_workspace(plan.workspace_size());
    for (const Sizes& sizes : each.sizes) {
      const Trial trial(each.at(sizes));
      CHECK(outcome_of(plan.at(sizes), trial));
      const auto execute = [&](const Mirror& memory) {
        plan.execute(shared_context().handle(), memory.pack(), workspace.data(), sizes);
      };
      CHECK(outcome_of(execute, workspace, trial));
    }
    CHECK(cache.statistics().hits + cache.statistics().misses == before.hits + before.misses);
  }
}

TEST_CASE_METHOD(NeedsGpu, "one bound plan serves each size", "[ranged][bound]") {
  for (const RangedCase& each : ranged_cases()) {
    const Plan plan = general_plan(each);
    const Room room(each, plan);
    BoundPlan bound = room.bind(plan);
    for (const Sizes& sizes : each.sizes) CHECK(room.check(Trial(each.at(sizes)), [&] { bound.launch(sizes); }));
    CHECK(room.check(Trial(each.at(each.sizes.back())), [&] { bound.launch(); }));
    if (each.sizes.front().size() == 1) continue;
    const auto set = [&] { bound.set_sizes(shared_context().stream(), each.sizes.front()); };
    CHECK_THAT(refusal(set, ErrorCode::unsupported), ContainsSubstring("several ranges"));
  }
}

TEST_CASE_METHOD(NeedsGpu, "the caller's CUDA graph follows the sizes of a bound plan", "[ranged][captured]") {
  cudaStream_t stream = shared_context().stream();
  for (const RangedCase& each : ranged_cases()) {
    if (!each.is_live) continue;
    const Plan plan = general_plan(each);
    const Room room(each, plan);
    BoundPlan bound = room.bind(plan);
    const detail::CudaGraph captured = detail::capture(stream, [&] { bound.launch(); });
    const detail::CudaGraph built = detail::capture(stream, [] {});
    bound.add_to(built.get());
    for (const detail::CudaGraph* graph : {&captured, &built}) {
      const detail::CudaGraphExec instance = detail::instantiate(*graph);
      for (const std::int64_t tokens : {200, 1, 16, 17, 129}) {
        CHECK(room.check(Trial(each.at({{"tokens", tokens}})), [&] {
          bound.set_sizes(stream, {{"tokens", tokens}});
          REQUIRE(cudaGraphLaunch(instance.get(), stream) == cudaSuccess);
        }));
      }
    }
    CHECK_THAT(refusal([&] {
                 bound.launch({{"tokens", 201}});
               }),
               ContainsSubstring("\"tokens\" needs a size from") && ContainsSubstring("to 200, not 201"));
  }
}

TEST_CASE_METHOD(NeedsGpu, "a plan that is bound up to a size serves those below", "[ranged][captured]") {
  for (const RangedCase& each : ranged_cases()) {
    if (!each.is_live) continue;
    const Plan plan = general_plan(each);
    const Room room(each, plan);
    BoundPlan bound = room.bind_up_to(plan, {{"tokens", 130}});
    CHECK(room.check(Trial(each.at({{"tokens", 130}})), [&] { bound.launch(); }));
    for (const std::int64_t tokens : {1, 17, 129})
      CHECK(room.check(Trial(each.at({{"tokens", tokens}})), [&] { bound.launch({{"tokens", tokens}}); }));
  }
}

TEST_CASE_METHOD(NeedsGpu, "an exact plan takes over once it is ready, and may be forgotten in mid-run",
                 "[ranged][general]") {
  const RangedCase decoder = ranged_cases().front();
  const Plan plan = general_plan(decoder, {.specialization_limit = 1});
  const Sizes sizes = {{"tokens", 9}};
  CHECK_THAT(to_string(plan.at(sizes)), ContainsSubstring("[tokens,"));
  std::async(std::launch::async, [&] { plan.specialize(sizes); }).get();
  const bool fits = plan.specialize(sizes).workspace_size() <= plan.workspace_size();
  CHECK_THAT(to_string(plan.at(sizes)), ContainsSubstring(fits ? "[9," : "[tokens,"));
  CHECK(plan.at(sizes).workspace_size() <= plan.workspace_size());

  const GuardedBlock workspace = make_workspace(plan.workspace_size());
  const Run run(decoder.at(sizes));
  plan.execute(shared_context().handle(), run.gpu.pack(), workspace.data(), sizes);
  plan.specialize({{"tokens", 10}});
  CHECK(run.outcome());
  const auto with_no_sizes = [&] { plan.execute(shared_context().handle(), run.gpu.pack(), workspace.data()); };
  CHECK_THAT(refusal(with_no_sizes), ContainsSubstring("\"tokens\" needs a size"));
}

TEST_CASE_METHOD(NeedsGpu, "a deterministic plan keeps its kernels after specialize", "[ranged][general]") {
  const Plan plan = general_plan(ranged_cases().front(), {.deterministic = true});
  plan.specialize({{"tokens", 9}});
  CHECK_THAT(to_string(plan.at({{"tokens", 9}})), ContainsSubstring("[tokens,"));
}

TEST_CASE_METHOD(NeedsGpu, "a size that the general plan cannot serve gets an exact one", "[ranged][general]") {
  const RangedCase blocks = block_starts(4096);
  const Plan plan = general_plan(blocks);
  CHECK_THAT(to_string(plan), ContainsSubstring("any size"));
  for (const Sizes& sizes : blocks.sizes) CHECK(outcome_of(plan.at(sizes), Trial(blocks.at(sizes))));
}

TEST_CASE_METHOD(NeedsGpu, "a range of one size can be set on a bound plan", "[ranged][bound]") {
  const auto build = [](TestGraph& g) { g.relu(g.input({g.range("batch", 3, 3), 8})).set_output(); };
  const RangedCase single{{"single", build}, {{{"batch", 3}}}};
  const Plan plan = general_plan(single);
  const Room room(single, plan);
  BoundPlan bound = room.bind(plan);
  bound.set_sizes(shared_context().stream(), single.sizes[0]);
  CHECK(room.check(Trial(single.at(single.sizes[0])), [&] { bound.launch(); }));
  const auto set_another = [&] { bound.set_sizes(shared_context().stream(), {{"batch", 2}}); };
  CHECK_THAT(refusal(set_another), ContainsSubstring("\"batch\" needs a size from 3 to 3"));
}

TEST_CASE_METHOD(NeedsGpu, "a graph with no general plan compiles each size as it comes", "[ranged][general]") {
  const auto build = [](TestGraph& g) {
    const Tensor x = g.input({1, 2, g.range("batch", 2, 9), 64});
    const Tensor seed = g.input({1}, {i64});
    g.sdpa(x, x, x, {.dropout_probability = 0.5, .dropout_seed = seed, .dropout_offset = seed}).o.set_output();
  };
  const RangedCase dropping{{"dropout", build, {f16}}, {{{"batch", 5}}}};
  const Plan plan = general_plan(dropping, {.workspace_limit = 1 << 20});
  CHECK_THAT(to_string(plan), ContainsSubstring("each other size is compiled"));
  const GuardedBlock workspace = make_workspace(plan.workspace_size());
  const Run run(dropping.at(dropping.sizes[0]));
  plan.execute(shared_context().handle(), run.gpu.pack(), workspace.data(), dropping.sizes[0]);
  CHECK(run.outcome());
}

TEST_CASE_METHOD(NeedsGpu, "threads with random sizes are right, and memory stays flat", "[ranged][serving]") {
  constexpr int threads = 8;
  constexpr int calls = 12500;
  const RangedCase decoder = ranged_cases().front();
  const Plan plan = general_plan(decoder);
  // The decoder is causal, so fewer tokens give the first rows of this.
  const Trial longest(decoder.at({{"tokens", 200}}));
  const Tensor hidden = longest.graph().outputs().front();
  const void* expected = longest.expected()[hidden.name()].data();

  struct Worker {
    Context context = {};
    Memory host;
    Mirror gpu{host};
    GuardedBlock workspace;
    Random random;
  };
  std::vector<std::unique_ptr<Worker>> all;
  all.reserve(threads);
  for (int index = 0; index < threads; ++index) {
    all.emplace_back(new Worker{
        .host = longest.fresh_memory(), .workspace = make_workspace(plan.workspace_size()), .random = Random(index)});
  }
  const auto serve = [&](Worker& worker, int count) {
    double worst = 0;
    const VariantPack pack = worker.gpu.pack();
    for (int call = 0; call < count; ++call) {
      const std::int64_t tokens = 1 + static_cast<std::int64_t>(worker.random.below(200));
      const bool is_sampled = call % 100 == 0;
      std::vector<std::uint16_t> rows(is_sampled ? tokens * hidden.dim(1) : 0);
      void* output = worker.gpu[hidden.name()];
      if (is_sampled) detail::check(cudaMemsetAsync(output, 0xff, 2 * rows.size(), worker.context.stream()), "poison");
      plan.execute(worker.context.handle(), pack, worker.workspace.data(), {{"tokens", tokens}});
      if (!is_sampled) continue;
      copy_async(rows.data(), output, 2 * rows.size(), worker.context.stream());
      detail::check(cudaStreamSynchronize(worker.context.stream()), "finish a run");
      for (std::int64_t index = 0; index < std::ssize(rows); ++index) {
        const double error =
            std::abs(detail::load<double>(f16, rows.data(), index) - detail::load<double>(f16, expected, index));
        worst = std::isnan(error) ? infinity : std::max(worst, error);
      }
    }
    detail::check(cudaStreamSynchronize(worker.context.stream()), "finish the runs");
    return worst;
  };
  const auto serve_all = [&](int count) {
    std::vector<std::future<double>> errors;
    errors.reserve(threads);
    for (const auto& worker : all) errors.push_back(std::async(std::launch::async, serve, std::ref(*worker), count));
    for (std::future<double>& error : errors) CHECK(error.get() < 0.02);
  };
  serve_all(calls / 10);
  const std::int64_t heap = heap_bytes();
  const std::int64_t free = free_device_bytes();
  serve_all(calls);
  WARN(threads * calls << " calls: the heap grew by " << heap_bytes() - heap << " bytes, and device memory by "
                       << free - free_device_bytes());
  CHECK(heap_bytes() - heap < 1 << 20);
  CHECK(free == free_device_bytes());
}

}  // namespace
}  // namespace weft::test
