// The convolutional blocks of torch_workloads.py.
#include <string>
#include <vector>

#include "layers.hpp"

namespace workloads {
namespace {

void conv_bn_relu_pool(Model& g) {
  Tensor y = g.bias(conv(g, g.input("x"), "w"), g.input("bias"), {.axis = 1});
  y = g.cut(g.relu(batch_norm(g, y, {"mean", "var", "gamma", "beta"})));
  g.output(g.max_pool(y, {.window = {2, 2}}));
}

void conv_relu_twice(Model& g) {
  const Tensor y = g.cut(g.relu(conv(g, g.input("x"), "w1")));
  g.output(g.relu(conv(g, y, "w2")));
}

void residual(Model& g) {
  const Tensor x = g.input("x");
  const Tensor y = g.cut(g.relu(conv(g, x, "w1")));
  const Tensor shortcut = g.cut(conv(g, x, "shortcut"));
  g.output(g.relu(g.add(conv(g, y, "w2"), shortcut)));
}

void inception(Model& g) {
  const Tensor x = g.input("x");
  std::vector<Tensor> branches;
  for (const char* filter : {"filters.0", "filters.1", "filters.2"})
    branches.push_back(g.cut(g.relu(conv(g, x, filter))));
  g.output(g.concat(branches, 1));
}

void resnet_block_layernorm(Model& g) {
  constexpr int channels = 1;
  const Tensor x = g.input("x");
  Tensor y = g.cut(conv(g, x, "w1", 2));
  y = g.cut(g.relu(layer_norm(g, y, "g1", "b1", channels)));
  y = g.cut(conv(g, y, "w2"));
  const Tensor shortcut = g.cut(conv(g, x, "shortcut", 2));
  g.output(g.relu(g.add(layer_norm(g, y, "g2", "b2", channels), shortcut)));
}

}  // namespace

Definitions convolution_workloads() {
  return {{"conv_bn_relu_pool", conv_bn_relu_pool},
          {"conv_relu_twice", conv_relu_twice},
          {"residual", residual},
          {"inception", inception},
          {"resnet_block_layernorm", resnet_block_layernorm}};
}

}  // namespace workloads
