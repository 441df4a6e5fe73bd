// Graphs whose views and concatenations stand between work that can share a step.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "support/case.hpp"

namespace weft::test {

struct Rearranged {
  std::string name;
  std::size_t steps;  ///< With an engine that fuses whatever it is offered.
  void (*build)(TestGraph&);
};

/// [2, 4, 6, 8] as windows of 2 x 3 pixels.
inline Tensor windows_of(Graph& g, const Tensor& image) {
  return g.reshape(g.transpose(g.reshape(image, {2, 2, 2, 2, 3, 8}), {0, 1, 3, 2, 4, 5}), {8, 6, 8});
}

inline Tensor image_of(Graph& g, const Tensor& windows) {
  return g.reshape(g.transpose(g.reshape(windows, {2, 2, 2, 2, 3, 8}), {0, 1, 3, 2, 4, 5}), {2, 4, 6, 8});
}

inline void finish_with_a_layer(TestGraph& g, const Tensor& x) { g.matmul(x, g.input({x.dim(-1), 8})).set_output(); }

inline Tensor normed(TestGraph& g, const Tensor& x) {
  const Tensor scale = g.input({x.dim(-1)});
  return g.layernorm(x, scale, g.input({x.dim(-1)}), {.axes = {-1}}).y;
}

inline std::vector<Rearranged> rearranged_graphs() {
  return {
      {"residual_behind_a_transpose", 1,
       [](TestGraph& g) {
         const Tensor x = g.input({2, 8, 3, 5}, {.layout = channels_last});
         const Tensor y = g.transpose(g.matmul(g.transpose(x, {0, 2, 3, 1}), g.input({8, 8})), {0, 3, 1, 2});
         g.add(g.mul(y, g.input({8, 1, 1})), x).set_output().set_stride({120, 1, 40, 8});
       }},
      {"residual_in_another_layout", 2,
       [](TestGraph& g) {
         const Tensor rows = g.input({2, 3, 5, 8});
         const Tensor y = g.transpose(g.matmul(rows, g.input({8, 8})), {0, 3, 1, 2});
         g.add(y, g.input({2, 8, 3, 5})).set_output();
       }},
      {"activation_behind_a_reshape", 1,
       [](TestGraph& g) {
         const Tensor rows = g.input({6, 8});
         const Tensor y = g.reshape(g.matmul(rows, g.input({8, 8})), {2, 3, 8});
         g.add(g.mul(y, g.tanh(y)), g.input({2, 3, 8})).set_output();
       }},
      {"term_for_each_sample_behind_a_reshape", 2,
       [](TestGraph& g) {
         const Tensor rows = g.input({6, 8});
         const Tensor y = g.reshape(g.matmul(rows, g.input({8, 8})), {2, 3, 8});
         g.add(y, g.input({2, 1, 8})).set_output();
       }},
      {"norm_before_windows", 2,
       [](TestGraph& g) {
         finish_with_a_layer(g, windows_of(g, normed(g, g.input({2, 4, 6, 8}))));
       }},
      {"gather_before_windows", 3,  // one of which rearranges the indices, unless they are constant
       [](TestGraph& g) {
         const Tensor pixels = g.input({2, 24, 8});
         const Tensor places = g.relu(g.input({4, 6}, {i32}, {.low = 0, .high = 23}));
         finish_with_a_layer(g, windows_of(g, g.gather(pixels, places, {.axis = 1})));
       }},
      {"residual_and_norm_behind_windows", 2,
       [](TestGraph& g) {
         const Tensor y = image_of(g, g.input({8, 6, 8}));
         finish_with_a_layer(g, normed(g, g.reshape(g.add(g.input({2, 4, 6, 8}), y), {2, 24, 8})));
       }},
      {"norm_over_merged_patches", 2,
       [](TestGraph& g) {
         const Tensor patches = g.transpose(g.reshape(g.input({2, 4, 6, 8}), {2, 2, 2, 3, 2, 8}), {0, 1, 3, 4, 2, 5});
         finish_with_a_layer(g, normed(g, g.reshape(patches, {2, 2, 3, 32})));
       }},
      {"growing_concatenations", 4,
       [](TestGraph& g) {
         std::vector<Tensor> parts = {g.tanh(g.input({4, 8}))};
         while (parts.size() < 4) parts.push_back(g.matmul(g.concat(parts, 1), g.input({8 * std::ssize(parts), 8})));
         g.concat(parts, 1).set_output();
       }},
      {"concatenations_that_grow_at_the_front", 4,
       [](TestGraph& g) {
         std::vector<Tensor> parts = {g.tanh(g.input({4, 8}))};
         while (parts.size() < 4)
           parts.insert(parts.begin(), g.matmul(g.concat(parts, 1), g.input({8 * std::ssize(parts), 8})));
         g.concat(parts, 1).set_output();
       }},
      {"group_norm_behind_a_transpose", 4,
       [](TestGraph& g) {
         const Tensor rows = g.input({2, 20, 18, 8});
         const Tensor y = g.transpose(g.matmul(rows, g.input({8, 8})), {0, 3, 1, 2});
         const Tensor scale = g.input({8});
         g.silu(g.groupnorm(y, scale, scale, {.groups = 2}).y).set_output();
       }},
      {"cast_behind_a_concatenation", 1,
       [](TestGraph& g) {
         const Tensor x = g.input({4, 8});
         const Tensor wide = g.concat({g.exp(x).set_data_type(f32), g.tanh(x).set_data_type(f32)}, 1);
         g.identity(wide).set_data_type(f16).set_output();
       }},
  };
}

}  // namespace weft::test
