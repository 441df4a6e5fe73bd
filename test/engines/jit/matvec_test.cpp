// kernel_cases.cpp has each path of the kernel. Here the planner has to find the fused forms.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "support/decoder_layer.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/ranged.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::test {
namespace {

TEST_CASE("a decoder's layer at one row or two is four matvecs", "[matvec][nvrtc]") {
  const std::int64_t rows = GENERATE(1, 2);
  const HostEngine engine(h100());
  const TestGraph graph = Case{"", DecoderLayer{rows, 2048, 32, 8, 64, 8192}, {bf16}}.graph();
  std::vector<std::string> steps;
  const detail::Program program = planned_program(graph, {&engine});
  for (const StepInfo& step : program.steps) steps.push_back(step.summary.substr(0, step.summary.find(" ->")));
  CHECK(steps == std::vector<std::string>{"normed_matmul + cache_write", "matmul + add", "normed_matmul + silu + mul",
                                          "matmul + add"});
  for (const std::string& source : engine.sources())
    CHECK(detail::jit::compile_code(source, 90).starts_with("\177ELF"));
}

TEST_CASE("a decoder's layer matches the reference on the host", "[matvec]") {
  const HostEngine engine(h100());
  CHECK(check({"decoder_layer", DecoderLayer{1, 64, 4, 2, 16, 96}, {bf16}},
              [&](const Graph& graph, const Memory& memory) {
                const Fence fence(memory);
                run_planned(graph, memory.pack(), {&engine}, memory.constants());
              }));
}

TEST_CASE("a ranged projection's keys and values go to one cache with no copy", "[matvec]") {
  const auto build = [](TestGraph& g) {
    const Dim rows = g.range("rows", 1, 80);
    const Tensor cos = g.input({rows, 16}, {f32});
    const Tensor sin = g.input({rows, 16}, {f32});
    const Tensor x = g.input({rows, 64});
    const auto heads = [&](std::int64_t count) {
      const Tensor y = g.linear(x, weights(g, {count * 32, 64}, {}, true));
      return g.transpose(g.reshape(y, {1, rows, count, 32}), {0, 2, 1, 3});
    };
    const Tensor k = g.rotary_embedding(heads(2), cos, sin);
    g.cache_write(g.input({1, 4, 96, 32}), g.concat({k, heads(2)}, 1), 3);
  };
  const RangedCase ranged{{"keys and values", build, {bf16}}, {{{"rows", 1}}, {{"rows", 2}}, {{"rows", 9}}}};
  const HostEngine engine(h100());
  const TestGraph graph = ranged.subject.graph();
  const TestGraph smallest = ranged.at(ranged.sizes.front()).graph();
  const Memory memory(smallest, 0);
  CHECK(planned_program(graph, {&engine}, constants_by_name(memory)).calls.size() == 1);
  for (const Sizes& sizes : ranged.sizes) CHECK(check_general(ranged, sizes, {&engine}));
}

}  // namespace
}  // namespace weft::test
