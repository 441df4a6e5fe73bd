#include "support/corpus.hpp"

namespace weft::test {
namespace {

using detail::text;

struct ConvolutionShape {
  const char* name;
  Dims image;
  Dims weight;
  ConvolutionOptions options;
  Types types = {f16};
};

/// Each shape runs in all three passes.
void add_convolution(Corpus& corpus, const ConvolutionShape& shape, Layout layout) {
  const std::string name = text(shape.name, layout == channels_last ? "_nhwc" : "_nchw");
  const TensorOptions laid = {.layout = layout};
  Graph probe;
  const Dims loss =
      probe.conv_fprop(probe.tensor("x", shape.image), probe.tensor("w", shape.weight), shape.options).dims();
  corpus.add("fprop_" + name, shape.types, [=](TestGraph& g) {
    const Tensor x = g.input(shape.image, laid);
    g.conv_fprop(x, weights(g, shape.weight, laid), shape.options).set_output();
  });
  corpus.add("dgrad_" + name, shape.types, [=](TestGraph& g) {
    const Tensor dy = g.input(loss, laid);
    g.conv_dgrad(dy, weights(g, shape.weight, laid), shape.options).set_dim(shape.image).set_output();
  });
  corpus.add("wgrad_" + name, shape.types, [=](TestGraph& g) {
    const Tensor x = g.input(shape.image, laid);
    g.conv_wgrad(x, g.input(loss, laid), shape.options).set_dim(shape.weight).set_output();
  });
}

void add_convolutions(Corpus& corpus) {
  const ConvolutionShape in_both_layouts[] = {
      {"friendly", {2, 16, 8, 8}, {32, 16, 3, 3}, {.padding = {1}}, float_types},
      {"odd", {3, 5, 9, 7}, {7, 5, 3, 2}, {.padding = {2, 0}, .stride = {2, 1}, .dilation = {1, 2}}, {f16, f32}},
      {"stem", {2, 3, 20, 20}, {16, 3, 7, 7}, {.padding = {3}, .stride = {2}}},
      {"patches", {2, 3, 16, 24}, {16, 3, 4, 8}, {.stride = {4, 8}}, {f16, bf16}},
      {"patches_with_a_rest", {2, 3, 15, 9}, {5, 3, 7, 2}, {.stride = {7, 2}}},
      {"1d_patches", {2, 1, 35}, {8, 1, 16}, {.stride = {16}}},
      {"3d_patches", {1, 3, 4, 8, 4}, {8, 3, 2, 4, 4}, {.stride = {2, 4, 4}}},
      {"1d_padded_at_the_end", {3, 13, 2}, {8, 13, 3}, {.padding = {1}, .post_padding = {2}}, {f16, f32, f64}},
      {"1d_shorter_than_its_window", {2, 8, 2}, {8, 8, 3}, {.padding = {0}, .post_padding = {1}}, {f16, bf16}},
      {"1d", {2, 8, 37}, {16, 8, 5}, {.padding = {2}, .stride = {3}}},
      {"3d", {1, 8, 5, 6, 7}, {8, 8, 3, 1, 3}, {.padding = {1, 0, 1}, .stride = {1, 2, 2}}, {bf16}},
  };
  for (const ConvolutionShape& shape : in_both_layouts) {
    for (const Layout layout : {channels_last, row_major}) add_convolution(corpus, shape, layout);
  }
  const ConvolutionShape in_one_layout[] = {
      {"wide", {4, 64, 14, 14}, {64, 64, 3, 3}, {.padding = {1}}, {f16, f32}},
      {"1x1", {2, 64, 7, 7}, {32, 64, 1, 1}, {}},
      {"1x1_strided", {2, 32, 8, 8}, {64, 32, 1, 1}, {.stride = {2}}},
      {"asymmetric",
       {2, 16, 8, 8},
       {16, 16, 3, 3},
       {.padding = {0, 2}, .post_padding = {1, 0}, .stride = {2}},
       {f16, f32}},
      {"dilated", {1, 16, 12, 12}, {8, 16, 3, 3}, {.padding = {2}, .dilation = {2}}},
      {"padding_beyond_taps", {1, 8, 4, 4}, {8, 8, 2, 2}, {.padding = {3}}},
      {"grouped", {2, 32, 6, 6}, {16, 16, 3, 3}, {.padding = {1}, .groups = 2}},
      {"grouped_odd", {2, 6, 5, 5}, {9, 2, 2, 3}, {.groups = 3}, {f32}},
      {"depthwise", {2, 32, 9, 9}, {32, 1, 3, 3}, {.padding = {1}, .stride = {2}, .groups = 32}},
      {"depthwise_7x7", {2, 72, 9, 13}, {72, 1, 7, 7}, {.padding = {3}}},
      {"no_batch", {0, 8, 5, 5}, {8, 8, 3, 3}, {}},
  };
  for (const ConvolutionShape& shape : in_one_layout) add_convolution(corpus, shape, channels_last);
}

void add_convolution_uses(Corpus& corpus) {
  corpus.add("convolutions_into_f32", {f16, bf16}, [](TestGraph& g) {
    const Tensor x = g.input({2, 32, 9, 9}, nhwc);
    g.conv_fprop(x, weights(g, {21, 32, 3, 3}, nhwc), {.padding = {1}}).set_data_type(f32).set_output();
    g.conv_wgrad(x, g.input({2, 32, 7, 7}, nhwc)).set_data_type(f32).set_output();
  });
  corpus.add("matmuls_with_partly_broadcast_batches", {f16, f32}, [](TestGraph& g) {
    const Tensor a = g.input({2, 3, 48, 64});
    g.matmul(a, g.input({3, 64, 32})).set_output();
    g.matmul(g.input({2, 1, 64, 48}), a).set_output();
  });
  for (const Layout layout : {channels_last, row_major}) {
    const TensorOptions laid = {.layout = layout};
    corpus.add(text("conv_residual_bias_relu_", layout == row_major ? "nchw" : "nhwc"), float_types, [=](TestGraph& g) {
      const Tensor x = g.input({2, 32, 7, 7}, laid);
      const Tensor y = g.conv_fprop(x, weights(g, {32, 32, 3, 3}, laid), {.padding = {1}});
      g.relu(g.bias(g.add(y, x), g.input({32}))).set_output();
    });
  }
  corpus.add("conv_f32_scale_and_bias", {f16, bf16}, [](TestGraph& g) {
    const Tensor x = g.input({2, 16, 7, 7}, nhwc);
    const Tensor y = g.scale(g.conv_fprop(x, weights(g, {24, 16, 1, 1}, nhwc)), g.input({24}, {f32}));
    g.silu(g.bias(y, g.input({24}, {f32}))).set_output();
  });
  corpus.add("conv_outputs_along_the_epilogue", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({2, 16, 7, 7}, nhwc);
    const Tensor y = g.conv_fprop(x, weights(g, {16, 16, 3, 3}, nhwc)).set_output();
    g.mul(g.relu(y).set_output(), 0.3).set_data_type(f32).set_output();
  });
  corpus.add("conv_mixed_types_and_strides", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({2, 16, 6, 6}, {.stride = {900, 1, 140, 20}, .alignment = 2});
    g.conv_fprop(x, weights(g, {8, 16, 3, 3}, {f32})).set_output().set_stride({500, 1, 120, 24});
    g.conv_fprop(x, weights(g, {8, 16, 1, 1})).set_data_type(f32).set_output();
  });
  corpus.add("transposed_conv_bias_relu", {f16, f32}, [](TestGraph& g) {
    const Tensor x = g.input({2, 32, 5, 5}, nhwc);
    const Tensor y = g.conv_dgrad(x, weights(g, {32, 16, 2, 2}, nhwc), {.stride = {2}});
    g.relu(g.bias(y, g.input({16}))).set_output();
  });
}

