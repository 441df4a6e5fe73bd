// What the planner decides: cuts, copies, waves, memory, constants and tuning.
#include "weft/planner/planner.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <limits>
#include <string>
#include <vector>

#include "support/host_plan.hpp"
#include "weft/planner/tune/vote.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using detail::Program;
using detail::Step;
using Strings = std::vector<std::string>;

constexpr GraphOptions half = {.io_data_type = f16};

/// The ops of each step, as in "matmul + add".
Strings ops_of(const Program& program) {
  Strings ops;
  for (const StepInfo& step : program.steps) ops.push_back(step.summary.substr(0, step.summary.find(" ->")));
  return ops;
}

Program plan(const Graph& graph, const VariantPack& constants = {}) {
  const ReferenceEngine engine;
  return planned_program(graph, {&engine}, constants);
}

/// Planning never reads a constant, so any address marks one.
VariantPack as_constants(const std::vector<Tensor>& tensors) {
  static const int anything = 0;
  VariantPack pack;
  for (const Tensor& tensor : tensors) pack.set(tensor, &anything);
  return pack;
}

Tensor image(Graph& g, Layout layout = channels_last) { return g.tensor("x", {4, 32, 16, 16}, {.layout = layout}); }

Tensor conv(Graph& g, const Tensor& x, const std::string& name) {
  const Tensor weight = g.tensor(name + ".weight", {32, x.dim(1), 3, 3}, {.layout = channels_last});
  return g.conv_fprop(x, weight, {.padding = {1}, .name = name});
}

Graph matmul_gelu() {
  Graph g(half);
  g.gelu(g.matmul(g.tensor("a", {4096, 1024}), g.tensor("b", {1024, 4096})), {.name = "act"}).set_output();
  return g;
}

TEST_CASE("a residual addition joins the longer branch, and the shortcut runs beside that", "[planner]") {
  Graph g(half);
  const Tensor x = image(g);
  const Tensor branch = conv(g, g.relu(conv(g, x, "first")), "second");
  g.relu(g.add(branch, conv(g, x, "shortcut"))).set_output();
  const Program program = plan(g);
  REQUIRE(ops_of(program) == Strings{"conv_fprop + relu", "conv_fprop", "conv_fprop + add + relu"});
  CHECK(program.steps[2].ops.front() == "second");
  CHECK(program.steps[0].wave == program.steps[1].wave);
  CHECK(program.steps[2].wave > program.steps[1].wave);
}

TEST_CASE("an NCHW graph is converted at its edges only", "[planner]") {
  Graph g(half);
  const Tensor x = image(g, row_major);
  g.relu(g.add(x, conv(g, g.relu(conv(g, x, "first")), "second"))).set_output();
  const ReferenceEngine engine;
  int row_major_operands = 0;
  for (const auto& [step, name, variant] : planned_steps(g, {&engine})) {
    for (const detail::ValueId id : step.operands) row_major_operands += is_dense(step.ir[id], channels_last) ? 0 : 1;
  }
  CHECK(row_major_operands == 2);
}

TEST_CASE("views around attention, and a concatenation, move no data", "[planner]") {
  Graph g(half);
  const Tensor qkv = g.matmul(g.tensor("x", {2, 64, 128}), g.tensor("w", {128, 384}));
  const auto heads = [&](int part) {
    return g.transpose(g.reshape(g.slice(qkv, 2, 128 * part, 128 * (part + 1)), {2, 64, 2, 64}), {0, 2, 1, 3});
  };
  const Tensor o = g.sdpa(heads(0), heads(1), heads(2)).o;
  const Tensor merged = g.reshape(g.transpose(o, {0, 2, 1, 3}), {2, 64, 128});
  g.concat({g.matmul(merged, g.tensor("u", {128, 64})), g.matmul(merged, g.tensor("v", {128, 64}))}, 2).set_output();
  CHECK(ops_of(plan(g)) == Strings{"matmul", "sdpa", "matmul", "matmul"});
}

TEST_CASE("a rotary embedding is one step", "[planner]") {
  Graph g(half);
  g.rotary_embedding(g.tensor("x", {2, 4, 8, 64}), g.tensor("cos", {8, 64}), g.tensor("sin", {8, 64})).set_output();
  CHECK(plan(g).steps.size() == 1);
}

