// A plan shows only the variant that won. Here each form of the convolutions that load patches meets the reference.
#include <catch2/catch_test_macros.hpp>
#include <memory>
#include <string_view>

#include "engines/jit/patch_cases.hpp"
#include "gpu/replay.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/engine.hpp"
#include "weft/pack/interface.hpp"

namespace weft::test {
namespace {

void check_patch_cases(std::string_view kernel) {
  require_gpu();
  const detail::Gpu gpu = detail::current_gpu();
  if (gpu.architecture != 90) SKIP("the kernels need sm_90");
  detail::Store store({.disk_limit = 0});
  const auto load = [&](const detail::jit::Program& program) {
    return std::make_unique<detail::jit::JitKernel>(compiled(program, gpu.architecture, store), gpu.architecture);
  };
  for (const PatchCase& each : patch_cases()) {
    if (!each.variant.starts_with(kernel)) continue;
    DYNAMIC_SECTION(each.subject.name) {
      const OnePatchVariant engine({each.gpu(), false, load}, each.variant);
      const Trial trial(each.subject);
      const detail::Program program = planned_program(trial.graph(), {&engine});
      REQUIRE(program.calls.size() == 1);
      const detail::Interface interface(*detail::Access::state(trial.graph()));
      const auto enqueue = [&](const Mirror& mirror) {
        program.calls.front().launch({interface.resolve(mirror.pack(), gpu.ordinal)}, nullptr,
                                     shared_context().stream());
      };
      const Outcome outcome = outcome_of(enqueue, make_workspace(0), trial);
      INFO(outcome.failure);
      CHECK(outcome.passed());
    }
  }
}

TEST_CASE("patch convolutions match the reference on the GPU", "[patch]") { check_patch_cases("patches"); }
TEST_CASE("separable convolutions match the reference on the GPU", "[patch]") { check_patch_cases("depthwise"); }
TEST_CASE("planar convolutions of one tap match the reference on the GPU", "[patch]") { check_patch_cases("planes"); }
TEST_CASE("stems match the reference on the GPU", "[patch]") { check_patch_cases("stem"); }

}  // namespace
}  // namespace weft::test
