// Chains of layers in one kernel: each form of it, and the plans that take it.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <memory>
#include <string>

#include "engines/jit/chain_cases.hpp"
#include "gpu/replay.hpp"
#include "gpu/room.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/pack/interface.hpp"

namespace weft::test {
namespace {

void require_chains() {
  require_gpu();
  if (detail::current_gpu().architecture != 90) SKIP("the kernel needs sm_90");
}

/// The estimates alone then decide what is one step.
CompileOptions untimed(const VariantPack& constants = {}) {
  CompileOptions options;
  options.allowed_engines = {"generated"};
  options.time_budget = std::chrono::seconds(0);
  options.constants = constants;
  return options;
}

void check_as_one_kernel(const ChainCase& each, const detail::Gpu& gpu) {
  detail::Store store({.disk_limit = 0});
  const auto load = [&](const detail::jit::Program& program) {
    return std::make_unique<detail::jit::JitKernel>(compiled(program, 90, store), 90);
  };
  const ReferenceEngine unused("library", [](const detail::Step&) { return 7; });
  const OneChainShape engine({gpu, false, load}, each.shape);
  const Trial trial(each.subject);
  const detail::Program program = planned_program(trial.graph(), {&engine, &unused});
  REQUIRE(program.calls.size() == 1);
  const detail::Interface interface(*detail::Access::state(trial.graph()));
  const auto enqueue = [&](const Mirror& mirror) {
    program.calls.front().launch({interface.resolve(mirror.pack(), detail::current_gpu().ordinal)}, nullptr,
                                 shared_context().stream());
  };
  CHECK(outcome_of(enqueue, make_workspace(0), trial));
}

TEST_CASE("each form of a chain matches the reference on the GPU", "[chain]") {
  require_chains();
  for (const ChainCase& each : chain_cases()) {
    DYNAMIC_SECTION(each.subject.name) { check_as_one_kernel(each, each.gpu()); }
  }
}

TEST_CASE("a chain with more tiles than multiprocessors matches the reference", "[chain]") {
  require_chains();
  const auto build = [](TestGraph& g) {
    const Tensor x = g.input({9, 64, 61, 67}, nhwc);
    chains::bottleneck(g, x, g.input({9, 128, 61, 67}, nhwc), 128, 32);
  };
  check_as_one_kernel({{"a large bottleneck", build, {f16}, Size::huge},
                       {.consumers = 1, .middle = 1, .chunk = 64, .keeps_weights = true, .buffers = 2}},
                      detail::current_gpu());
}

TEST_CASE("a plan's chains of 8 bits match the reference", "[chain]") {
  require_chains();
  for (const std::int64_t channels : {64, 128}) {
    const auto build = [=](TestGraph& g) {
      const chains::ByteLayers layers{g, i8, true};
      const Tensor x = layers.image({2, channels, 19, 23});
      layers.bottleneck(x, layers.image({2, 256, 19, 23}), 256, 32);
    };
    const Trial trial({"a bottleneck in INT8", build, {f16}, Size::huge});
    const Memory memory = trial.fresh_memory();
    const Mirror mirror(memory);
    const Plan plan = compile(trial.graph(), shared_context().handle(), untimed(mirror.constants()));
    INFO(to_string(plan));
    CHECK(plan.steps().size() == 1);
    CHECK(outcome_of(plan, trial));
  }
}

TEST_CASE("a general plan's chain serves each batch", "[chain][ranged]") {
  require_chains();
  for (const bool has_bytes : {false, true}) {
    const RangedCase ranged = chains::ranged_bottleneck(has_bytes, 17);
    const Plan plan = general_plan(ranged, untimed());
    INFO(to_string(plan));
    CHECK(plan.steps().size() == 1);
    const Room room(ranged, plan);
    BoundPlan bound = room.bind(plan);
    for (const Sizes& sizes : ranged.sizes) CHECK(room.check(Trial(ranged.at(sizes)), [&] { bound.launch(sizes); }));
  }
}

}  // namespace
}  // namespace weft::test
