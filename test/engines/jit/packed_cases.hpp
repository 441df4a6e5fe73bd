// Matmuls that reach each form of the kernels for packed weights. The simulator and the GPU run the same ones.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "support/corpus.hpp"
#include "weft/engines/jit/families/packed.hpp"

namespace weft::test {

using PackedShape = std::variant<detail::jit::GemmShape, detail::jit::WeightOnlyShape>;

struct PackedCase {
  Case subject;
  PackedShape shape;
  int architecture = 90;

  /// It has one multiprocessor for each block of a cluster, so a block takes several tiles.
  detail::Gpu gpu() const {
    const auto* tiles = std::get_if<detail::jit::GemmShape>(&shape);
    return {.architecture = architecture,
            .multiprocessors = tiles != nullptr ? tiles->cluster() : 1,
            .shared_memory_per_block = 227 << 10};
  }
};

/// Takes only packed matmuls, in one shape.
class OnePackedShape final : public detail::Engine {
 public:
  OnePackedShape(detail::jit::Target target, const PackedShape& shape) : target_(std::move(target)), shape_(shape) {}

  std::string_view name() const override { return "one shape"; }

  detail::Offer offer(const detail::Step& step) const override {
    namespace jit = detail::jit;
    if (step.ir.nodes.front().op.as<detail::PackedMatmul>() == nullptr) return detail::decline("it is not packed");
    jit::Variants variants(step, target_);
    const detail::Gpu& gpu = target_.gpu;
    const auto form = jit::packed_form(variants.flow(), gpu);
    if (!form) return detail::decline("it is irregular");
    if (const auto* few = std::get_if<jit::WeightOnlyShape>(&shape_)) {
      variants.add(few->label(), 1,
                   [=](const jit::Dataflow& flow) { return weight_only_program(flow, *form, *few, gpu); });
    } else if (const auto shape = fitted_packed(std::get<jit::GemmShape>(shape_), variants.flow(), *form, gpu)) {
      variants.add(shape->label(), 1,
                   [=](const jit::Dataflow& flow) { return jit::GemmWriter(flow, *form, *shape).write(gpu); });
    }
    return variants.offer();
  }

