// The exact check, on real kernels.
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

/// A plan by cuBLASLt alone, which knows of no fault.
Plan plan_without_table(const Graph& graph, bool checks) {
  using namespace detail;
  const std::shared_ptr<const GraphState> state = Access::state(graph);
  const CompileOptions options = {.cache = Cache::none(), .allowed_engines = {"cublaslt"}};
  const Gpu gpu = current_gpu();
  const EngineSet engines(shared_context().handle(), gpu, options, true, {});
  const CaptureStream side(shared_context().handle());
  Scratch scratch(side, options.allocator);
  GpuVerifier verifier(scratch);
  const Interface interface(*state);
  const Selection selection = {.engines = engines.engines(), .verifier = checks ? &verifier : nullptr};
  Program program = Planner(state->ir(), interface, {}, selection).plan(nullptr);
  std::vector<StepInfo> steps = std::move(program.steps);
  return PlanAccess::fixed(
      std::make_shared<Executable>(std::move(program), interface, gpu.ordinal, nullptr, Origin{state, {}, {}, false}),
      std::move(steps));
}

TEST_CASE("with no table of faults, the exact check rejects a split of k that loses terms", "[contractions]") {
  require_gpu();
  const ExactMatmul product = GENERATE(ExactMatmul{128, 128, 7681, true}, ExactMatmul{768, 768, 15361, true},
                                       ExactMatmul{128, 128, 46088, true});
  const Trial trial({.name = "split_k", .build = product, .options = {f16}, .is_exact = true});
  const Plan trusting = plan_without_table(trial.graph(), false);
  if (outcome_of(trusting, trial)) SKIP("skipped: this cuBLASLt's first choice is right at k = " << product.k);

  const Plan checked = plan_without_table(trial.graph(), true);
  INFO(checked);
  CHECK(outcome_of(checked, trial));
  const CandidateInfo& first = checked.steps().front().candidates.front();
  CHECK(first.variant == trusting.steps().front().variant);
  CHECK(first.failure.starts_with("it fails the exact check"));
}

}  // namespace
}  // namespace weft::test
