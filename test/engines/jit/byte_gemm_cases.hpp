// Matmuls that reach each 8-bit form of the tensor-core kernel. The simulator and the GPU run the same ones.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "engines/jit/gemm_cases.hpp"
#include "support/eight_bits.hpp"

namespace weft::test {

inline std::vector<GemmCase> byte_gemm_cases() {
  using Build = std::function<void(TestGraph&)>;
  using detail::jit::GemmShape;
  const Quantized rows;
  const Quantized integers = {.type = i8};
  const Quantized runs = {.block = {128}};
  const Quantized blocks = {.block = {128, 128}};
  const auto layer = [](const Quantized& left, const Dims& x, const Quantized& right, std::int64_t n) -> Build {
    return [=](TestGraph& g) {
      const Tensor input = left(g, x);
      const Tensor product = g.linear(input, right.weights(g, {n, x.back()}));
      g.add(product, g.input({n})).set_output();
    };
  };
  const auto yield_blocks = [](TestGraph& g, const Tensor& y, std::int64_t block, DataType type = f8_e4m3) {
    const auto [data, scales] = g.dynamic_quantize(y, type, {.block = {block}});
    set_outputs({data, scales});
  };
  const auto gated = [](const Quantized& left, std::int64_t m, const Quantized& right, TestGraph& g) {
    const Tensor x = left(g, {m, 256});
    const Tensor gate = g.silu(g.linear(x, right.weights(g, {128, 256})));
    return g.mul(gate, g.linear(x, right.weights(g, {128, 256})));
  };
  const auto times_groups = [](TestGraph& g, const Tensor& x, const Quantized& right, std::int64_t n) {
    const Tensor weight = g.transpose(right.weights(g, {3, n, x.dim(1)}), {0, 2, 1});
    return g.grouped_matmul(x, weight, g.input({3}, {i32}, {.values = {70, 0, 3}}));
  };

  // Without promotion, Hopper's sums of so many positive terms come out too small by far.
  const auto long_sum = [](const Hint& hint) -> Build {
    return [=](TestGraph& g) {
      const Tensor x = g.input({3, 16384}, {f8_e4m3}, hint);
      g.linear(x, g.input({16, 16384}, {f8_e4m3}, hint)).set_output();
    };
  };
  const Build exact_sums = [](TestGraph& g) {
    const Tensor x = g.input({20, 400}, {u8}, {.low = 0, .high = 255});
    g.matmul(x, g.input({400, 40}, {.data_type = u8, .stride = {1, 400}}, {.low = 0, .high = 255})).set_output();
  };
  const Build batches = [=](TestGraph& g) {
    const Tensor x = runs(g, {2, 20, 256});
    g.matmul(x, g.transpose(Quantized{.block = {16, 256}}.weights(g, {2, 40, 256}), {0, 2, 1})).set_output();
  };
  const Build fixed_scale = [=](TestGraph& g) {
    const Tensor x = rows(g, {70, 48});
    g.quantize(g.linear(x, rows.weights(g, {112, 48})), 0.05, f8_e4m3).set_output();
  };
  const Build of_halves = [=](TestGraph& g) {
    const Tensor x = g.input({70, 40});
    yield_blocks(g, g.linear(x, g.input({96, 40})).set_output(), 32, f8_e5m2);
  };
  const Build gathered = [=](TestGraph& g) {
    const Tensor table = runs(g, {30, 256});
    yield_blocks(g, g.swiglu(times_groups(g, g.gather(table, g.input({80}, {i32}, {-32, 32})), blocks, 256)), 128);
  };
  const Build nan_after_groups = [=](TestGraph& g) {
    const auto scale = [](Random& random, std::int64_t row) { return row < 73 ? random.unit() : std::nan(""); };
    const Tensor data = g.input({80, 48}, {i8});
    const Tensor x = g.dequantize(data, g.input({80, 1}, {f32}, {.draw = scale}), {.zero_point = 3});
    times_groups(g, x, {.type = i8, .has_zero_points = true}, 72).set_output();
  };

  std::vector<GemmCase> cases;
  const auto add = [&](std::string name, Build build, const GemmShape& shape, DataType type = bf16) {
    cases.push_back({{std::move(name), std::move(build), {type}}, shape});
  };
  add("scales of rows and columns", layer(rows, {131, 144}, rows, 264), {128, 256, 2});
  add("both kinds of FP8, into an odd width",
      layer({.type = f8_e5m2, .is_per_tensor = true}, {20, 48}, {.is_per_tensor = true}, 75), {64, 48, 1}, f32);
  add("a long sum of FP8", long_sum({}), {8, 64, 1}, f32);
  add("a long sum of positive FP8", long_sum({.low = 0.5, .high = 2}), {8, 64, 1}, f16);
  add("partial blocks with 16-bit scales", layer(runs, {140, 272}, {.block = {128, 128}, .scale_type = bf16}, 200),
      {.height = 128, .width = 192, .consumers = 2, .cluster_m = 2}, f16);
  add("blocks in two slabs", layer(runs, {2, 100, 256}, blocks, 136),
      {.height = 256, .width = 128, .consumers = 2, .cluster_n = 2});
  add("blocks for three consumers", layer(runs, {140, 256}, rows, 40), {192, 128, 3});
  add("blocks on few rows, with k in parts", layer(runs, {5, 1024}, blocks, 136),
      {.height = 8, .width = 64, .consumers = 1, .splits = 2, .stages = 3});
  add("rows by blocks, in several low tiles", layer(rows, {37, 256}, blocks, 144), {16, 48, 1}, f16);
  add("batches of blocks", batches, {32, 32, 1});
  add("INT8 in ping-pong", layer(integers, {140, 144}, integers, 72), {128, 64, 2, true});
  add("INT8 in blocks", layer({.type = i8, .block = {128}}, {20, 256}, {.type = i8, .block = {128, 128}}, 40),
      {64, 64, 1}, f32);
  add("exact sums of u8, with k in parts", exact_sums, {.height = 32, .width = 64, .consumers = 1, .splits = 2});
  add("zero points on both sides",
      layer({.type = i8, .has_zero_points = true}, {70, 144}, {.type = u8, .has_zero_points = true}, 75), {128, 128, 2},
      f32);
  add(
      "two weights with zero points",
      [=](TestGraph& g) { gated({.type = u8, .has_zero_points = true}, 20, integers, g).set_output(); }, {64, 96, 1},
      f16);
  add("SwiGLU on blocks, into blocks", [=](TestGraph& g) { yield_blocks(g, gated(runs, 70, blocks, g), 128); },
      {128, 256, 2});
  add("SwiGLU on few rows, into blocks", [=](TestGraph& g) { yield_blocks(g, gated(rows, 3, rows, g), 128); },
      {8, 256, 1});
  add("into FP8 by a fixed scale", fixed_scale, {128, 96, 2});
  add("16 bits, stored and quantized", of_halves, {64, 64, 1}, f16);
  add("gathered groups of blocks into SwiGLU", gathered, {128, 256, 2});
  add("groups of blocks",
      [=](TestGraph& g) {
        times_groups(g, runs(g, {80, 256}), blocks, 136).set_output();
      },
      {.height = 128, .width = 128, .consumers = 2, .cluster_n = 2});
  add("groups with zero points, and NaN after them", nan_after_groups, {16, 64, 1}, f16);
  return cases;
}

}  // namespace weft::test
