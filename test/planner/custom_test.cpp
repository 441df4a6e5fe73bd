#include "support/custom.hpp"

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <vector>

#include "core/check_error.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/random.hpp"
#include "support/random_graph.hpp"
#include "weft/collectives/communicator.hpp"
#include "weft/json.hpp"
#include "weft/json/plan.hpp"
#include "weft/planner/live_obstacle.hpp"
#include "weft/planner/planner.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

/// Leaves its input as it is, and adds its name to `calls`.
CustomOp recording(const std::string& name, std::string& calls) {
  const auto run = [name, &calls](const CustomCall& call) {
    calls += name;
    copy_on_host(call.results[0].data, call.inputs[0].data, bytes_in(call.inputs[0]), nullptr);
  };
  return CustomOp({name, [](const std::vector<TensorType>& inputs) { return CustomResults{{inputs[0]}}; }, run, run});
}

TEST_CASE("the reference gives a custom op's host function its tensors", "[custom]") {
  const MovingOps ops;
  Graph g;
  const Tensor a = g.tensor("a", {2, 2});
  const Tensor b = g.tensor("b", {2, 2});
  const auto [new_b, new_a, old_a] = g.custom<3>(ops.trade, {a, b});
  const auto [y] = g.custom(ops.roll, {g.transpose(g.add(old_a, new_a), {1, 0})});
  y.set_output();
  using Four = std::array<float, 4>;
  alignas(16) Four first = {1, 2, 3, 4};
  alignas(16) Four second = {10, 20, 30, 40};
  alignas(16) Four result = {};
  reference::execute(g, {{a, first.data()}, {b, second.data()}, {y, result.data()}});
  CHECK(result == Four{33, 22, 44, 11});
  CHECK(first == Four{10, 20, 30, 40});
  CHECK(second == Four{1, 2, 3, 4});
}

TEST_CASE("a general plan gives a custom op the tensors and the workspace of each size", "[custom][ranged]") {
  const ReferenceEngine engine;
  const RangedCase ranged = ranged_custom_case(MovingOps());
  for (const Sizes& sizes : ranged.sizes) CHECK(check_general(ranged, sizes, {&engine}));
}

TEST_CASE("a custom op that runs padded leaves no trace of the padding", "[custom][ranged]") {
  const auto clamp = [](const CustomCall& call) {  // it turns poison into numbers, so that a write of it shows
    const auto* x = static_cast<const float*>(call.inputs[0].data);
    std::transform(x, x + call.inputs[0].elements(), static_cast<float*>(call.results[0].data),
                   [](float value) { return value < 5 ? value : 5.0F; });
  };
  const ReferenceEngine engine;
  const RangedCase ranged = padded_custom_case(clamp, clamp);
  CHECK(detail::live_obstacle(planned_program(ranged.subject.graph(), {&engine})).empty());
  for (const Sizes& sizes : ranged.sizes) {
    CHECK(check_general(ranged, sizes, {&engine}, true));
    CHECK(check_general(ranged, sizes, {&engine}));
  }
}

TEST_CASE("a custom op runs padded only if it says so, and its rows keep their places", "[custom][ranged]") {
  using Catch::Matchers::ContainsSubstring;
  const auto obstacle = [](const std::function<void(Graph&, const Dim&)>& describe) {
    Graph g;
    describe(g, g.range("n", 1, 50));
    const ReferenceEngine engine;
    return detail::live_obstacle(planned_program(g, {&engine}));
  };
  const auto padded = [](const CustomOp& op) {
    CustomOpDefinition definition = op.definition();
    definition.runs_padded = true;
    return CustomOp(definition);
  };
  const MovingOps ops;
  const auto fixed = [&](Graph& g, const Dim& n) {
    g.add(g.tensor("x", {n, 4}), g.custom(ops.roll, {g.tensor("b", {4})}).front()).set_output();
  };
  const auto silent = [&](Graph& g, const Dim& n) { g.custom(ops.roll, {g.tensor("x", {n, 4})}).front().set_output(); };
  const auto columns = [&](Graph& g, const Dim& n) {
    g.custom(padded(ops.roll), {g.tensor("x", {4, n})}).front().set_output();
  };
  const auto in_place = [&](Graph& g, const Dim& n) {
    g.custom<3>(padded(ops.trade), {g.tensor("a", {n, 4}), g.tensor("b", {n, 4})}).back().set_output();
  };
  CHECK(obstacle(fixed).empty());
  CHECK_THAT(obstacle(silent), ContainsSubstring("roll has ranged sizes, and does not run padded"));
  CHECK_THAT(obstacle(columns), ContainsSubstring("a ranged axis other than its first"));
  CHECK_THAT(obstacle(in_place), ContainsSubstring("trade updates a ranged input"));
}

