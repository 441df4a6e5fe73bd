// The meanings of the recurrent ops, their rules, and the two forms that the planner chooses between.
#include "support/recurrent.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/ops/recurrent_packed.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

/// Element i of the n-th input is sin(n + i * i).
struct SineInputs {
  explicit SineInputs(const Graph& graph) {
    for (const Tensor& input : graph.inputs()) {
      std::vector<double>& values = arrays.emplace_back(detail::element_count(input.dims()));
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<double>(arrays.size() + i * i));
      pack.set(input, values.data());
    }
  }

  std::vector<std::vector<double>> arrays;
  VariantPack pack;
};

double cosine_checksum(const std::vector<double>& values) {
  double sum = 0;
  for (std::size_t i = 0; i < values.size(); ++i) sum += values[i] * std::cos(static_cast<double>(i));
  return sum;
}

TEST_CASE("recurrent ops give PyTorch's values", "[recurrent]") {
  using enum detail::RecurrentCell;
  // The checksums of y and of the final hidden state, from torch.nn's modules in f64 on packed sequences.
  const std::vector<std::pair<detail::RecurrentCell, std::vector<double>>> expectations = {
      {lstm, {0.104306154620, 1.934073787899}},
      {gru, {2.325637576799, 2.379022849075}},
      {rnn_tanh, {-0.287973036427, -2.931266523881}},
      {rnn_relu, {0.021346331826, -10.069767806752}},
  };
  for (const auto& [cell, expected] : expectations) {
    TestGraph g({f64});
    const LstmResult result = Network{
        .cell = cell,
        .batch = 2,
        .features = 3,
        .hidden = 2,
        .layers = 2,
        .direction = RecurrentDirection::bidirectional,
        .has_states = true,
        .lengths = {3, 2}}.add_to(g);
    SineInputs inputs(g);
    alignas(16) const std::int32_t lengths[] = {3, 2};
    inputs.pack.set(g.inputs().at(17), lengths);
    std::fill_n(inputs.arrays[0].end() - 3, 3, std::numeric_limits<double>::quiet_NaN());  // past the second's end
    std::vector<double> y(24, -1);
    std::vector<double> hidden(16);
    inputs.pack.set(result.y.set_output(), y.data());
    inputs.pack.set(result.hidden.set_output(), hidden.data());
    reference::execute(g, inputs.pack);

    const std::vector<double> found = {cosine_checksum(y), cosine_checksum(hidden)};
    for (std::size_t i = 0; i < found.size(); ++i) {
      CAPTURE(to_string(cell), i, found[i]);
      CHECK(std::abs(found[i] - expected[i]) <= 1e-11);
    }
    CHECK(std::vector(y.end() - 4, y.end()) == std::vector<double>(4));
  }
}

TEST_CASE("recurrent ops name the rule that a call breaks", "[recurrent]") {
  using Catch::Matchers::ContainsSubstring;
  TestGraph g;
  const Tensor x = g.tensor("x", {5, 2, 3});
  const RecurrentWeights first = {g.tensor("w", {16, 3}), g.tensor("r", {16, 4})};
  const auto both = RecurrentDirection::bidirectional;
  CHECK(g.lstm(x, {first, first}, {.direction = both, .batch_first = true}).cell.dims() == Dims{2, 5, 4});
  CHECK_THROWS_WITH(g.lstm(x, {}), ContainsSubstring("needs a set of weights for each layer, and has 0"));
  CHECK_THROWS_WITH(g.lstm(x, {first}, {.direction = both}), ContainsSubstring("needs two sets"));
  CHECK_THROWS_WITH(g.lstm(first.input_weight, {first}), ContainsSubstring("must be [steps, batch, features]"));
  CHECK_THROWS_WITH(g.lstm(x, {{first.input_weight}}), ContainsSubstring("set 0 needs a matrix as its hidden_weight"));
  CHECK_THROWS_WITH(g.lstm(x, {first, first}), ContainsSubstring("w must have the dims [16,4]"));
  CHECK_THROWS_WITH(g.gru(x, {first}), ContainsSubstring("gru") && ContainsSubstring("r must have the dims [12,4]"));
  CHECK_THROWS_WITH(g.lstm(x, {{first.input_weight, first.hidden_weight, x}}), ContainsSubstring("the dims [16]"));
  CHECK_THROWS_WITH(g.lstm(x, {first}, {.initial_cell = x}), ContainsSubstring("x must have the dims [1,2,4]"));
  CHECK_THROWS_WITH(g.lstm(x, {first}, {.seq_len = g.input({2})}), ContainsSubstring("seq_len must be integers [2]"));
  CHECK_THROWS_WITH(g.lstm(g.input({5, 2, 3}, {i32}), {first}), ContainsSubstring("must have a float type"));
}

TEST_CASE("a recurrent network takes ranged steps and batches", "[recurrent]") {
  Graph g;
  const Dim batch = g.range("batch", 1, 8);
  const Tensor x = g.tensor("x", {batch, g.range("steps", 1, 50), 3});
  const Tensor lengths = g.tensor("lengths", {batch}, {i32});
  const auto [y, hidden] =
      g.gru(x, {{g.tensor("w", {12, 3}), g.tensor("r", {12, 4})}}, {.batch_first = true, .seq_len = lengths});
  set_outputs({y, hidden});
  const detail::GraphState fixed = detail::specialized(*detail::Access::state(g), {{"batch", 2}, {"steps", 7}});
  CHECK(fixed.ir()[detail::Access::id(y)].dims == Dims{2, 7, 4});
  CHECK(fixed.ir()[detail::Access::id(hidden)].dims == Dims{1, 2, 4});
}

TEST_CASE("packing keeps the meaning of a recurrent network", "[recurrent]") {
  using enum detail::RecurrentCell;
  const ReferenceEngine engine("host", declines_layers);
  for (const Network& network : {
           Network{
               .layers = 3, .direction = RecurrentDirection::bidirectional, .batch_first = true, .has_states = true},
           Network{.cell = gru, .layers = 2, .is_constant = true, .parameters = {f32}},
           Network{.cell = rnn_relu, .layers = 2, .has_input_bias = false, .has_hidden_bias = false},
       }) {
    const Outcome outcome = Trial({"packed", network, {f16}}).check([&](const Graph& graph, const Memory& memory) {
      run_planned(graph, memory.pack(), {&engine}, memory.constants());
    });
    INFO(outcome.failure);
    CHECK(outcome.passed());
  }
}

TEST_CASE("a recurrent network runs whole only where that is expected to be faster", "[recurrent]") {
  const auto contractions = [](const Network& network, double packed_factor) {
    const ReferenceEngine engine("host", [=](const detail::Step& step) {
      return step.ir.nodes.front().op.as<detail::PackedRecurrent>() != nullptr ? packed_factor : 2.0;
    });
    std::vector<std::string> names;
    for (const PlannedStep& planned : planned_steps(Case{"", network}.graph(), {&engine})) {
      const detail::Op& op = planned.step.ir.nodes.front().op;
      if (op.role() == detail::Role::contraction) names.emplace_back(op.name());
    }
    return detail::joined(names, " ");
  };
  const std::string layered = "matmul recurrence matmul recurrence";
  CHECK(contractions({.steps = 1000, .layers = 2}, 1) == "packed_recurrent");
  CHECK(contractions({.steps = 1000, .layers = 2}, 3) == layered);
  CHECK(contractions({.steps = 1000, .layers = 2}, 0) == layered);  // declined
  CHECK(contractions({.steps = 1000, .layers = 2, .lengths = {7}}, 1) == layered);
}

}  // namespace
}  // namespace weft::test
