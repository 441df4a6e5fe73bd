// A plan shows only the variant that won. Here each form of the convolutions that load patches meets the reference.
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "engines/jit/patch_cases.hpp"
#include "gpu/replay.hpp"
#include "gpu/room.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/pack/interface.hpp"

namespace weft::test {
namespace {

/// Runs `each` on a variant of its kernel. Returns false if that makes no single step of it.
bool check_patch_case(const PatchCase& each, std::size_t skipped = 0) {
  require_gpu();
  const detail::Gpu gpu = detail::current_gpu();
  if (gpu.architecture != 90) SKIP("the kernels need sm_90");
  detail::Store store({.disk_limit = 0});
  const auto load = [&](const detail::jit::Program& program) {
    return std::make_unique<detail::jit::JitKernel>(compiled(program, gpu.architecture, store), gpu.architecture);
  };
  const OnePatchVariant engine({each.gpu(), false, load}, each.variant, skipped);
  const Trial trial(each.subject);
  const std::vector<PlannedStep> steps = planned_steps(trial.graph(), {&engine});
  if (steps.size() != 1) return false;
  const detail::Program program = planned_program(trial.graph(), {&engine});
  const detail::Interface interface(*detail::Access::state(trial.graph()));
  const GuardedBlock workspace = make_workspace(program.memory.workspace);
  const auto enqueue = [&](const Mirror& mirror) {
    const detail::Bases bases = {interface.resolve(mirror.pack(), gpu.ordinal), workspace.data()};
    program.calls.front().launch(bases, nullptr, shared_context().stream());
  };
  const Outcome outcome = outcome_of(enqueue, workspace, trial);
  INFO(steps.front().variant << ": " << outcome.failure);
  CHECK(outcome.passed());
  return true;
}

void check_patch_cases(std::string_view kernel) {
  for (const PatchCase& each : patch_cases()) {
    if (!each.variant.starts_with(kernel)) continue;
    DYNAMIC_SECTION(each.subject.name) {
      const bool is_one_step = check_patch_case(each);  // inside CHECK, a skip would count as a failure
      CHECK(is_one_step);
    }
  }
}

TEST_CASE("patch convolutions match the reference on the GPU", "[patch]") { check_patch_cases("patches"); }
TEST_CASE("separable convolutions match the reference on the GPU", "[patch]") { check_patch_cases("depthwise"); }
TEST_CASE("planar convolutions of one tap match the reference on the GPU", "[patch]") { check_patch_cases("planes"); }
TEST_CASE("stems match the reference on the GPU", "[patch]") { check_patch_cases("stem"); }
TEST_CASE("narrow groups match the reference on the GPU", "[patch]") { check_patch_cases("grouped"); }

TEST_CASE("random layers match the reference on any variant of the patch kernels", "[patch]") {
  constexpr int seeds = 24;
  int checked = 0;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    const auto build = [seed](TestGraph& g) { random_patch_layer(g, seed, false); };
    const Case subject = {detail::text("layer ", seed), build, {seed % 2 == 0 ? f16 : bf16}};
    checked += check_patch_case({subject, "", 1 + static_cast<int>(seed % 5)}, seed) ? 1 : 0;
  }
  CHECK(checked >= seeds / 2);
}

TEST_CASE("random layers match the reference at any size", "[patch][ranged]") {
  require_gpu();
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const RangedCase ranged = ranged_patch_layer(seed);
    const Plan plan = general_plan(ranged);
    INFO(to_string(plan));
    for (const Sizes& sizes : ranged.sizes) CHECK(outcome_of(plan.at(sizes), Trial(ranged.at(sizes))));
  }
}

TEST_CASE("one CUDA graph of patch convolutions serves each batch", "[patch][ranged]") {
  require_gpu();
  const auto build = [](TestGraph& g) {
    const Tensor x = g.input({g.range("batch", 1, 90), 32, 19, 22}, nhwc);
    const Tensor wide = biased_layer(g, biased_layer(g, x, {48, 32, 3, 3}, {.padding = {1}}), {48, 1, 3, 3}, {});
    const Tensor y = biased_layer(g, biased_layer(g, wide, {16, 48, 1, 1}, {}), {16, 1, 5, 5}, {.stride = {2}});
    set_outputs({y, g.global_avg_pool(y)});
  };
  const RangedCase ranged = {{"batches", build, {f16}}, {{{"batch", 1}}, {{"batch", 37}}, {{"batch", 5}}}};
  const Plan plan = general_plan(ranged);
  INFO(to_string(plan));
  const Room room(ranged, plan);
  BoundPlan bound = room.bind(plan);
  for (const Sizes& sizes : ranged.sizes) CHECK(room.check(Trial(ranged.at(sizes)), [&] { bound.launch(sizes); }));
}

}  // namespace
}  // namespace weft::test