void add_matmuls(Corpus& corpus) {
  struct Product {
    Dims a, b;
    Types types = {f16};
  };
  const Product products[] = {
      {{64, 128}, {128, 96}, float_types},
      {{7, 13}, {13, 5}, {f16, bf16, f32, f64, i32, i64}},
      {{1, 512}, {512, 256}, {f16, f32}},
      {{256, 512}, {512, 1}},
      {{8, 16384}, {16384, 16}, {bf16, f32}},
      {{130, 67}, {67, 257}, {f16, f32}},
      {{64, 64}, {64, 1001}},
      {{33, 1}, {1, 40}},
      {{24}, {24}, {f16, i32}},
      {{32}, {3, 32, 16}},
      {{2, 3, 16, 32}, {32}},
      {{4, 32, 64}, {4, 64, 16}, {f16, f32}},
      {{3, 20, 64}, {64, 48}},
      {{16, 32}, {5, 32, 24}},
      {{2, 1, 16, 32}, {3, 32, 16}},
      {{2, 1, 2, 1, 2, 1, 3, 4}, {3, 1, 2, 1, 2, 4, 5}, {f32}},
      {{5, 0}, {0, 8}, {f16, i32}},
      {{0, 8}, {8, 8}},
  };
  for (const Product& each : products) {
    corpus.add(text("matmul_", label(each.a), '_', label(each.b)), each.types, [=](TestGraph& g) {
      const Tensor a = g.input(each.a);
      g.matmul(a, g.input(each.b)).set_output();
    });
  }
  // Bit 0 makes A column-major, bit 1 B, and bit 2 the result.
  for (int columns = 1; columns < 8; ++columns) {
    corpus.add(text("matmul_majors_", columns), {f16}, [=](TestGraph& g) {
      const auto strides = [=](int bit) { return (columns >> bit & 1) != 0 ? Dims{1, 72} : Dims{80, 1}; };
      const Tensor a = g.input({48, 64}, {.stride = strides(0)});
      const Tensor y = g.matmul(a, g.input({64, 32}, {.stride = strides(1)}));
      g.relu(g.bias(y, g.input({32}))).set_output().set_stride(strides(2));
    });
  }
  corpus.add("matmul_awkward_strides", {f16, f32}, [](TestGraph& g) {
    const Tensor a = g.input({3, 40, 64}, {.stride = {0, 131, 2}, .alignment = 4});
    g.matmul(a, g.input({64, 48}, {.stride = {49, 1}})).set_output().set_stride({1, 150, 3}).set_alignment(4);
  });
  corpus.add("matmul_mixed_types", {f16}, [](TestGraph& g) {
    const Tensor a = g.input({32, 64});
    for (const DataType type : {bf16, f32, f64, i32}) g.matmul(a, g.input({64, 16}, {type})).set_output();
    g.matmul(a, g.transpose(a, {1, 0})).set_data_type(f32).set_output();
  });
}

