// The two kernels without tensor cores that can share a sum among blocks.
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <variant>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "support/ranged.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"
#include "weft/engines/jit/families/plain_convolution.hpp"

namespace weft::test {
namespace {

using detail::jit::SplitProduct;
using detail::jit::SplitShape;
using detail::jit::TiledShape;
using ProductShape = std::variant<SplitShape, TiledShape>;

/// Takes only plain convolutions, in one shape.
class OneSplitShape final : public detail::Engine {
 public:
  OneSplitShape(const HostEngine& host, ProductShape shape) : target_(host.target(h100())), shape_(shape) {}

  std::string_view name() const override { return "split product"; }

  detail::Offer offer(const detail::Step& step) const override {
    if (!detail::jit::is_plain_convolution(step)) return detail::decline("it is no convolution");
    detail::jit::Variants variants(step, target_);
    variants.add("its shape", 1, [shape = shape_](const detail::jit::Dataflow& flow) {
      if (const auto* split = std::get_if<SplitShape>(&shape)) return SplitProduct(flow).program(*split);
      return detail::jit::TiledProduct(flow, flow.step().ir.nodes.front()).program(std::get<TiledShape>(shape));
    });
    return variants.offer();
  }

 private:
  detail::jit::Target target_;
  ProductShape shape_;
};

struct SplitCase {
  Case subject;
  ProductShape shape;
};

/// No count of tiles, rows, columns or terms divides evenly.
std::vector<SplitCase> split_cases() {
  const auto weight_gradient = [](Layout layout, int groups) {
    return [=](TestGraph& g) {
      const Tensor x = g.input({3, 6, 11, 9}, {.layout = layout});
      const Tensor loss = g.input({3, 18, 6, 5}, {.layout = layout});
      g.conv_wgrad(x, loss, {.padding = {1}, .stride = {2}, .groups = groups}).set_output();
    };
  };
  const auto forward = [](TestGraph& g) {
    const Tensor x = g.input({2, 9, 13}, {.layout = channels_last});
    const Tensor w = g.input({5, 9, 3}, {.layout = channels_last});
    g.relu(g.add(g.conv_fprop(x, w, {.padding = {2}, .dilation = {2}}), g.input({1, 5, 1}))).set_output();
  };
  const auto image_gradient = [](TestGraph& g) {
    g.conv_dgrad(g.input({2, 4, 3, 4, 5}), g.input({4, 3, 1, 3, 2}), {.stride = {1, 2, 3}, .groups = 2}).set_output();
  };
  const auto ragged_phases = [](TestGraph& g) {
    const Tensor loss = g.input({2, 6, 4, 3}, {.layout = channels_last});
    const Tensor w = g.input({6, 2, 3, 1}, {.layout = channels_last});
    const Tensor image =
        g.conv_dgrad(loss, w, {.padding = {1, 0}, .stride = {2, 3}, .groups = 2}).set_dim({2, 4, 7, 8});
    g.add(image, g.input({1, 4, 7, 1})).set_output();
  };
  return {{{"phases of unequal lengths", ragged_phases, {f32}}, SplitShape{2, 2, 2}},
          {{"phases of unequal depths", ragged_phases, {f16}}, TiledShape{2, 1, 2}},
          {{"teams along k, in splits", weight_gradient(row_major, 1), {f32}}, SplitShape{4, 7, 8, 3}},
          {{"teams across warps", weight_gradient(row_major, 2), {f64}}, SplitShape{5, 4, 64}},
          {{"depthwise, in more splits than warps", weight_gradient(channels_last, 6), {f32}}, SplitShape{2, 5, 4, 11}},
          {{"an epilogue after the splits", forward, {f16}}, SplitShape{3, 2, 2, 2}},
          {{"more members than terms", forward, {bf16}}, SplitShape{1, 1, 32}},
          {{"a thread for each tile", image_gradient, {f32}}, SplitShape{8, 2}},
          {{"all taps in a thread", weight_gradient(channels_last, 6), {f16}}, SplitShape{2, 9, 8, 2}},
          {{"tiles in splits, of which one is empty", weight_gradient(row_major, 1), {f32}}, TiledShape{1, 3, 4}},
          {{"tiles and an epilogue after the splits", forward, {f16}}, TiledShape{6, 1, 2}},
          {{"tiles whose rows are contiguous", image_gradient, {f32}}, TiledShape{8, 2}}};
}

TEST_CASE("each form of the split and the tiled product matches the reference, and compiles",
          "[convolution][split_product]") {
  const HostEngine host(h100());
  const std::vector<SplitCase> cases = split_cases();
  for (const auto& [subject, shape] : cases) {  // so that they compile together
    const OneSplitShape engine(host, shape);
    REQUIRE(planned_program(subject.graph(), {&engine}).calls.size() == 1);
  }
  for (const auto& [subject, shape] : cases) {
    const OneSplitShape engine(host, shape);
    CHECK(check(subject, [&](const Graph& graph, const Memory& memory) {
      const Fence fence(memory);
      run_planned(graph, memory.pack(), {&engine});
    }));
  }
  for (const std::string& source : {host.sources().front(), host.sources().back()})
    CHECK(detail::jit::compile_code(source, 90).starts_with("\177ELF"));
}

TEST_CASE("the gradient of a small weight is shared out over the whole GPU", "[convolution][split_product]") {
  TestGraph g({f32});
  g.conv_wgrad(g.input({8, 16, 9001}), g.input({8, 16, 9000})).set_output();
  const ReferenceEngine any;
  const detail::jit::Dataflow flow(planned_steps(g, {&any}).at(0).step);
  const SplitProduct product(flow);
  const detail::jit::Program program = product.program(product.shapes(h100()).front());
  CHECK(program.stages.front().blocks.most() >= h100().multiprocessors / 2);
}

TEST_CASE("a general plan splits the long sums of a small weight's gradient", "[convolution][split_product][ranged]") {
  const auto build = [](TestGraph& g) {
    const Dim batch = g.range("batch", 1, 8);
    g.relu(g.conv_wgrad(g.input({batch, 3, 150}), g.input({batch, 2, 148}))).set_output();
  };
  const RangedCase ranged = {{"a ranged gradient", build, {f32}}, {}};
  const HostEngine host(h100());
  CHECK(planned_program(ranged.subject.graph(), {&host}).steps.front().variant.ends_with(" splits"));
  const OneSplitShape fused(host, TiledShape{1, 2, 3});
  CHECK(check_general(ranged, {{"batch", 7}}, {&host}));
  CHECK(check_general(ranged, {{"batch", 1}}, {&fused}));
}

}  // namespace
}  // namespace weft::test
