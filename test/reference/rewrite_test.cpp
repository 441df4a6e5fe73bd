// Rewritten graphs, run by the reference, against the graphs that they came from.
#include <catch2/catch_test_macros.hpp>
#include <vector>

#include "support/cases.hpp"
#include "support/harness.hpp"
#include "support/random_graph.hpp"
#include "weft/pack/interface.hpp"
#include "weft/passes/split.hpp"
#include "weft/reference/run.hpp"

namespace weft::test {
namespace {

void check_rewrites(const Case& subject) {
  const Trial trial(subject);
  for (const bool expands : {false, true}) {
    const Outcome outcome = trial.check([&](const Graph& graph, const Memory& memory) {
      const detail::GraphState& state = *detail::Access::state(graph);
      detail::Ir ir = state.ir();
      canonicalize(ir);
      expand(ir, [&](const detail::Node&) { return expands; });
      if (expands) split_odd_columns(ir, 0);
      const detail::Interface interface(state);
      const std::vector<void*> addresses = interface.resolve(memory.pack(), detail::Interface::host);
      detail::cpu::run(ir, [&](detail::ValueId id) { return addresses[interface.slot_of(id)]; });
    });
    CAPTURE(expands);
    INFO(outcome.failure);
    CHECK(outcome.passed());
  }
}

TEST_CASE("canonical forms, expansions and splits keep the meaning of the corpus", "[reference]") {
  for (const Case& subject : all_cases(Size::small)) check_rewrites(subject);
}

TEST_CASE("canonical forms, expansions and splits keep the meaning of random graphs", "[reference]") {
  for (int seed = 0; seed < 200; ++seed) check_rewrites(random_case(seed));
}

}  // namespace
}  // namespace weft::test
