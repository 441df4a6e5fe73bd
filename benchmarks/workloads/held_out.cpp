// The graphs of held_out_workloads.py. Never tune on them.
#include <string>

#include "layers.hpp"

namespace workloads {
namespace {

/// The batch norm at `index` in the list `norms`, which has four tensors for each.
Tensor listed_norm(Model& g, const Tensor& x, int index) {
  const auto name = [index](int offset) { return "norms." + std::to_string(4 * index + offset); };
  return batch_norm(g, x, {name(0), name(1), name(2), name(3)});
}

/// The layer at `index` in the list `linears`, which has a weight and a bias for each.
Tensor listed_linear(Model& g, const Tensor& x, int index) {
  return g.linear(x, g.input("linears", 2 * index), g.input("linears", 2 * index + 1));
}

Tensor relu6(Model& g, const Tensor& x) { return g.min(g.relu(x), 6); }

void mobilenet_block(Model& g) {
  const Tensor x = g.input("x");
  Tensor y = g.cut(relu6(g, listed_norm(g, conv(g, x, "w_expand"), 0)));
  y = g.cut(relu6(g, listed_norm(g, conv(g, y, "w_depthwise"), 1)));
  g.output(g.add(x, listed_norm(g, conv(g, y, "w_project"), 2)));
}

void unet_block(Model& g) {
  Tensor y = g.conv_dgrad(g.input("x"), g.input("w_up"), {.stride = {2, 2}});
  y = g.cut(g.bias(y, g.input("bias_up"), {.axis = 1}));
  y = g.concat({g.input("skip"), y}, 1);
  y = g.cut(g.relu(listed_norm(g, conv(g, y, "w1"), 0)));
  g.output(g.relu(listed_norm(g, conv(g, y, "w2"), 1)));
}

void bert_layer(Model& g) {
  enum Linear { query, key, value, out, up, down };
  constexpr double epsilon = 1e-12;
  Tensor x = g.input("x");
  const Tensor q = g.cut(listed_linear(g, x, query));
  const Tensor k = g.cut(listed_linear(g, x, key));
  const Tensor v = g.cut(listed_linear(g, x, value));
  Tensor y = g.cut(attend(g, {q, k, v}));
  y = g.cut(g.add(x, listed_linear(g, y, out)));
  x = g.cut(layer_norm(g, y, "g1", "b1", -1, epsilon));

  y = g.cut(g.gelu(listed_linear(g, x, up)));
  y = g.cut(g.add(x, listed_linear(g, y, down)));
  g.output(layer_norm(g, y, "g2", "b2", -1, epsilon));
}

void convnext_block(Model& g) {
  const Tensor x = g.input("x");
  Tensor y = g.cut(g.bias(conv(g, x, "w"), g.input("bias"), {.axis = 1}));
  y = g.cut(layer_norm(g, g.transpose(y, {0, 2, 3, 1}), "gamma", "beta", -1, 1e-6));
  y = g.cut(g.gelu(listed_linear(g, y, 0)));
  y = g.mul(listed_linear(g, y, 1), g.input("gain"));
  g.output(g.add(x, g.transpose(y, {0, 3, 1, 2})));
}

void vit_embed_attention(Model& g) {
  Tensor y = g.conv_fprop(g.input("x"), g.input("w"), {.stride = {16, 16}});
  y = g.cut(g.bias(y, g.input("bias"), {.axis = 1}));
  const Tensor patches = g.transpose(g.flatten(y, 2), {0, 2, 1});
  const Tensor x = g.cut(g.add(g.concat({g.input("token"), patches}, 1), g.input("places")));

  y = g.cut(layer_norm(g, x, "gamma", "beta", -1, 1e-6));
  y = g.cut(listed_linear(g, y, 0));
  y = g.cut(attend(g, thirds(g, y)));
  g.output(g.add(x, listed_linear(g, y, 1)));
}

void gpt2_head(Model& g) {
  const Tensor y = g.cut(layer_norm(g, g.input("x"), "gamma", "beta"));
  const Tensor logits = g.cut(g.linear(y, g.input("w")));
  g.output(g.softmax(logits));
}

}  // namespace

Definitions held_out_workloads() {
  return {{"mobilenet_block", mobilenet_block},
          {"unet_block", unet_block},
          {"bert_layer_bf16", bert_layer},
          {"convnext_block_nchw", convnext_block},
          {"vit_embed_attention", vit_embed_attention},
          {"gpt2_head", gpt2_head}};
}

}  // namespace workloads