TEST_CASE("of the collectives, only a sum runs padded", "[custom][collectives]") {
  const Communicator group("group", 2, {}, {});
  for (const CustomOp& op : group.ops()) CHECK(op.definition().runs_padded == (op.name() == "group.all_reduce"));
}

TEST_CASE("plans and saved graphs with custom ops give the reference's answer", "[custom][planner]") {
  const MovingOps ops;
  const ReferenceEngine engine;
  for (const Case& subject : custom_cases(ops)) {
    const Trial trial(subject);
    CHECK(trial.check(
        [&](const Graph& g, const Memory& memory) { run_planned(g, memory.pack(), {&engine}, memory.constants()); }));
    const std::string json = to_json(trial.graph());
    CHECK(to_json(graph_from_json(json, ops.all())) == json);
  }
}

/// The graph with `copy` on some of its edges. It takes the same packs.
Graph with_copies(const Graph& graph, const CustomOp& copy, Random& random) {
  const detail::GraphState& state = *detail::Access::state(graph);
  detail::Ir ir = state.ir();
  for (detail::Node& node : std::exchange(ir.nodes, {})) {
    for (detail::ValueId& id : node.inputs) {
      const auto is_target = [&](detail::ValueId result) {
        return result != detail::none && ir[result].overwrites == id;
      };
      if (id == detail::none || ir[id].literal || std::ranges::any_of(node.outputs, is_target)) continue;
      if (random.chance(0.3)) id = ir.add_node(detail::Custom{copy.name(), copy}, {id}, {"copy"}).outputs.front();
    }
    ir.append(std::move(node));
  }
  Graph changed;
  *detail::Access::state(changed) = state.with_fixed_sizes(std::move(ir));
  return changed;
}

TEST_CASE("a custom op can stand on any edge of a random graph", "[custom][planner]") {
  std::string calls;
  const CustomOp copy = recording("c", calls);
  const ReferenceEngine engine;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    Random random(seed);
    CHECK(check(random_case(seed), [&](const Graph& g, const Memory& memory) {
      run_planned(with_copies(g, copy, random), memory.pack(), {&engine}, memory.constants());
    }));
  }
  CHECK(calls.size() > 100);
}

TEST_CASE("custom ops run once each and in order, and never while a plan is made", "[custom][planner]") {
  struct Timer : detail::Timer {
    std::vector<detail::Timing> race(const detail::Step& step,
                                     const std::vector<const detail::Kernel*>& kernels) override {
      CHECK_FALSE(is_custom(step.ir.nodes.front()));
      return std::vector<detail::Timing>(kernels.size(), {1});
    }
    bool gains_side_by_side(const std::vector<detail::StepKernel>& /*steps*/) override { return true; }
  };
  std::string calls;
  const CustomOp a = recording("a", calls);
  Graph g;
  const Tensor x = g.tensor("x", {4});
  const Tensor w = g.tensor("w", {4});
  const Tensor twice = g.add(g.custom(a, {x})[0], g.custom(a, {x})[0]);
  g.custom(recording("unread", calls), {g.relu(x)});
  g.custom(recording("empty", calls), {g.slice(x, 0, 0, 0)});
  const Tensor y = g.add(twice, g.custom(recording("constant", calls), {w})[0]).set_output();

  alignas(16) std::array<float, 4> ones = {1, 1, 1, 1};
  alignas(16) std::array<float, 4> sums = {};
  const VariantPack pack = {{x, ones.data()}, {w, ones.data()}, {y, sums.data()}};
  const ReferenceEngine engine;
  const detail::GraphState& state = *detail::Access::state(g);
  const detail::Interface interface(state);
  Timer timer;
  detail::Tuner tuner(timer, std::chrono::hours(1), {});
  const detail::Program tuned =
      detail::Planner(state.ir(), interface, interface.constants_in({{w, ones.data()}}), {{&engine}}).plan(&tuner);
  CHECK(tuned.setup.empty());
  CHECK(calls.empty());
  CHECK_THAT(detail::describe_plan(tuned.steps, tuned.memory),
             Catch::Matchers::ContainsSubstring("engine: custom unread"));

  run_planned(g, pack, {&engine}, {{w, ones.data()}});
  CHECK(std::exchange(calls, "") == "aaunreademptyconstant");
  CHECK(sums[3] == 3);
  reference::execute(g, pack);
  CHECK(calls == "aaunreademptyconstant");
}

