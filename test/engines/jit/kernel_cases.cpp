#include "engines/jit/kernel_cases.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "support/corpus.hpp"

namespace weft::test {
namespace {

using detail::dense_strides;
using Mode = PointwiseMode;

class Cases {
 public:
  void add(std::string name, std::string path, std::function<void(TestGraph&)> build, DataType type = f16,
           int multiprocessors = 2) {
    list.push_back({{std::move(name), std::move(build), {type}}, std::move(path), multiprocessors});
  }

  std::vector<KernelCase> list;
};

Tensor as_f32(const Tensor& tensor) { return tensor.set_data_type(f32); }

void add_linear(Cases& cases) {
  cases.add("f32 bias on f16", "threads x 2", [](TestGraph& g) {
    g.gelu(g.add(g.input({131, 264}), as_f32(g.input({264})))).set_output();
  });
  cases.add(
      "bias across vectors", "elementwise",
      [](TestGraph& g) {
        g.add(g.input({9, 41, 7, 7}), g.input({41, 1, 1})).set_output();
      },
      bf16);
  cases.add("padded to odd rows", "elementwise", [](TestGraph& g) {
    g.identity(g.input({33, 515}).set_stride({520, 1})).set_output();
  });
  cases.add("odd to padded rows", "elementwise", [](TestGraph& g) {
    g.identity(g.input({33, 515})).set_stride({520, 1}).set_output();
  });
  cases.add("one misaligned operand", "elementwise", [](TestGraph& g) {
    g.mul(g.add(g.input({40, 64}), g.input({40, 64}).set_alignment(2)), g.input({40, 64}).set_alignment(4))
        .set_output();
  });
  cases.add("outputs of three shapes", "elementwise", [](TestGraph& g) {
    const Tensor factor = g.exp(g.input({24}));
    const Tensor y = g.mul(g.input({50, 24}), factor);
    set_outputs({factor, y, g.pointwise(Mode::cmp_gt, g.input({3, 1, 24}), g.pointwise(Mode::gen_index, factor))});
  });
  cases.add("cache write at extreme positions", "elementwise", [](TestGraph& g) {
    const double huge = 0x1p62;
    const Tensor position = g.set_hint(g.input({6}).set_data_type(i64), {.values = {-1, 7, 3, huge, -huge, 0x1p32}});
    g.cache_write(g.input({6, 2, 9, 16}), g.relu(g.input({6, 2, 3, 16})), position);
  });
}

void add_tiled(Cases& cases) {
  for (const Dims& dims : {Dims{2, 72, 10, 12}, Dims{2, 67, 9, 15}, Dims{2, 3, 40, 40}}) {
    const std::string size = detail::text(dims);
    cases.add("to channels-last " + size, dims[1] > 4 ? "tiles" : "threads x", [=](TestGraph& g) {
      g.relu(g.add(g.input(dims), g.input({dims[1], 1, 1})))
          .set_stride(dense_strides(dims, channels_last))
          .set_output();
    });
    cases.add("from channels-last " + size, "tiles", [=](TestGraph& g) {
      g.add(g.input(dims), as_f32(g.input(dims, {.layout = channels_last})))
          .set_stride(dense_strides(dims))
          .set_output();
    });
  }
}

void add_rows(Cases& cases) {
  for (const Dims& dims : {Dims{70, 128}, Dims{9, 768}, Dims{2, 4096}, Dims{5, 333}}) {
    cases.add(detail::text("add and layernorm ", dims), "rows", [=](TestGraph& g) {
      const Tensor total = g.add(g.input(dims), g.input(dims));
      const auto [y, mean, inv_variance] = g.layernorm(total, as_f32(g.input({dims[1]})), as_f32(g.input({dims[1]})));
      set_outputs({total, y, mean, inv_variance});
    });
  }
  cases.add(
      "rmsnorm and silu of long rows", "x 8, bypass_l1",
      [](TestGraph& g) {
        g.silu(g.rmsnorm(g.input({4, 16384}), g.input({16384})).y).set_output();
      },
      f16, 1);
  cases.add("softmax of padded rows", "rows", [](TestGraph& g) {
    g.softmax(g.input({6, 203}).set_stride({208, 1})).set_output();
  });
  cases.add(
      "softmax beyond registers", "looped",
      [](TestGraph& g) {
        g.softmax(g.input({2, 9001})).set_output();
      },
      f32);
  cases.add(
      "softmax over blocks", "split",
      [](TestGraph& g) {
        g.softmax(g.input({1, 30000})).set_output();
      },
      f32);
  cases.add(
      "norm and update over blocks", "split",
      [](TestGraph& g) {
        g.accumulate(g.input({1, 20000}), g.rmsnorm(g.input({1, 20000}), {}).y);
      },
      f64);
  cases.add(
      "three reductions in one pass", "rows",
      [](TestGraph& g) {
        const Tensor x = g.input({3, 1000});
        set_outputs({g.reduce(ReductionMode::amax, x, {.axes = {1}}), g.reduce(ReductionMode::norm2, x, {.axes = {1}}),
                     g.reduce(ReductionMode::min, x, {.axes = {1}})});
      },
      f32);
}

void add_two_ways(Cases& cases) {
  const std::string path = "and across them";
  cases.add("gradients of layernorm", path, [](TestGraph& g) {
    const auto saved = [&] { return as_f32(g.input({67, 1})); };
    const Tensor dy = g.input({67, 520});
    const auto [dx, dscale, dbias] = g.layernorm_backward(dy, g.input(dy.dims()), g.input({520}), saved(), saved());
    set_outputs({g.add(dx, dy), dscale, dbias});
  });
  cases.add(
      "extremes of normalised short rows", path,
      [](TestGraph& g) {
        const Tensor x = g.input({5, 350, 19});
        const Tensor highest = g.reduce(ReductionMode::max, x, {.axes = {2}});
        set_outputs({highest, g.relu(g.reduce(ReductionMode::mean, x, {.axes = {0, 1}})),
                     g.reduce(ReductionMode::min, g.sub(x, highest), {.axes = {0, 1}})});
      },
      f32);
}

void add_columns(Cases& cases) {
  cases.add("global average pool", "columns", [](TestGraph& g) {
    g.global_avg_pool(g.relu(g.input({3, 72, 7, 7}, {.layout = channels_last}))).set_output();
  });
  cases.add("layernorm over planes", "columns", [](TestGraph& g) {
    g.layernorm(g.input({2, 40, 6, 8}), g.input({40}), g.input({40})).y.set_output();
  });
  cases.add("sum of padded columns", "columns", [](TestGraph& g) {
    g.reduce(ReductionMode::sum, g.input({3, 77}).set_stride({80, 1}), {.axes = {0}}).set_output();
  });
  cases.add("batchnorm over blocks", "split", [](TestGraph& g) {
    const auto channels = [&g] { return as_f32(g.input({1, 24, 1, 1}, {}, positive)); };
    const auto out = g.batchnorm(g.input({4, 24, 25, 21}, {.layout = channels_last}), channels(), channels(),
                                 channels(), channels());
    set_outputs({g.relu(out.y), out.running_mean, out.running_var, out.saved_mean});
  });
  cases.add(
      "batchnorm in a cluster", "cluster",
      [](TestGraph& g) {
        const Tensor scale = as_f32(g.input({1, 12, 1, 1}));
        g.batchnorm(g.input({4, 12, 25, 21}, {.layout = channels_last}), scale, scale, {}, {}).y.set_output();
      },
      f16, 8);
}

void add_windows(Cases& cases) {
  cases.add("pool between pointwise work", "width 8", [](TestGraph& g) {
    const Tensor x = g.relu(g.add(g.input({2, 32, 9, 9}, {.layout = channels_last}), g.input({32, 1, 1})));
    g.sigmoid(g.max_pool(x, {.window = {3}, .stride = {2}, .padding = {1}})).set_output();
  });
  cases.add("max pool backward and dropout", "pool backward, width 8", [](TestGraph& g) {
    const Tensor x = g.input({2, 16, 7, 7}, {.layout = channels_last});
    const Tensor dy = g.input({2, 16, 4, 4}, {.layout = channels_last});
    g.dropout(g.max_pool_backward(dy, x, {.window = {3}, .stride = {2}, .padding = {1}}), 1, 2).set_output();
  });
  cases.add("pool that changes layout", "width 8", [](TestGraph& g) {
    g.avg_pool(g.input({2, 32, 8, 8}, {.layout = channels_last}), {.window = {2}})
        .set_stride({512, 16, 4, 1})
        .set_output();
  });
  cases.add(
      "matmul and bias", "tiled product",
      [](TestGraph& g) {
        g.relu(g.add(g.matmul(g.input({2, 70, 19}), g.input({19, 66})), g.input({66}))).set_output();
      },
      f32);
  cases.add("depthwise 7 x 7 with an epilogue", "depthwise, width 4", [](TestGraph& g) {
    const Tensor x = g.input({2, 68, 5, 11}, {.layout = channels_last});
    const Tensor y = g.conv_fprop(x, g.input({68, 1, 7, 7}), {.padding = {3}});
    g.relu(g.add(g.add(y, g.input({68, 1, 1})), x)).set_output();
  });
  cases.add("depthwise whose tiles overhang an image with no padding", "depthwise", [](TestGraph& g) {
    const Tensor x = g.input({2, 12, 11, 19}, {.layout = channels_last});
    g.conv_fprop(x, g.input({12, 1, 3, 3}), {.stride = {2}}).set_output();
  });
  cases.add("strided depthwise on odd channels", "depthwise, width 1", [](TestGraph& g) {
    const Tensor x = g.input({2, 11, 6, 13}, {.layout = channels_last});
    g.conv_fprop(x, g.input({11, 1, 2, 3}), {.padding = {0, 2}, .post_padding = {1, 0}, .stride = {2}}).set_output();
  });
  cases.add(
      "dilated depthwise in 3-D", "tiles of 1 x 1",
      [](TestGraph& g) {
        const Tensor x = g.input({1, 12, 3, 4, 9}, {.layout = channels_last});
        const Tensor w = g.input({12, 1, 2, 3, 3}, {.layout = channels_last});
        g.conv_fprop(x, w, {.padding = {1}, .stride = {1, 1, 2}, .dilation = {2}}).set_output();
      },
      f32);
  cases.add(
      "causal depthwise in 1-D", "depthwise",
      [](TestGraph& g) {
        const Tensor x = g.input({3, 36, 150}, {.layout = channels_last});
        g.silu(g.conv_fprop(x, g.input({36, 1, 4}), {.padding = {3}, .post_padding = {0}})).set_output();
      },
      bf16);
  cases.add("two filters for each channel", "direct product", [](TestGraph& g) {
    g.conv_fprop(g.input({1, 3, 7, 7}, {.layout = channels_last}), g.input({6, 1, 3, 3}, {.layout = channels_last}),
                 {.padding = {1}})
        .set_output();
  });
  const ConvolutionOptions grouped{.padding = {1}, .stride = {2}, .groups = 2};
  const TensorOptions layout{.layout = channels_last};
  cases.add(
      "grouped dgrad", "tiled product",
      [=](TestGraph& g) {
        g.conv_dgrad(g.input({2, 16, 4, 4}, layout), g.input({16, 8, 3, 3}, layout), grouped).set_output();
      },
      f64);
  cases.add(
      "grouped wgrad", "tiled product",
      [=](TestGraph& g) {
        g.conv_wgrad(g.input({2, 16, 7, 7}, layout), g.input({2, 16, 4, 4}, layout), grouped).set_output();
      },
      f64);
}

/// Each spans several tiles of queries, of keys or of a head.
void add_attention(Cases& cases) {
  cases.add("attention in a window", "tiled attention", [](TestGraph& g) {
    const auto [o, stats] = g.sdpa(g.input({1, 2, 70, 20}), g.input({1, 1, 152, 20}), g.input({1, 1, 152, 8}),
                                   {.diagonal_alignment = DiagonalAlignment::bottom_right,
                                    .window_left = 20,
                                    .window_right = 3,
                                    .bias = as_f32(g.input({1, 2, 1, 152})),
                                    .soft_cap = 0.5});
    set_outputs({o, stats});
  });
  cases.add(
      "attention for one query", "keys in 2 splits",
      [](TestGraph& g) {
        const auto [o, stats] = g.sdpa(g.input({1, 3, 1, 67}), g.input({1, 1, 290, 67}), g.input({1, 1, 290, 133}));
        set_outputs({o, stats});
      },
      bf16);
  cases.add("NaN in a value that only the last query sees", "tiled attention", [](TestGraph& g) {
    std::vector<double> values(32, std::nan(""));
    std::fill_n(values.begin(), 28, 0.5);
    g.sdpa(g.input({1, 1, 8, 4}), g.input({1, 1, 8, 4}), g.input({1, 1, 8, 4}, {}, {.values = values}),
           {.causal = true})
        .o.set_output();
  });
  const auto backward = [](TestGraph& g, const Dims& q, const Dims& k, const Dims& v, const SdpaOptions& options) {
    const Dims o = {q[0], q[1], q[2], v[3]};
    const Tensor stats = g.input({q[0], q[1], q[2], 1}, {f32}, {2, 4});
    const auto [dq, dk, dv] =
        g.sdpa_backward(g.input(q), g.input(k), g.input(v), g.input(o), g.input(o), stats, options);
    set_outputs({dq, dk, dv});
  };
  cases.add(
      "causal attention's gradients", "attention gradients",
      [=](TestGraph& g) {
        const Tensor seed = g.input({}, {i64});
        backward(g, {1, 4, 67, 12}, {1, 1, 70, 12}, {1, 2, 70, 5},
                 {.causal = true, .dropout_probability = 0.25, .dropout_seed = seed, .dropout_offset = seed});
      },
      f32);
  cases.add("gradients of wide heads", "attention gradients", [=](TestGraph& g) {
    backward(g, {1, 1, 5, 132}, {1, 1, 9, 132}, {1, 1, 9, 200}, {});
  });
  cases.add("narrow heads on a short window", "light attention, 64 x 64", [](TestGraph& g) {
    const Dims dims = {2, 1, 49, 32};
    const auto [o, stats] =
        g.sdpa(g.input(dims), g.input(dims), g.input(dims), {.bias = as_f32(g.input({49, 1})), .soft_cap = 3});
    set_outputs({o, stats});
  });
  cases.add(
      "f32 attention in parts", "light attention",
      [](TestGraph& g) {
        const auto [o, stats] =
            g.sdpa(g.input({1, 2, 35, 40}, {}, {-3, 3}), g.input({1, 1, 200, 40}), g.input({1, 1, 200, 24}),
                   {.causal = true, .diagonal_alignment = DiagonalAlignment::bottom_right, .window_left = 90});
        set_outputs({o, stats});
      },
      f32);
  cases.add(
      "f32 attention with infinite keys and values", "light attention",
      [](TestGraph& g) {
        const auto with_one = [](double special, std::int64_t place) {
          return Hint{.draw = [=](Random& random, std::int64_t position) {
            return position == place ? special : random.unit();
          }};
        };
        const Tensor q = g.input({1, 1, 32, 8}, {}, positive);
        const Tensor k = g.input({1, 1, 40, 8}, {}, with_one(-infinity, 17));
        const auto [o, stats] = g.sdpa(q, k, g.input({1, 1, 40, 8}, {}, with_one(infinity, 250)), {.window_right = 5});
        set_outputs({o, stats});
      },
      f32);
  cases.add(
      "single queries on two rounds of keys", "vector attention, 32 x 8",
      [](TestGraph& g) {
        const auto [o, stats] =
            g.sdpa(g.input({2, 4, 1, 72}, {}, {-3, 3}), g.input({2, 2, 300, 72}), g.input({2, 1, 300, 40}),
                   {.diagonal_alignment = DiagonalAlignment::bottom_right, .window_left = 280, .soft_cap = 3});
        set_outputs({o, stats});
      },
      f16, 8);
  cases.add("flash attention laps its ring", "flash attention", [](TestGraph& g) {
    const Tensor slopes = g.input({2});
    const Tensor seed = g.input({}, {i64});
    const SdpaOptions options = {
        .dropout_probability = 0.25,
        .dropout_seed = seed,
        .dropout_offset = seed,
        .score_mod = [&](ScoreGraph& s) { return s.add(s.score, s.mul(s.load(slopes, {s.head}), s.mul(s.key, 0.01))); },
        .mask_mod = [](ScoreGraph& s) { return s.pointwise(Mode::cmp_neq, s.query, s.key); },
        .block_mask = g.input({1, 4}, {i8}, {.values = {1, 0, 2, 2}})};
    const auto [o, stats] = g.sdpa(g.input({1, 2, 35, 8}), g.input({1, 1, 400, 8}), g.input({1, 1, 400, 16}), options);
    set_outputs({o, stats});
  });
  cases.add(
      "flash attention's gradients", "flash attention",
      [=](TestGraph& g) {
        const Tensor seed = g.input({}, {i64});
        backward(g, {1, 2, 35, 8}, {1, 1, 70, 8}, {1, 1, 70, 8},
                 {.window_right = 40, .dropout_probability = 0.25, .dropout_seed = seed, .dropout_offset = seed});
      },
      bf16);
}

void add_lookups(Cases& cases) {
  cases.add("two embeddings of ragged rows", "lookup, 128 threads, width 8", [](TestGraph& g) {
    const Tensor table = g.input({10, 67}).set_stride({72, 1});
    const Tensor tokens = g.gather(table, g.input({2, 3}, {i64}, {-12, 12}));
    g.add(tokens, g.gather(table, g.input({3}, {i32}))).set_stride({216, 72, 1}).set_output();
  });
  cases.add("pad across lanes", "width 8", [](TestGraph& g) {
    g.pad(g.sigmoid(g.input({3, 5, 13})), {1, 2}, {1, 1}, {.value = 3}).set_output();
  });
  cases.add("bilinear resize between pointwise work", "width 8", [](TestGraph& g) {
    const Tensor x = g.add(g.input({2, 16, 5, 7}, {.layout = channels_last}), g.input({16, 1, 1}));
    g.relu(g.resize(x, {9, 4}, {ResizeMode::linear})).set_output();
  });
}

void add_selections(Cases& cases) {
  cases.add(
      "argmax over blocks", "argmax",
      [](TestGraph& g) {
        g.argmax(g.input({1, 20011})).set_output();
      },
      f16, 8);
  cases.add(
      "argmin of columns over blocks", "argmax",
      [](TestGraph& g) {
        g.argmin(g.input({300, 3}), {.axis = 0}).set_output();
      },
      f64);
  const auto top = [](const Dims& dims, std::int64_t k) {
    return [=](TestGraph& g) {
      const auto [values, indices] = g.top_k(g.mul(g.input(dims), 2), k);
      set_outputs({g.exp(values), indices.set_data_type(i64)});
    };
  };
  cases.add("top-k of short rows", "top-k", top({9, 20}, 3));
  cases.add("top-k over tiles", "top-k, tiles", top({1, 4500}, 50), f64);
  cases.add("top-k of a long row", "top-k by selection", top({1, 2500}, 50), bf16);
  cases.add("top-k beyond a tile", "top-k", top({1, 4100}, 1030), f64);
  cases.add("suppression", "greedy suppression", [](TestGraph& g) {
    const NonMaxSuppressionOptions options = {.iou_threshold = 0.2, .score_threshold = -0.5, .max_boxes = 30};
    g.non_max_suppression(g.input({2, 150, 4}), g.input({2, 2, 150}), options).set_output();
  });
  cases.add("sampling", "sampling", [](TestGraph& g) {
    g.sample(g.mul(g.input({2, 1500}), 4), 1, 2, {.top_k = 40, .top_p = 0.9}).set_output();
  });
}

void add_matvecs(Cases& cases) {
  const auto layer = [](std::int64_t rows, const Dims& dims, const Dims& strides) {
    return [=](TestGraph& g) {
      const Tensor y = g.matmul(g.input({rows, dims[0]}), g.input(dims, {.stride = strides}, {-0.1, 0.1}));
      g.accumulate(g.input(y.dims()), g.gelu(g.add(y, as_f32(g.input({dims[1]})))));
    };
  };
  cases.add("one row, [out, in]", "matvec along k", layer(1, {1096, 21}, {1, 1096}));
  cases.add("seven rows, padded [out, in]", "matvec along k", layer(7, {75, 19}, {1, 80}), bf16);
  cases.add("two rows, odd [out, in]", "matvec along k", layer(2, {3, 70}, {1, 3}), f32);
  cases.add("a long dot product", "split", layer(1, {36000, 1}, {1, 1}), f32);
  cases.add("one row, odd [in, out]", "matvec along n", layer(1, {150, 77}, {77, 1}));
  cases.add("three rows, padded [in, out]", "matvec along n", layer(3, {300, 67}, {72, 1}));
  cases.add("two rows, long [in, out]", "split", layer(2, {4200, 8}, {8, 1}), f32);

  const auto normed = [](TestGraph& g, std::int64_t rows, std::int64_t k) {
    const Tensor x = g.input({rows, k});
    return g.rmsnorm(x, g.input({k})).y;
  };
  const auto weight = [](TestGraph& g, std::int64_t k, std::int64_t n, bool along_k) {
    return g.input({k, n}, {.stride = along_k ? Dims{1, k} : Dims{n, 1}}, {-0.1, 0.1});
  };
  const auto gated = [=](std::int64_t rows, std::int64_t k, std::int64_t n, bool along_k) {
    return [=](TestGraph& g) {
      const Tensor x = normed(g, rows, k);
      const Tensor gate = g.silu(g.matmul(x, weight(g, k, n, along_k)));
      g.mul(gate, g.matmul(x, weight(g, k, n, along_k))).set_output();
    };
  };
  cases.add("one normed row into SwiGLU", "matvec along k", gated(1, 1096, 24, true), bf16);
  cases.add("two long normed rows into SwiGLU", "split", gated(2, 4200, 8, false));
  cases.add("two normed rows into rotary heads", "matvec along k", [=](TestGraph& g) {
    const Tensor cos = g.input({2, 1, 1, 6});
    const Tensor sin = g.input({2, 1, 1, 6});
    const Tensor x = normed(g, 2, 520);
    const Tensor heads = g.reshape(g.matmul(x, weight(g, 520, 36, true)), {2, 3, 1, 12});
    g.rotary_embedding(heads, cos, sin).set_output();
  });
}

/// gemm_cases.hpp has each form of the kernel on tensor cores.
void add_tensor_cores(Cases& cases) {
  const auto counts = [](TestGraph& g) { return g.input({4}, {i32}, {.values = {131, 0, 3, 70}}); };
  cases.add("batches, both along k, ragged", "tensor cores", [](TestGraph& g) {
    const Tensor a = g.input({2, 70, 139}, {.stride = {10080, 144, 1}});
    const Tensor y = g.matmul(a, g.input({2, 139, 261}, {.stride = {37584, 1, 144}}));
    g.relu(g.add(g.add(y, g.input({261})), g.input(y.dims()))).set_output();
  });
  cases.add(
      "gathered groups into SwiGLU", "tensor cores",
      [=](TestGraph& g) {
        const Tensor rows = g.gather(g.input({50, 72}), g.input({210}, {i32}, {-52, 52}));
        g.swiglu(g.grouped_matmul(rows, g.input({4, 72, 272}, {.stride = {19584, 1, 72}}), counts(g))).set_output();
      },
      bf16);
  cases.add(
      "groups without tensor cores", "tiled product",
      [=](TestGraph& g) {
        g.squared_relu(g.grouped_matmul(g.input({210, 9}), g.input({4, 9, 66}), counts(g))).set_output();
      },
      f32);
}

void add_block_scales(Cases& cases) {
  cases.add("INT4 weight, a long and ragged sum", "packed", [](TestGraph& g) {
    const Tensor weight = packed_weights(g, {37, 1184}, BlockFormat::int4, false, 32);
    g.silu(g.linear(g.input({5, 1184}), weight, g.input({37}))).set_output();
  });
  cases.add("into MXFP8", "block quantize", [](TestGraph& g) {
    const auto [data, scales] = g.block_quantize(g.relu(g.input({33, 96})), BlockFormat::mxfp8);
    set_outputs({data, scales});
  });
  cases.add("from MXFP8", "block dequantize", [](TestGraph& g) {
    packed_weights(g, {33, 96}, BlockFormat::mxfp8).set_output();
  });
}

}  // namespace

std::vector<KernelCase> kernel_cases() {
  Cases cases;
  add_linear(cases);
  add_tiled(cases);
  add_rows(cases);
  add_two_ways(cases);
  add_columns(cases);
  add_windows(cases);
  add_attention(cases);
  add_lookups(cases);
  add_selections(cases);
  add_matvecs(cases);
  add_tensor_cores(cases);
  add_block_scales(cases);
  return cases.list;
}

}  // namespace weft::test
