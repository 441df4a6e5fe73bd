#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "support/spellings.hpp"

namespace weft::test {
namespace {
namespace spelled {

using enum PointwiseMode;
using enum Spelling::Verdict;
using Spellings = std::vector<Spelling>;

const Types half_and_wide = {f16, f32};
constexpr double least_f16 = -65504;
constexpr double least_f32 = std::numeric_limits<float>::lowest();

Tensor over_rows(Graph& g, ReductionMode mode, const Tensor& x, int axis = -1) {
  return g.reduce(mode, x, {.axes = {axis}});
}

Tensor mean_of(Graph& g, const Tensor& x, int axis = -1) { return over_rows(g, ReductionMode::mean, x, axis); }
Tensor inverse_rms(Graph& g, const Tensor& x) { return g.rsqrt(g.add(mean_of(g, g.mul(x, x)), 1e-5)); }

Tensor written_softmax(Graph& g, const Tensor& x) {
  const Tensor weights = g.exp(g.sub(x, over_rows(g, ReductionMode::max, x)));
  return g.div(weights, over_rows(g, ReductionMode::sum, weights));
}

void add_activations(Spellings& all) {
  using Formula = Tensor (*)(Graph&, const Tensor&);
  const auto spell = [&](const char* name, PointwiseMode mode, Spelling::Verdict verdict, Formula formula) {
    all.push_back({name, std::string(to_string(mode)), verdict, half_and_wide, [=](TestGraph& g, bool named) {
                     const Tensor x = g.input({5, 24}, {}, {-4, 4});
                     return named ? g.pointwise(mode, x) : formula(g, x);
                   }});
  };
  spell("bert_gelu", gelu, same_plan, [](Graph& g, const Tensor& x) {
    return g.mul(g.mul(x, 0.5), g.add(1, g.pointwise(erf, g.div(x, std::numbers::sqrt2))));
  });
  spell("gelu_by_its_distribution", gelu, same_plan, [](Graph& g, const Tensor& x) {
    return g.mul(g.add(g.mul(g.pointwise(erf, g.mul(x, 0.70710678)), 0.5), 0.5), x);
  });
  spell("gpt2_gelu", gelu_approx_tanh, same_plan, [](Graph& g, const Tensor& x) {
    const Tensor cubic = g.add(x, g.mul(0.044715, g.pointwise(pow, x, 3)));
    return g.mul(g.mul(0.5, x), g.add(1, g.tanh(g.mul(std::sqrt(2 / std::numbers::pi), cubic))));
  });
  spell("factored_gelu", gelu_approx_tanh, same_plan, [](Graph& g, const Tensor& x) {
    const Tensor cubic = g.mul(g.mul(x, 0.7978845608), g.add(1, g.mul(g.mul(0.044715, x), x)));
    return g.mul(g.mul(x, g.add(g.tanh(cubic), 1)), 0.5);
  });
  spell("gelu_with_a_rough_constant", gelu, left_alone,
        [](Graph& g, const Tensor& x) { return g.mul(g.mul(x, 0.5), g.add(1, g.pointwise(erf, g.div(x, 1.41)))); });
  spell("gelu_of_another_tensor", gelu, left_alone, [](Graph& g, const Tensor& x) {
    return g.mul(g.mul(g.relu(x), 0.5), g.add(1, g.pointwise(erf, g.div(x, std::numbers::sqrt2))));
  });
  spell("silu", silu, same_plan, [](Graph& g, const Tensor& x) { return g.mul(x, g.sigmoid(x)); });
  spell("silu_as_a_quotient", silu, same_plan,
        [](Graph& g, const Tensor& x) { return g.div(x, g.add(1, g.exp(g.pointwise(neg, x)))); });
  spell("quick_gelu", silu, recognized, [](Graph& g, const Tensor& x) { return g.mul(g.sigmoid(g.mul(1.702, x)), x); });
  spell("silu_whose_gate_is_an_output", silu, left_alone,
        [](Graph& g, const Tensor& x) { return g.mul(x, g.sigmoid(x).set_output()); });
  spell("silu_whose_gate_is_rounded", silu, left_alone,
        [](Graph& g, const Tensor& x) { return g.mul(x, g.sigmoid(x).set_data_type(bf16)); });
  spell("silu_whose_gate_is_computed_in_f64", silu, left_alone,
        [](Graph& g, const Tensor& x) { return g.mul(x, g.sigmoid(x, {.compute_data_type = f64})); });
}

void add_softmaxes(Spellings& all) {
  all.push_back({"softmax", "softmax", same_plan, half_and_wide, [](TestGraph& g, bool named) {
                   const Tensor x = g.input({5, 33}, {}, {-9, 9});
                   return named ? g.softmax(x) : written_softmax(g, x);
                 }});
  all.push_back({"softmax_summed_over_columns", "softmax", left_alone, {f32}, [](TestGraph& g, bool) {
                   const Tensor x = g.input({8, 8});
                   const Tensor weights = g.exp(g.sub(x, over_rows(g, ReductionMode::max, x)));
                   return g.div(weights, over_rows(g, ReductionMode::sum, weights, 0));
                 }});
  all.push_back({"softmax_whose_sums_lie_across", "softmax", left_alone, {f32}, [](TestGraph& g, bool) {
                   const Tensor x = g.input({8, 8});
                   const Tensor weights = g.exp(g.sub(x, over_rows(g, ReductionMode::max, x)));
                   return g.div(weights, g.reduce(ReductionMode::sum, weights, {.axes = {1}, .keep_dims = false}));
                 }});
  all.push_back({"log_softmax", "binary_select", recognized, half_and_wide, [](TestGraph& g, bool) {
                   const Tensor x = g.input({9, 5}, {}, {-20, 20, 10});
                   const Tensor shifted = g.sub(x, over_rows(g, ReductionMode::max, x));
                   return g.sub(shifted, g.pointwise(log, over_rows(g, ReductionMode::sum, g.exp(shifted))));
                 }});
}

void add_norms(Spellings& all) {
  using Formula = Tensor (*)(Graph&, const Tensor& x, const Tensor& w, bool named);
  const auto spell = [&](const char* name, const char* op, Spelling::Verdict verdict, Formula formula) {
    all.push_back({name, op, verdict, half_and_wide, [=](TestGraph& g, bool named) {
                     const Tensor x = g.input({2, 5, 48}, {}, {-1, 3});
                     return formula(g, x, g.input({48}), named);
                   }});
  };
  spell("rmsnorm", "rmsnorm", same_plan, [](Graph& g, const Tensor& x, const Tensor& w, bool named) {
    return named ? g.rmsnorm(x, w).y : g.mul(w, g.mul(x, inverse_rms(g, x)));
  });
  spell("rmsnorm_by_a_sum_and_a_root", "rmsnorm", same_plan, [](Graph& g, const Tensor& x, const Tensor&, bool named) {
    if (named) return g.rmsnorm(x, {}).y;
    const Tensor sums = g.reduce(ReductionMode::sum, g.pointwise(pow, x, 2), {.axes = {-1}, .keep_dims = false});
    return g.div(x, g.pointwise(sqrt, g.add(1e-5, g.div(g.reshape(sums, {2, 5, 1}), 48))));
  });
  spell("llama_rmsnorm", "rmsnorm", same_plan, [](Graph& g, const Tensor& x, const Tensor& w, bool named) {
    if (named) return g.mul(w, g.rmsnorm(x, {}).y.set_data_type(f16));
    const Tensor wide = g.cast(x, f32);
    return g.mul(w, g.cast(g.mul(wide, inverse_rms(g, wide)), f16));
  });
  spell("gemma_rmsnorm", "rmsnorm", same_plan, [](Graph& g, const Tensor& x, const Tensor& w, bool named) {
    const Tensor gain = g.add(1, w).set_data_type(f32);
    if (named) return g.rmsnorm(x, gain).y.set_data_type(f16);
    const Tensor wide = g.cast(x, f32);
    return g.cast(g.mul(g.mul(wide, inverse_rms(g, wide)), gain), f16);
  });
  spell("layernorm", "layernorm", same_plan, [](Graph& g, const Tensor& x, const Tensor& w, bool named) {
    const Tensor bias = g.tensor("bias", {48});
    if (named) return g.layernorm(x, w, bias).y;
    const Tensor variance = mean_of(g, g.pointwise(pow, g.sub(x, mean_of(g, x)), 2));
    return g.add(g.div(g.mul(w, g.sub(x, mean_of(g, x))), g.pointwise(sqrt, g.add(variance, 1e-5))), bias);
  });
  spell("layernorm_centered_on_another_axis", "layernorm", left_alone,
        [](Graph& g, const Tensor& x, const Tensor&, bool) {
          const Tensor centered = g.sub(x, mean_of(g, x, 1));
          return g.mul(centered, inverse_rms(g, centered));
        });
  spell("rmsnorm_by_the_deviation", "rmsnorm", left_alone, [](Graph& g, const Tensor& x, const Tensor&, bool) {
    return g.mul(x, inverse_rms(g, g.sub(x, mean_of(g, x))));
  });
  spell("rmsnorm_over_one_less", "rmsnorm", left_alone, [](Graph& g, const Tensor& x, const Tensor&, bool) {
    return g.mul(x, g.rsqrt(g.add(g.div(over_rows(g, ReductionMode::sum, g.mul(x, x)), 47), 1e-5)));
  });
  spell("rmsnorm_whose_factor_is_read", "rmsnorm", left_alone, [](Graph& g, const Tensor& x, const Tensor&, bool) {
    const Tensor factor = inverse_rms(g, x);
    return g.add(g.mul(x, factor), factor);
  });
  spell("rmsnorm_before_its_scale_is_updated", "rmsnorm", recognized,
        [](Graph& g, const Tensor& x, const Tensor& w, bool) {
          const Tensor scaled = g.mul(g.mul(x, inverse_rms(g, x)), w);
          g.accumulate(w, g.tensor("step", {48}));
          return g.cast(scaled, bf16);
        });
  all.push_back({"instancenorm", "layernorm", same_plan, {f16}, [](TestGraph& g, bool named) {
                   const Tensor x = g.input({2, 8, 6, 6});
                   const Tensor w = g.input({8});
                   if (named) return g.instancenorm(x, w, {}).y;
                   const auto average = [&](const Tensor& t) {
                     return g.reduce(ReductionMode::mean, t, {.axes = {2, 3}});
                   };
                   const Tensor d = g.sub(x, average(x));
                   return g.mul(g.mul(d, g.rsqrt(g.add(average(g.mul(d, d)), 1e-5))), g.reshape(w, {8, 1, 1}));
                 }});
}

void add_rotaries(Spellings& all) {
  for (const bool interleaved : {false, true}) {
    for (const bool turns_back : {false, true}) {
      const std::string name =
          detail::text("rotary", interleaved ? "_interleaved" : "", turns_back ? "_backwards" : "");
      all.push_back(
          {name, "sub", turns_back ? left_alone : same_plan, {f16}, [=](TestGraph& g, bool named) {
             const Tensor x = g.input({2, 3, 5, 16});
             const Tensor cosines = g.input({5, 16});
             const Tensor sines = g.input({5, 16});
             if (named) return g.rotary_embedding(x, cosines, sines, {.interleaved = interleaved});
             const auto member = [&](int index) {
               return interleaved ? g.slice(x, -1, index, 16, {.step = 2}) : g.slice(x, -1, 8 * index, 8 * index + 8);
             };
             std::vector<Tensor> parts = {g.pointwise(neg, member(turns_back ? 0 : 1)), member(turns_back ? 1 : 0)};
             for (Tensor& part : parts) part = interleaved ? g.reshape(part, {2, 3, 5, 8, 1}) : part;
             const Tensor turned = interleaved ? g.reshape(g.concat(parts, -1), {2, 3, 5, 16}) : g.concat(parts, -1);
             return g.add(g.mul(x, cosines), g.mul(turned, sines));
           }});
    }
  }
}

/// The operands of an attention, and the steps that its spellings share.
struct Heads {
  TestGraph& g;
  bool named;
  Tensor q = g.input({2, 4, 12, 16});
  Tensor k = g.input({2, 4, 12, 16});
  Tensor v = g.input({2, 4, 12, 16});