TEST_CASE("an odd count of columns is split or padded only where that pays", "[planner]") {
  const auto products_for = [](int rows, int columns, DataType type) {
    Graph g(half);
    g.cast(g.linear(g.tensor("x", {rows, 768}), g.tensor("w", {columns, 768})), type).set_output();
    const ReferenceEngine engine("bare", [](const Step& step) { return step.ir.nodes.size() == 1 ? 1 : 0; });
    Strings products;
    for (const PlannedStep& planned : planned_steps(g, {&engine})) {
      const detail::Value& result = planned.step.ir[planned.step.operands.back()];
      if (planned.step.ir.nodes[0].op.as<detail::Matmul>() == nullptr) continue;
      products.push_back(detail::text(result.dim(1), " of ", result.strides[0]));
    }
    return products;
  };
  CHECK(products_for(1024, 50257, f32) == Strings{"50256 of 50264", "8 of 50264"});
  CHECK(products_for(1024, 50257, f16) == Strings{"50257 of 50264"});
  CHECK(products_for(1024, 1001, f16) == Strings{"1001 of 1008"});
  CHECK(products_for(2, 50257, f16) == Strings{"50257 of 50257"});
}

TEST_CASE("a patch embedding becomes a convolution of one tap", "[planner]") {
  const auto weight_for = [](int channels, int stride) {
    Graph g(half);
    const Tensor image = g.tensor("x", {2, channels, 32, 32});
    g.conv_fprop(image, g.tensor("w", {64, channels, 16, 16}), {.stride = {stride}}).set_output();
    const ReferenceEngine engine;
    for (const PlannedStep& planned : planned_steps(g, {&engine})) {
      const detail::Node& first = planned.step.ir.nodes[0];
      if (first.op.as<detail::Convolution>() != nullptr) return planned.step.ir[first.inputs[1]].dims;
    }
    return Dims{};
  };
  CHECK(weight_for(3, 16) == Dims{64, 768, 1, 1});
  CHECK(weight_for(3, 8) == Dims{64, 3, 16, 16});
  CHECK(weight_for(12, 16) == Dims{64, 12, 16, 16});
}

TEST_CASE("a rewrite for speed is undone if no engine or no room is left for it", "[planner]") {
  Graph g(half);
  const Tensor image = g.tensor("x", {2, 3, 32, 32}, {.layout = channels_last});
  g.conv_fprop(image, g.tensor("w", {64, 3, 16, 16}, {.layout = channels_last}), {.stride = {16}}).set_output();
  CHECK(plan(g).memory.workspace > 0);

  const ReferenceEngine narrow("narrow", [](const Step& step) { return step.ir.nodes[0].op.name() == "conv_fprop"; });
  CHECK(ops_of(planned_program(g, {&narrow})) == Strings{"conv_fprop"});

  const ReferenceEngine engine;
  const detail::GraphState& state = *detail::Access::state(g);
  const detail::Interface interface(state);
  CHECK(ops_of(detail::Planner(state.ir(), interface, {}, {{&engine}}).plan(nullptr, 0)) == Strings{"conv_fprop"});
}

TEST_CASE("a fused kernel is used only if it beats the parts", "[planner]") {
  const auto program_for = [](double fused) {
    const ReferenceEngine engine("picky", [=](const Step& step) { return step.ir.nodes.size() > 1 ? fused : 1; });
    return planned_program(matmul_gelu(), {&engine});
  };
  CHECK(ops_of(program_for(1.1)) == Strings{"matmul + gelu"});
  CHECK(ops_of(program_for(3)) == Strings{"matmul", "gelu"});
  CHECK(program_for(3).steps[0].cut == "gelu \"act\" is better off in another step");
  CHECK_THAT(program_for(0).steps[0].cut, ContainsSubstring("picky: its rule declines the step"));
}

TEST_CASE("a chain reuses its memory", "[planner]") {
  Graph g(half);
  Tensor x = image(g);
  for (int layer = 0; layer < 10; ++layer) x = conv(g, x, "conv" + std::to_string(layer));
  x.set_output();
  const MemoryInfo memory = plan(g).memory;
  CHECK(memory.peak_live == 2 * x.size_in_bytes());
  CHECK(memory.intermediates == memory.peak_live);
}

TEST_CASE("large branches run one after the other, and share their memory", "[planner]") {
  Graph g(half);
  const Tensor x = g.tensor("x", {16, 4096, 1024});
  const Tensor up = g.tensor("up", {1024, 32768});
  const Tensor down = g.tensor("down", {32768, 1024});
  std::vector<Tensor> chunks(16);
  for (int chunk = 0; chunk < 16; ++chunk)
    chunks[chunk] = g.matmul(g.matmul(g.slice(x, 0, chunk, chunk + 1), up), down);
  g.concat(chunks, 0).set_output();
  CHECK(plan(g).memory.intermediates == std::size_t{256} << 20);
}

