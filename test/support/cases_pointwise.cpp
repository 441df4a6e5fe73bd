#include <cmath>
#include <limits>

#include "support/corpus.hpp"

namespace weft::test {
namespace {

using detail::Domain;
using detail::text;
using Mode = PointwiseMode;

/// Multiples of a quarter: comparisons find ties, and floor and mod meet their steps.
const Hint quarters = {.low = -4, .high = 4, .step = 0.25};

Hint domain_of(Mode mode) {
  using enum PointwiseMode;
  if (mode == log || mode == sqrt || mode == rsqrt || mode == reciprocal || mode == pow) return {0.25, 3};
  if (mode == mod || mode == floor || mode == round || mode == ceil || detail::info(mode).domain == Domain::comparison)
    return quarters;
  return mode == tan ? Hint{-1.2, 1.2} : Hint{-3, 3};
}

/// `mode` on `x`, with new inputs of the dims `others` for its other operands.
Tensor apply(TestGraph& g, Mode mode, const Tensor& x, const Dims& others) {
  const int arity = detail::info(mode).arity;
  if (arity == 1) return g.pointwise(mode, x);
  const bool divides = mode == Mode::div && detail::is_float(x.data_type());
  const Tensor second = g.input(others, {x.data_type()}, divides ? positive : domain_of(mode));
  return arity == 2 ? g.pointwise(mode, x, second) : g.pointwise(mode, x, second, g.input(others, {boolean}));
}

void add_modes(Corpus& corpus) {
  for (int index = 0; index < detail::mode_count; ++index) {
    const auto mode = static_cast<Mode>(index);
    const bool is_logic = detail::info(mode).domain == Domain::logic;
    // One graph holds the mode in all types: a kernel for each would take much longer to compile.
    corpus.add(text("mode_", mode), {is_logic ? boolean : f32}, [=](TestGraph& g) {
      for (const DataType type : is_logic ? Types{boolean} : every_type) {
        if (type == boolean && detail::info(mode).domain == Domain::real) continue;
        const Tensor y = apply(g, mode, g.input({5, 27}, {type}, domain_of(mode)), {5, 27}).set_output();
        if (detail::is_float(type) && detail::is_float(y.data_type())) y.set_data_type(type);
      }
    });
  }
}

/// Sums of 16 products of such values lie in the mode's domain, and are exact if it has steps.
Hint factors_for(Mode mode) {
  const Hint domain = domain_of(mode);
  if (domain.step > 0) return {-1, 1, 0.5};
  if (domain.low > 0 || mode == Mode::atan2) return {0.1, 0.6};
  return mode == Mode::tan ? Hint{-0.3, 0.3} : Hint{};
}

/// The libraries have their own code for each mode that follows a contraction.
void add_epilogues(Corpus& corpus) {
  for (int index = 0; index < detail::mode_count; ++index) {
    const auto mode = static_cast<Mode>(index);
    if (detail::info(mode).domain == Domain::logic) continue;
    corpus.add(text("matmul_then_", mode), {f16}, [=](TestGraph& g) {
      const Hint factor = factors_for(mode);
      const Tensor a = g.input({32, 16}, {}, factor);
      apply(g, mode, g.matmul(a, g.input({16, 64}, {}, factor)), {32, 64}).set_output();
    });
  }
}

void add_parameters(Corpus& corpus) {
  const auto with_alphas = [](TestGraph& g, const Tensor& x) {
    for (const Mode mode : {Mode::relu, Mode::elu, Mode::softplus, Mode::silu}) {
      for (const double alpha : {0.125, 1.702}) g.pointwise(mode, x, {.alpha = alpha}).set_output();
    }
  };
  corpus.add("alphas", float_types, [=](TestGraph& g) { with_alphas(g, g.input({7, 24}, {}, {-4, 4})); });
  for (const Mode mode : {Mode::relu, Mode::elu, Mode::softplus, Mode::silu}) {
    corpus.add(text("conv_then_alpha_", mode), {f16}, [=](TestGraph& g) {
      const Tensor x = g.input({2, 16, 6, 6}, nhwc);
      g.pointwise(mode, g.conv_fprop(x, weights(g, {16, 16, 3, 3}, nhwc)), {.alpha = 0.375}).set_output();
    });
  }
  corpus.add("saturating_activations", {f16, f32, f64}, [](TestGraph& g) {
    const Tensor x = g.input({40}, {}, {.values = {-6e4, -800, -100, -20, -1e-4, 0, 1e-4, 20, 100, 800, 6e4}});
    for (const Mode mode : {Mode::tanh, Mode::sigmoid, Mode::erf, Mode::elu, Mode::gelu, Mode::gelu_approx_tanh,
                            Mode::softplus, Mode::silu}) {
      g.pointwise(mode, x).set_output();
    }
  });
  corpus.add("gen_index_axes", {f32}, [](TestGraph& g) {
    const Tensor x = g.input({2, 3, 4, 8}, nhwc);
    for (const int axis : {0, 1, -2, 3}) g.add(x, g.pointwise(Mode::gen_index, x, {.axis = axis})).set_output();
  });
  corpus.add("numbers", every_type, [](TestGraph& g) {
    const Tensor x = g.input({67});
    set_outputs({g.add(x, 3), g.sub(2, x), g.mul(x, -0.3), g.div(x, 4), g.max(x, 0), g.pointwise(Mode::pow, x, 2)});
  });
  corpus.add("scalar_tensors", {f16, f32, f64, i32}, [](TestGraph& g) {
    const Tensor scaled = g.mul(g.input({9, 16}), g.input({}));
    const Tensor shifted = g.add(scaled, g.input({1, 1}, {}, {.on_host = true}));
    g.sub(shifted, g.input({1}, {f32}, {.on_host = true})).set_output();
  });
  corpus.add("compute_in_f64", {f16, f32},
             [](TestGraph& g) { g.exp(g.input({33}), {.compute_data_type = f64}).set_data_type(f64).set_output(); });
  corpus.add("bias_and_scale", {f16, f32}, [](TestGraph& g) {
    const Tensor x = g.input({2, 8, 5, 8}, nhwc);
    const Tensor per_channel = g.input({8}, {f32});
    set_outputs({g.bias(x, per_channel, {.axis = 1}), g.scale(x, per_channel, {.axis = -1}), g.scale(x, 0.7),
                 g.bias(x, g.input({5}), {.axis = 2}), g.bias(x, g.input({1, 8, 1, 1}))});
  });
}

void add_integers_and_casts(Corpus& corpus) {
  corpus.add("casts", every_type, [](TestGraph& g) {
    const Tensor x = g.input({3, 24}, {}, {-300, 300});
    for (const DataType type : every_type) g.cast(x, type).set_output();
  });
  corpus.add("casts_at_the_limits", float_types, [](TestGraph& g) {
    const Tensor x =
        g.input({11}, {}, {.values = {0, -0.5, 1.5, -2.5, 3e9, -3e9, 1e19, -1e19, infinity, -infinity, NAN}});
    set_outputs({g.cast(x, i32), g.cast(x, i64), g.cast(x, boolean), g.cast(x, f16)});
  });
  corpus.add("cast_forces_rounding", {f32}, [](TestGraph& g) {
    const Tensor x = g.input({256});
    set_outputs({g.sub(x, g.cast(x, f16)), g.sub(x, g.cast(x, bf16))});
  });
  corpus.add("division_by_zero", {i32, i64}, [](TestGraph& g) {
    const Tensor a = g.input({24}, {}, {-99, 99});
    const Tensor b = g.input({24}, {}, {.values = {0, 3, -3, -1, 7}});
    set_outputs({g.div(a, b), g.pointwise(Mode::mod, a, b)});
  });
  corpus.add("beyond_53_bits", {i64}, [](TestGraph& g) {
    const Tensor x = g.input({50}, {}, {1e9, 2e9});
    g.add(g.mul(x, x), (std::int64_t{1} << 60) + 1).set_output();
  });
  corpus.add("mixed_types", {f16, f32}, [](TestGraph& g) {
    Tensor total = g.input({6, 16}, {boolean});
    for (const DataType type : {i32, i64, bf16, f16, f32, f64}) total = g.add(total, g.input({6, 16}, {type}));
    total.set_output();
  });
}

void add_pointwise_layouts(Corpus& corpus) {
  const auto chain = [](TestGraph& g, const Dims& dims, const TensorOptions& a, const TensorOptions& b) {
    const Tensor x = g.input(dims, a);
    return g.tanh(g.add(g.mul(x, g.input(dims, b)), x)).set_output();
  };
  for (const Dims& dims :
       std::vector<Dims>{{}, {1}, {7}, {4096}, {4099}, {257, 1024}, {2, 3, 1, 2, 3, 2, 1, 5}, {3, 0, 2}}) {
    corpus.add("chain_" + label(dims), {f16, f32}, [=](TestGraph& g) { chain(g, dims, {}, {}); });
  }
  for (const int alignment : {2, 4, 8, 128}) {
    corpus.add(text("chain_aligned_to_", alignment), {bf16}, [=](TestGraph& g) {
      chain(g, {5, 64}, {.alignment = alignment}, {});
      chain(g, {3, 64}, {}, {}).set_alignment(alignment);
    });
  }
  corpus.add("chain_mixed_layouts", {f16, f64}, [=](TestGraph& g) { chain(g, {2, 40, 6, 12}, nhwc, {}); });
  corpus.add("chain_strided", {f16, f32}, [=](TestGraph& g) {
    chain(g, {6, 32}, {.stride = {40, 1}}, {.stride = {0, 1}}).set_stride({48, 1});
    chain(g, {5, 9}, {.stride = {1, 1}}, {.stride = {2, 11}}).set_stride({28, 3});
  });
  for (const Dims& dims : std::vector<Dims>{{2, 64, 8, 16}, {3, 3, 33, 35}, {2, 72, 28, 28}}) {
    corpus.add("layout_change_" + label(dims), {f16, f32, i64, boolean}, [=](TestGraph& g) {
      g.identity(g.input(dims)).set_output().set_stride(detail::dense_strides(dims, channels_last));
      g.identity(g.input(dims, nhwc)).set_output().set_stride(detail::dense_strides(dims));
    });
  }
  corpus.add("broadcasts", {f16, f32, i32}, [](TestGraph& g) {
    const Tensor column = g.relu(g.input({4, 1, 1})).set_output();
    g.mul(g.add(column, g.input({3, 1})), g.input({16})).set_output();
    g.sub(g.input({2, 1, 3, 1, 2, 1, 2, 1}), g.input({2, 1, 2, 1, 3, 1, 2})).set_output();
  });
}

void add_rotary(Corpus& corpus) {
  for (const bool interleaved : {false, true}) {
    for (const Dims& heads : std::vector<Dims>{{64, 64}, {64, 32}, {6, 6}, {10, 5}}) {
      const Types types = heads[1] == 64 ? float_types : Types{f16};
      corpus.add(text(interleaved ? "rotary_interleaved_" : "rotary_", label(heads)), types, [=](TestGraph& g) {
        const Tensor x = g.transpose(g.input({2, 5, 3, heads[0]}), {0, 2, 1, 3});
        const Tensor cos = g.input({5, heads[1]});
        g.rotary_embedding(x, cos, g.input({2, 1, 5, heads[1]}, {f32}), {.interleaved = interleaved}).set_output();
      });
    }
  }
}

}  // namespace

void add_pointwise_cases(Corpus& corpus) {
  add_modes(corpus);
  add_epilogues(corpus);
  add_parameters(corpus);
  add_integers_and_casts(corpus);
  add_pointwise_layouts(corpus);
  add_rotary(corpus);
}

}  // namespace weft::test
