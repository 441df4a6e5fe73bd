// The kernels for 8 bits, on the simulator.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "engines/jit/byte_gemm_cases.hpp"
#include "engines/jit/host_engine.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::test {
namespace {

void check_planned(const Case& subject, const std::vector<const detail::Engine*>& engines) {
  const Outcome outcome = check(subject, [&](const Graph& graph, const Memory& memory) {
    const Fence fence(memory);
    run_planned(graph, memory.pack(), engines, memory.constants());
  });
  INFO(outcome.failure);
  CHECK(outcome.passed());
}

/// Each step's first and last op.
std::vector<std::string> outline_of(const Case& subject, const detail::Engine& engine) {
  const TestGraph graph = subject.graph();
  const detail::Program program = planned_program(graph, {&engine}, Memory(graph, 0).constants());
  std::vector<std::string> steps;
  for (const StepInfo& step : program.steps) {
    const std::string ops = step.summary.substr(0, step.summary.find(" ->"));
    steps.push_back(ops.substr(0, ops.find(' ')) + ' ' + ops.substr(ops.rfind(' ') + 1));
  }
  return steps;
}

TEST_CASE("each 8-bit form of the tensor-core matmul matches the reference", "[eight_bits]") {
  const HostEngine host(h100());
  const ReferenceEngine others("others", [](const detail::Step& step) {
    return step.ir.nodes.front().op.role() != detail::Role::contraction ? 1 : 0;
  });
  const std::vector<GemmCase> cases = byte_gemm_cases();
  for (const GemmCase& each : cases) {  // so that they compile together
    const OneGemmShape engine(host.target(each.gpu()), each.shape);
    INFO(each.subject.name);
    const detail::Program program = planned_program(each.subject.graph(), {&engine, &others});
    // Only the sums for zero points are left to other steps.
    const auto is_rest = [](const StepInfo& step) { return !step.summary.starts_with("reduce -> i32"); };
    CHECK(std::ranges::count_if(program.steps, is_rest) == 1);
    CHECK(program.steps.back().engine == engine.name());
  }
  for (const GemmCase& each : cases) {
    const OneGemmShape engine(host.target(each.gpu()), each.shape);
    check_planned(each.subject, {&engine, &others});
  }
}

TEST_CASE("activations are quantized in the steps that make them", "[eight_bits]") {
  const HostEngine host(h100());
  const std::vector<EightBitLayer> layers = eight_bit_layers();
  for (const auto& [subject, steps] : layers) {
    INFO(subject.name);
    CHECK(outline_of(subject, host) == steps);
  }
  for (const EightBitLayer& layer : layers) check_planned(layer.subject, {&host});
}

TEST_CASE("8-bit layers mean the same on a GPU without wgmma", "[eight_bits]") {
  const ReferenceEngine simple("simple", [](const detail::Step& step) {
    const detail::Op& op = step.ir.nodes.front().op;
    return step.ir.node_count() == 1 && (!op.is_compound() || op.as<detail::Sdpa>() != nullptr) ? 1 : 0;
  });
  for (const EightBitLayer& layer : eight_bit_layers()) check_planned(layer.subject, {&simple});
}

TEST_CASE("one set of 8-bit kernels serves each row count", "[eight_bits][ranged]") {
  const HostEngine host(h100());
  const std::vector<RangedCase> cases = ranged_eight_bit_cases();
  for (const RangedCase& each : cases) {
    const Memory memory(each.at(each.sizes.front()).graph(), 0);
    const detail::Program program = planned_program(each.subject.graph(), {&host}, constants_by_name(memory));
    CHECK(program.calls.size() <= 4);
  }
  for (const RangedCase& each : cases) {
    for (const Sizes& sizes : each.sizes) CHECK(check_general(each, sizes, {&host}, &sizes == &each.sizes[1]));
  }
}

TEST_CASE("NVRTC compiles the kernels for 8 bits", "[eight_bits][nvrtc]") {
  const HostEngine host(h100());
  const std::vector<EightBitLayer> layers = eight_bit_layers();
  for (const EightBitLayer& layer : layers) outline_of(layer.subject, host);
  const std::vector<std::string> sources = host.sources();
  for (const char* part : {"QuantizingStore", "RotaryEpilogue", "IntegerProduct", "AsyncLoader", "Quantizing<Pass",
                           "quantize_blocks", "quantizes = true"}) {
    const auto has_part = [&](const std::string& source) { return source.find(part) != std::string::npos; };
    const auto source = std::ranges::find_if(sources, has_part);
    INFO(part);
    REQUIRE(source != sources.end());
    CHECK(detail::jit::compile_code(*source, 90).starts_with("\177ELF"));
  }
}

}  // namespace
}  // namespace weft::test
