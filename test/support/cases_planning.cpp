#include "support/cases.hpp"
#include "support/corpus.hpp"
#include "support/rearranged.hpp"
#include "support/resampled.hpp"

namespace weft::test {
namespace {

using detail::text;

const Hint constant = {.is_constant = true};

void add_views(Corpus& corpus) {
  corpus.add("views_of_an_input_as_outputs", {f16, i64, boolean}, [](TestGraph& g) {
    const Tensor x = g.input({4, 6, 8});
    set_outputs({g.reshape(x, {-1, 12}), g.transpose(x, {2, 0, 1}), g.slice(x, 1, 1, -1, {.step = 3}), g.flatten(x)});
  });
  corpus.add("views_of_a_result_as_outputs", {f16, f32}, [](TestGraph& g) {
    const Tensor y = g.tanh(g.input({4, 6, 8})).set_output();
    set_outputs({g.reshape(y, {24, 8}), g.reshape(y, {24, 8}), g.transpose(y, {1, 0, 2}), g.slice(y, 2, 3, 8)});
  });
  corpus.add("output_through_views", {f16}, [](TestGraph& g) {
    const Tensor a = g.input({32, 64});
    const Tensor y = g.reshape(g.matmul(a, g.input({64, 48})), {32, 3, 16});
    g.transpose(y, {1, 0, 2}).set_output().set_stride({800, 24, 1});
  });
  corpus.add("views_of_views", {f16, f64}, [](TestGraph& g) {
    const Tensor x = g.transpose(g.relu(g.input({2, 6, 4, 10}, nhwc)), {3, 1, 0, 2});
    const Tensor picked = g.slice(g.slice(x, 0, 1, 10, {.step = 2}), 0, 1, 5);
    g.exp(g.transpose(g.reshape(picked, {8, 3, 8}), {2, 1, 0})).set_output();
  });
  corpus.add("views_at_rank_8", {f32}, [](TestGraph& g) {
    const Tensor x = g.reshape(g.input({24, 24}), {2, 3, 2, 2, 1, 3, 4, 2});
    g.flatten(g.sigmoid(g.transpose(x, {7, 5, 3, 1, 6, 4, 2, 0})), 2).set_output();
  });
  corpus.add("view_that_changes_type", {f32}, [](TestGraph& g) {
    const Tensor x = g.input({6, 8}, {}, {-50, 50});
    set_outputs({g.transpose(x, {1, 0}).set_data_type(f16), g.slice(x, 0, 2, 5).set_data_type(i32)});
  });
  corpus.add("result_and_its_transpose", {f16}, [](TestGraph& g) {
    const Tensor y = g.exp(g.input({16, 16}));
    g.sub(y, g.transpose(y, {1, 0})).set_output();
  });
  corpus.add("misaligned_slices", {f16}, [](TestGraph& g) {
    const Tensor y = g.relu(g.input({64, 136}));
    set_outputs({g.matmul(g.slice(y, 1, 1, 65), g.slice(y, 1, 67, 131)), g.softmax(g.slice(y, 1, 3, 131))});
  });
  corpus.add("empty_views", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({4, 8});
    const Tensor nothing = g.slice(g.relu(x), 0, 2, 2);
    set_outputs(
        {g.reshape(nothing, {0, 3}), g.concat({nothing, x, nothing}, 0), g.reduce(ReductionMode::sum, nothing)});
  });
  corpus.add("dead_branches", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({8, 8});
    g.matmul(x, g.input({8, 8}));
    g.relu(x).set_output();
  });
}