 private:
  detail::jit::Target target_;
  PackedShape shape_;
};

/// Each row of x picks one column of the weight, so the results are its elements. They have every code, every zero
/// point, and scales from all over the range that the type `half` leaves.
inline void pick_packed_elements(TestGraph& g, BlockFormat format, DataType half, DataType int4_scales) {
  constexpr std::int64_t n = 128;
  constexpr std::int64_t k = 64;
  const detail::BlockFormatInfo form = detail::info(format);
  const Dims blocks = {n, k / std::min(form.block_size, 32)};
  const auto one_hot = [](Random&, std::int64_t position) { return position / k == position % k ? 1.0 : 0.0; };
  const auto count = [](Random&, std::int64_t position) { return static_cast<double>(position - 128); };
  const auto scale = [=](Random& random, std::int64_t position) {
    const std::int64_t exponent = half == f16 ? position % 33 - 26 : position % 211 - 100;
    if (form.scales == i8 && position % 200 == 0) return position == 0 ? 0.0 : -1.0;  // the least, and NaN
    if (form.scales == i8) return static_cast<double>(static_cast<std::int8_t>(exponent + 127));
    const double sign = position % 3 == 0 ? -1 : 1;
    return sign * std::ldexp(1 + random.unit(), static_cast<int>(form.scales ? position % 17 - 9 : exponent));
  };
  const Tensor x = g.input({k, k}, {}, {.draw = one_hot});
  const Tensor data = g.input({n, k / form.per_byte}, {form.data}, {-128, 127});
  const Tensor scales = g.input(blocks, {form.scales.value_or(int4_scales)}, {.draw = scale});
  const Tensor zero_points = form.scales ? Tensor() : g.input(blocks, {i8}, {.draw = count});
  g.linear(x, g.block_dequantize(data, scales, format, {zero_points})).set_output();
}

inline std::vector<PackedCase> packed_cases() {
  using Build = std::function<void(TestGraph&)>;
  using detail::jit::GemmShape;
  using detail::jit::WeightOnlyShape;
  using enum BlockFormat;
  const auto asymmetric = [](TestGraph& g, const Dims& dims, int block_size) {
    return packed_weights(g, dims, int4, false, block_size, true);
  };
  // A block size asks for zero points.
  const auto layer = [](std::int64_t m, std::int64_t k, std::int64_t n, BlockFormat format,
                        int block_size = 0) -> Build {
    return [=](TestGraph& g) {
      const Tensor x = g.input({m, k});
      const Tensor weight = packed_weights(g, {n, k}, format, false, block_size, block_size > 0);
      g.linear(x, weight, g.input({n})).set_output();
    };
  };
  const Build residual = [](TestGraph& g) {
    const Tensor x = g.input({2, 45, 192}, {.stride = {9000, 192, 1}});
    const Tensor y = g.linear(x, packed_weights(g, {136, 192}, int4, false, 64));
    set_outputs({y, g.relu(g.add(y, g.input(y.dims()))).set_data_type(f32)});
  };
  const Build by_columns = [](TestGraph& g) {
    const Tensor x = g.input({20, 384});
    const Tensor data = g.input({70, 192}, {i8}, {-128, 127});
    const Tensor scales = g.input({70, 6}, {.stride = {1, 70}}, {0.01, 0.05});
    const Tensor zero_points = g.input({70, 6}, {.data_type = i8, .stride = {8, 1}}, {-8, 8});
    g.linear(x, g.block_dequantize(data, scales, int4, {zero_points})).set_output();
  };
  const Build two_weights = [=](TestGraph& g) {
    const Tensor x = g.input({19, 256});
    const Tensor gate = g.silu(g.linear(x, asymmetric(g, {137, 256}, 128)));
    g.mul(gate, g.linear(x, asymmetric(g, {137, 256}, 128))).set_output();
  };
  const Build one_weight = [=](TestGraph& g) {
    const Tensor x = g.input({40, 128});
    const Tensor weight = packed_weights(g, {144, 128}, nvfp4);
    g.swiglu(g.linear(x, weight, g.input({144}))).set_output();
  };
  const auto experts = [](TestGraph& g, const Tensor& rows, const Tensor& weight) {
    return g.grouped_matmul(rows, g.transpose(weight, {0, 2, 1}), g.input({4}, {i32}, {.values = {35, 0, 3, 17}}));
  };
  const Build gathered = [=](TestGraph& g) {
    const Tensor table = g.input({30, 160});
    const Tensor rows = g.gather(table, g.input({60}, {i32}, {-33, 33}));
    g.swiglu(experts(g, rows, packed_weights(g, {4, 144, 160}, mxfp4))).set_output();
  };
  const Build grouped = [=](TestGraph& g) {
    const Tensor rows = g.input({60, 192});
    g.relu(experts(g, rows, asymmetric(g, {4, 72, 192}, 64))).set_output();
  };

  std::vector<PackedCase> cases;
  const auto add = [&](std::string name, Build build, const PackedShape& shape, DataType type = f16,
                       int architecture = 90) {
    cases.push_back({{std::move(name), std::move(build), {type}}, shape, architecture});
  };
  const auto tiles = [](int height, int width, int consumers, int depth, int splits = 1) {
    return GemmShape{.height = height, .width = width, .consumers = consumers, .splits = splits, .depth = depth};
  };
  for (const DataType half : {f16, bf16}) {
    const DataType other = half == f16 ? bf16 : f16;
    for (const auto& [format, scales] :
         {std::pair(int4, half), {int4, other}, {nvfp4, f32}, {mxfp4, f32}, {mxfp8, f32}}) {
      const Build pick = [half, format = format, scales = scales](TestGraph& g) {
        pick_packed_elements(g, format, half, scales);
      };
      const std::string name = detail::text("exact ", format, " in ", half, scales == other ? " by other scales" : "");
      add(name, pick, tiles(64, 128, 2, 64), half);
      add(name + ", few rows", pick, WeightOnlyShape{2, 4, 1}, half);
    }
  }
  for (PackedCase& each : cases) each.subject.is_exact = true;

  add("deep stages", layer(13, 1152, 131, int4, 128),
      GemmShape{.height = 16, .width = 128, .consumers = 2, .residents = 2, .depth = 256, .stages = 3}, bf16);
  add("tall tiles with multicast", layer(270, 320, 136, int4, 32),
      GemmShape{.height = 256, .width = 128, .consumers = 2, .cluster_n = 2});
  add("blocks that straddle stages", layer(30, 480, 200, int4, 96), tiles(32, 192, 3, 128));
  add("one block for each row", layer(9, 352, 64, int4, 352), tiles(16, 64, 1, 256), bf16);
  add("k in three parts", layer(20, 336, 260, nvfp4), tiles(32, 256, 4, 64, 3), bf16);
  add("eight bits", layer(40, 288, 70, mxfp8), tiles(48, 128, 1, 128, 2));
  add("a height of five times 16", layer(90, 160, 136, mxfp4), tiles(80, 128, 2, 128), bf16);
  add("uneven rows, a residual and two outputs", residual, tiles(96, 128, 2, 128));
  add("scales by columns", by_columns, tiles(32, 64, 1, 256));
  add("two weights", two_weights, tiles(32, 256, 2, 128, 2), bf16);
  add("the halves of one weight", one_weight, tiles(64, 128, 1, 64));
  add("gathered groups into SwiGLU", gathered, tiles(16, 128, 1, 128), bf16);
  add("groups", grouped, tiles(32, 64, 1, 128));
  add("a ragged sum before Hopper", layer(40, 304, 75, nvfp4), tiles(32, 128, 2, 256), f16, 80);
  add("a residual before Hopper", residual, tiles(64, 128, 2, 64), bf16, 80);
  add("gathered groups before Hopper", gathered, tiles(32, 128, 1, 128), f16, 80);
  add("few rows, a long and ragged sum", layer(5, 2208, 37, int4, 96), WeightOnlyShape{1, 3, 4}, bf16);
  add("few rows, with scaled sums", layer(11, 768, 100, int4, 256), WeightOnlyShape{2, 2, 4}, bf16);
  add("few rows, with tiles that overlap", residual, WeightOnlyShape{2, 3, 1});
  add("few rows by two weights", two_weights, WeightOnlyShape{2, 7, 2});
  add("few gathered rows in groups", gathered, WeightOnlyShape{1, 2, 1}, bf16, 80);
  return cases;
}

}  // namespace weft::test
