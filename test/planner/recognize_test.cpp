// Ops that are written out get the plan of the named op. The corpus has the same graphs, and checks their answers.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "support/host_plan.hpp"
#include "support/spellings.hpp"
#include "weft/planner/tune/key.hpp"

namespace weft::test {
namespace {

std::vector<std::string> step_keys(const Graph& graph, const ReferenceEngine& engine = {}) {
  std::vector<std::string> keys;
  for (const PlannedStep& each : planned_steps(graph, {&engine})) keys.push_back(detail::key_of(each.step));
  return keys;
}

std::vector<std::string> step_keys(const Spelling& spelling, DataType type, bool named) {
  TestGraph g({.io_data_type = type});
  spelling.build(g, named).set_output();
  return step_keys(g);
}

int nodes_named(const Graph& graph, const std::string& op) {
  const ReferenceEngine engine;
  int count = 0;
  for (const PlannedStep& each : planned_steps(graph, {&engine})) {
    for (const detail::Node& node : each.step.ir.nodes) count += node.op.name() == op ? 1 : 0;
  }
  return count;
}

TEST_CASE("plain ops get the plan of the named op, and look-alikes do not", "[planner][recognize]") {
  for (const Spelling& spelling : spellings()) {
    for (const DataType type : spelling.types) {
      INFO(spelling.name << '/' << to_string(type));
      TestGraph g({.io_data_type = type});
      spelling.build(g, false).set_output();
      CHECK((nodes_named(g, spelling.op) == 0) == (spelling.verdict == Spelling::left_alone));
      if (spelling.verdict == Spelling::same_plan) CHECK(step_keys(g) == step_keys(spelling, type, true));
    }
  }
}

/// Layers of attention under one bias, whose values are not known.
Graph biased_layers(int layers) {
  Graph g({.io_data_type = f16});
  const Tensor bias = g.tensor("bias", {2, 1, 1, 16});
  Tensor x = g.tensor("x", {2, 4, 16, 16});
  for (int layer = 0; layer < layers; ++layer) {
    x = g.matmul(g.softmax(g.add(g.matmul(x, g.transpose(x, {0, 1, 3, 2})), bias)), x);
  }
  x.set_output();
  return g;
}

TEST_CASE("all layers share the search for rows that see no key", "[planner][recognize]") {
  CHECK(nodes_named(biased_layers(3), "sdpa") == 3);
  CHECK(nodes_named(biased_layers(3), "cmp_eq") == 1);
}

TEST_CASE("plain attention stays plain if no engine takes it whole", "[planner][recognize]") {
  const ReferenceEngine engine("no attention", [](const detail::Step& step) {
    const auto is_attention = [](const detail::Node& node) { return node.op.name() == "sdpa"; };
    return std::any_of(step.ir.nodes.begin(), step.ir.nodes.end(), is_attention) ? 0.0 : 1.0;
  });
  CHECK(planned_program(biased_layers(1), {&engine}).calls.size() >= 2);
}

TEST_CASE("equal nodes are computed once, unless they are outputs or round differently", "[planner][recognize]") {
  const auto matmuls = [](void (*mark)(const Tensor&)) {
    Graph g({.io_data_type = f16});
    const Tensor x = g.tensor("x", {16, 16});
    const Tensor first = g.matmul(g.mul(x, 3), x);
    const Tensor second = g.matmul(g.mul(x, 3), x);
    mark(second);
    g.add(first, second).set_output();
    return nodes_named(g, "matmul");
  };
  CHECK(matmuls([](const Tensor&) {}) == 1);
  CHECK(matmuls([](const Tensor& y) { y.set_output(); }) == 2);
  CHECK(matmuls([](const Tensor& y) { y.set_data_type(f16); }) == 2);
}

}  // namespace
}  // namespace weft::test
