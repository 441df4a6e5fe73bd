#include <cstdint>

#include "support/corpus.hpp"
#include "support/fusions.hpp"

namespace weft::test {
namespace {

/// One projection of two heads of queries, one of keys and one of values.
struct Projection {
  std::int64_t head = 32;
  std::int64_t batch = 1;
  std::int64_t length = 70;
  Dims table = {length, head};
  bool has_bias = false;
  bool interleaved = false;
  bool reads_plain_keys = false;
  bool rounds = false;
  enum class Joined { nothing, keys_first, values_first } joined = Joined::nothing;

  void turn(TestGraph& g, const Tensor& x) const {
    const Tensor w = weights(g, {4 * head, x.dim(-1)}, {}, true);
    const Tensor y = g.linear(x, w, has_bias ? g.input({4 * head}) : Tensor());
    const Tensor heads = g.transpose(g.reshape(y, {batch, length, 4, head}), {0, 2, 1, 3});
    if (rounds) heads.set_data_type(heads.data_type());
    const Tensor cos = g.tensor("cos", table);
    const Tensor sin = g.tensor("sin", table);
    const auto turned = [&](std::int64_t first, std::int64_t end) {
      return g.rotary_embedding(g.slice(heads, 1, first, end), cos, sin, {.interleaved = interleaved});
    };
    const Tensor keys = g.slice(heads, 1, 2, 3);
    const Tensor q = turned(0, 2);
    const Tensor k = turned(2, 3);
    const Tensor v = g.slice(heads, 1, 3, 4);
    if (joined == Joined::nothing) {
      g.add(g.sub(q, reads_plain_keys ? g.add(k, keys) : k), v).set_output();
    } else {
      g.sub(q, joined == Joined::keys_first ? g.concat({k, v}, 1) : g.concat({v, k}, 1)).set_output();
    }
  }

  void operator()(TestGraph& g) const {
    const Tensor x = g.input({batch, length, 40});
    turn(g, x);
  }
};

/// The RMS norm of a layer's result plus a residual.
Tensor normed_sum(TestGraph& g, const Dims& dims, bool has_constant_scale = true) {
  Dims narrow = dims;
  narrow.back() = 24;
  const Tensor x = g.input(narrow);
  const Tensor y = g.linear(x, weights(g, {dims.back(), 24}, {}, true));
  const Tensor sum = g.add(y, g.input(dims)).set_output();
  return g.rmsnorm(sum, g.input({dims.back()}, {}, {.low = 0.25, .high = 1, .is_constant = has_constant_scale})).y;
}

Tensor layer(TestGraph& g, const Tensor& x) { return g.linear(x, weights(g, {72, x.dim(-1)}, {}, true)); }

void gated_layer(TestGraph& g) {
  const Tensor y = normed_sum(g, {2, 35, 160});
  const Tensor gate = g.silu(layer(g, y));
  g.mul(gate, layer(g, y)).set_output();
}

void faint_layers(TestGraph& g) {
  const Tensor x = g.input({64, 256});
  const Tensor y = g.rmsnorm(x, g.input({256}, {}, {.low = 1e-3, .high = 2e-3, .is_constant = true})).y;
  for (const double size : {1.0, 0.002}) {
    const Tensor w = g.input({64, 256}, {}, {.low = -size, .high = size, .is_constant = true});
    g.mul(g.linear(y, w), 2 / size).set_output();
  }
}

}  // namespace

std::vector<Fusion> fusions() {
  const std::string rotary = "rotary_matmul";
  const std::string residual = "residual_matmul";
  const std::string normed = "normed_matmul";
  using enum Projection::Joined;
  return {
      {"rotary", Projection{}, {rotary}, f16},
      {"rotary_of_a_rounded_view", Projection{.rounds = true}, {}},
      {"norm_whose_scale_would_underflow_the_weights", faint_layers, {}, f16},
      {"rotary_half_tables_and_bias",
       Projection{.head = 64, .batch = 2, .length = 33, .table = {33, 32}, .has_bias = true},
       {rotary}},
      {"rotary_tables_by_sequence",
       Projection{.head = 128, .batch = 3, .length = 22, .table = {3, 1, 22, 128}},
       {rotary}},
      {"rotary_interleaved", Projection{.interleaved = true}, {}},
      {"rotary_of_keys_also_read_plain", Projection{.reads_plain_keys = true}, {}},
      {"rotary_of_few_rows", Projection{.length = 9}, {}},
      {"norm_between_layers",
       [](TestGraph& g) {
         layer(g, normed_sum(g, {131, 96})).set_output();
       },
       {residual}},
      {"norm_before_swiglu", gated_layer, {residual}},
      {"norm_before_rotary",
       [](TestGraph& g) {
         Projection{}.turn(g, normed_sum(g, {1, 70, 64}));
       },
       {residual, rotary}},
      {"norm_with_a_changing_scale",
       [](TestGraph& g) {
         layer(g, normed_sum(g, {131, 96}, false)).set_output();
       },
       {}},
      {"rotary_then_keys_and_values", Projection{.batch = 2, .joined = keys_first}, {rotary}},
      {"rotary_then_values_and_keys", Projection{.joined = values_first}, {rotary}},
      {"rotary_then_keys_and_values_of_one_row", Projection{.length = 1, .joined = keys_first}, {rotary}},
      {"rotary_half_tables_and_bias_of_two_rows",
       Projection{.head = 24, .batch = 2, .length = 1, .table = {2, 1, 1, 12}, .has_bias = true},
       {rotary}},
      {"norm_before_rotary_of_one_row",
       [](TestGraph& g) {
         Projection{.length = 1, .has_bias = true}.turn(g, normed_sum(g, {1, 1, 64}, false));
       },
       {normed}},
      {"norm_before_swiglu_of_two_rows",
       [](TestGraph& g) {
         const Tensor y = normed_sum(g, {2, 160});
         const Tensor gate = g.silu(layer(g, y));
         g.mul(gate, layer(g, y)).set_output();
       },
       {normed}},
      {"norm_that_is_an_output_of_one_row",
       [](TestGraph& g) {
         layer(g, normed_sum(g, {1, 96}).set_output()).set_output();
       },
       {}},
      {"norm_that_is_an_output",
       [](TestGraph& g) {
         layer(g, normed_sum(g, {131, 96}).set_output()).set_output();
       },
       {}},
  };
}

void add_fusion_cases(Corpus& corpus) {
  for (const Fusion& fusion : fusions()) corpus.add("fusion_" + fusion.name, {f16, bf16}, fusion.build);
}

}  // namespace weft::test
