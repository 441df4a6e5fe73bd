#include "support/custom.hpp"

#include <catch2/catch_test_macros.hpp>

#include "gpu/block.hpp"

namespace weft::test {
namespace {

void copy_on_gpu(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  if (bytes > 0) REQUIRE(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream) == cudaSuccess);
}

TEST_CASE_METHOD(NeedsGpu, "custom ops run on the stream, in a CUDA graph and from a saved plan", "[runtime][custom]") {
  const MovingOps ops(copy_on_gpu);
  for (const Case& subject : custom_cases(ops)) {
    const Run run(subject);
    for (const Effort effort : {Effort::quick, Effort::tuned}) {
      const CompileOptions options = {.effort = effort, .constants = run.gpu.constants()};
      const Plan plan = compile(run.trial.graph(), shared_context().handle(), options);
      CHECK(outcome_of(plan, run.trial));
      const Run profiled(subject);
      plan.profile(shared_context().handle(), profiled.gpu.pack(), make_workspace(plan.workspace_size()).data());
      CHECK(profiled.outcome());
      CHECK(
          outcome_of(plan_from_json(to_json(plan), ops.all()).restore(shared_context().handle(), options), run.trial));
    }
  }
}

TEST_CASE_METHOD(NeedsGpu, "custom ops run at each size of a general plan", "[runtime][custom]") {
  const RangedCase ranged = ranged_custom_case(MovingOps(copy_on_gpu));
  const Plan plan = general_plan(ranged);
  for (const Sizes& sizes : ranged.sizes) CHECK(outcome_of(plan.at(sizes), Trial(ranged.at(sizes))));
}

}  // namespace
}  // namespace weft::test
