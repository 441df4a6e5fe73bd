// Dropout, group and instance norm, assignment, and the backward ops.
#include <cstdint>
#include <limits>

#include "support/corpus.hpp"

namespace weft::test {
namespace {

using detail::text;
using Mode = PointwiseMode;

const TensorOptions wide = {f32};

std::string label(const Dims& dims, Layout layout) { return test::label(dims) + (layout == row_major ? "" : "_nhwc"); }

void add_dropout(Corpus& corpus) {
  corpus.add("dropout_layouts", float_types, [](TestGraph& g) {
    const Tensor seed = g.input({1}, {i64}, {.low = -1e15, .high = 1e15});
    const Tensor offset = g.input({1, 1, 1, 1, 1}, {i32});
    for (const TensorOptions& options : {TensorOptions{}, nhwc, TensorOptions{.stride = {1, 700, 2, 90}}}) {
      g.dropout(g.input({2, 8, 3, 5}, options), seed, offset, {.probability = 0.3}).set_output();
    }
  });
  corpus.add("dropout_extremes", {f32}, [](TestGraph& g) {
    for (const double probability : {0.0, 1.0}) g.dropout(g.input({37}), 1, 2, {probability}).set_output();
    for (const Dims& dims : {Dims{}, Dims{0, 3}}) g.dropout(g.input(dims), -1, std::int64_t{1} << 40).set_output();
    g.add(g.dropout(g.input({5, 1}), 3, 4), g.input({2, 5, 8})).set_output();
  });
  corpus.add("dropout_around_norm", {f16, f32}, [](TestGraph& g) {
    const Tensor offset = g.input({}, {i64});
    const Tensor sum = g.add(g.dropout(g.input({6, 200}), 7, offset, {0.1}), g.input({6, 200}));
    g.dropout(g.layernorm(sum, {}, {}).y, 7, g.add(offset, 1), {0.1}).set_output();
  });
}

void add_activations(Corpus& corpus) {
  for (const Mode mode : {Mode::relu, Mode::tanh, Mode::sigmoid, Mode::elu, Mode::gelu, Mode::gelu_approx_tanh,
                          Mode::softplus, Mode::silu}) {
    corpus.add(text(mode, "_backward"), {f16, f32}, [=](TestGraph& g) {
      const Tensor x = g.input({7, 40}, {}, {-6, 6});
      const Tensor dy = g.input({7, 40});
      g.activation_backward(mode, dy, x).set_output();
      if (detail::info(mode).alpha) g.activation_backward(mode, dy, x, {.alpha = 0.3}).set_output();
    });
  }
  corpus.add("softmax_backward", {bf16, f32}, [](TestGraph& g) {
    for (const int axis : {0, -1}) {
      const Tensor y = g.softmax(g.input({9, 136}, {}, {-3, 3}), {axis});
      g.softmax_backward(g.input(y.dims()), y, {axis}).set_output();
    }
  });
}

/// The statistics are inputs of their own, as they are when the two passes are different graphs.
void add_row_norm(Corpus& corpus, const Dims& dims, const Axes& axes, const Types& types) {
  const Dims saved = detail::reduced_dims(dims, axes);
  corpus.add("layernorm_backward_" + label(dims, row_major), types, [=](TestGraph& g) {
    const Tensor x = g.input(dims);
    const Tensor dy = g.input(dims);
    const Tensor scale = g.input(detail::select(dims, axes), wide);
    const Tensor inv_deviation = g.input(saved, wide, positive);
    const auto [dx, dscale, dbias] = g.layernorm_backward(dy, x, scale, g.input(saved, wide), inv_deviation, {axes});
    set_outputs({g.add(dx, dy), dscale, dbias});
  });
  corpus.add("rmsnorm_backward_" + label(dims, row_major), types, [=](TestGraph& g) {
    const Tensor x = g.input(dims);
    const Tensor dy = g.input(dims);
    const Tensor scale = g.input(detail::select(dims, axes));
    const Tensor inv_rms = g.rmsnorm(x, scale, {.axes = axes}).inv_rms;
    const auto [dx, dscale] = g.rmsnorm_backward(dy, x, scale, inv_rms, {axes});
    set_outputs({dx, dscale, g.rmsnorm_backward(dy, x, {}, inv_rms, {axes}).dx});
  });
}

void add_channel_norms(Corpus& corpus, const Dims& dims, Layout layout, std::int64_t groups, const Types& types) {
  const auto add = [&](const std::string& name,
                       void (*build)(Graph&, const Tensor&, const Tensor&, const Tensor&, std::int64_t)) {
    corpus.add(name + label(dims, layout), types, [=](TestGraph& g) {
      const Tensor x = g.input(dims, {.layout = layout}, {-1, 3});
      const Tensor dy = g.input(dims, {.layout = layout});
      build(g, x, dy, g.input({dims[1]}, wide), groups);
    });
  };
  add("batchnorm_backward_",
      [](Graph& g, const Tensor& x, const Tensor& dy, const Tensor& scale, std::int64_t /*count*/) {
        const BatchnormResult saved = g.batchnorm(x, scale, {}, {}, {});
        const auto [dx, dscale, dbias] = g.batchnorm_backward(dy, x, scale, saved.saved_mean, saved.saved_inv_variance);
        set_outputs({dx, dscale, dbias});
      });
  add("groupnorm_both_ways_", [](Graph& g, const Tensor& x, const Tensor& dy, const Tensor& scale, std::int64_t count) {
    const auto [y, mean, inv_variance] = g.groupnorm(x, scale, scale, {.groups = count});
    const auto [dx, dscale, dbias] = g.groupnorm_backward(dy, x, scale, mean, inv_variance);
    set_outputs({g.silu(y), mean, inv_variance, dx, dscale, dbias});
  });
  if (dims.size() == 2) return;
  add("instancenorm_both_ways_",
      [](Graph& g, const Tensor& x, const Tensor& dy, const Tensor& scale, std::int64_t /*count*/) {
        const auto [y, mean, inv_variance] = g.instancenorm(x, scale, {});
        const auto [dx, dscale, dbias] = g.instancenorm_backward(dy, x, scale, mean, inv_variance);
        set_outputs({y, mean, inv_variance, dx, dscale, dbias});
      });
}

void add_norm_gradients(Corpus& corpus) {
  add_row_norm(corpus, {3, 11, 72}, {2}, {f16, f32});
  add_row_norm(corpus, {5, 6, 7}, {1, 2}, {f64});
  add_row_norm(corpus, {33}, {0}, {f32});
  add_row_norm(corpus, {0, 8}, {1}, {f32});
  add_row_norm(corpus, {256, 768}, {1}, {bf16});
  add_row_norm(corpus, {3301, 776}, {1}, {f16});
  add_channel_norms(corpus, {3, 24, 5, 4}, channels_last, 4, {f16});
  add_channel_norms(corpus, {2, 6, 7, 3}, row_major, 2, {f32});
  add_channel_norms(corpus, {1, 6, 3, 5, 60}, row_major, 2, {f32});
  add_channel_norms(corpus, {1, 4, 9}, row_major, 1, {f64});
  add_channel_norms(corpus, {9, 12}, row_major, 3, {f32});
  add_channel_norms(corpus, {2, 64, 32, 32}, channels_last, 8, {bf16});
  corpus.add("groupnorm_without_parameters", {f32}, [](TestGraph& g) {
    const Tensor epsilon = g.input({1}, {}, positive);
    for (const Dims& dims : {Dims{2, 6, 2, 3, 2}, Dims{0, 4, 3}}) {
      const Tensor x = g.input(dims, nhwc, {99, 101});
      const auto [y, mean, inv_variance] = g.groupnorm(x, {}, {}, {2, epsilon});
      set_outputs({y, g.groupnorm_backward(g.input(dims), x, {}, mean, inv_variance).dx});
    }
  });
}

void add_pooling(Corpus& corpus, const Dims& dims, Layout layout, const PoolingOptions& options, const Types& types) {
  corpus.add("pool_backward_" + label(dims, layout), types, [=](TestGraph& g) {
    const Tensor x = g.input(dims, {.layout = layout}, {.low = -1, .high = 1, .step = 0.25});  // with many ties
    const Tensor dy = g.input(g.max_pool(x, options).dims(), {.layout = layout});
    set_outputs({g.relu_backward(g.max_pool_backward(dy, x, options), x), g.avg_pool_backward(dy, x, options)});
  });
}

void add_poolings(Corpus& corpus) {
  add_pooling(corpus, {2, 16, 9, 8}, channels_last, {.window = {3}, .stride = {2}, .padding = {1}}, {f16, f32});
  add_pooling(corpus, {2, 3, 7, 9}, row_major, {.window = {2}}, {bf16, f64});
  add_pooling(corpus, {1, 5, 17}, row_major, {{3}, {2}, {6}, {1}, {2}}, {f32});
  add_pooling(corpus, {1, 4, 4, 5, 6}, channels_last, {{2, 1, 3}, {1, 3, 2}, {1}, {}, {}, true}, {f16});
  add_pooling(corpus, {4, 64, 28, 28}, channels_last, {.window = {3}, .stride = {2}, .padding = {1}}, {f16});
  corpus.add("global_pool_backward", {f16}, [](TestGraph& g) {
    for (const Dims& dims : {Dims{2, 8, 17, 16}, Dims{2, 3, 0}}) {
      const Tensor x = g.input(dims, nhwc, {.low = -1, .high = 1, .step = 0.25});
      const Tensor dy = g.input(g.global_max_pool(x).dims());
      set_outputs({g.global_max_pool_backward(dy, x), g.global_avg_pool_backward(dy, x)});
    }
  });
  corpus.add("max_pool_backward_not_finite", {f32}, [](TestGraph& g) {
    constexpr double nan = std::numeric_limits<double>::quiet_NaN();
    constexpr double lowest = -std::numeric_limits<double>::infinity();
    const Tensor x = g.input({1, 1, 8}, {}, {.values = {lowest, lowest, 1, nan, nan, 2, 2, lowest}});
    g.max_pool_backward(g.input({1, 1, 9}), x, {.window = {2}, .stride = {1}, .padding = {1}}).set_output();
  });
}

void add_assignments(Corpus& corpus) {
  corpus.add("assign", {f16, f32, i64}, [](TestGraph& g) {
    const Tensor square = g.input({8, 8});
    g.assign(square, g.transpose(square, {1, 0}));
    const Tensor row = g.input({8}, {i32});
    g.assign(g.input({3, 8}), row);
    g.identity(g.assign(g.input({5}), 3)).set_output();
  });
  corpus.add("assign_running_statistics", {f32}, [](TestGraph& g) {
    const Tensor mean = g.input({8});
    const Tensor variance = g.input({8}, {}, positive);
    const BatchnormResult next = g.batchnorm(g.input({4, 8, 3, 3}), {}, {}, mean, variance);
    g.assign(mean, next.running_mean);
    g.assign(variance, next.running_var);
    next.y.set_output();
  });
}

/// These ops right after a contraction, where each engine is offered them as an epilogue.
void add_gradient_epilogues(Corpus& corpus) {
  corpus.add("training_step_of_a_layer", {f16, f32}, [](TestGraph& g) {
    const Tensor x = g.input({32, 64});
    const Tensor w = weights(g, {48, 64});
    g.dropout(g.linear(x, w), 5, 6, {0.2}).set_output();
    const Tensor dy = g.input({32, 48});
    g.gelu_backward(g.matmul(dy, w), x).set_output();
    const Tensor last_gradient = g.input(w.dims(), wide);
    g.accumulate(w, g.mul(g.assign(last_gradient, g.matmul(g.transpose(dy, {1, 0}), x)), -0.1));
  });
}

}  // namespace

void add_training_cases(Corpus& corpus) {
  add_dropout(corpus);
  add_activations(corpus);
  add_norm_gradients(corpus);
  add_poolings(corpus);
  add_assignments(corpus);
  add_gradient_epilogues(corpus);
}

}  // namespace weft::test
