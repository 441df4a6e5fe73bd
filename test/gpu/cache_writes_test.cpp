// Cache writes in the epilogues of the matvec and of the tensor-core matmul.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <string>

#include "gpu/replay.hpp"
#include "support/cached_projection.hpp"

namespace weft::test {
namespace {

/// The tensor-core kernel has them only on Hopper.
void check_writes_are_fused(const Plan& plan) {
  cudaDeviceProp properties{};
  REQUIRE(cudaGetDeviceProperties(&properties, 0) == cudaSuccess);
  const auto is_fused = [](const StepInfo& step) {
    return step.summary.find("matmul") != std::string::npos && step.summary.find("cache_write") != std::string::npos;
  };
  if (properties.major == 9) CHECK(std::ranges::count_if(plan.steps(), is_fused) == 1);
}

TEST_CASE("a projection's cache writes match the reference", "[cache_writes]") {
  require_gpu();
  const CachedProjection projection = GENERATE(CachedProjection{CachedProjection::dense, 1, 2, 1024, 8, 64},
                                               CachedProjection{CachedProjection::paged_fp8, 2, 1, 1024, 4, 128},
                                               CachedProjection{CachedProjection::dense, 3, 70, 128, 4, 128},
                                               CachedProjection{CachedProjection::paged_fp8, 2, 99, 128, 5, 64});
  const Trial trial(Case{"cached_projection", projection, {bf16}});
  const Memory memory = trial.fresh_memory();
  const Plan plan = compile(trial.graph(), shared_context().handle(), {.constants = constants_by_name(memory)});
  INFO(plan);
  check_writes_are_fused(plan);
  CHECK(outcome_of(plan, trial));
}

TEST_CASE("a ranged projection's cache writes match the reference", "[cache_writes]") {
  require_gpu();
  const CachedProjection projection{CachedProjection::paged, 1, 200, 128, 4, 64, true};
  const RangedCase ranged{{"pages", projection, {bf16}}, {{{"tokens", 1}}, {{"tokens", 17}}, {{"tokens", 200}}}};
  const Plan plan = general_plan(ranged);
  INFO(plan);
  check_writes_are_fused(plan);
  for (const Sizes& sizes : ranged.sizes) CHECK(outcome_of(plan.at(sizes), Trial(ranged.at(sizes))));
}

}  // namespace
}  // namespace weft::test
