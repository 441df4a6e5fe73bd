#include "weft/engines/jit/families/split_product.hpp"

#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "engines/jit/host_engine.hpp"
#include "support/harness.hpp"
#include "support/host_plan.hpp"
#include "weft/engines/jit/compiler/compiler.hpp"

namespace weft::test {
namespace {

using detail::jit::SplitProduct;
using detail::jit::SplitShape;

/// Takes only what the split product serves, in one shape.
class OneSplitShape final : public detail::Engine {
 public:
  OneSplitShape(const HostEngine& host, SplitShape shape) : target_(host.target(h100())), shape_(shape) {}

  std::string_view name() const override { return "split product"; }

  detail::Offer offer(const detail::Step& step) const override {
    if (!SplitProduct::serves(step)) return detail::decline("it is no convolution");
    detail::jit::Variants variants(step, target_);
    variants.add(shape_.label(), 1, [shape = shape_](const auto& flow) { return SplitProduct(flow).program(shape); });
    return variants.offer();
  }

 private:
  detail::jit::Target target_;
  SplitShape shape_;
};

struct SplitCase {
  Case subject;
  SplitShape shape;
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
  return {{{"teams along k, in splits", weight_gradient(row_major, 1), {f32}}, {4, 7, 8, 3}},
          {{"teams across warps", weight_gradient(row_major, 2), {f64}}, {5, 4, 64}},
          {{"depthwise, in more splits than warps", weight_gradient(channels_last, 6), {f32}}, {2, 5, 4, 11}},
          {{"an epilogue after the splits", forward, {f16}}, {3, 2, 2, 2}},
          {{"more members than terms", forward, {bf16}}, {1, 1, 32}},
          {{"a thread for each tile", image_gradient, {f32}}, {8, 2}}};
}

TEST_CASE("each form of the split product matches the reference, and compiles", "[convolution][split_product]") {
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
  CHECK(detail::jit::compile_code(host.sources().front(), 90).starts_with("\177ELF"));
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

}  // namespace
}  // namespace weft::test
