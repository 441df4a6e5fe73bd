// A plan shows only the size of cluster that won. Here each meets the reference, for sampling and for top-k.
#include <catch2/catch_test_macros.hpp>
#include <memory>
#include <string>
#include <vector>

#include "gpu/block.hpp"
#include "support/host_plan.hpp"
#include "support/sampling.hpp"
#include "weft/core/parallel.hpp"
#include "weft/engines/jit/engine.hpp"

namespace weft::test {
namespace {

TEST_CASE_METHOD(NeedsGpu, "every kernel that selects from long rows matches the reference", "[selection]") {
  const Context& context = shared_context();
  detail::Store store({.disk_limit = 0});
  const detail::jit::JitEngine engine(detail::current_gpu(), true, store);
  const GuardedBlock workspace = make_workspace(0);
  for (const Case& subject : {hard_sample_case({22, 151936}, f32), hard_sample_case({44, 50257}, bf16),
                              hard_sample_case({300, 3301}, f16), hard_probabilities_case({11, 32000}, bf16),
                              hard_top_k_case({11, 151936}, f32, 50), hard_top_k_case({11, 50257}, f16, 1000, false)}) {
    const Trial trial(subject);
    const detail::Step step = planned_steps(trial.graph(), {&engine}).at(0).step;
    const std::vector<detail::Candidate> candidates = engine.offer(step).candidates;
    std::vector<std::unique_ptr<detail::Kernel>> kernels(candidates.size());
    detail::parallel_for(std::ssize(kernels), [&](std::int64_t index) { kernels[index] = candidates[index].build(); });
    for (std::size_t index = 0; index < kernels.size(); ++index) {
      const auto enqueue = [&](const Mirror& mirror) {
        const std::vector<void*> operands =
            operands_of(step, trial.graph().ir(), [&](const std::string& name) { return mirror[name]; });
        kernels[index]->launch({context.handle(), context.stream(), operands, workspace.data()});
      };
      INFO(candidates[index].label);
      CHECK(outcome_of(enqueue, workspace, trial));
    }
  }
}

}  // namespace
}  // namespace weft::test
