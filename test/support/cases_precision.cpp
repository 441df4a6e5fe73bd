// Quantizing has steps, and integers are compared exactly. So where a case quantizes what it has computed to i8, all
// its values are multiples of powers of two, and every plan arrives at the same ones.
#include <limits>
#include <vector>

#include "support/cases.hpp"
#include "support/corpus.hpp"
#include "support/eight_bits.hpp"

namespace weft::test {
namespace {

using detail::text;

const Types byte_types = {f8_e4m3, f8_e5m2, i8};

const Hint exact_scales = {.low = 0x1p-5, .high = 0x1p-3, .step = 0x1p-5};
const Hint exact_terms = {.low = -4, .high = 4, .step = 0.25};

Tensor bytes(TestGraph& g, const Dims& dims, DataType type, Layout layout = row_major, bool is_constant = false) {
  return g.input(dims, {type, layout}, {.low = -128, .high = 127, .is_constant = is_constant});
}

Tensor scales(TestGraph& g, const Dims& dims = {}) { return g.input(dims, {f32}, exact_scales); }

void add_conversions(Corpus& corpus) {
  for (const DataType type : byte_types) {
    corpus.add(text("quantize_to_", type), {f16, f32}, [=](TestGraph& g) {
      const Tensor x = g.input({3, 8, 37}, {}, {.low = -50, .high = 50});
      const Tensor per_tensor = g.quantize(x, 0.1, type, {.name = "q"});
      const Tensor per_channel = g.quantize(x, g.input({8}, {f32}, positive), type, {.axis = 1});
      const Tensor per_row = g.quantize(x, g.input({3, 8, 1}, {}, positive), type);
      set_outputs({per_tensor, per_channel, per_row, g.port("q::amax")});
    });
    corpus.add(text("dequantize_from_", type), {bf16}, [=](TestGraph& g) {
      const Tensor x = bytes(g, {2, 16, 5, 8}, type, channels_last);
      set_outputs({g.dequantize(x, scales(g)), g.dequantize(x, scales(g, {16}), {.axis = 1})});
    });
    corpus.add(text("edges_of_", type), {f32}, [=](TestGraph& g) {
      const Tensor x =
          g.input({16}, {},
                  {.values = {0.5, 1.5, -2.5, 1.125, 1.0625, 1.1875, 127.5, -128.5, 0x1p-10, 0x3p-10, 0x3p-17, 464,
                              -1e9, infinity, -infinity, std::numeric_limits<double>::quiet_NaN()}});
      const Tensor quantized = g.quantize(x, 1, type);
      // In groups, since a huge neighbour would widen the tolerance.
      for (const int first : {0, 4, 8, 12}) g.slice(quantized, 0, first, first + 4).set_output();
    });
    corpus.add(text("ops_on_", type), {f16}, [=](TestGraph& g) {
      const Tensor x = bytes(g, {40, 48}, type);
      set_outputs({g.add(x, x), g.reduce(ReductionMode::max, x, {.axes = {1}}), g.transpose(x, {1, 0}),
                   g.reduce(ReductionMode::sum, x, {.axes = {0}}), g.concat({x, bytes(g, {3, 48}, f8_e5m2)}, 0)});
    });
  }
}

void add_zero_points(Corpus& corpus) {
  const Hint any_u8 = {.low = 0, .high = 255};
  for (const DataType type : {i8, u8}) {
    corpus.add(text("zero_points_of_", type), {f32}, [=](TestGraph& g) {
      const Tensor x = g.input({3, 8, 20}, {}, {.low = -20, .high = 20, .step = 0x1p-6});
      const Tensor scale = g.input({8}, {}, {.values = {0.125, 0.25}});
      const Tensor zero_points = g.input({8}, {type}, {.low = 0, .high = 127});
      const Tensor q = g.quantize(x, scale, type, {.axis = 1, .zero_point = zero_points});
      set_outputs({q, g.dequantize(q, scale, {.axis = 1, .zero_point = zero_points}),
                   g.dequantize(g.quantize(x, 0.125, type, {.zero_point = 100}), 0.5, {.zero_point = 7})});
    });
  }
  corpus.add("ops_on_u8", {f16}, [=](TestGraph& g) {
    const Tensor x = g.input({40, 48}, {u8}, any_u8);
    const Tensor signs = bytes(g, {40, 48}, i8);
    set_outputs({g.sub(x, signs), g.reduce(ReductionMode::max, x, {.axes = {1}}), g.transpose(x, {1, 0}),
                 g.concat({x, signs}, 0), g.cast(signs, u8), g.cast(x, f16), g.top_k(x, 3).values,
                 g.cast(g.input({64}, {}, {.low = -50, .high = 300}), u8)});
  });
  corpus.add("matmul_of_u8", {f16}, [=](TestGraph& g) {
    const Tensor x = g.input({24, 64}, {u8}, any_u8);
    g.matmul(x, bytes(g, {64, 32}, i8)).set_output();
  });
  corpus.add("layers_with_zero_points", {f32}, [=](TestGraph& g) {
    const Quantized shifted = {.type = u8, .has_zero_points = true};
    const Tensor x = g.dequantize(g.input({2, 5, 32}, {u8}, any_u8), 0.01, {.zero_point = 128});
    g.linear(g.reshape(x, {10, 32}), shifted.weights(g, {24, 32})).set_output();
    const Tensor image = g.dequantize(g.input({1, 16, 4, 4}, {u8}, any_u8), 0.01, {.zero_point = 128});
    g.conv_fprop(image, g.dequantize(bytes(g, {8, 16, 3, 3}, i8), 0.01), {.padding = {1}}).set_output();
  });
}

void add_blocks(Corpus& corpus) {
  for (const DataType type : byte_types) {
    corpus.add(text("dynamic_quantize_to_", type), {bf16, f32}, [=](TestGraph& g) {
      const Tensor x = g.input({2, 5, 64}, {}, {.low = -50, .high = 50});
      for (const Dims& block : {Dims{}, Dims{32}, Dims{2, 24}, Dims{5, 1}}) {
        const auto [data, scales] = g.dynamic_quantize(x, type, {.block = block});
        set_outputs({data, scales});
      }
    });
  }
  corpus.add("dynamic_quantize_of_zeros_and_nan", {f16}, [](TestGraph& g) {
    const auto element = [](Random& random, std::int64_t position) {
      return position < 64 ? 0 : position == 70 ? std::numeric_limits<double>::quiet_NaN() : random.unit();
    };
    const Tensor x = g.input({3, 64}, {}, {.draw = element});
    set_outputs({requantized(g, x), requantized(g, x, {32})});
  });
  corpus.add("quantize_by_given_blocks", {f32}, [](TestGraph& g) {
    const Tensor x = g.input({3, 5, 32}, {}, {.low = -20, .high = 20, .step = 0x1p-6});
    const Tensor scale = g.input({1, 3, 4}, {}, {.values = {0.125, 0.25, 0.5, 1, 2}});
    const QuantizeOptions options = {.block = {2, 8}, .zero_point = g.input({1, 3, 4}, {u8}, {.low = 0, .high = 255})};
    const Tensor q = g.quantize(x, scale, u8, options);
    set_outputs({q, g.dequantize(q, scale, options), Quantized{.block = {4}}(g, {10})});
  });
  corpus.add("views_of_scaled_blocks", {f16}, [](TestGraph& g) {
    const Quantized blocks = {.block = {16, 128}, .is_constant = true};
    const Tensor x = g.reshape(Quantized{.block = {128}}(g, {2, 3, 256}), {6, 256});
    g.linear(x, g.slice(blocks.weights(g, {40, 256}), 0, 8, 32)).set_output();
    const Tensor first = g.linear(x, blocks.weights(g, {24, 256}));
    g.concat({g.relu(first), g.relu(g.linear(x, blocks.weights(g, {16, 256})))}, 1).set_output();
  });
  corpus.add("zero_points_finer_than_scales", {f32}, [](TestGraph& g) {
    const Tensor steps = g.sub(bytes(g, {16, 32}, i8), bytes(g, {16, 1}, i8));
    const Tensor w = g.dequantize(steps, scales(g, {2, 1}), {.block = {8, 32}});
    g.linear(g.dequantize(bytes(g, {5, 32}, i8), 0.125), w).set_output();
  });
  corpus.add("codes_by_blocks_beyond_f16", {bf16}, [](TestGraph& g) {
    const Tensor w = Quantized{.block = {8, 128}, .gain = 1e8}(g, {16, 256});
    g.linear(g.input({5, 256}, {f8_e4m3}), w).set_output();
  });
}

void add_products(Corpus& corpus) {
  corpus.add("matmul_of_i8", {f16}, [](TestGraph& g) {
    g.matmul(bytes(g, {24, 64}, i8), bytes(g, {64, 32}, i8)).set_output();
    g.matmul(bytes(g, {2, 5, 7}, i8), bytes(g, {7, 3}, i8)).set_output();
  });
  corpus.add("convolution_of_i8", {f16}, [](TestGraph& g) {
    g.conv_fprop(bytes(g, {2, 16, 6, 6}, i8), bytes(g, {16, 16, 3, 3}, i8)).set_output();
    g.conv_dgrad(bytes(g, {1, 3, 4, 4}, i8), bytes(g, {3, 2, 2, 2}, i8)).set_output();
  });
  for (const DataType right : {f8_e4m3, f8_e5m2}) {
    corpus.add(text("matmul_of_f8_e5m2_and_", right), {bf16}, [=](TestGraph& g) {
      g.matmul(bytes(g, {2, 24, 64}, f8_e5m2), bytes(g, {2, 64, 32}, right)).set_output();
    });
  }
  corpus.add("infinite_bias_into_f8_e5m2", {f16}, [](TestGraph& g) {
    const Tensor sums = g.matmul(g.input({32, 64}), g.input({64, 32}));
    const Tensor bias = g.input({32}, {}, {.values = {infinity, -infinity}});
    g.quantize(g.add(sums, bias), 1, f8_e5m2).set_output();
  });
  corpus.add("odd_matmul_of_f8_e4m3", {bf16}, [](TestGraph& g) {
    g.matmul(bytes(g, {5, 19}, f8_e4m3), bytes(g, {19, 3}, f8_e4m3)).set_output();
  });
}

void add_layers(Corpus& corpus, DataType type) {
  corpus.add(text("linear_on_", type), {f16}, [=](TestGraph& g) {
    const Tensor x = g.dequantize(bytes(g, {2, 24, 64}, type), scales(g));
    const Tensor w = g.dequantize(bytes(g, {32, 64}, type, row_major, true), scales(g));
    g.relu(g.linear(x, w, g.input({32}))).set_output();
  });
  corpus.add(text("linear_by_rows_and_columns_on_", type), {f32}, [=](TestGraph& g) {
    const Tensor x = g.dequantize(bytes(g, {40, 32}, type), scales(g, {40}), {.axis = 0});
    const Tensor w = g.dequantize(bytes(g, {48, 32}, type), scales(g, {48}), {.axis = 0});
    g.quantize(g.linear(x, w, g.input({48}, {}, exact_terms)), 4, type).set_output();
  });
  corpus.add(text("outputs_along_the_epilogue_on_", type), {f16, f32}, [=](TestGraph& g) {
    const Tensor x = g.dequantize(bytes(g, {3, 16, 32}, type), 0x1p-6);
    const Tensor y = g.linear(x, g.dequantize(bytes(g, {32, 32}, type), 0.003));
    set_outputs({y, g.mul(y, g.input({1, 32}))});
  });
  corpus.add(text("convolution_on_", type), {f32}, [=](TestGraph& g) {
    const Tensor x = g.dequantize(bytes(g, {2, 16, 7, 7}, type, channels_last), 0.125);
    const Tensor w = g.dequantize(bytes(g, {32, 16, 3, 3}, type, channels_last), scales(g, {32}), {.axis = 0});
    const Tensor y = g.bias(g.conv_fprop(x, w, {.padding = {1}}), g.input({32}, {}, exact_terms));
    g.quantize(g.relu(y), 8, type).set_output();
  });
  corpus.add(text("scales_that_stay_on_", type), {f16}, [=](TestGraph& g) {
    const Tensor x = g.dequantize(bytes(g, {8, 32}, type), scales(g, {32}), {.axis = 1});
    const Tensor w = g.dequantize(bytes(g, {16, 32}, type), 0.01);
    const Tensor image = g.dequantize(bytes(g, {1, 3, 8, 8}, type), 0.01);
    set_outputs({g.linear(x, w), g.linear(g.input({8, 32}), w),
                 g.conv_fprop(image, g.dequantize(bytes(g, {8, 3, 3, 3}, type), 0.01))});
  });
}

void add_hard_layers(Corpus& corpus) {
  corpus.add("i8_convolution_scale_residual_bias_relu", {f32}, [](TestGraph& g) {
    const Tensor sums = g.conv_fprop(bytes(g, {2, 16, 8, 8}, i8, channels_last),
                                     bytes(g, {16, 16, 3, 3}, i8, channels_last), {.padding = {1}});
    const Tensor y = g.add(g.dequantize(sums, 0x1p-10), bytes(g, {2, 16, 8, 8}, i8, channels_last));
    g.quantize(g.relu(g.bias(y, g.input({16}, {}, exact_terms))), 1, i8).set_output();
  });
  corpus.add("f8_e4m3_linear_with_amax", {bf16}, [](TestGraph& g) {
    const Tensor x = g.quantize(g.input({16, 64}), 0x1p-4, f8_e4m3);
    const Tensor y = g.linear(g.dequantize(x, 0x1p-4), g.dequantize(bytes(g, {32, 64}, f8_e4m3), scales(g)));
    set_outputs({g.quantize(y, g.input({}, {f32}, positive), f8_e4m3, {.name = "q"}), g.port("q::amax")});
  });
  corpus.add("f8_e4m3_attention", {f16}, [](TestGraph& g) {
    const Tensor q = g.dequantize(bytes(g, {1, 2, 32, 64}, f8_e4m3), 0x1p-5);
    const Tensor k = g.input({1, 2, 48, 64}, {f8_e4m3});
    const Tensor v = g.dequantize(bytes(g, {1, 2, 48, 64}, f8_e4m3), scales(g));
    const Tensor o = g.sdpa(q, k, v, {.causal = true}).o;
    set_outputs({g.quantize(o, 0.05, f8_e4m3, {.name = "q"}), g.port("q::amax"), g.sdpa(k, k, k).o});
  });
  corpus.add("dequantized_before_an_update", {f32}, [](TestGraph& g) {
    const Tensor x = bytes(g, {8, 16}, i8);
    const Tensor before = g.dequantize(x, 0.5);
    g.accumulate(x, bytes(g, {8, 16}, i8));
    g.matmul(before, g.dequantize(bytes(g, {16, 8}, i8), 0.5)).set_output();
  });
}

}  // namespace

std::vector<Case> precision_cases() {
  Corpus corpus;
  add_conversions(corpus);
  add_zero_points(corpus);
  add_blocks(corpus);
  add_products(corpus);
  for (const DataType type : {f8_e4m3, i8}) add_layers(corpus, type);
  add_hard_layers(corpus);
  std::vector<Case> cases = corpus.take();
  const auto tf32_layers = [](TestGraph& g) {
    const Tensor x = g.input({2, 16, 8, 8}, nhwc);
    const Tensor y = g.conv_fprop(x, weights(g, {32, 16, 3, 3}, nhwc), {.padding = {1}});
    const Tensor rows = g.input({32, 64});
    set_outputs({g.relu(y), g.linear(rows, weights(g, {48, 64}))});
  };
  cases.push_back({"tf32_layers/f32", tf32_layers, {.allow_tf32 = true}});
  return cases;
}

}  // namespace weft::test
