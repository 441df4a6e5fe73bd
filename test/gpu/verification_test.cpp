// The exact check, on real kernels.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <memory>
#include <string>

#include "gpu/block.hpp"
#include "support/exact.hpp"
#include "weft/planner/planner.hpp"
#include "weft/runtime/access.hpp"
#include "weft/runtime/engine_set.hpp"
#include "weft/runtime/executable.hpp"
#include "weft/runtime/gpu_verifier.hpp"

namespace weft::test {
namespace {

/// A plan that knows of no fault. It is by cuBLASLt alone and unchecked, or else it prefers `suspect` and checks.
Plan plan_without_table(const Graph& graph, const CandidateInfo* suspect = nullptr) {
  using namespace detail;
  const std::shared_ptr<const GraphState> state = Access::state(graph);
  CompileOptions options = {.cache = Cache::none(), .allowed_engines = {"cublaslt"}};
  if (suspect != nullptr) options.allowed_engines.clear();
  const Gpu gpu = current_gpu();
  const EngineSet engines(shared_context().handle(), gpu, options, true, {});
  const CaptureStream side(shared_context().handle());
  Scratch scratch(side, options.allocator);
  Warmup warmup(engines.engines(), side, gpu.ordinal, options.allocator);
  GpuVerifier verifier(scratch, warmup);
  const Interface interface(*state);
  Selection selection = {warmup.engines()};
  if (suspect != nullptr) selection = {.engines = warmup.engines(), .preferred = {*suspect}, .verifier = &verifier};
  Program program = Planner(state->ir(), interface, {}, selection).plan(nullptr);
  std::vector<StepInfo> steps = std::move(program.steps);
  const Instance instance{program.memory.workspace};
  return PlanAccess::fixed(std::make_shared<Executable>(std::move(program), interface, gpu.ordinal, ConstantMemory{},
                                                        Origin{state, {}, {}, false}),
                           instance, std::make_shared<const std::vector<StepInfo>>(std::move(steps)));
}

TEST_CASE("with no table of faults, the exact check rejects a split of k that loses terms", "[contractions]") {
  require_gpu();
  const ExactMatmul product = GENERATE(ExactMatmul{128, 128, 7681, true}, ExactMatmul{768, 768, 15361, true},
                                       ExactMatmul{128, 128, 46088, true});
  const Trial trial({.name = "split_k", .build = product, .options = {f16}, .is_exact = true});
  const Plan trusting = plan_without_table(trial.graph());
  if (outcome_of(trusting, trial)) SKIP("skipped: this cuBLASLt's first choice is right at k = " << product.k);

  const CandidateInfo& faulty = trusting.steps().front().candidates.front();
  const Plan checked = plan_without_table(trial.graph(), &faulty);
  INFO(checked);
  CHECK(outcome_of(checked, trial));
  const auto is_rejected = [&](const CandidateInfo& each) {
    return each.variant == faulty.variant && each.failure.starts_with("it fails the exact check");
  };
  CHECK(std::ranges::any_of(checked.steps().front().candidates, is_rejected));
}

}  // namespace
}  // namespace weft::test
