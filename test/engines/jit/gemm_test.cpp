#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <string>
#include <vector>

#include "engines/jit/gemm_cases.hpp"
#include "engines/jit/host_engine.hpp"
#include "support/fusions.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::test {
namespace {

TEST_CASE("each form of the tensor-core matmul matches the reference", "[gemm]") {
  const HostEngine host(h100());
  const std::vector<GemmCase> cases = gemm_cases();
  for (const GemmCase& each : cases) {  // so that they compile together
    const OneGemmShape engine(host.target(each.gpu()), each.shape);
    INFO(each.subject.name);
    REQUIRE(planned_program(each.subject.graph(), {&engine}).calls.size() == 1);
  }
  for (const GemmCase& each : cases) {
    const OneGemmShape engine(host.target(each.gpu()), each.shape);
    const Outcome outcome = Trial(each.subject).check([&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {&engine});
    });
    INFO(outcome.failure);
    CHECK(outcome.passed());
  }
}

TEST_CASE("the parts of fused matmuls match the reference", "[gemm]") {
  for (const Fusion& fusion : fusions()) {
    if (fusion.ops.empty()) continue;
    const HostEngine host(h100());
    INFO(fusion.name);
    const Outcome outcome =
        check({fusion.name, fusion.build, {fusion.type}}, [&](const Graph& graph, const Memory& memory) {
          const Fence fence(memory);
          run_planned(graph, memory.pack(), {&host}, memory.constants());
        });
    INFO(outcome.failure);
    CHECK(outcome.passed());
    int parts = 0;
    for (const std::string& source : host.sources()) {
      const auto has = [&](const char* words) { return source.find(words) != std::string::npos; };
      if (!has("RotaryEpilogue") && !has("RowSquaresStore") && !has("RotaryResults") && !has("epsilon()")) continue;
      CHECK(detail::jit::compile_code(source, 90).starts_with("\177ELF"));
      ++parts;
    }
    CHECK(parts == std::ssize(fusion.ops));
  }
}

TEST_CASE("NVRTC compiles each form of the tensor-core matmul", "[gemm][nvrtc]") {
  for (const GemmCase& each : gemm_cases()) {
    const HostEngine host(h100());
    const OneGemmShape engine(host.target(each.gpu()), each.shape);
    planned_program(each.subject.graph(), {&engine});
    INFO(each.subject.name);
    CHECK(detail::jit::compile_code(host.sources().at(0), each.architecture).starts_with("\177ELF"));
  }
}

TEST_CASE("a matmul has one source for any size", "[gemm]") {
  const HostEngine host(h100());
  const OneGemmShape engine(host.target(h100()), {128, 128, 2});
  for (const int size : {304, 776}) {
    TestGraph g({f16});
    const Tensor x = g.input({size + 1, size});
    g.relu(g.linear(x, g.input({2 * size, size}))).set_output();
    planned_program(g, {&engine});
  }
  CHECK(host.sources().size() == 1);
}

}  // namespace
}  // namespace weft::test