TEST_CASE("an update fuses with the work that reads its target", "[planner]") {
  Graph g;
  const Tensor weight = g.tensor("weight", {64, 64});
  g.assign(weight, g.sub(weight, g.mul(g.tensor("gradient", {64, 64}), 0.1)));
  CHECK(plan(g).steps.size() == 1);
}

TEST_CASE("a constant batch norm is folded into the convolution", "[planner]") {
  Graph g(half);
  const Tensor y = conv(g, image(g), "conv");
  const Tensor statistics = g.tensor("statistics", {32}, {.data_type = f32});
  g.relu(g.batchnorm_inference(y, statistics, statistics, statistics, statistics)).set_output();
  const Tensor weight = g.inputs()[1];
  const Program program = plan(g, as_constants({weight, statistics}));
  CHECK(ops_of(program) == Strings{"conv_fprop + add + relu"});
  CHECK(program.memory.constants == weight.size_in_bytes() + detail::workspace_alignment);
}

TEST_CASE("projections of one input by constant weights are merged", "[planner]") {
  Graph g(half);
  const Tensor x = g.tensor("x", {16, 64});
  std::vector<Tensor> constants;
  const auto project = [&](const std::string& name) {
    constants.push_back(g.tensor(name + ".weight", {32, 64}));
    constants.push_back(g.tensor(name + ".bias", {32}));
    return g.linear(x, constants.rbegin()[1], constants.back());
  };
  const Tensor gate = g.silu(project("gate"));
  g.mul(gate, project("up")).set_output();
  CHECK(ops_of(plan(g, as_constants(constants))) == Strings{"matmul + add", "silu + mul"});
  CHECK(plan(g).steps.back().summary.starts_with("matmul"));
}

TEST_CASE("a constant cannot be written", "[planner]") {
  Graph g;
  const Tensor total = g.tensor("total", {4});
  g.accumulate(total, 1);
  int writable = 0;
  CHECK_THROWS_WITH(plan(g, {{total, &writable}}), ContainsSubstring("\"total\"") && ContainsSubstring("constant"));
}

/// Promises everything at the best speed, and builds nothing.
struct Boaster : detail::Engine {
  std::string_view name() const override { return "boaster"; }
  detail::Offer offer(const Step& step) const override {
    const auto build = []() -> std::unique_ptr<detail::Kernel> { throw Error(ErrorCode::backend, "no such kernel"); };
    const double promised = detail::roofline_microseconds(step) / 2;
    return {{{"first", promised, build}, {"second", promised, build}}, {}};
  }
};

TEST_CASE("when offered kernels do not build, the graph is expanded and cut anew", "[planner]") {
  Graph g;
  g.softmax(g.tensor("x", {4, 8}), {.name = "weights"}).set_output();
  const Boaster boaster;
  const ReferenceEngine simple("simple", [](const Step& step) {
    return step.ir.nodes.size() == 1 && !step.ir.nodes[0].op.is_compound() ? 1 : 0;
  });
  CHECK(ops_of(planned_program(g, {&boaster, &simple})) ==
        Strings{"reduce", "sub", "exp", "reduce", "reciprocal", "mul"});
  CHECK_THROWS_WITH(planned_program(g, {&boaster}),
                    ContainsSubstring("\"weights\": no engine can run it: boaster: no such kernel"));
}

TEST_CASE("steps share a key only if one kernel can serve both", "[planner]") {
  const auto key = [](const std::string& name, double factor, const TensorOptions& options) {
    Graph g;
    g.mul(g.tensor(name, {4, 8}, options), factor).set_output();
    const ReferenceEngine engine;
    return key_of(planned_steps(g, {&engine}).front().step);
  };
  CHECK(key("x", 2, {}) == key("y", 2, {}));
  CHECK(key("x", 2, {}) != key("x", 3, {}));
  CHECK(key("x", 2, {}) != key("x", 2, {.data_type = f16}));
  CHECK(key("x", 2, {}) != key("x", 2, {.stride = {16, 1}}));
  CHECK(key("x", 2, {}) != key("x", 2, {.alignment = 4}));
}

/// Plans a graph on two equal engines, with races whose outcome `time` decides.
struct Tuned : detail::Timer {
  using Time = std::function<detail::Timing(const Step&, int engine)>;

