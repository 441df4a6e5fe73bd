// The corpus has the same graphs, and checks their answers.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "support/fusions.hpp"
#include "weft/passes/pipeline.hpp"

namespace weft::test {
namespace {

TEST_CASE("rotary embeddings and norms move into matmuls only where nothing else sees them", "[planner][fusion]") {
  for (const Fusion& fusion : fusions()) {
    const TestGraph g = Case{fusion.name, fusion.build, {fusion.type}}.graph();
    g.validate();
    detail::Ir ir = g.ir();
    for (const Tensor& input : g.inputs()) ir[detail::Access::id(input)].is_constant = g.hint(input).is_constant;
    const std::vector<detail::Rewritten> forms = detail::run_passes(ir, {});
    std::vector<std::string> ops;
    for (const detail::Node& node : forms.back().ir.nodes) {
      if (node.op.name().ends_with("_matmul") && node.op.name() != "paired_matmul") ops.emplace_back(node.op.name());
    }
    INFO(fusion.name);
    CHECK(ops == fusion.ops);
  }
}

TEST_CASE("keys and values that lie side by side in a projection are joined with no copy", "[planner][fusion]") {
  int met = 0;
  for (const Fusion& fusion : fusions()) {
    if (!fusion.name.starts_with("rotary_then_")) continue;
    const TestGraph g = Case{fusion.name, fusion.build, {fusion.type}}.graph();
    const std::vector<detail::Rewritten> forms = detail::run_passes(g.ir(), {});
    INFO(fusion.name);
    CHECK(std::ranges::any_of(forms.back().ir.nodes, detail::pattern::is<detail::Concat>) ==
          fusion.name.ends_with("values_and_keys"));
    ++met;
  }
  CHECK(met == 3);
}

}  // namespace
}  // namespace weft::test
