// Grouped matmuls, routing, and the subgraphs of a mixture of experts.
#include <utility>
#include <vector>

#include "support/corpus.hpp"

namespace weft::test {

using namespace detail;

namespace {

Tensor counts_of(TestGraph& g, std::vector<double> counts, DataType type = i32) {
  const Dims dims = {std::ssize(counts)};
  return g.input(dims, {type}, {.values = std::move(counts)});
}

/// [experts, out, in], as a layer keeps them.
Tensor expert_weights(TestGraph& g, const Dims& dims, bool is_constant = false) {
  return g.input(dims, {}, weights_for(dims.back(), is_constant));
}

Tensor by_columns(TestGraph& g, const Dims& dims, bool is_constant = false) {
  return g.transpose(expert_weights(g, dims, is_constant), {0, 2, 1});
}

void add_grouped_matmuls(Corpus& corpus) {
  corpus.add("grouped_matmul/odd", {f16, bf16, f32, f64, f8_e4m3}, [](TestGraph& g) {
    g.grouped_matmul(g.input({90, 19}), g.input({4, 19, 67}), counts_of(g, {7, 0, 70, 9})).set_output();
  });
  corpus.add("grouped_matmul/aligned", {f16, bf16}, [](TestGraph& g) {
    const Tensor x = g.input({80, 72});
    const Tensor counts = counts_of(g, {0, 66, 11}, i64);
    set_outputs(
        {g.grouped_matmul(x, g.input({3, 72, 40}), counts), g.grouped_matmul(x, by_columns(g, {3, 40, 72}), counts)});
  });
  corpus.add("grouped_matmul/bad_counts", {f16, f32}, [](TestGraph& g) {
    const Tensor counts = counts_of(g, {-3, 5, -0x1p63, 0x1p32 + 1, 0x1p62, 2}, i64);
    const Tensor x = g.input({20, 16});
    set_outputs({g.grouped_matmul(x, g.input({6, 16, 8}), counts), g.grouped_matmul_wgrad(x, x, counts),
                 g.grouped_amax(x, counts)});
  });
  corpus.add("grouped_matmul/empty", {f16}, [](TestGraph& g) {
    const Tensor counts = counts_of(g, {2, 1});
    set_outputs({g.grouped_matmul(g.input({4, 0}), g.input({2, 0, 8}), counts),
                 g.grouped_matmul(g.input({0, 8}), g.input({2, 8, 8}), counts),
                 g.grouped_matmul(g.input({4, 8}), g.input({0, 8, 8}), g.input({0}, {i32})),
                 g.grouped_matmul_wgrad(g.input({0, 8}), g.input({0, 8}), counts)});
  });
  corpus.add("grouped_matmul/strided", {bf16, f32}, [](TestGraph& g) {
    const Tensor x = g.input({130, 100}, {.stride = {1, 131}, .alignment = 4});
    const Tensor counts = g.input({3}, {.data_type = i32, .stride = {2}, .alignment = 4}, {.values = {60, 1, 69}});
    const Tensor y = g.grouped_matmul(x, g.input({3, 100, 45}, {.stride = {0, 91, 2}}), counts);
    g.add(y, g.input({45})).set_stride({1, 133}).set_output();
  });
  corpus.add("grouped_matmul/mixed_types", {f16}, [](TestGraph& g) {
    const Tensor counts = counts_of(g, {3, 4});
    const Tensor x = g.input({7, 16});
    set_outputs({g.grouped_matmul(x, g.input({2, 16, 8}, {f32}), counts),
                 g.grouped_matmul(x, g.input({2, 16, 8}, {f8_e5m2}), counts).set_data_type(f32)});
  });
  corpus.add("grouped_matmul/tensor_each", {f16, f32}, [](TestGraph& g) {
    const Tensor shared = g.input({24, 32});
    const Tensor counts = counts_of(g, {5, 0, 20, 3});
    const Tensor x = g.input({30, 24});
    set_outputs({g.swiglu(g.grouped_matmul(x, {shared, g.input({24, 32}), g.input({24, 32}), shared}, counts)),
                 g.grouped_matmul(x, {shared, shared, g.input({24, 32}, {.stride = {1, 24}}), shared}, counts)});
  });
  corpus.add("grouped_matmul/many_tensors", {bf16}, [](TestGraph& g) {
    std::vector<Tensor> each(300);
    for (Tensor& weight : each) weight = g.input({8, 8});
    g.grouped_matmul(g.input({210, 8}), each, g.input({300}, {i32}, {.values = {1, 0, 1}})).set_output();
  });
  corpus.add("grouped_matmul/gathered", {f16, f32}, [](TestGraph& g) {
    const Tensor rows = g.input({8}, {i64}, {.values = {4, 5, -5, -6, 0x1p32, 0, 0, -0x1p63}});
    const Tensor counts = counts_of(g, {3, 4});
    set_outputs({g.grouped_matmul(g.gather(g.input({5, 16}), rows), g.input({2, 16, 8}), counts),
                 g.glu(g.grouped_matmul(g.gather(g.input({5, 7}), rows), g.input({2, 7, 16}), counts))});
  });
  corpus.add("grouped_matmul/gathered_before_an_update", {f16}, [](TestGraph& g) {
    const Tensor table = g.input({5, 16});
    const Tensor rows = g.gather(table, g.input({8}, {i32}, {0, 4}));
    g.accumulate(table, 1);
    g.grouped_matmul(rows, g.input({2, 16, 8}), counts_of(g, {3, 5})).set_output();
  });
  corpus.add("grouped_matmul/large", {bf16}, [](TestGraph& g) {
    const Tensor counts = counts_of(g, {700, 0, 129, 1, 2400, 64, 500});
    const Tensor x = g.input({4000, 328});
    const Tensor y = g.grouped_matmul(x, by_columns(g, {7, 1040, 328}), counts).set_output();
    g.grouped_matmul_wgrad(x, g.input(y.dims()), counts).set_output();
  });
  corpus.add("grouped_matmul_wgrad/odd", float_types, [](TestGraph& g) {
    g.grouped_matmul_wgrad(g.input({90, 19}), g.input({90, 67}), counts_of(g, {7, 0, 70, 9})).set_output();
  });
  corpus.add("grouped_matmul_wgrad/accumulated", {f16, bf16}, [](TestGraph& g) {
    const Tensor dw = g.grouped_matmul_wgrad(g.input({90, 24}), g.input({90, 72}), counts_of(g, {7, 0, 70}));
    g.accumulate(g.input(dw.dims(), {f32}), dw);
  });
}

void add_routing(Corpus& corpus) {
  for (const Dims& sizes : {Dims{16, 8, 64}, {1, 1, 1}, {0, 2, 3}, {3, 0, 2}, {100, 3, 700}, {2900, 3, 5}}) {
    corpus.add("sort_by_expert/" + label(sizes), {i32, i64}, [=](TestGraph& g) {
      const Hint with_strays = {-1, static_cast<double>(sizes[2]) + 1};
      const auto [counts, tokens, permutation, inverse] =
          g.sort_by_expert(g.input({sizes[0], sizes[1]}, {}, with_strays), sizes[2]);
      set_outputs({counts, tokens, permutation, inverse});
    });
  }
  corpus.add("sort_by_expert/strided", {i64}, [](TestGraph& g) {
    const Tensor choices = g.input({5, 2}, {.stride = {1, 6}}, {.values = {1, 0x1p32, 0, -0x1p32, 2, 1, 1}});
    g.sort_by_expert(choices, 3).inverse.set_data_type(i64).set_stride({1, 7}).set_output();
  });
  for (const std::int64_t k : {0, 3, 17}) {
    corpus.add(text("combine_experts/", k), {f16, f32}, [=](TestGraph& g) {
      const Tensor rows = g.input({11, 40});
      const Tensor inverse = g.input({5, k}, {i32}, {0, 10});
      set_outputs({g.combine_experts(rows, inverse, g.input({5, k}, {f32})), g.combine_experts(rows, inverse)});
    });
  }
}

void add_expert_layers(Corpus& corpus) {
  for (const auto& [name, activation] : {std::pair("swiglu", ExpertActivation::swiglu),
                                         {"glu", ExpertActivation::glu},
                                         {"squared_relu", ExpertActivation::squared_relu}}) {
    const MixtureOfExpertsOptions options{2, activation, activation == ExpertActivation::swiglu};
    corpus.add(text("mixture_of_experts/", name), {bf16, f32}, [=](TestGraph& g) {
      const std::int64_t rows = options.activation == ExpertActivation::squared_relu ? 24 : 48;
      const Tensor up = expert_weights(g, {5, rows, 40}, options.normalize);
      const Tensor down = expert_weights(g, {5, 40, 24}, options.normalize);
      const Tensor x = g.input({9, 40});
      const Tensor scores = g.input({9, 5}, {}, {-0.5, 0.5});
      const auto [dx, dscores, dup, ddown] =
          g.mixture_of_experts_backward(g.input({9, 40}), x, scores, up, down, options);
      set_outputs({g.mixture_of_experts(x, scores, up, down, options), dx, dscores, dup, ddown});
    });
  }
  corpus.add("mixture_of_experts/large", {f16}, [](TestGraph& g) {
    const Tensor up = expert_weights(g, {16, 512, 264});
    const Tensor down = expert_weights(g, {16, 264, 256});
    g.mixture_of_experts(g.input({700, 264}), g.input({700, 16}), up, down, {.top_k = 4}).set_output();
  });
  corpus.add("gated_activations", float_types, [](TestGraph& g) {
    const Tensor x = g.input({2, 3, 22}, {}, {-4, 4});
    const Tensor dy = g.input({2, 3, 11});
    set_outputs({g.swiglu(x), g.glu(x), g.squared_relu(x), g.swiglu_backward(dy, x), g.glu_backward(dy, x),
                 g.squared_relu_backward(g.input(x.dims()), x)});
  });
  corpus.add("hadamard_and_amax", {bf16, f32}, [](TestGraph& g) {
    const Tensor counts = counts_of(g, {4, 0, 9});
    const Tensor y = g.hadamard(g.swiglu(g.grouped_matmul(g.input({15, 16}), g.input({3, 16, 64}), counts)), 16);
    set_outputs({y, g.grouped_amax(y, counts)});
  });
}

}  // namespace

void add_expert_cases(Corpus& corpus) {
  add_grouped_matmuls(corpus);
  add_routing(corpus);
  add_expert_layers(corpus);
}

}  // namespace weft::test
