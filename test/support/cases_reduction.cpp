#include "support/corpus.hpp"

namespace weft::test {
namespace {

using detail::text;

constexpr ReductionMode every_mode[] = {ReductionMode::sum,   ReductionMode::mean, ReductionMode::product,
                                        ReductionMode::min,   ReductionMode::max,  ReductionMode::amax,
                                        ReductionMode::norm1, ReductionMode::norm2};

/// The dims of tensors with the axes to reduce: rows, columns, both, and long runs that are split among blocks.
struct Span {
  Dims dims;
  Axes axes;
  Layout layout = row_major;

  std::string name() const {
    return text(label(dims), "_over_", label({axes.begin(), axes.end()}), layout == row_major ? "" : "_nhwc");
  }
};

void add_reductions(Corpus& corpus) {
  for (const ReductionMode mode : every_mode) {
    corpus.add(text("reduce_", mode), {f32}, [=](TestGraph& g) {
      for (const DataType type : every_type) {
        const Tensor x = g.input({9, 11}, {type}, mode == ReductionMode::product ? Hint{-2, 2} : Hint{});
        const Tensor y = g.reduce(mode, x, {.axes = {1}}).set_output();
        if (detail::is_float(type)) y.set_data_type(type);
      }
    });
  }
  const Span spans[] = {
      {{}, {}},
      {{1}, {}},
      {{37, 128}, {1}},
      {{300, 3}, {-1}},
      {{3, 16384}, {1}},
      {{200'003}, {}},
      {{2, 65536}, {1}},
      {{129, 64}, {0}},
      {{8191, 24}, {0}},
      {{5, 33, 7}, {1}},
      {{6, 5, 40}, {0, 2}},
      {{4, 32, 9, 9}, {0, 2, 3}, channels_last},
      {{4, 1, 8}, {1}},
      {{2, 3, 2, 1, 3, 2, 2, 3}, {0, 2, 5, 7}},
      {{3, 24, 5, 5}, {1}, channels_last},
  };
  for (const Span& span : spans) {
    corpus.add("reduce_" + span.name(), {f16, f32}, [=](TestGraph& g) {
      const Tensor x = g.input(span.dims, {.layout = span.layout});
      set_outputs(
          {g.reduce(ReductionMode::sum, x, {.axes = span.axes}), g.reduce(ReductionMode::max, x, {span.axes, false})});
    });
  }
  corpus.add("reduce_nothing", {f16, f32, i32, boolean}, [](TestGraph& g) {
    const Tensor x = g.input({3, 0});
    for (const ReductionMode mode : every_mode) g.reduce(mode, x, {.axes = {1}}).set_output();
  });
  corpus.add("reduce_strided", {bf16, f64}, [](TestGraph& g) {
    const Tensor x = g.input({6, 40}, {.stride = {83, 2}, .alignment = 8});
    g.reduce(ReductionMode::norm2, x, {.axes = {1}}).set_output().set_stride({3, 1});
    g.reduce(ReductionMode::mean, g.input({6, 40}, {.stride = {1, 0}})).set_output();
  });
  corpus.add("reduce_between_pointwise", {f16, f32}, [](TestGraph& g) {
    const Tensor x = g.relu(g.input({12, 200})).set_output();
    const Tensor peak = g.add(g.reduce(ReductionMode::amax, x, {.axes = {1}}), 0.5).set_output();
    set_outputs({g.div(x, peak), g.sub(x, g.reduce(ReductionMode::mean, x, {.axes = {0}})),
                 g.mul(x, g.reduce(ReductionMode::mean, x))});
  });
}

void add_rows(Corpus& corpus, const Span& span, const Types& types) {
  const TensorOptions laid = {.layout = span.layout};
  const Dims parameter = detail::select(span.dims, span.axes);
  corpus.add("layernorm_" + span.name(), types, [=](TestGraph& g) {
    const Tensor x = g.input(span.dims, laid, {-1, 3});
    const Tensor scale = g.input(parameter);
    const auto [y, mean, inv_variance] = g.layernorm(x, scale, g.input(parameter), {.axes = span.axes});
    set_outputs({y, mean, inv_variance});
  });
  corpus.add("rmsnorm_silu_" + span.name(), types, [=](TestGraph& g) {
    const Tensor x = g.input(span.dims, laid);
    const auto [y, inv_rms] = g.rmsnorm(x, g.input(parameter, {f32}), {.axes = span.axes});
    set_outputs({g.silu(y), inv_rms});
  });
  corpus.add("softmax_" + span.name(), types, [=](TestGraph& g) {
    g.softmax(g.input(span.dims, laid, {-3, 3}), {.axis = span.axes.back()}).set_output();
  });
}

void add_norms(Corpus& corpus) {
  for (const std::int64_t row : {33, 768}) add_rows(corpus, {{7, row}, {1}}, float_types);
  for (const std::int64_t row : {1, 8, 128, 1000, 4096, 4099, 16384, 70'000}) add_rows(corpus, {{5, row}, {1}}, {f16});
  const Span spans[] = {{{700, 256}, {1}},         {{2, 32, 5, 6}, {1}}, {{2, 32, 5, 6}, {1}, channels_last},
                        {{3, 4, 5, 8}, {1, 2, 3}}, {{6, 3, 10}, {0, 2}}, {{0, 16}, {1}}};
  for (const Span& span : spans) add_rows(corpus, span, {f16});

  corpus.add("norms_without_parameters", {f16, f32}, [](TestGraph& g) {
    const Tensor x = g.input({4, 3, 64});
    set_outputs({g.layernorm(x, {}, {}).y, g.layernorm(x, {}, g.input({3, 64})).y, g.rmsnorm(x, {}).y});
  });
  corpus.add("norms_with_epsilon_tensors", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({4, 128});
    g.layernorm(x, {}, {}, {.epsilon = g.input({1}, {f32}, positive)}).y.set_output();
    g.rmsnorm(x, {}, {.epsilon = g.input({}, {f32}, {.values = {0.7}, .on_host = true})}).y.set_output();
  });
  corpus.add("layernorm_far_from_zero", {f32}, [](TestGraph& g) {
    // A variance from the mean of squares would keep two digits.
    g.layernorm(g.input({4, 1024}, {}, {199, 201}), {}, {}).y.set_output();
  });
  corpus.add("norms_strided", {bf16}, [](TestGraph& g) {
    const Tensor x = g.input({6, 128}, {.stride = {131, 1}, .alignment = 2});
    g.layernorm(x, g.input({128}, {.stride = {2}}), {}).y.set_output().set_stride({1, 7});
    g.softmax(g.input({6, 128}, {.stride = {144, 1}})).set_output().set_stride({136, 1});
  });
  corpus.add("softmax_of_large_scores", {f16, f32}, [](TestGraph& g) {
    set_outputs({g.softmax(g.input({4, 100}, {}, {195, 200})), g.softmax(g.input({3, 64}, {}, {-200, -195}))});
  });
}

void add_batchnorms(Corpus& corpus) {
  const Span spans[] = {{{4, 32, 6, 6}, {}, channels_last},   {{4, 32, 6, 6}, {}}, {{3, 5, 7, 3}, {}, channels_last},
                        {{8, 64, 20, 20}, {}, channels_last}, {{17, 24}, {}},      {{3, 8, 11}, {}},
                        {{2, 8, 3, 4, 5}, {}, channels_last}, {{1, 8, 1, 1}, {}}};
  for (const Span& span : spans) {
    const std::string name = label(span.dims) + (span.layout == row_major ? "" : "_nhwc");
    const Types types = span.dims[1] == 32 ? float_types : Types{f16};
    const Dims channels = {span.dims[1]};
    corpus.add("batchnorm_" + name, types, [=](TestGraph& g) {
      const Tensor x = g.input(span.dims, {.layout = span.layout}, {-1, 3});
      const auto [y, running_mean, running_var, mean, inv_variance] =
          g.batchnorm(x, g.input(channels, {f32}), g.input(channels, {f32}), g.input(channels, {f32}),
                      g.input(channels, {f32}, positive), {.momentum = 0.25});
      set_outputs({y, running_mean, running_var, mean, inv_variance});
    });
    corpus.add("batchnorm_inference_" + name, types, [=](TestGraph& g) {
      const Tensor x = g.input(span.dims, {.layout = span.layout});
      const Dims full = detail::channel_dims(span.dims);
      g.batchnorm_inference(x, g.input(channels), g.input(full), g.input(channels), g.input(full, {f32}, positive))
          .set_output();
    });
  }
  corpus.add("batchnorms_with_operands_left_out", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({4, 16, 5, 5}, nhwc);
    const Tensor statistic = g.input({1, 16, 1, 1}, {}, positive);
    set_outputs({g.batchnorm(x, {}, {}, {}, {}).y, g.batchnorm_inference(x, {}, {}, statistic, statistic)});
    const BatchnormOptions scalars = {g.input({}, {f32}, positive), g.input({1}, {f32}, {.on_host = true})};
    const BatchnormResult tracked = g.batchnorm(x, statistic, {}, statistic, statistic, scalars);
    set_outputs({tracked.running_var, tracked.saved_inv_variance});
  });
}

void add_pooling(Corpus& corpus) {
  struct Pooling {
    const char* name;
    Dims image;
    PoolingOptions options;
    Types types = {f16};
  };
  const Pooling poolings[] = {
      {"2x2", {2, 16, 8, 8}, {.window = {2}}, float_types},
      {"overlapping", {2, 64, 13, 13}, {.window = {3}, .stride = {2}, .padding = {1}}},
      {"counting_padding", {2, 8, 7, 7}, {.window = {3}, .stride = {1}, .padding = {1}, .count_padding = true}},
      {"odd", {3, 5, 9, 8}, {.window = {3, 2}, .stride = {2, 3}, .padding = {0, 1}, .post_padding = {2, 0}}, {f32}},
      {"dilated", {1, 8, 10, 10}, {.window = {3}, .stride = {1}, .padding = {1}, .dilation = {2}}},
      {"only_padding", {1, 8, 3, 3}, {.window = {2}, .padding = {2}}},
      {"1d", {2, 8, 31}, {.window = {4}, .stride = {3}}},
      {"3d", {1, 8, 5, 6, 7}, {.window = {2, 3, 2}, .padding = {1}}},
  };
  for (const Pooling& each : poolings) {
    for (const Layout layout : {channels_last, row_major}) {
      corpus.add(text("pool_", each.name, layout == row_major ? "_nchw" : "_nhwc"), each.types, [=](TestGraph& g) {
        // Mostly negative, so that a maximum that saw the padding would be wrong.
        const Tensor x = g.input(each.image, {.layout = layout}, {-3, 1});
        set_outputs(
            {g.max_pool(x, each.options), g.avg_pool(x, each.options), g.global_max_pool(x), g.global_avg_pool(x)});
      });
    }
  }
  corpus.add("pool_between_pointwise", {f16, f32}, [](TestGraph& g) {
    const Tensor x = g.input({2, 16, 9, 9}, nhwc);
    const Tensor shifted = g.sigmoid(g.bias(x, g.input({16})));
    g.tanh(g.avg_pool(shifted, {.window = {3}, .padding = {1}, .count_padding = true})).set_output();
  });
}

}  // namespace

void add_reduction_cases(Corpus& corpus) {
  add_reductions(corpus);
  add_norms(corpus);
  add_batchnorms(corpus);
  add_pooling(corpus);
}

}  // namespace weft::test