  Tensor sdpa(const SdpaOptions& options = {}) const { return g.sdpa(q, k, v, options).o; }
  Tensor product(const Tensor& a, const Tensor& b) const { return g.matmul(a, g.transpose(b, {0, 1, 3, 2})); }
  Tensor scores() const { return g.div(product(q, k), 4); }
  Tensor attend(const Tensor& s) const { return g.matmul(g.softmax(s), v); }
  Tensor where(const Tensor& mask, const Operand& a, const Operand& b) const {
    return g.pointwise(binary_select, a, b, mask);
  }
  Tensor index(const Tensor& s, int axis) const { return g.pointwise(gen_index, s, {.axis = axis}); }
  Tensor lower(const Tensor& s) const { return g.pointwise(cmp_ge, index(s, 2), index(s, 3)); }

  /// The first sequence has no key, and the second has none among its first three.
  Tensor padding() const {
    std::vector<double> values(24, 1);
    std::fill_n(values.begin(), 15, 0);
    return g.input({2, 1, 1, 12}, {.data_type = boolean}, {.values = values});
  }
};

void add_attentions(Spellings& all) {
  const auto spell = [&](const char* name, Spelling::Verdict verdict, const Types& types, Tensor (*formula)(Heads)) {
    all.push_back({detail::text("attention_", name), "sdpa", verdict, types, [=](TestGraph& g, bool named) {
                     return formula({g, named});
                   }});
  };
  spell("scaled_scores", same_plan, half_and_wide, [](Heads h) { return h.named ? h.sdpa() : h.attend(h.scores()); });
  spell("scaled_factors", same_plan, {f16},
        [](Heads h) { return h.named ? h.sdpa() : h.attend(h.product(h.g.mul(h.q, 0.5), h.g.div(h.k, 2))); });
  spell("written_softmax", same_plan, {f16},
        [](Heads h) { return h.named ? h.sdpa() : h.g.matmul(written_softmax(h.g, h.scores()), h.v); });
  spell("softmax_in_f32", same_plan, {bf16}, [](Heads h) {
    if (h.named) return h.sdpa();
    return h.g.matmul(h.g.cast(h.g.softmax(h.g.cast(h.scores(), f32)).set_data_type(f32), bf16), h.v);
  });
  spell("causal", same_plan, half_and_wide, [](Heads h) {
    const Tensor s = h.scores();
    return h.named ? h.sdpa({.causal = true}) : h.attend(h.where(h.lower(s), s, -infinity));
  });
  spell("causal_bias", same_plan, {f16}, [](Heads h) {
    const Tensor s = h.scores();
    const Tensor later = h.g.pointwise(cmp_gt, h.index(s, 3), h.index(s, 2));
    return h.named ? h.sdpa({.causal = true}) : h.attend(h.g.add(s, h.where(later, least_f16, 0.0)));
  });
  spell("window_over_a_cache", same_plan, {f16}, [](Heads h) {
    h.q = h.g.slice(h.q, 2, 0, 4);
    if (h.named)
      return h.sdpa({.causal = true, .diagonal_alignment = DiagonalAlignment::bottom_right, .window_left = 4});
    const Tensor s = h.scores();
    const Tensor age = h.g.sub(h.g.add(h.index(s, 2), 8), h.index(s, 3));
    const Tensor seen = h.g.pointwise(logical_and, h.g.pointwise(cmp_ge, age, 0), h.g.pointwise(cmp_lt, age, 5));
    return h.attend(h.where(seen, s, least_f16));
  });
  spell("soft_cap", same_plan, {f16}, [](Heads h) {
    return h.named ? h.sdpa({.soft_cap = 0.5}) : h.attend(h.g.mul(h.g.tanh(h.g.div(h.scores(), 0.5)), 0.5));
  });
  spell("finite_bias", same_plan, half_and_wide, [](Heads h) {
    const Tensor bias = h.where(h.padding(), 0.0, -4.0).set_data_type(h.q.data_type());
    return h.named ? h.sdpa({.bias = bias}) : h.attend(h.g.add(h.scores(), bias));
  });
  spell("mask_with_zeros_for_nan", same_plan, half_and_wide, [](Heads h) {
    const Tensor mask = h.padding();
    if (h.named) return h.sdpa({.mask = mask});
    const Tensor p = h.g.softmax(h.where(mask, h.scores(), -infinity));
    return h.g.matmul(h.where(h.g.pointwise(cmp_neq, p, p), 0, p), h.v);
  });
  spell("repeated_heads", same_plan, {f16}, [](Heads h) {
    for (Tensor* each : {&h.k, &h.v}) {
      *each = h.g.slice(*each, 1, 0, 2);
      const Tensor copy = h.g.reshape(*each, {2, 2, 1, 12, 16});
      if (!h.named) *each = h.g.reshape(h.g.concat({copy, copy}, 2), {2, 4, 12, 16});
    }
    return h.named ? h.sdpa() : h.attend(h.scores());
  });
  spell("broadcast_heads", recognized, {f16}, [](Heads h) {
    const auto shared = [&](const Tensor& x) { return h.g.reshape(h.g.slice(x, 1, 0, 2), {2, 2, 1, 12, 16}); };
    h.v = shared(h.v);
    return h.attend(h.g.matmul(h.g.reshape(h.q, {2, 2, 2, 12, 16}), h.g.transpose(shared(h.k), {0, 1, 2, 4, 3})));
  });
  spell("tiled_heads", recognized, {f16}, [](Heads h) {
    const Tensor copy = h.g.reshape(h.g.slice(h.v, 1, 0, 2), {2, 2, 1, 12, 16});
    h.v = h.g.reshape(h.g.transpose(h.g.concat({copy, copy}, 2), {0, 2, 1, 3, 4}), {2, 4, 12, 16});
    return h.attend(h.scores());
  });
  spell("flattened_batch", recognized, {f16}, [](Heads h) {
    const auto flat = [&](const Tensor& x) { return h.g.reshape(x, {8, 12, -1}); };
    const Tensor s = h.g.matmul(flat(h.q), h.g.transpose(flat(h.k), {0, 2, 1}));
    const Tensor biased = h.g.add(h.g.reshape(h.g.div(s, 4), {2, 4, 12, 12}), h.g.input({2, 1, 12, 12}));
    return h.g.matmul(h.g.softmax(flat(biased)), flat(h.v));
  });
  spell("flattened_probabilities", recognized, {f16}, [](Heads h) {  // Bloom's, with a slope for each head
    const auto flat = [&](const Tensor& x) { return h.g.reshape(x, {8, 12, -1}); };
    const Tensor s = h.g.div(h.g.matmul(flat(h.q), h.g.transpose(flat(h.k), {0, 2, 1})), 4);
    const Tensor sloped = h.g.reshape(h.g.add(h.g.input({8, 1, 12}), s), {2, 4, 12, 12});
    const Tensor p = h.g.softmax(h.g.add(sloped, h.g.input({2, 1, 12, 12})));
    return h.g.matmul(flat(p), flat(h.v));
  });
  const auto in_windows = [](Heads h, std::int64_t biased_batch) {  // Swin's shifted windows
    h.q = h.g.input({6, 2, 12, 16});
    h.k = h.g.input({6, 2, 12, 16});
    h.v = h.g.input({6, 2, 12, 16});
    const Tensor s = h.g.reshape(h.g.add(h.scores(), h.g.input({biased_batch, 2, 12, 12})), {2, 3, 2, 12, 12});
    return h.attend(h.g.reshape(h.g.add(s, h.g.input({1, 3, 1, 12, 12})), {6, 2, 12, 12}));
  };
  all.push_back({"attention_in_windows", "sdpa", recognized, {f16}, [=](TestGraph& g, bool) {
                   return in_windows({g, false}, 1);
                 }});
  all.push_back({"attention_biased_in_two_batches", "sdpa", recognized, {f16}, [=](TestGraph& g, bool) {
                   return in_windows({g, false}, 6);
                 }});
  spell("widened_values", recognized, {f16}, [](Heads h) {
    return h.g.matmul(h.g.softmax(h.g.cast(h.scores(), f32)).set_data_type(f32), h.g.cast(h.v, f32));
  });
  spell("causal_and_padding_in_one_mask", same_plan, {f16}, [](Heads h) {
    const Tensor mask = h.padding();
    if (h.named) return h.sdpa({.causal = true, .mask = mask});
    const Tensor seen = h.g.pointwise(logical_and, h.lower(h.g.tensor("shape", {1, 1, 12, 12})), mask);
    const Tensor p = h.g.softmax(h.g.add(h.scores(), h.where(seen, 0.0, -infinity)));
    return h.g.matmul(h.where(h.g.pointwise(cmp_neq, p, p), 0, p), h.v);
  });

  // Each of these has rows that see no key: NaN after -infinity, and the mean of v after a finite filler.
  spell("hidden_rows", recognized, {f16, bf16},
        [](Heads h) { return h.attend(h.where(h.padding(), h.scores(), -infinity)); });
  spell("hidden_rows_by_a_bias", recognized, {f16}, [](Heads h) {
    return h.attend(h.g.add(h.scores(), h.g.input({12, 12}, {}, {.draw = [](Random& random, std::int64_t at) {
                                                    return at < 18 ? -infinity : random.unit();
                                                  }})));
  });
  spell("hidden_rows_under_a_causal_mask", recognized, {f16}, [](Heads h) {
    const Tensor s = h.scores();
    return h.attend(h.where(h.padding(), h.where(h.lower(s), s, -infinity), -infinity));
  });
  spell("filled_rows", recognized, {f16, bf16},
        [](Heads h) { return h.attend(h.where(h.padding(), h.scores(), least_f16)); });
  spell("filled_rows_after_a_causal_mask", recognized, {bf16}, [](Heads h) {
    const Tensor causal = h.lower(h.g.tensor("shape", {1, 1, 12, 12}));
    return h.attend(h.where(h.padding(), h.where(causal, h.scores(), -infinity), least_f32 / 2));
  });
  spell("filled_over_a_key_of_nan", recognized, {f16}, [](Heads h) {
    const Tensor is_seen = h.g.pointwise(cmp_neq, h.index(h.g.tensor("shape", {1, 1, 1, 12}), 3), 5);
    h.k = h.where(h.g.reshape(is_seen, {12, 1}), h.k, std::numeric_limits<double>::quiet_NaN());
    return h.attend(h.where(is_seen, h.scores(), least_f16));
  });
  spell("whose_scores_outweigh_the_causal_bias", recognized, {f32}, [](Heads h) {
    const Tensor shape = h.g.tensor("shape", {1, 1, 12, 12});
    const Tensor is_last = h.g.pointwise(cmp_eq, h.index(h.k, 2), 11);
    const Tensor s = h.product(h.g.pointwise(abs, h.q), h.where(is_last, 1e6, h.k));
    return h.attend(h.g.add(s, h.where(h.lower(shape), 0.0, least_f16)));
  });
  spell("strictly_causal", recognized, {f16}, [](Heads h) {
    const Tensor shape = h.g.tensor("shape", {1, 1, 12, 12});
    return h.attend(h.where(h.g.pointwise(cmp_gt, h.index(shape, 2), h.index(shape, 3)), h.scores(), -infinity));
  });

  spell("over_the_queries", left_alone, {f16},
        [](Heads h) { return h.g.matmul(h.g.softmax(h.scores(), {.axis = 2}), h.v); });
  spell("filled_twice_with_what_a_score_would_change", left_alone, {f16}, [](Heads h) {
    const Tensor causal = h.lower(h.g.tensor("shape", {1, 1, 12, 12}));
    return h.attend(h.where(h.padding(), h.where(causal, h.scores(), least_f16), least_f16));
  });
  spell("with_a_mild_filler", left_alone, {f16},
        [](Heads h) { return h.attend(h.where(h.padding(), h.scores(), -3)); });
  spell("with_a_scaled_bias", left_alone, {f16},
        [](Heads h) { return h.attend(h.g.mul(h.g.add(h.scores(), h.g.input({12})), 0.5)); });
  spell("whose_weights_are_an_output", left_alone, {f16},
        [](Heads h) { return h.g.matmul(h.g.softmax(h.scores()).set_output(), h.v); });
  spell("whose_weights_are_rounded", left_alone, {f16},
        [](Heads h) { return h.g.matmul(h.g.cast(h.g.cast(h.g.softmax(h.scores()), bf16), f16), h.v); });
  spell("whose_scores_are_rounded", left_alone, {f16}, [](Heads h) { return h.attend(h.g.cast(h.scores(), bf16)); });
  spell("whose_keys_are_updated_meanwhile", left_alone, {f16}, [](Heads h) {
    const Tensor s = h.scores();
    h.g.accumulate(h.k, h.q);
    return h.attend(s);
  });
  spell("whose_heads_suit_no_flash_kernel", left_alone, {f16}, [](Heads h) {
    h.v = h.g.slice(h.v, 3, 0, 12);
    return h.attend(h.scores());
  });
}

}  // namespace spelled
}  // namespace

std::vector<Spelling> spellings() {
  std::vector<Spelling> all;
  spelled::add_activations(all);
  spelled::add_softmaxes(all);
  spelled::add_norms(all);
  spelled::add_rotaries(all);
  spelled::add_attentions(all);
  return all;
}

void add_spelled_cases(Corpus& corpus) {
  for (const Spelling& each : spellings()) {
    corpus.add("spelled_" + each.name, each.types,
               [build = each.build](TestGraph& g) { build(g, false).set_output(); });
  }
}

}  // namespace weft::test
