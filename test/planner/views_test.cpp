// The corpus has the same graphs, and checks their answers.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <string>

#include "support/host_plan.hpp"
#include "support/rearranged.hpp"
#include "support/resampled.hpp"
#include "weft/passes/pipeline.hpp"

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

TEST_CASE("a convolution runs on the smaller image where that gives the same", "[planner][views]") {
  for (const Resampled& each : resampled_graphs()) {
    const TestGraph g = Case{each.name, each.build, {f16}}.graph();
    detail::Ir ir = g.ir();
    for (const Tensor& input : g.inputs()) ir[detail::Access::id(input)].is_constant = g.hint(input).is_constant;
    ir = detail::run_passes(ir, {}).front().ir;
    const auto layer = std::ranges::find_if(ir.nodes, detail::pattern::is<detail::Convolution>);
    INFO(each.name);
    REQUIRE(layer != ir.nodes.end());
    CHECK(ir[layer->inputs[0]].dim(-1) == each.width);
  }
}

TEST_CASE("the added taps of an upsampled convolution are checked against the range of f16", "[planner][views]") {
  const Resampled doubled = resampled_graphs().front();
  const TestGraph g = Case{doubled.name, doubled.build, {f16}}.graph();
  detail::Ir ir = g.ir();
  for (const Tensor& input : g.inputs()) ir[detail::Access::id(input)].is_constant = g.hint(input).is_constant;
  const detail::Names layers = detail::run_passes(ir, {}).front().scaled;
  REQUIRE(layers == detail::Names{ir.nodes.back().name});
  const detail::Rewritten again = detail::run_passes(ir, layers).front();
  CHECK(again.scaled.empty());
  CHECK(std::ranges::any_of(again.ir.nodes, detail::pattern::is<detail::Resize>));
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