void add_concats(Corpus& corpus) {
  for (const int axis : {0, 1, -1}) {
    corpus.add(text("concat_on_axis_", axis), {f16, i32}, [=](TestGraph& g) {
      const Tensor x = g.input({3, 5, 7});
      const Tensor y = g.relu(x);
      g.concat({y, x, g.mul(x, x).set_output(), y}, axis).set_output();
    });
  }
  corpus.add("concat_nested_and_mixed", {f16}, [](TestGraph& g) {
    const Tensor inner = g.concat({g.tanh(g.input({4, 8})), g.input({4, 3}, {f32})}, 1);
    const Tensor outer = g.concat({inner, g.input({2, 11}, {i32})}, 0);
    set_outputs({g.softmax(outer), g.concat({inner}, 0), g.slice(outer, 1, 6, 10)});
  });
  for (const std::int64_t channels : {16, 5}) {
    corpus.add(text("concat_of_convs_into_conv_", channels), {f16}, [=](TestGraph& g) {
      const Tensor x = g.input({2, 16, 6, 6}, nhwc);
      const Tensor first = g.relu(g.conv_fprop(x, weights(g, {channels, 16, 1, 1}, nhwc)));
      const Tensor second = g.conv_fprop(first, weights(g, {16, channels, 3, 3}, nhwc), {.padding = {1}});
      const Tensor all = g.concat({first, second, x}, 1);
      g.conv_fprop(all, weights(g, {8, all.dim(1), 1, 1}, nhwc)).set_output();
    });
  }
}

void add_accumulations(Corpus& corpus) {
  corpus.add("accumulate", {f16, bf16, f32, f64, i32, i64}, [](TestGraph& g) {
    const Tensor once = g.accumulate(g.input({5, 24}, {.stride = {32, 1}}), g.input({24}));
    g.accumulate(g.accumulate(once, 2), g.input({5, 24}));
  });
  corpus.add("accumulate_scalar", {f32, i64}, [](TestGraph& g) { g.accumulate(g.input({}), 1); });
  corpus.add("accumulate_between_readers", {f16, f32}, [](TestGraph& g) {
    const Tensor target = g.input({32, 32});
    const Tensor before = g.matmul(g.softmax(target), target);
    const Tensor after = g.accumulate(target, g.input({32, 32}));
    set_outputs({g.mul(before, after), g.reduce(ReductionMode::sum, after, {.axes = {0}}), g.transpose(after, {1, 0})});
  });
  corpus.add("accumulate_under_old_views", {f16, i32}, [](TestGraph& g) {
    const Tensor target = g.input({48, 48});
    const Tensor old_transposed = g.transpose(target, {1, 0});
    const Tensor old_row = g.slice(target, 0, 3, 4);
    const Tensor after = g.accumulate(g.accumulate(target, old_transposed), old_row);
    set_outputs({g.sub(after, old_transposed), g.reshape(old_row, {48})});
  });
  corpus.add("accumulate_itself", {f32}, [](TestGraph& g) {
    const Tensor target = g.input({9, 40});
    const Tensor doubled = g.accumulate(target, target);
    g.accumulate(doubled, g.layernorm(doubled, {}, {}).y);
  });
  corpus.add("accumulate_products", {f16, f32}, [](TestGraph& g) {
    const Tensor square = g.input({64, 64}, {}, weights_for(64));
    g.accumulate(g.input({64, 64}, {f32}), g.matmul(square, square));
    g.accumulate(square, g.matmul(square, g.input({64, 64})));
    const Tensor image = g.input({2, 16, 6, 6}, nhwc);
    g.accumulate(image, g.conv_fprop(image, weights(g, {16, 16, 3, 3}, nhwc), {.padding = {1}}));
  });
}

