// Plans, run step by step on the reference in the planned memory, must give the answer of the whole graph.
#include <catch2/catch_test_macros.hpp>

#include "support/cases.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/random_graph.hpp"

namespace weft::test {
namespace {

/// Takes simple ops one at a time, so that every compound op is expanded and every value reaches memory.
double only_single_simple_ops(const detail::Step& step) {
  return step.ir.nodes.size() == 1 && !step.ir.nodes.front().op.is_compound() ? 1 : 0;
}

void check_both_extremes(const Case& subject) {
  const Trial trial(subject);
  const ReferenceEngine fuses_all;
  const ReferenceEngine fuses_nothing("simple", only_single_simple_ops);
  for (const ReferenceEngine* engine : {&fuses_all, &fuses_nothing}) {
    const Outcome outcome = trial.check([&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {engine}, memory.constants());
    });
    INFO("engine " << engine->name() << '\n' << outcome.failure);
    CHECK(outcome.passed());
  }
}

TEST_CASE("planned cases match the reference", "[planner]") {
  for (const Case& subject : all_cases(Size::small)) check_both_extremes(subject);
}

TEST_CASE("planned random graphs match the reference", "[planner]") {
  for (int seed = 0; seed < 300; ++seed) check_both_extremes(random_case(seed));
}

TEST_CASE("planned soak graphs match the reference", "[planner]") {
  for (int seed = 0; seed < 8; ++seed) check_both_extremes(soak_case(seed));
}

}  // namespace
}  // namespace weft::test
