#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <string>
#include <vector>

#include "engines/jit/convolution_cases.hpp"
#include "engines/jit/host_engine.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/ranged.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("each form of the tensor-core convolution matches the reference", "[convolution]") {
  const HostEngine host(h100());
  const std::vector<GemmCase> cases = convolution_cases();
  for (const GemmCase& each : cases) {  // so that they compile together
    const OneGemmShape engine(host.target(each.gpu()), each.shape);
    const std::string& name = each.subject.name;
    INFO(name);
    REQUIRE(planned_program(each.subject.graph(), {&engine}).calls.size() == 1);
    CHECK_THAT(host.sources().back(), ContainsSubstring("Config, " + name.substr(0, name.find(','))));
  }
  for (const GemmCase& each : cases) {
    const OneGemmShape engine(host.target(each.gpu()), each.shape);
    CHECK(check(each.subject, [&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {&engine});
    }));
  }
}

TEST_CASE("NVRTC compiles the image loaders at each rank", "[convolution][nvrtc]") {
  for (const GemmCase& each : convolution_cases()) {
    const std::string& name = each.subject.name;
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    if (!has("-D") && !has("lopsided") && !has(" a line")) continue;
    const HostEngine host(h100());
    const OneGemmShape engine(host.target(each.gpu()), each.shape);
    planned_program(each.subject.graph(), {&engine});
    INFO(name);
    CHECK(detail::jit::compile_code(host.sources().at(0), each.architecture).starts_with("\177ELF"));
  }
}

TEST_CASE("a convolution's tiles fill the GPU, and it keeps its epilogue however small it is", "[convolution]") {
  const HostEngine host(h100(), /*thorough=*/true);
  const auto chosen = [&](const Dims& image, std::int64_t filters) {
    TestGraph g({f16});
    const Tensor x = g.input(image, nhwc);
    g.relu(g.conv_fprop(x, g.input({filters, image[1], 3, 3}, nhwc), {.padding = {1}})).set_output();
    const std::vector<PlannedStep> steps = planned_steps(g, {&host});
    REQUIRE(steps.size() == 1);
    for (const detail::Candidate& each : host.offer(steps.front().step).candidates) {
      if (each.label.starts_with("im2col")) return each.label;
    }
    return std::string();
  };
  CHECK_THAT(chosen({1, 512, 7, 7}, 512), ContainsSubstring("k in"));
  CHECK_THAT(chosen({64, 512, 14, 14}, 512), !ContainsSubstring("k in"));
  CHECK_THAT(chosen({1, 64, 2, 2}, 8), ContainsSubstring("tensor cores"));
}

/// A residual block in INT8, of whose input both branches read the codes.
void quantized_block(TestGraph& g) {
  const auto layer = [&](const Tensor& x, std::int64_t taps) {
    const Tensor codes = g.input({32, 32, taps, taps}, {i8, channels_last});
    const Tensor weight = g.dequantize(codes, g.input({32}, {f32}, {.low = 0.01, .high = 0.02}), {.axis = 0});
    return g.conv_fprop(x, weight, {.padding = {taps / 2}});
  };
  const Tensor x = g.dequantize(g.input({2, 32, 9, 9}, {i8, channels_last}), 0.125);
  const Tensor skip = g.dequantize(g.quantize(layer(x, 1), 0.03, i8).set_output(), 0.03);
  g.add(layer(x, 3), skip).set_output();
}

TEST_CASE("an 8-bit convolution reads its residual in 8 bits", "[convolution]") {
  TestGraph g({f16});
  quantized_block(g);
  const HostEngine host(h100());
  const std::vector<PlannedStep> steps = planned_steps(g, {&host});
  REQUIRE(steps.size() == 2);
  for (const PlannedStep& each : steps) {
    const auto is_wide_image = [&](detail::ValueId id) {
      return each.step.ir[id].is_input() && each.step.ir[id].type != i8 && each.step.ir[id].elements() > 32;
    };
    CHECK(std::ranges::none_of(each.step.operands, is_wide_image));
  }
}

TEST_CASE("convolutions of images with zero points read 8 bits", "[convolution]") {
  const Case subject = zero_point_convolutions();
  const HostEngine host(h100());
  int count = 0;
  for (const PlannedStep& each : planned_steps(subject.graph(), {&host})) {
    const detail::Node& first = each.step.ir.nodes.front();
    if (first.op.as<detail::Convolution>() == nullptr) continue;
    CHECK(detail::is_byte_integer(each.step.ir[first.inputs[0]].type));
    CHECK_THAT(each.variant, ContainsSubstring("tensor cores"));
    CHECK(mode_of(each.step.ir.nodes.back()) == PointwiseMode::add);
    ++count;
  }
  CHECK(count == 3);
  CHECK(check(subject, [&](const Graph& graph, const Memory& memory) { run_planned(graph, memory.pack(), {&host}); }));
}

TEST_CASE("transposed and 8-bit convolutions run on tensor cores at any size", "[convolution][ranged]") {
  const RangedCase ranged = ranged_transposed_and_byte_convolutions();
  const HostEngine host(h100());
  for (const Sizes& sizes : ranged.sizes) CHECK(check_general(ranged, sizes, {&host}));
  for (const std::string& source : host.sources()) CHECK_THAT(source, ContainsSubstring("image_loaders.cuh"));
}

void ranged_resnet50(TestGraph& g) {
  const auto layer = [&](const Tensor& x, std::int64_t filters, std::int64_t taps, std::int64_t stride = 1) {
    const Tensor weight = g.input({filters, x.dim(1), taps, taps});
    return g.bias(g.conv_fprop(x, weight, {.padding = {taps / 2}, .stride = {stride}}), g.input({1, filters, 1, 1}));
  };
  Tensor x = g.input({g.range("batch", 1, 64), 3, g.range("height", 160, 640), g.range("width", 160, 640)});
  x = g.max_pool(g.relu(layer(x, 64, 7, 2)), {.window = {3}, .stride = {2}, .padding = {1}});
  for (const auto& [width, blocks] : {std::pair(64, 3), {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block) {
      const int stride = block == 0 && width > 64 ? 2 : 1;
      const Tensor skip = block == 0 ? layer(x, 4 * width, 1, stride) : x;
      const Tensor inner = g.relu(layer(g.relu(layer(x, width, 1)), width, 3, stride));
      x = g.relu(g.add(layer(inner, 4 * width, 1), skip));
    }
  }
  g.linear(g.flatten(g.global_avg_pool(x)), g.input({1000, 2048})).set_output();
}

TEST_CASE("ResNet-50 of any size has all its convolutions on tensor cores", "[convolution][ranged]") {
  TestGraph g({f16});
  ranged_resnet50(g);
  const HostEngine host(h100());
  std::map<std::string, int> ways;
  for (const detail::Call& call : planned_program(g, {&host}).calls) {
    if (!call.ranged_step || call.ranged_step->ir.nodes.front().op.as<detail::Convolution>() == nullptr) continue;
    const std::string label = host.offer(*call.ranged_step).candidates.at(0).label;
    ++ways[label.substr(0, label.find(','))];
  }
  CHECK(ways["gathered windows"] == 1);
  CHECK(ways["patches"] > 0);
  CHECK(ways["patches"] + ways["im2col"] == 19);
  CHECK(ways["tensor cores"] == 33);
}

}  // namespace
}  // namespace weft::test
