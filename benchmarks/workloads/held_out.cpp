// The graphs of held_out_workloads.py.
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

Tensor hard_sigmoid(Model& g, const Tensor& x) { return g.mul(relu6(g, g.add(x, 3)), 1.0 / 6); }
Tensor hard_swish(Model& g, const Tensor& x) { return g.mul(x, hard_sigmoid(g, x)); }

void mobilenet_v3_block(Model& g) {
  Tensor y = g.cut(hard_swish(g, listed_norm(g, conv(g, g.input("x"), "w_expand"), 0)));
  y = g.cut(hard_swish(g, listed_norm(g, conv(g, y, "w_depthwise", 2), 1)));
  Tensor gate = g.cut(g.global_avg_pool(y));
  gate = g.cut(g.relu(conv(g, gate, "w_down")));
  gate = g.cut(hard_sigmoid(g, conv(g, gate, "w_up")));
  g.output(listed_norm(g, conv(g, g.mul(y, gate), "w_project"), 2));
}

void resnext_block(Model& g) {
  const Tensor x = g.input("x");
  Tensor y = g.cut(g.relu(listed_norm(g, conv(g, x, "w_reduce"), 0)));
  y = g.cut(g.relu(listed_norm(g, conv(g, y, "w_grouped"), 1)));
  g.output(g.relu(g.add(x, listed_norm(g, conv(g, y, "w_expand"), 2))));
}

void whisper_stem(Model& g) {
  Tensor y = g.cut(g.gelu(g.bias(conv(g, g.input("x"), "w1"), g.input("bias1"), {.axis = 1})));
  y = g.cut(g.gelu(g.bias(conv(g, y, "w2", 2), g.input("bias2"), {.axis = 1})));
  g.output(layer_norm(g, g.add(g.transpose(y, {0, 2, 1}), g.input("places")), "gamma", "beta"));
}

void diffusion_cross_attention(Model& g) {
  enum Linear { query, key, value, out };
  const Tensor x = g.input("x");
  const Tensor prompt = g.input("prompt");
  Tensor y = g.cut(g.groupnorm(x, g.input("gamma"), g.input("beta"), {.groups = 32, .epsilon = 1e-6}).y);
  const Tensor q = g.cut(listed_linear(g, g.transpose(g.flatten(y, 2), {0, 2, 1}), query));
  const Tensor k = g.cut(listed_linear(g, prompt, key));
  const Tensor v = g.cut(listed_linear(g, prompt, value));
  y = listed_linear(g, g.cut(attend(g, {q, k, v})), out);
  g.output(g.add(x, g.reshape(g.transpose(y, {0, 2, 1}), x.dims())));
}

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
  return {{"mobilenet_v3_block", mobilenet_v3_block},
          {"resnext_block", resnext_block},
          {"whisper_stem", whisper_stem},
          {"diffusion_cross_attention", diffusion_cross_attention},
          {"mobilenet_block", mobilenet_block},
          {"unet_block", unet_block},
          {"bert_layer_bf16", bert_layer},
          {"convnext_block_nchw", convnext_block},
          {"vit_embed_attention", vit_embed_attention},
          {"gpt2_head", gpt2_head}};
}

}  // namespace workloads
