// Matmuls that reach each form of the tensor-core kernel. The simulator and the GPU run the same ones.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/case.hpp"
#include "weft/engines/jit/families/convolution.hpp"

namespace weft::test {

struct GemmCase {
  Case subject;
  detail::jit::GemmShape shape;
  int architecture = 90;

  /// It has one multiprocessor for each block of a cluster, so a block takes several tiles.
  detail::Gpu gpu() const {
    return {.architecture = architecture, .multiprocessors = shape.cluster(), .shared_memory_per_block = 227 << 10};
  }
};

/// A kernel that is told that all its operands are constants, which holds where it runs alone.
class KernelOnConstants final : public detail::Kernel {
 public:
  explicit KernelOnConstants(std::unique_ptr<Kernel> kernel) : kernel_(std::move(kernel)) {}

  void launch(const detail::Launch& launch) const override {
    detail::Launch told = launch;
    told.constants = ~std::uint64_t{0};
    kernel_->launch(told);
  }

 private:
  std::unique_ptr<Kernel> kernel_;
};

/// Takes only matmuls and convolutions, in one shape. TMA gathers windows wherever it can, and a convolution loads its
/// weights early.
class OneGemmShape final : public detail::Engine {
 public:
  OneGemmShape(detail::jit::Target target, const detail::jit::GemmShape& shape)
      : target_(std::move(target)), shape_(shape) {}

  std::string_view name() const override { return "one shape"; }

  detail::Offer offer(const detail::Step& step) const override {
    namespace jit = detail::jit;
    jit::Variants variants(step, target_);
    const detail::Node& node = step.ir.nodes.front();
    auto form = jit::gemm_form(variants.flow(), node, target_.gpu);
    if (!form) form = jit::im2col_form(variants.flow(), node, target_.gpu);
    if (!form) form = jit::convolution_form(variants.flow(), node, target_.gpu);
    const auto shape = form ? jit::fitted(shape_, *form, target_.gpu) : std::nullopt;
    if (!shape) return detail::decline("the shape does not suit it");
    variants.add_built(shape->label(), 1, [=, this](const jit::Dataflow& flow, const jit::Target::Load& load) {
      std::unique_ptr<detail::Kernel> kernel = load(jit::GemmWriter(flow, *form, *shape).write(target_.gpu));
      return form->is_convolution ? std::make_unique<KernelOnConstants>(std::move(kernel)) : std::move(kernel);
    });
    return variants.offer();
  }

 private:
  detail::jit::Target target_;
  detail::jit::GemmShape shape_;
};

inline std::vector<GemmCase> gemm_cases() {
  using Build = std::function<void(TestGraph&)>;
  using detail::jit::GemmShape;
  // Either factor lies along k or across it, in padded rows.
  const auto layer = [](std::int64_t m, std::int64_t k, std::int64_t n, bool left_in_k = true,
                        bool right_in_k = true) -> Build {
    return [=](TestGraph& g) {
      const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool by_rows) {
        const std::int64_t pitch = detail::round_up(by_rows ? columns : rows, 8);
        return g.input({rows, columns}, {.stride = by_rows ? Dims{pitch, 1} : Dims{1, pitch}});
      };
      const Tensor x = matrix(m, k, left_in_k);
      g.add(g.matmul(x, matrix(k, n, !right_in_k)), g.input({n})).set_output();
    };
  };
  const auto counts = [](TestGraph& g) { return g.input({4}, {i32}, {.values = {131, 0, 3, 70}}); };
  const Build residual = [](TestGraph& g) {
    const Tensor a = g.input({2, 70, 75}, {.stride = {5600, 80, 1}});
    const Tensor y = g.matmul(a, g.input({2, 75, 136}, {.stride = {10880, 1, 80}}));
    set_outputs({y, g.relu(g.add(y, g.input(y.dims())))});
  };
  const Build two_weights = [](TestGraph& g) {
    const Tensor x = g.input({2, 65, 72});
    const Tensor gate = g.silu(g.linear(x, g.input({136, 72}), g.input({136})));
    g.mul(gate, g.linear(x, g.input({136, 72}))).set_output();
  };
  const Build one_weight = [](TestGraph& g) {
    const Tensor y = g.matmul(g.input({130, 40}), g.input({40, 144}));
    g.swiglu(g.add(y, g.input({144}))).set_output();
  };
  const Build gathered = [=](TestGraph& g) {
    const Tensor rows = g.gather(g.input({50, 72}), g.input({210}, {i32}, {-52, 52}));
    g.swiglu(g.grouped_matmul(rows, g.input({4, 72, 144}, {.stride = {10368, 1, 72}}), counts(g))).set_output();
  };
  const Build grouped = [=](TestGraph& g) {
    g.relu(g.grouped_matmul(g.input({210, 72}), g.input({4, 72, 72}), counts(g))).set_output();
  };
  const Build tensor_for_each = [](TestGraph& g) {
    const std::vector<Tensor> weights = {g.input({40, 144}), g.input({40, 144}), g.input({40, 144})};
    g.glu(g.grouped_matmul(g.input({12, 40}), weights, g.input({3}, {i32}, {.values = {2, 1, 9}}))).set_output();
  };
  const Build gradient = [=](TestGraph& g) {
    g.grouped_matmul_wgrad(g.input({210, 72}), g.input({210, 136}), counts(g)).set_output();
  };
  const Build wide_result = [](TestGraph& g) {
    g.matmul(g.input({3, 5, 400}), g.input({400, 24})).set_data_type(f32).set_output();
  };