void add_linears(Corpus& corpus) {
  const auto linear = [](TestGraph& g, const TensorOptions& bias = {}) {
    const Tensor x = g.input({2, 24, 64});
    const Tensor w = weights(g, {96, 64});
    return g.linear(x, w, g.input({96}, bias));
  };
  corpus.add("linear", float_types, [=](TestGraph& g) { linear(g).set_output(); });
  corpus.add("linear_f32_bias", {f16, bf16}, [=](TestGraph& g) { g.relu(linear(g, {f32})).set_output(); });
  for (const PointwiseMode mode : {PointwiseMode::relu, PointwiseMode::gelu, PointwiseMode::gelu_approx_tanh}) {
    corpus.add(text("linear_", mode), {f16, f32}, [=](TestGraph& g) { g.pointwise(mode, linear(g)).set_output(); });
  }
  corpus.add("linear_residual", {f16, bf16, f32}, [=](TestGraph& g) {
    const Tensor y = linear(g);
    g.add(g.input(y.dims()), y).set_output();
  });
  // A decoder's layers: one to eight rows, with the weight as [out, in] or [in, out].
  for (const Dims& size :
       {Dims{1, 768, 768}, Dims{2, 3072, 768}, Dims{1, 128, 50257}, Dims{5, 8192, 1024}, Dims{8, 72, 40}}) {
    for (const bool is_in_out : {false, true}) {
      corpus.add(
          text("matvec_", label(size), is_in_out ? "_in_out" : ""), {size[0] == 8 ? f32 : f16}, [=](TestGraph& g) {
            const Tensor x = g.input({size[0], 1, size[1]});
            const Tensor w = g.input(select(size, is_in_out ? Axes{1, 2} : Axes{2, 1}), {}, weights_for(size[1]));
            const Tensor y = g.silu(is_in_out ? g.matmul(x, w) : g.linear(x, w));
            g.accumulate(g.input(y.dims()), y);
          });
    }
  }
  corpus.add("linear_scaled_and_shifted_by_rows", {f16}, [=](TestGraph& g) {
    const Tensor y = g.mul(linear(g), 0.25);
    const Tensor shifted = g.add(y, g.input({24, 1}));
    g.mul(shifted, g.input({}, {f32}, {.on_host = true})).set_output();
  });
}