void add_cache_writes(Corpus& corpus) {
  corpus.add("cache_write_at_a_number", every_type, [](TestGraph& g) {
    const Tensor cache = g.input({2, 3, 10, 16});
    g.cache_write(cache, g.input({2, 3, 4, 16}), 5);
  });
  for (const bool on_host : {false, true}) {
    corpus.add(on_host ? "cache_write_at_a_host_position" : "cache_write_at_a_device_position", {f16},
               [=](TestGraph& g) {
                 const Tensor cache = g.input({2, 2, 40, 32});
                 const Tensor old_keys = g.slice(cache, 2, 30, 40);
                 const Tensor q = g.input({2, 2, 1, 32}, {}, {-3, 3});
                 const Tensor keys =
                     g.cache_write(cache, g.tanh(q), g.input({1}, {i32}, {.values = {37}, .on_host = on_host}));
                 set_outputs({g.sdpa(q, keys, keys).o, g.relu(old_keys)});
               });
  }
  corpus.add("cache_write_per_batch_and_outside", {bf16}, [](TestGraph& g) {
    const Tensor cache = g.input({5, 8, 7}, {.stride = {80, 9, 1}, .alignment = 2});
    const Tensor rows = g.input({5, 3, 7}, {f32});
    g.cache_write(cache, rows, g.input({5}, {i64}, {.values = {0, 6, -2, 5e9, -5e9}}), {.axis = 1});
  });
  corpus.add("paged_cache_write_across_pages_and_outside", {f16}, [](TestGraph& g) {
    const Tensor cache = g.input({7, 2, 4, 16}, {.stride = {128, 16, 32, 1}});
    const Tensor rows = g.relu(g.input({4, 2, 6, 16}));
    const Tensor table = g.input({4, 3}, {i32}, {.values = {5, 0, 3, 6, -1, 7, 9, 9, 1, 2, 4, 4}});
    g.paged_cache_write(cache, rows, table, g.input({4}, {i32}, {.values = {3, 3, 9, -4}}));
  });
  corpus.add("paged_cache_write_with_a_computed_table", {f32}, [](TestGraph& g) {
    const Tensor cache = g.input({4, 3, 1, 5});
    const Tensor table = g.add(g.input({5, 2}, {i64}, {.values = {0, 2, 0, -1, 0, 5e9, 0, 0, 0, -2}}), 1);
    g.paged_cache_write(cache, g.input({5, 3, 1, 5}, {bf16}), table, 1);
  });
  corpus.add("cache_write_of_its_own_rows", {f32}, [](TestGraph& g) {
    const Tensor cache = g.input({4, 600});
    const Tensor next = g.add(g.input({}, {i32}, {.values = {6}}), 1);
    const Tensor shifted = g.cache_write(cache, g.slice(cache, 1, 0, 590), next, {.axis = -1});
    g.cache_write(shifted, g.input({0, 600}), 1, {.axis = 0});
  });
}

