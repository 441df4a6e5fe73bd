// Each way to spread a recurrent layer over a GPU, simulated on the host.
#include "support/recurrent.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <deque>
#include <string>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "engines/jit/simulator.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"
#include "weft/engines/jit/families/recurrent.hpp"

namespace weft::test {
namespace {

/// Leaves every recurrence to the other engine.
const ReferenceEngine& all_but_recurrences() {
  static const ReferenceEngine engine(
      "others", [](const detail::Step& step) { return detail::is_recurrent(step.ir.nodes.front().op) ? 0 : 0.5; });
  return engine;
}

std::string recurrence_variant(const Case& subject, const detail::Engine& engine) {
  for (const PlannedStep& planned : planned_steps(subject.graph(), {&all_but_recurrences(), &engine})) {
    if (planned.engine == engine.name()) return planned.variant;
  }
  return "none";
}

TEST_CASE("each shape of the recurrence kernel matches the reference", "[recurrent]") {
  using enum detail::RecurrentCell;
  using enum RecurrentDirection;
  struct Row {
    Network network;
    DataType type;
    int multiprocessors;
    std::string variant;
  };
  const std::vector<Row> rows = {
      {{.cell = lstm, .batch = 40, .hidden = 150, .has_states = true},
       f16,
       12,
       "recurrence on tensor cores, 32 x 32 in groups of 5"},
      {{.cell = gru, .batch = 13, .hidden = 99, .direction = bidirectional, .lengths = {3, 0, 2}},
       bf16,
       8,
       "recurrence on tensor cores, resident weights, 16 x 32 in groups of 4"},
      {{.cell = lstm, .steps = 2, .batch = 20, .hidden = 136},
       f16,
       1,
       "recurrence on tensor cores, 32 x 32 in groups of 1"},
      {{.cell = lstm, .steps = 4, .batch = 2, .hidden = 130, .direction = reverse, .lengths = {4, 3}},
       f32,
       6,
       "recurrence, resident weights, 2 x 32 in groups of 5"},
      {{.cell = gru, .batch = 3, .hidden = 150, .has_states = true}, f64, 2, "recurrence, 4 x 32 in groups of 2"},
      {{.cell = rnn_relu, .batch = 9, .hidden = 20, .layers = 2},
       f32,
       2,
       "recurrence, resident weights, 8 x 32 in groups of 1"},
  };
  std::deque<HostEngine> engines;
  for (const Row& row : rows) {
    detail::Gpu gpu = h100();
    gpu.multiprocessors = row.multiprocessors;
    const HostEngine& engine = engines.emplace_back(gpu);
    const Case subject{row.variant, row.network, {row.type}};
    CHECK(recurrence_variant(subject, engine) == row.variant);
    const Outcome outcome = Trial(subject).check([&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {&all_but_recurrences(), &engine}, memory.constants());
    });
    INFO(outcome.failure);
    CHECK(outcome.passed());
  }
  CHECK(detail::jit::compile_code(engines.at(1).sources().at(0), 90).starts_with("\177ELF"));
  CHECK(detail::jit::compile_code(engines.at(4).sources().at(0), 75).starts_with("\177ELF"));
}

TEST_CASE("blocks that wait for each other always fit the GPU", "[recurrent]") {
  const Case wide{"", Network{.steps = 128, .batch = 64, .hidden = 1024}, {f16}};
  CHECK(recurrence_variant(wide, HostEngine(h100())) ==
        "recurrence on tensor cores, resident weights, 32 x 16 in groups of 64");
  for (const int batch : {1, 17, 64, 3000}) {
    for (const int hidden : {1, 100, 1024, 5000}) {
      const Network network{.batch = batch, .hidden = hidden, .direction = RecurrentDirection::bidirectional};
      detail::Ir ir = Case{"", network, {f16}}.graph().ir();
      canonicalize(ir);
      const auto is_layer = [](const detail::Node& node) { return detail::is_recurrent(node.op); };
      const auto shapes =
          detail::jit::recurrent_shapes(ir, *std::find_if(ir.nodes.begin(), ir.nodes.end(), is_layer), h100());
      CAPTURE(batch, hidden);
      CHECK(!shapes.empty());
      CHECK(std::all_of(shapes.begin(), shapes.end(), [](const detail::jit::RecurrentShape& shape) {
        const bool fits = shape.peers == 1 || shape.groups() * shape.peers <= h100().multiprocessors;
        return fits && shape.shared_bytes() <= 48 << 10 && shape.peers * shape.passes() * shape.units() >= shape.hidden;
      }));
    }
  }
}

TEST_CASE("the simulator catches blocks that wait for ever", "[recurrent]") {
  const auto wait = [] {
    while (machine().block == 1) machine().stall();
  };
  CHECK_THROWS_WITH(simulate(2, 32, Waiting::across_blocks, wait), Catch::Matchers::ContainsSubstring("for ever"));
}

}  // namespace
}  // namespace weft::test
