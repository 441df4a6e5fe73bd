#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <string>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "engines/jit/patch_cases.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"
#include "weft/planner/live_obstacle.hpp"

namespace weft::test {
namespace {

Outcome simulate_patches(const PatchCase& each, const HostEngine& host) {
  const OnePatchVariant engine(host.target(each.gpu()), each.variant);
  return check(each.subject, [&](const Graph& graph, const Memory& memory) {
    const Fence fence(memory);
    run_planned(graph, memory.pack(), {&engine});
  });
}

TEST_CASE("each form of the patch convolutions is one step, and matches the reference", "[patch]") {
  const HostEngine host(h100());
  const std::vector<PatchCase> cases = patch_cases();
  for (const PatchCase& each : cases) {  // so that they compile together
    const OnePatchVariant engine(host.target(each.gpu()), each.variant);
    INFO(each.subject.name);
    const std::vector<PlannedStep> steps = planned_steps(each.subject.graph(), {&engine});
    CHECK(steps.size() == 1);
    CHECK_THAT(steps.back().variant, Catch::Matchers::StartsWith(each.variant));
    planned_program(each.subject.graph(), {&engine});
  }
  for (const PatchCase& each : cases) CHECK(simulate_patches(each, host));
}

TEST_CASE("patch convolutions run at any size", "[patch][ranged]") {
  const HostEngine host(h100());
  const OnePatchVariant engine(host.target(PatchCase().gpu()), "");
  const auto build = [](TestGraph& g) {
    const Tensor x = g.input({g.range("batch", 0, 2), 16, g.range("height", 3, 17), g.range("width", 3, 17)}, nhwc);
    const Tensor pooled = g.max_pool(biased_layer(g, x, {16, 16, 3, 3}, {.padding = {1}}), {.window = {2}});
    const Tensor wide = biased_layer(g, pooled, {16, 1, 3, 3}, {.padding = {1}});
    const Tensor y = biased_layer(g, biased_layer(g, wide, {16, 16, 1, 1}, {}), {16, 2, 2, 2}, {.padding = {1}});
    set_outputs({y, g.global_avg_pool(y)});
  };
  const RangedCase ranged = {{"ranged", build, {f16}},
                             {{{"batch", 2}, {"height", 17}, {"width", 10}},
                              {{"batch", 1}, {"height", 3}, {"width", 5}},
                              {{"batch", 0}, {"height", 8}, {"width", 8}}}};
  for (const Sizes& sizes : ranged.sizes) CHECK(check_general(ranged, sizes, {&engine}));
  CHECK(host.sources().size() == 3);
  for (const std::string& source : host.sources()) CHECK_THAT(source, Catch::Matchers::ContainsSubstring("/patch/"));
}

TEST_CASE("patch convolutions leave a plan of one range its one CUDA graph", "[patch][ranged]") {
  for (const bool has_ranged_batch : {false, true}) {
    TestGraph g({f16});
    const Dim size = g.range("size", 8, 64);
    const Tensor x = g.input(has_ranged_batch ? Shape{size, 24, 56, 56} : Shape{8, 24, 56, size}, nhwc);
    const Tensor wide = biased_layer(g, biased_layer(g, x, {72, 24, 1, 1}, {}), {72, 1, 3, 3}, {.padding = {1}});
    biased_layer(g, wide, {24, 72, 1, 1}, {}).set_output();
    const ChainingHost host;
    CHECK(detail::live_obstacle(planned_program(g, {&host})).empty());
  }
}

TEST_CASE("a convolution takes in its neighbours where the estimates say that it pays", "[patch]") {
  const auto steps_of = [](const Dims& image, const TensorOptions& layout, const auto& network) {
    TestGraph g({f16});
    network(g, g.input(image, layout)).set_output();
    const ChainingHost host;
    return planned_steps(g, {&host}).size();
  };
  const auto stem = [](TestGraph& g, const Tensor& x) {
    const Tensor y = biased_layer(g, x, {64, 3, 7, 7}, {.padding = {3}, .stride = {2}});
    return g.max_pool(y, {.window = {3}, .stride = {2}, .padding = {1}});
  };
  CHECK(steps_of({32, 3, 224, 224}, nhwc, stem) == 1);
  CHECK(steps_of({1, 3, 224, 224}, nhwc, stem) == 1);

  const auto separable = [](TestGraph& g, const Tensor& x) {
    return biased_layer(g, biased_layer(g, x, {x.dim(1), 1, 3, 3}, {.padding = {1}}), {x.dim(1) / 6, x.dim(1), 1, 1},
                        {});
  };
  CHECK(steps_of({32, 144, 56, 56}, nhwc, separable) == 1);
  CHECK(steps_of({1, 960, 7, 7}, nhwc, separable) == 2);  // one warpgroup would do all the depthwise work

  const auto squeezed = [](TestGraph& g, const Tensor& x) {
    return g.global_avg_pool(biased_layer(g, x, {x.dim(1), 1, 5, 5}, {.padding = {2}}).set_output());
  };
  CHECK(steps_of({32, 480, 14, 14}, nhwc, squeezed) == 1);

  const auto one_tap = [](TestGraph& g, const Tensor& x) { return biased_layer(g, x, {81, 256, 1, 1}, {}); };
  CHECK(steps_of({32, 256, 28, 28}, {}, one_tap) == 1);
}

TEST_CASE("NVRTC compiles the patch convolutions", "[patch][nvrtc]") {
  for (const PatchCase& each : patch_cases()) {
    const std::string& name = each.subject.name;
    if (!name.starts_with("siblings") && !name.starts_with("ResNet") && !name.starts_with("depthwise 7")) continue;
    const HostEngine host(h100());
    const OnePatchVariant engine(host.target(each.gpu()), each.variant);
    planned_program(each.subject.graph(), {&engine});
    INFO(name);
    CHECK(detail::jit::compile_code(host.sources().at(0), 90).starts_with("\177ELF"));
  }
}

}  // namespace
}  // namespace weft::test