void add_constants(Corpus& corpus) {
  const auto conv_batchnorm = [](TestGraph& g, Layout layout, bool conv_is_output) {
    const Tensor x = g.input({2, 16, 7, 7}, {.layout = layout});
    const Tensor y = g.conv_fprop(x, weights(g, {24, 16, 3, 3}, {.layout = layout}, true), {.padding = {1}});
    const Tensor shifted = g.bias(y.set_output(conv_is_output), g.input({24}, {}, constant));
    const Tensor inv_variance =
        g.rsqrt(g.add(g.input({24}, {f32}, {.low = 0.5, .high = 2, .is_constant = true}), 1e-5));
    const auto parameter = [&] { return g.input({24}, {f32}, constant); };
    g.relu(g.batchnorm_inference(shifted, parameter(), parameter(), parameter(), inv_variance)).set_output();
  };
  corpus.add("fold_batchnorm_nhwc", float_types, [=](TestGraph& g) { conv_batchnorm(g, channels_last, false); });
  corpus.add("fold_batchnorm_nchw", {f16, f32}, [=](TestGraph& g) { conv_batchnorm(g, row_major, false); });
  corpus.add("fold_batchnorm_past_an_output", {f16}, [=](TestGraph& g) { conv_batchnorm(g, channels_last, true); });
  corpus.add("batchnorm_with_large_means", {f16, bf16}, [](TestGraph& g) {
    const Tensor x = g.input({2, 16, 7, 7}, nhwc, {.low = -6, .high = 14});
    const Tensor w = g.input({24, 16, 1, 1}, nhwc, {.low = 0.06, .high = 0.065, .is_constant = true});
    const auto around = [&](double size) {
      return g.input({24}, {f32}, {.low = 0.99 * size, .high = 1.01 * size, .is_constant = true});
    };
    const Tensor mean = around(4);
    g.relu(g.batchnorm_inference(g.conv_fprop(x, w), {}, {}, mean, around(7))).set_output();
  });
  corpus.add("fold_scales_into_shared_weights", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({2, 16, 6, 6}, nhwc);
    const Tensor w = weights(g, {16, 8, 3, 3}, nhwc, true);
    for (const Dims& dims : std::vector<Dims>{{16, 1, 1}, {}, {4}, {2, 16, 1, 1}}) {
      const Tensor y = g.conv_fprop(x, w);
      g.mul(y, g.input(dims, {}, constant)).set_output();
    }
  });
  // In f16 the scaled weights of the first would vanish, and those of the second infinite. The third's bias would be.
  struct Extreme {
    const char* name;
    double data, weight, scale, bias;
  };
  for (const Extreme& each : {Extreme{"underflow", 30000, 0.01, 1e-5, 0}, Extreme{"overflow", 0.001, 100, 1000, 0},
                              Extreme{"large_bias", 1, 1, 1, 1e5}}) {
    corpus.add(text("fold_with_", each.name), {f16}, [=](TestGraph& g) {
      const auto around = [](double size, bool is_constant) {
        return Hint{.low = size, .high = 2 * size, .is_constant = is_constant};
      };
      const Tensor x = g.input({4, 8}, {}, around(each.data / 8, false));
      const Tensor product = g.matmul(x, g.input({8, 8}, {}, around(each.weight, true)));
      Tensor y = g.mul(product, g.input({8}, {f32}, around(each.scale, true)));
      if (each.bias != 0) y = g.add(y, g.input({8}, {f32}, around(each.bias, true))).set_data_type(f32);
      y.set_output();
    });
  }
  corpus.add("matmuls_that_share_an_input", {f16, f32}, [](TestGraph& g) {
    const Tensor x = g.input({2, 16, 64});
    for (const std::int64_t width : {64, 32, 13}) {
      const Tensor w = weights(g, {width, 64}, {}, true);
      g.linear(x, w, g.input({width}, {}, constant)).set_output();
    }
    const Tensor gate = g.silu(g.matmul(x, g.input({64, 96}, {}, weights_for(64, true))));
    g.mul(gate, g.matmul(x, g.input({64, 96}, {}, weights_for(64, true)))).set_output();
  });
  corpus.add("constant_weights_of_awkward_sizes", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({128, 67});
    const Tensor hidden = g.relu(g.linear(x, weights(g, {131, 67}, {}, true)));
    g.matmul(hidden, g.input({131, 1001}, {}, weights_for(131, true))).set_output();
  });
  corpus.add("constant_outputs", {f16, i32}, [](TestGraph& g) {
    const Tensor c = g.input({6, 8}, {.stride = {1, 9}, .alignment = 4}, {.is_constant = true, .on_host = true});
    set_outputs({g.mul(c, c), g.transpose(c, {1, 0}), g.concat({c, g.input({2, 8})}, 0)});
    g.accumulate(g.input({6, 8}), g.relu(c));
  });
  corpus.add("constant_scalars", {f16}, [](TestGraph& g) {
    const Tensor x = g.input({1, 2, 16, 32});
    const Tensor scale = g.input({}, {f32}, {.values = {0.6}, .is_constant = true});
    set_outputs({g.sdpa(x, x, x, {.attn_scale = scale}).o, g.rmsnorm(x, {}, {.epsilon = scale}).y});
    g.add(g.input({0, 4}, {}, constant), scale).set_output();
  });
}

}  // namespace

std::vector<Case> planning_cases() {
  Corpus corpus;
  add_views(corpus);
  add_concats(corpus);
  for (const Resampled& each : resampled_graphs()) corpus.add(each.name, {f16}, each.build);
  for (const Rearranged& each : rearranged_graphs()) corpus.add(each.name, {f16}, each.build);
  add_accumulations(corpus);
  add_cache_writes(corpus);
  add_constants(corpus);
  add_spelled_cases(corpus);
  add_fusion_cases(corpus);
  return corpus.take();
}

}  // namespace weft::test
