#include "support/custom.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "gpu/block.hpp"
#include "gpu/room.hpp"
#include "weft/runtime/capture.hpp"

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
      for (const StepInfo& step : plan.steps()) CHECK((effort == Effort::tuned || !step.microseconds));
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

TEST_CASE_METHOD(NeedsGpu, "the caller's CUDA graph follows the sizes around a padded op", "[runtime][custom]") {
  using Catch::Matchers::ContainsSubstring;
  const auto copying = [](CopyBytes copy) {
    return [=](const CustomCall& call) {
      copy(call.results[0].data, call.inputs[0].data, bytes_in(call.inputs[0]), call.stream);
    };
  };
  const RangedCase ranged = padded_custom_case(copying(copy_on_gpu), copying(copy_on_host));
  const Plan plan = general_plan(ranged);
  const Room room(ranged, plan);
  cudaStream_t stream = shared_context().stream();
  BoundPlan bound = room.bind_up_to(plan, {{"tokens", 64}});
  const detail::CudaGraph captured = detail::capture(stream, [&] { bound.launch(); });
  const detail::CudaGraph built = detail::capture(stream, [] {});
  bound.add_to(built.get());
  for (const detail::CudaGraph* graph : {&captured, &built}) {
    const detail::CudaGraphExec instance = detail::instantiate(*graph);
    for (const Sizes& sizes : ranged.sizes) {
      CHECK(room.check(Trial(ranged.at(sizes)), [&] {
        bound.set_sizes(stream, sizes);
        REQUIRE(cudaGraphLaunch(instance.get(), stream) == cudaSuccess);
      }));
    }
  }
  const Sizes more = {{"tokens", 65}};
  CHECK_THAT(refusal([&] { bound.set_sizes(stream, more); }), ContainsSubstring("is bound up to 64, not 65"));

  BoundPlan exact = room.bind(plan);
  CHECK(room.check(Trial(ranged.at(more)), [&] { exact.launch(more); }));
  CHECK_THAT(refusal([&] { exact.set_sizes(stream, more); }, ErrorCode::unsupported), ContainsSubstring("bind_up_to"));
}

TEST_CASE_METHOD(NeedsGpu, "bind_up_to refuses an op that does not run padded", "[runtime][custom]") {
  const RangedCase ranged = ranged_custom_case(MovingOps(copy_on_gpu));
  const Plan plan = general_plan(ranged);
  const auto bind = [&] { Room(ranged, plan).bind_up_to(plan, ranged.sizes.back()); };
  CHECK_THAT(refusal(bind, ErrorCode::unsupported), Catch::Matchers::ContainsSubstring("does not run padded"));
}

}  // namespace
}  // namespace weft::test
