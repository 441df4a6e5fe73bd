// The corpus has the same graphs, and checks their answers.
#include <catch2/catch_test_macros.hpp>
#include <string>

#include "support/host_plan.hpp"
#include "support/rearranged.hpp"

namespace weft::test {
namespace {

std::string summaries_of(const detail::Program& program) {
  std::string lines;
  for (const StepInfo& step : program.steps) lines += step.summary + '\n';
  return lines;
}

TEST_CASE("views and concatenations cost no step of their own", "[planner][views]") {
  const ReferenceEngine engine;
  for (const Rearranged& each : rearranged_graphs()) {
    const detail::Program program = planned_program(Case{each.name, each.build, {f16}}.graph(), {&engine});
    INFO(each.name << '\n' << summaries_of(program));
    CHECK(program.steps.size() == each.steps);
  }
}

TEST_CASE("attentions with one mask prepare it once", "[planner][views]") {
  const auto steps = [](int layers) {
    TestGraph g({f16});
    const Tensor mask = g.input({2, 1, 32, 32}, {boolean});
    Tensor x = g.input({2, 2, 32, 16});
    for (int layer = 0; layer < layers; ++layer) x = g.sdpa(x, x, x, {.mask = mask}).o;
    x.set_output();
    const ReferenceEngine engine;
    return planned_program(g, {&engine}).steps.size();
  };
  CHECK(steps(3) - steps(1) == 2);  // this engine clears the hidden keys in the step before
}

}  // namespace
}  // namespace weft::test
