// Block-scaled formats: the conversions, and matmuls by weights that are stored so.
#include <cmath>
#include <vector>

#include "support/corpus.hpp"

namespace weft::test {

using namespace detail;

namespace {

constexpr BlockFormat formats[] = {BlockFormat::mxfp8, BlockFormat::nvfp4, BlockFormat::int4, BlockFormat::mxfp4};

/// A block of each: zeros, tiny and huge values, an infinity, a NaN, the ties of 4 bits, and E4M3's largest and more.
std::vector<double> hard_blocks(int size) {
  const std::vector<std::vector<double>> starts = {{0, -0.0},
                                                   {0x1p-130, -0x1p-133},
                                                   {0x1p-20, 0x1p-22},
                                                   {-0x1.fep127, 0x1p120},
                                                   {1, -infinity},
                                                   {1, std::nan(""), 2},
                                                   {6, 0.25, -0.75, 1.25, 1.75, -2.5, 3.5, 5, -0.125},
                                                   {7, 0.5, -1.5, 2.5, -6.5},
                                                   {448, 17, 19},
                                                   {450, 3}};
  std::vector<double> values;
  for (std::vector<double> block : starts) {
    block.resize(size);
    values.insert(values.end(), block.begin(), block.end());
  }
  return values;
}

void add_conversions(Corpus& corpus, BlockFormat format) {
  const int size = info(format).block_size;
  corpus.add(text("block_quantize/", format), {f16, bf16, f32}, [=](TestGraph& g) {
    const auto [data, scales] = g.block_quantize(g.input({3, 5, 3 * size}, {}, {-3, 3}), format);
    set_outputs({data, scales});
  });
  corpus.add(text("block_quantize/hard/", format), {bf16}, [=](TestGraph& g) {
    const auto [data, scales] = g.block_quantize(g.input({10 * size}, {}, {.values = hard_blocks(size)}), format);
    set_outputs({data, scales, g.block_dequantize(data, scales, format).set_data_type(f32)});
  });
  corpus.add(text("block_quantize/fused_and_strided/", format), {f16}, [=](TestGraph& g) {
    const Tensor x = g.relu(g.input({7, 2 * size}, {.stride = {1, 9}, .alignment = 2}));
    const auto [data, scales] = g.block_quantize(x, format);
    set_outputs({x, data.set_stride({1, 7}), scales.set_stride({5, 2})});
  });
  corpus.add(text("block_dequantize/", format), {f16, bf16, f32}, [=](TestGraph& g) {
    const Tensor y = packed_weights(g, {2, 9, 2 * size}, format);
    g.add(y, g.input({2 * size})).set_output();
  });
}

void add_packed_matmuls(Corpus& corpus, BlockFormat format) {
  corpus.add(text("block_matmul/", format), {f16, bf16}, [=](TestGraph& g) {
    g.relu(g.linear(g.input({2, 3, 384}), packed_weights(g, {45, 384}, format), g.input({45}))).set_output();
  });
  corpus.add(text("block_matmul/grouped/", format), {bf16}, [=](TestGraph& g) {
    const Tensor counts = g.input({4}, {i32}, {.values = {11, 0, 1, 9}});
    const Tensor weight = g.transpose(packed_weights(g, {4, 24, 128}, format, true), {0, 2, 1});
    g.swiglu(g.grouped_matmul(g.input({23, 128}), weight, counts)).set_output();
  });
  corpus.add(text("block_matmul/large/", format), {f16, bf16}, [=](TestGraph& g) {
    const Tensor weight = packed_weights(g, {1100, 2432}, format);
    for (const int rows : {1, 13, 70}) g.linear(g.input({rows, 2432}), weight).set_output();
  });
  corpus.add(text("block_matmul/both_factors/", format), {f16}, [=](TestGraph& g) {
    const auto [data, scales] = g.block_quantize(g.input({130, 128}), format);
    g.linear(g.block_dequantize(data, scales, format), packed_weights(g, {40, 128}, format, true)).set_output();
  });
}

}  // namespace

Tensor packed_weights(TestGraph& g, Dims dims, BlockFormat format, bool is_constant, int block_size,
                      bool has_zero_points) {
  const auto [data_type, per_byte, usual_size, scale_type] = info(format);
  Dims blocks = dims;
  blocks.back() /= block_size > 0 ? block_size : usual_size;
  dims.back() /= per_byte;
  Dims pitched = dims;  // rows of whole vectors need no copy
  pitched.back() = round_up(dims.back(), default_alignment);
  const Tensor data =
      g.input(dims, {.data_type = data_type, .stride = pitched != dims ? dense_strides(pitched) : Dims{}},
              {.low = -128, .high = 127, .is_constant = is_constant});
  const double exponent = format == BlockFormat::mxfp8 ? 114 : 119;
  const bool is_mx = scale_type == i8;
  const Tensor scales =
      g.input(blocks, {scale_type},
              {.low = is_mx ? exponent : 0.01, .high = is_mx ? exponent + 4 : 0.05, .is_constant = is_constant});
  const Hint offsets = {.low = -8, .high = 8, .is_constant = is_constant};
  return g.block_dequantize(data, scales, format, {has_zero_points ? g.input(blocks, {i8}, offsets) : Tensor()});
}

void add_block_scale_cases(Corpus& corpus) {
  for (const BlockFormat format : formats) {
    add_conversions(corpus, format);
    add_packed_matmuls(corpus, format);
  }
  constexpr BlockFormat int4 = BlockFormat::int4;
  corpus.add("block_quantize/options", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({3, 256});
    const BlockQuantizeResult none = g.block_quantize(g.input({2, 0}), int4);
    set_outputs({g.block_quantize(x, int4, {.block_size = 256}).data,
                 g.block_quantize(x, int4, {.block_size = 32, .scale_data_type = f32}).scales,
                 g.block_dequantize(none.data, none.scales, int4)});
  });
  corpus.add("block_matmul/wide_scales_and_odd_layouts", {f16}, [](TestGraph& g) {
    const Tensor data = g.input({20, 48}, {.data_type = i8, .stride = {49, 1}, .alignment = 1}, {-128, 127});
    const Tensor weight = g.block_dequantize(data, g.input({20, 1}, {f32}), int4);
    set_outputs({g.linear(g.input({96}), weight), g.matmul(g.input({3, 20}), weight)});
  });
  corpus.add("block_dequantize/zero_points", {f16, f32}, [](TestGraph& g) {
    packed_weights(g, {2, 9, 192}, int4, false, 96, true).set_output();
  });
  // As GPTQ has it: the weight's columns are sorted by their groups, and so must those of x be.
  corpus.add("block_matmul/sorted_columns", {f16}, [](TestGraph& g) {
    const auto shuffled = [](Random&, std::int64_t position) { return static_cast<double>(position * 37 % 128); };
    const Tensor order = g.input({128}, {i32}, {.is_constant = true, .draw = shuffled});
    const Tensor x = g.gather(g.input({40, 128}), order, {.axis = 1});
    g.linear(x, packed_weights(g, {24, 128}, int4, true, 32, true)).set_output();
  });
  corpus.add("block_matmul/unlike_gate_and_up", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({3, 128});
    const auto project = [&](const Tensor& weight) { return g.linear(x, weight); };
    const Tensor gate = project(packed_weights(g, {24, 128}, int4, false, 64));
    g.mul(gate, project(packed_weights(g, {24, 128}, int4, false, 64, true))).set_output();
    const Tensor dense = project(packed_weights(g, {24, 128}, int4, false, 64));
    const Tensor data = g.input({24, 64}, {.data_type = i8, .stride = {80, 1}}, {-128, 127});
    g.mul(dense, project(g.block_dequantize(data, g.input({24, 2}, {}, {0.01, 0.05}), int4))).set_output();
  });
  corpus.add("block_matmul/experts", {bf16}, [](TestGraph& g) {
    const Tensor up = packed_weights(g, {5, 64, 64}, int4, false, 32);
    const Tensor down = packed_weights(g, {5, 64, 32}, BlockFormat::nvfp4);
    g.mixture_of_experts(g.input({9, 64}, {}, {-0.5, 0.5}), g.input({9, 5}), up, down, {.top_k = 2}).set_output();
  });
}

}  // namespace weft::test