TEST_CASE("a custom op waits for the kernels that write its inputs, and shares its memory", "[custom][planner]") {
  const MovingOps ops;
  Graph g;
  Tensor x = g.tensor("x", {1024});
  for (int layer = 0; layer < 8; ++layer) x = g.custom(ops.roll, {g.relu(x)})[0];
  x.set_output();
  const ReferenceEngine engine;
  const detail::Program program = planned_program(g, {&engine});
  REQUIRE(program.calls.size() == 16);
  for (const detail::Call& call : program.calls) CHECK((call.engine != "custom" || call.has_barrier()));
  CHECK(program.memory.workspace == 3 * x.size_in_bytes());
  CHECK_THAT(program.picture, Catch::Matchers::ContainsSubstring("custom roll"));
}

TEST_CASE("a custom op's support is its own, and not that of the copy before it", "[custom][planner]") {
  Graph g;
  g.custom(MovingOps().roll, {g.tensor("x", {4, 4}, {.stride = {1, 4}})}, {"mine"})[0].set_output();
  const ReferenceEngine engine;
  const detail::GraphState& state = *detail::Access::state(g);
  const detail::Interface interface(state);
  CHECK(detail::Planner(state.ir(), interface, {}, {{&engine}}).support("mine").engine == "custom");
}

TEST_CASE("a custom op is inferred again at each size of a range", "[custom]") {
  const MovingOps ops;
  Graph g({i32});
  const Dim pairs = g.range("pairs", 1, 8);
  const Tensor x = g.tensor("x", {pairs * 2});
  const auto [top, bottom] = g.custom<2>(ops.halve, {x});
  g.sub(bottom, top).set_output().set_name("y");
  CHECK_INVALID_GRAPH("halve: the first axis must be even", g.custom<2>(ops.halve, {g.tensor("odd", {pairs})}));

  alignas(16) std::array<int, 4> given = {1, 2, 10, 30};
  alignas(16) std::array<int, 2> y = {};
  reference::execute(graph_from_json(to_json(g), ops.all()), {{"x", given.data()}, {"y", y.data()}}, {{"pairs", 2}});
  CHECK(y == std::array{9, 28});
}

TEST_CASE("a saved plan finds its custom ops by name, and refuses one that has outgrown it", "[custom][json]") {
  const MovingOps ops;
  Graph g;
  g.custom(ops.roll, {g.tensor("x", {4})})[0].set_output();
  const ReferenceEngine engine;
  const std::string json = detail::write_plan(
      {{detail::Access::state(g), {}, {}}, {{Sizes{}, detail::StoredProgram::of(planned_program(g, {&engine}))}}});
  CHECK_THROWS_WITH(detail::read_plan(json), Catch::Matchers::ContainsSubstring("\"roll\" was not given"));

  const detail::StoredPlan stored = detail::read_plan(json, ops.all());
  const std::string& recipe = stored.programs.at({}).recipes.begin()->second;
  const detail::CustomEngine loaded(stored.origin.graph->custom_ops());
  alignas(16) std::array<std::array<float, 4>, 3> memory = {{{1, 2, 3, 4}}};
  const std::array<void*, 2> operands = {memory[0].data(), memory[1].data()};
  loaded.revive(recipe, 2)->launch({nullptr, nullptr, operands, memory[2].data()});
  CHECK(memory[1] == std::array<float, 4>{2, 3, 4, 1});
  CHECK_THROWS_WITH(loaded.revive(recipe, 1), "the stored data is damaged");

  CustomOpDefinition greedy = ops.roll.definition();
  greedy.infer = [](const std::vector<TensorType>& inputs) { return CustomResults{inputs, 17}; };
  CHECK_THROWS_WITH(detail::CustomEngine({CustomOp(greedy)}).revive(recipe, 2),
                    Catch::Matchers::ContainsSubstring("needs more workspace"));
  CustomOpDefinition in_place = ops.roll.definition();
  in_place.updates = {0};
  CHECK_THROWS_WITH(detail::CustomEngine({CustomOp(in_place)}).revive(recipe, 2),
                    Catch::Matchers::ContainsSubstring("updates other inputs"));
}

