// Matmuls by packed weights: each form of their kernels, and the plans that choose among them.
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "engines/jit/packed_cases.hpp"
#include "gpu/replay.hpp"
#include "support/host_plan.hpp"
#include "weft/core/parallel.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/pack/interface.hpp"

namespace weft::test {
namespace {

TEST_CASE("each form of the packed matmul matches the reference on the GPU", "[four_bits][packed_forms]") {
  require_gpu();
  const detail::Gpu gpu = detail::current_gpu();
  if (gpu.architecture < 80) SKIP("the kernels need sm_80");
  detail::Store store({.disk_limit = 0});
  const auto load = [&](const detail::jit::Program& program) {
    return std::make_unique<detail::jit::JitKernel>(compiled(program, gpu.architecture, store), gpu.architecture);
  };
  std::vector<PackedCase> cases = packed_cases();
  std::erase_if(cases, [&](const PackedCase& each) { return each.architecture == 90 && gpu.architecture != 90; });
  const auto plan = [&](const PackedCase& each, const Graph& graph) {
    detail::Gpu small = each.gpu();
    small.shared_memory_per_block = gpu.shared_memory_per_block;
    const OnePackedShape engine({small, false, load}, each.shape);
    return planned_program(graph, {&engine});
  };
  // This fills the store, on all cores.
  detail::parallel_for(std::ssize(cases), [&](std::size_t index) { plan(cases[index], cases[index].subject.graph()); });
  for (const PackedCase& each : cases) {
    INFO(each.subject.name);
    const Trial trial(each.subject);
    const detail::Program program = plan(each, trial.graph());
    const detail::Interface interface(*detail::Access::state(trial.graph()));
    const auto enqueue = [&](const Mirror& mirror) {
      program.calls.at(0).launch({interface.resolve(mirror.pack(), gpu.ordinal)}, nullptr, shared_context().stream());
    };
    CHECK(outcome_of(enqueue, make_workspace(0), trial));
  }
}

TEST_CASE("one plan of packed weights serves each count of rows", "[four_bits][packed_ranged]") {
  require_gpu();
  const auto layer = [](TestGraph& g) {
    const Tensor x = g.input({g.range("rows", 1, 2000), 1024});
    g.linear(x, packed_weights(g, {300, 1024}, BlockFormat::int4, true, 128, true)).set_output();
  };
  std::vector<RangedCase> cases = ranged_cases();
  cases.push_back({{"packed layer", layer, {f16}}, {{{"rows", 1}}, {{"rows", 33}}, {{"rows", 130}}, {{"rows", 300}}}});
  for (const RangedCase& each : cases) {
    if (!each.subject.name.starts_with("packed")) continue;
    const Plan plan = general_plan(each);
    INFO(to_string(plan));
    const GuardedBlock workspace = make_workspace(plan.workspace_size());
    for (const Sizes& sizes : each.sizes) {
      const auto execute = [&](const Mirror& memory) {
        plan.execute(shared_context().handle(), memory.pack(), workspace.data(), sizes);
      };
      CHECK(outcome_of(execute, workspace, Trial(each.at(sizes))));
    }
  }
}

TEST_CASE("packed experts of a real width match the reference", "[four_bits][packed_experts]") {
  require_gpu();
  for (const std::int64_t tokens : {3, 90}) {
    const auto build = [=](TestGraph& g) {
      const Tensor up = packed_weights(g, {4, 256, 1440}, BlockFormat::mxfp4);
      const Tensor down = packed_weights(g, {4, 1440, 128}, BlockFormat::int4, false, 64, true);
      const Tensor x = g.input({tokens, 1440}, {}, {-0.25, 0.25});
      g.mixture_of_experts(x, g.input({tokens, 4}), up, down, {.top_k = 2}).set_output();
    };
    const Trial trial({"packed_experts", build, {bf16}});
    const Plan plan = compile(trial.graph(), shared_context().handle(), {.effort = Effort::tuned});
    INFO(plan);
    CHECK(outcome_of(plan, trial));
  }
}

}  // namespace
}  // namespace weft::test
