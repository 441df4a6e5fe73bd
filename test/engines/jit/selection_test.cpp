// Sampling and top-k by selection, in each size of cluster, simulated on the host.
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/sampling.hpp"

namespace weft::test {
namespace {

/// Runs each variant of each case's one step.
void check_selections(const std::vector<Case>& cases, const detail::Gpu& gpu, std::size_t variants) {
  const HostEngine engine(gpu, true);
  std::vector<detail::Step> steps;
  std::vector<std::pair<std::string, std::unique_ptr<detail::Kernel>>> kernels;
  for (const Case& subject : cases) {
    steps.push_back(planned_steps(subject.graph(), {&engine}).at(0).step);
    const detail::Offer offer = engine.offer(steps.back());
    REQUIRE(offer.candidates.size() == variants);
    for (const detail::Candidate& each : offer.candidates) kernels.emplace_back(each.label, each.build());
  }
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    const detail::Step& step = steps[index / variants];
    const detail::Ir ir = cases[index / variants].graph().ir();
    INFO(kernels[index].first);
    CHECK(check(cases[index / variants], [&](const Graph& /*graph*/, const Memory& memory) {
      const Fence fence(memory);
      const std::vector<void*> operands =
          operands_of(step, ir, [&](const std::string& name) { return memory[name].data(); });
      kernels[index].second->launch({nullptr, nullptr, operands, nullptr});
    }));
  }
}

std::int64_t hard_rows() { return std::getenv("WEFT_TEST_ALL") != nullptr ? 220 : 11; }

TEST_CASE("clusters of any size select what the reference does", "[selection]") {
  const Dims dims = {hard_rows(), 3301};
  check_selections({hard_sample_case({2 * dims[0], dims[1]}, f32), hard_probabilities_case(dims, bf16),
                    hard_top_k_case(dims, f16, 20)},
                   h100(), 3);
}

TEST_CASE("a block selects from a row that does not fit its shared memory", "[selection]") {
  detail::Gpu small = h100();
  small.architecture = 80;
  small.shared_memory_per_block = 20 << 10;
  const Dims dims = {hard_rows(), 4000};
  check_selections({hard_sample_case({4 * dims[0], dims[1]}, bf16), hard_probabilities_case(dims, f32),
                    hard_top_k_case(dims, f32, 200, false), hard_top_k_case({2, 2100}, i32, 3)},
                   small, 1);
}

TEST_CASE("the widest teams sample from a real vocabulary", "[selection]") {
  if (std::getenv("WEFT_TEST_ALL") == nullptr) SKIP("it takes WEFT_TEST_ALL=1");
  check_selections({hard_sample_case({11, 151936}, f32), hard_top_k_case({3, 50257}, bf16, 1000)}, h100(), 4);
}

}  // namespace
}  // namespace weft::test
