#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "engines/jit/packed_cases.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/ranged.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::test {
namespace {

TEST_CASE("each form of the packed matmul matches the reference", "[packed]") {
  const HostEngine host(h100());
  const std::vector<PackedCase> cases = packed_cases();
  for (const PackedCase& each : cases) {  // so that they compile together
    const OnePackedShape packed(host.target(each.gpu()), each.shape);
    INFO(each.subject.name);
    REQUIRE(planned_program(each.subject.graph(), {&packed}).calls.size() == 1);
  }
  for (const PackedCase& each : cases) {
    const OnePackedShape packed(host.target(each.gpu()), each.shape);
    CHECK(Trial(each.subject).check([&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {&packed});
    }));
  }
}

TEST_CASE("the transposed form takes its rows with each launch", "[packed][ranged]") {
  const HostEngine host(h100());
  const OnePackedShape split(host.target(h100()),
                             detail::jit::GemmShape{.height = 64, .width = 128, .consumers = 1, .splits = 2});
  const OnePackedShape whole(host.target(h100()), detail::jit::GemmShape{32, 128, 1});
  const std::vector<RangedCase> cases = ranged_cases();
  const RangedCase& ranged =
      *std::ranges::find(cases, "packed weights", [](const RangedCase& each) { return each.subject.name; });
  for (const bool is_live : {false, true})
    CHECK(check_general(ranged, {{"tokens", is_live ? 9 : 70}}, {&split, &whole, &host}, is_live));
  const auto is_transposed = [](const std::string& source) {
    return source.find("PackedProduct") != std::string::npos;
  };
  CHECK(std::ranges::count_if(host.sources(), is_transposed) == 3);
}

TEST_CASE("NVRTC compiles each form of the packed matmul", "[packed][nvrtc]") {
  for (const PackedCase& each : packed_cases()) {
    if (each.subject.is_exact) continue;
    const HostEngine host(h100());
    const OnePackedShape packed(host.target(each.gpu()), each.shape);
    planned_program(each.subject.graph(), {&packed});
    INFO(each.subject.name);
    CHECK(detail::jit::compile_code(host.sources().at(0), each.architecture).starts_with("\177ELF"));
  }
}

TEST_CASE("a packed gated MLP is two steps at any count of rows, on every GPU with tensor cores", "[packed]") {
  for (const int architecture : {80, 89, 90, 100}) {
    detail::Gpu gpu = h100();
    gpu.architecture = architecture;
    if (architecture == 89) gpu.shared_memory_per_block = 99 << 10;
    const HostEngine host(gpu);
    for (const BlockFormat format : {BlockFormat::int4, BlockFormat::nvfp4}) {
      for (const std::int64_t rows : {1, 100, 8192}) {
        TestGraph g({bf16});
        const auto project = [&](const Tensor& x, std::int64_t out) {
          return g.linear(x, packed_weights(g, {out, x.dim(-1)}, format, false, 0, format == BlockFormat::int4));
        };
        const Tensor x = g.input({rows, 3584});
        const Tensor gate = g.silu(project(x, 18944));
        g.add(project(g.mul(gate, project(x, 18944)), 3584), x).set_output();
        const std::vector<PlannedStep> steps = planned_steps(g, {&host});
        CAPTURE(architecture, format, rows);
        REQUIRE(steps.size() == 2);
        CHECK(steps[0].step.ir.nodes.front().op.name() == "paired_packed_matmul");
        CHECK(steps[1].step.ir.nodes.front().op.name() == "packed_matmul");
      }
    }
  }
}

}  // namespace
}  // namespace weft::test