  Tuned(double budget, Time timing, const Graph& g = matmul_gelu()) : time(std::move(timing)) {
    const detail::GraphState& state = *detail::Access::state(g);
    const detail::Interface interface(state);
    const ReferenceEngine first("first", [](const Step&) { return 1; });
    const ReferenceEngine second("second", [](const Step&) { return 1; });
    detail::Tuner tuner(*this, std::chrono::duration<double>(budget), [&](const Progress& now) { progress = now; });
    program = detail::Planner(state.ir(), interface, {}, {{&first, &second}}).plan(&tuner);
  }

  std::vector<detail::Timing> race(const Step& step, const std::vector<const detail::Kernel*>&) override {
    return {time(step, 0), time(step, 1)};
  }

  bool gains_side_by_side(const std::vector<detail::StepKernel>& steps) override { return steps.size() > 2; }

  Time time;
  Program program;
  Progress progress;
};

TEST_CASE("tuning keeps steps side by side only where that is faster", "[planner]") {
  const auto waves_for = [](int branches) {
    Graph g(half);
    const Tensor x = image(g);
    for (int branch = 0; branch < branches; ++branch) conv(g, x, "conv" + std::to_string(branch)).set_output();
    return Tuned(
               60, [](const Step&, int) { return detail::Timing{1}; }, g)
               .program.steps.back()
               .wave +
           1;
  };
  CHECK(waves_for(2) == 2);
  CHECK(waves_for(3) == 1);
}

TEST_CASE("a view of a side result does not cut a step", "[planner]") {
  Graph g;
  const Tensor channels = g.tensor("channels", {32});
  const BatchnormResult norm = g.batchnorm(image(g), channels, channels, channels, channels);
  norm.running_mean.set_output();
  g.relu(norm.y).set_output();
  CHECK(ops_of(plan(g)) == Strings{"batchnorm + relu"});
}

TEST_CASE("tuning picks the engine and the cut by their times", "[planner]") {
  const Tuned split(60, [](const Step& step, int engine) {
    return detail::Timing{(step.ir.nodes.size() > 1 ? 200.0 : 50) - engine};
  });
  REQUIRE(ops_of(split.program) == Strings{"matmul", "gelu"});
  CHECK(split.program.steps[0].engine == "second");
  CHECK(split.program.steps[0].microseconds == 49);
  CHECK(split.progress.total > 0);
  CHECK(split.progress.done == split.progress.total);

  const Tuned fused(60, [](const Step&, int engine) {
    return detail::Timing{100.0 - 50 * engine, engine == 1 ? "wrong" : ""};
  });
  REQUIRE(ops_of(fused.program) == Strings{"matmul + gelu"});
  CHECK(fused.program.steps[0].engine == "first");
}

TEST_CASE("without time to tune, the quick choice stands", "[planner]") {
  const Tuned hurried(0, [](const Step&, int engine) { return detail::Timing{100.0 - engine}; });
  REQUIRE(hurried.program.steps.size() == 1);
  CHECK(hurried.program.steps[0].engine == "first");
  CHECK_FALSE(hurried.program.steps[0].microseconds);
}

TEST_CASE("the vote drops a kernel whose output differs, even the first", "[planner]") {
  const detail::Sample right = {{1, -2, 3, 4}};
  const detail::Sample rounded = {{1.001, -2.002, 3, 3.99}};
  const detail::Sample wrong = {{1, -2, 3, 5}};
  const detail::Sample unwritten = {{1, -2, 3, std::numeric_limits<double>::quiet_NaN()}};
  CHECK(detail::vote({wrong, right, unwritten, rounded}) == std::vector{false, true, false, true});
}

TEST_CASE("a plan prints its steps, and draws them as boxes", "[planner]") {
  Program program = plan(matmul_gelu());
  program.steps[0].microseconds = 50;
  CHECK(detail::describe_plan(program.steps, program.memory) ==
        "plan: 1 step, workspace 0 B, constants 0 B\n"
        "step 0, wave 0: matmul + gelu -> f16[4096,4096]\n"
        "  ops:    matmul#0, act\n"
        "  engine: reference loops\n"
        "  time:   50.0 us, 687.2 TFLOP/s, 1007 GB/s\n"
        "  cut:    its results are outputs\n");
  CHECK_THAT(program.picture, ContainsSubstring("subgraph cluster_0") && ContainsSubstring("n0 -> n1"));
}

}  // namespace
}  // namespace weft::test