  std::vector<GemmCase> cases;
  const auto add = [&](std::string name, Build build, const GemmShape& shape, DataType type = f16,
                       int architecture = 90) {
    cases.push_back({{std::move(name), std::move(build), {type}}, shape, architecture});
  };
  add("cooperative", layer(131, 139, 264), {128, 256, 2});
  add("an odd count of columns", layer(70, 35, 75), {128, 128, 2}, bf16);
  add("unaligned rows in narrow panels", layer(70, 16, 97), {64, 48, 1});
  add("neither along k", layer(141, 70, 72, false, false),
      {.height = 128, .width = 128, .consumers = 2, .cluster_m = 2}, bf16);
  add("two slabs", layer(270, 40, 136, false), {.height = 256, .width = 96, .consumers = 2, .cluster_n = 2});
  add("three consumers", layer(200, 40, 88), {192, 80, 3});
  add("a cluster of four", layer(140, 200, 136),
      {.height = 64, .width = 64, .consumers = 1, .cluster_m = 2, .cluster_n = 2, .stages = 3});
  add("ping-pong", layer(270, 139, 136),
      {.height = 128, .width = 64, .consumers = 2, .ping_pong = true, .cluster_m = 2, .stages = 4});
  add("k in three parts", layer(70, 330, 72), {.height = 128, .width = 64, .consumers = 2, .splits = 3}, bf16);
  add("k in parts with multicast", layer(100, 140, 64),
      {.height = 64, .width = 64, .consumers = 1, .cluster_m = 2, .splits = 2});
  add("k in parts through the ring", layer(70, 130, 200), {.height = 128, .width = 192, .consumers = 2, .splits = 2});
  add("interleaved columns", layer(40, 130, 96), {.height = 32, .width = 64, .consumers = 1, .interleaves = true});
  add("batches, a residual and two outputs", residual, {128, 128, 2, true});
  add("a batch as more rows, into f32", wide_result,
      {.height = 64, .width = 64, .consumers = 1, .residents = 2, .lag = 0, .stages = 3});
  add("two weights", two_weights, {.height = 128, .width = 256, .consumers = 2, .cluster_m = 2}, bf16);
  add("the halves of one weight", one_weight, {128, 128, 2});
  add("gathered groups into SwiGLU", gathered, {128, 256, 2}, bf16);
  add("groups", grouped, {.height = 128, .width = 64, .consumers = 2, .cluster_n = 2});
  add("groups in ping-pong", grouped, {64, 64, 2, true});
  add("a tensor for each group", tensor_for_each, {64, 128, 1});
  add("a grouped weight gradient", gradient, {128, 128, 2});
  add("batches before Hopper", residual, {128, 128, 2}, f16, 80);
  add("neither along k before Hopper", layer(141, 35, 75, false, false), {128, 128, 2}, bf16, 80);
  add("gathered groups before Hopper", gathered, {64, 128, 1}, f16, 80);
  return cases;
}

}  // namespace weft::test