TEST_CASE("a saved graph records what its custom ops declared at the largest sizes", "[custom][json]") {
  const MovingOps ops;
  Graph g;
  const Tensor a = g.tensor("a", {g.range("rows", 1, 3), 2});
  g.custom(ops.roll, {g.custom<3>(ops.trade, {a, g.tensor("b", a.shape())})[2]})[0].set_data_type(f16).set_output();
  const detail::Json nodes = detail::parse_document(to_json(g))["nodes"];
  CHECK(nodes[2]["inferred"]["updates"].dump() == "[1,0]");
  CHECK(nodes[3]["inferred"].dump() == R"({"inputs":[{"dims":[3,2],"type":"f32"}],)"
                                       R"("results":[{"dims":[3,2],"type":"f32"}],"updates":[],"workspace_size":24})");
}

TEST_CASE("a misused custom op is refused by name", "[custom]") {
  using Catch::Matchers::ContainsSubstring;
  const MovingOps ops;
  Graph g;
  const Tensor x = g.tensor("x", {4});
  CHECK_INVALID_ARGUMENT("\"my op\": its name must be", CustomOp({"my op"}));
  CHECK_INVALID_GRAPH("roll needs an input", g.custom(ops.roll, {}));
  CHECK_INVALID_GRAPH("an operand is missing", g.custom(ops.roll, {Tensor()}));
  CHECK_INVALID_GRAPH("halve has 2 results: call custom<2>", g.custom(ops.halve, {x}));
  CHECK_INVALID_GRAPH("idle must have 1 to 16 results", g.custom(CustomOp({"idle"}), {x}));
  CHECK_INVALID_GRAPH("trade updates input 1, but is given 1", g.custom<3>(ops.trade, {x}));
  CHECK_INVALID_GRAPH("updates x, so it may take it only once", g.custom<3>(ops.trade, {x, x}));
  CHECK_INVALID_GRAPH("must be an input", g.custom<3>(ops.trade, {x, g.relu(x)}));
  const auto negative = [](const std::vector<TensorType>&) { return CustomResults{{{f32, {-1}}}}; };
  CHECK_INVALID_GRAPH("[-1]", g.custom(CustomOp({"negative", negative}), {x}));

  const Tensor y = g.custom(ops.roll, {x})[0].set_output();
  CHECK_INVALID_GRAPH("another op named \"roll\"", g.custom(MovingOps().roll, {x}));
  CHECK_THROWS_WITH(graph_from_json(to_json(g), {ops.roll, MovingOps().roll}), ContainsSubstring("two ops named roll"));

  alignas(16) std::array<std::array<float, 4>, 2> memory = {};
  const VariantPack pack = {{"x", memory[0].data()}, {y.name(), memory[1].data()}};
  const ReferenceEngine engine;
  CustomOpDefinition roll = {"roll", ops.roll.definition().infer};
  const Graph bare = graph_from_json(to_json(g), {CustomOp(roll)});
  CHECK_THROWS_WITH(reference::execute(bare, pack), ContainsSubstring("roll has no host function"));
  CHECK_THROWS_WITH(planned_program(bare, {&engine}), ContainsSubstring("roll has no enqueue function"));
  roll.host = [](const CustomCall&) { throw std::runtime_error("it broke"); };
  CHECK_THROWS_WITH(reference::execute(graph_from_json(to_json(g), {CustomOp(roll)}), pack),
                    "custom op \"roll\": it broke");
}

}  // namespace
}  // namespace weft::test
