#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <vector>

#include "engines/jit/chain_cases.hpp"
#include "engines/jit/host_engine.hpp"
#include "support/ranged.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::test {
namespace {

/// Runs what no chain takes, more slowly than any chain.
const ReferenceEngine& slow_library() {
  static const ReferenceEngine engine("library", [](const detail::Step&) { return 7; });
  return engine;
}

TEST_CASE("each form of a chain matches the reference", "[chain]") {
  const HostEngine host(h100());
  const std::vector<ChainCase> cases = chain_cases();
  for (const ChainCase& each : cases) {  // so that they compile together
    const OneChainShape engine(host.target(each.gpu()), each.shape);
    INFO(each.subject.name);
    const detail::Program program = planned_program(each.subject.graph(), {&engine, &slow_library()});
    REQUIRE(program.calls.size() == 1);
    REQUIRE(program.calls.front().engine == engine.name());
  }
  for (const ChainCase& each : cases) {
    const OneChainShape engine(host.target(each.gpu()), each.shape);
    CHECK(check(each.subject, [&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {&engine, &slow_library()});
    }));
  }
}

TEST_CASE("one kernel of a chain serves each batch", "[chain][ranged]") {
  const HostEngine host(h100());
  const OneChainShape engine(host.target(h100()), {.consumers = 1, .middle = 1, .chunk = 64, .buffers = 2});
  const RangedCase cases[] = {chains::ranged_bottleneck(false, 5), chains::ranged_bottleneck(true, 3)};
  for (const RangedCase& each : cases)
    REQUIRE(planned_program(each.subject.graph(), {&engine, &host}).calls.size() == 1);
  for (const RangedCase& each : cases) {
    CHECK(check_general(each, each.sizes.front(), {&engine, &host}));
    CHECK(check_general(each, each.sizes.back(), {&engine, &host}, true));
  }
}

TEST_CASE("a chain in an odd wave matches the reference", "[chain]") {
  const Case subject = {"two waves",
                        [](TestGraph& g) {
                          const Tensor x = g.max_pool(g.input({2, 16, 12, 13}, nhwc), {.window = {2}, .stride = {1}});
                          chains::conv(g, g.relu(chains::conv(g, x, 16)), 8).set_output();
                        },
                        {f16}};
  const HostEngine host(h100());
  const ChainCase paired = {subject, {.consumers = 1, .middle = 1, .chunk = 64, .cluster = 2}};
  const OneChainShape engine(host.target(paired.gpu()), paired.shape);
  const detail::Program program = planned_program(subject.graph(), {&engine, &slow_library()});
  REQUIRE(program.calls.back().engine == engine.name());
  REQUIRE(program.calls.back().wave == 1);
  CHECK(check(subject, [&](const Graph& graph, const Memory& memory) {
    const Fence fence(memory);
    run_planned(graph, memory.pack(), {&engine, &slow_library()});
  }));
}

TEST_CASE("NVRTC compiles a chain", "[chain][nvrtc]") {
  const ChainCase subject = chain_cases().at(1);
  const HostEngine host(h100());
  const OneChainShape engine(host.target(subject.gpu()), subject.shape);
  planned_program(subject.subject.graph(), {&engine, &slow_library()});
  CHECK(detail::jit::compile_code(host.sources().at(0), 90).starts_with("\177ELF"));
}

TEST_CASE("the scales of 8-bit layers are folded into their constants", "[chain]") {
  const auto build = [](TestGraph& g) {
    const chains::ByteLayers layers{g, i8, true};
    const Tensor x = layers.image({1, 16, 3, 4});
    layers.bottleneck(x, layers.image({1, 32, 3, 4}), 48, 16);
    const Tensor scale = g.input({1}, {f32}, {.values = {-0.25}, .is_constant = true});
    g.quantize(layers.conv(x, 16), scale, u8, {.zero_point = 99}).set_output();
  };
  const ReferenceEngine engine("all but divisions of images", [](const detail::Step& step) {
    const auto divides = [&](const detail::Node& node) {
      return mode_of(node) == PointwiseMode::div && step.ir[node.outputs[0]].elements() > 48;
    };
    return std::ranges::any_of(step.ir.nodes, divides) ? 0 : 1;
  });
  CHECK(check({"constant scales", build, {f16}}, [&](const Graph& graph, const Memory& memory) {
    run_planned(graph, memory.pack(), {&engine}, memory.constants());
  }));
}

TEST_CASE("a chain is taken only where it is expected to pay", "[chain]") {
  const auto steps = [](std::int64_t channels, std::int64_t side) {
    TestGraph g({f16});
    const Tensor x = g.input({32, channels, side, side}, nhwc);
    chains::bottleneck(g, x, g.input({32, 4 * channels, side, side}, nhwc), 4 * channels, channels);
    const ChainingHost host;
    const ReferenceEngine library("library", [](const detail::Step&) { return 1.2; });
    return planned_steps(g, {&host, &library}).size();
  };
  CHECK(steps(64, 56) == 1);
  CHECK(steps(512, 7) == 3);

  const auto byte_steps = [](std::int64_t channels, std::int64_t side) {
    TestGraph g({f16});
    const chains::ByteLayers layers{g};
    const Tensor x = layers.image({32, channels, side, side});
    layers.bottleneck(x, layers.image({32, 4 * channels, side, side}), 4 * channels, channels);
    const ChainingHost host;
    return planned_steps(g, {&host}).size();
  };
  CHECK(byte_steps(64, 56) == 1);
  CHECK(byte_steps(512, 7) == 3);
}

}  // namespace
}  // namespace weft::test