void add_attention(Corpus& corpus) {
  struct Attention {
    Dims q, k, v;
    Types types = {f16};
  };
  const Attention shapes[] = {
      {{2, 2, 64, 64}, {2, 2, 64, 64}, {2, 2, 64, 64}, float_types},
      {{1, 4, 130, 128}, {1, 2, 130, 128}, {1, 2, 130, 128}, {bf16}},
      {{2, 4, 17, 32}, {2, 1, 45, 32}, {2, 1, 45, 32}},
      {{1, 2, 45, 16}, {1, 2, 17, 16}, {1, 2, 17, 40}},
      {{1, 4, 9, 32}, {1, 2, 12, 32}, {1, 4, 12, 32}},
      {{3, 8, 1, 128}, {3, 2, 200, 128}, {3, 2, 200, 128}},
      {{1, 2, 8, 64}, {1, 2, 1, 64}, {1, 2, 1, 64}},
      {{1, 1, 24, 256}, {1, 1, 24, 256}, {1, 1, 24, 256}},
      {{5, 7}, {3, 7}, {3, 9}, {f16, f32}},
      {{2, 3, 2, 9, 8}, {2, 3, 1, 9, 8}, {2, 3, 1, 9, 8}},
  };
  for (const Attention& each : shapes) {
    for (const bool causal : {false, true}) {
      const std::string name = text(causal ? "sdpa_causal_" : "sdpa_", label(each.q), '_', label(each.v));
      corpus.add(name, each.types, [=](TestGraph& g) {
        const Tensor q = g.input(each.q, {}, {-3, 3});
        const Tensor k = g.input(each.k, {}, {-2, 2});
        const auto [o, stats] = g.sdpa(q, k, g.input(each.v), {.causal = causal});
        o.set_output();
        stats.set_output(causal == (each.types.size() == 1));
      });
    }
  }
  const Dims dims = {2, 2, 24, 32};
  for (const bool on_host : {false, true}) {
    corpus.add(on_host ? "sdpa_host_scale" : "sdpa_device_scale", {f16}, [=](TestGraph& g) {
      const Tensor x = g.input(dims);
      const Tensor scale = g.input({1}, {f32}, {.values = {0.8}, .on_host = on_host});
      g.sdpa(x, x, g.input(dims), {.attn_scale = scale}).o.set_output();
    });
  }
  corpus.add("sdpa_awkward_strides", {f16}, [=](TestGraph& g) {
    const Tensor q = g.input(dims, {.stride = {1600, 800, 1, 24}}, {-4, 4});
    const Tensor k = g.input(dims, {.stride = {0, 800, 33, 1}, .alignment = 2});
    g.sdpa(q, k, g.input(dims, nhwc)).o.set_output().set_stride({1700, 33, 67, 1});
  });
  corpus.add("sdpa_mixed_types_with_epilogue", {f16}, [=](TestGraph& g) {
    const Tensor q = g.input(dims, {}, {-4, 4});
    const Tensor k = g.input(dims, {f32});
    g.add(g.sdpa(q, k, g.input(dims)).o, q).set_output();
  });
  corpus.add("sdpa_only_stats", {f16}, [=](TestGraph& g) {
    const Tensor x = g.input(dims);
    g.sdpa(x, x, x).stats.set_output();
  });
}

}  // namespace

void add_contraction_cases(Corpus& corpus) {
  add_convolutions(corpus);
  add_convolution_uses(corpus);
  add_matmuls(corpus);
  add_linears(corpus);
  add_attention(corpus);
}

}  // namespace weft::test
