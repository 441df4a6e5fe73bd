// torchvision's ResNet-50. The tensors have the names of its state dict.
#include <cstdint>
#include <string>

#include "layers.hpp"

namespace workloads {
namespace {

Tensor conv_norm(Model& g, const Tensor& x, const std::string& filter, const std::string& norm,
                 std::int64_t stride = 1) {
  return batch_norm(g, conv(g, x, filter + ".weight", stride),
                    {norm + ".running_mean", norm + ".running_var", norm + ".weight", norm + ".bias"});
}

/// `block` is a prefix such as "layer2.0.".
Tensor bottleneck(Model& g, const Tensor& x, const std::string& block, std::int64_t stride) {
  Tensor y = g.cut(g.relu(conv_norm(g, x, block + "conv1", block + "bn1")));
  y = g.cut(g.relu(conv_norm(g, y, block + "conv2", block + "bn2", stride)));
  const Tensor shortcut = g.has_input(block + "downsample.0.weight")
                              ? g.cut(conv_norm(g, x, block + "downsample.0", block + "downsample.1", stride))
                              : x;
  return g.cut(g.relu(g.add(conv_norm(g, y, block + "conv3", block + "bn3"), shortcut)));
}

void resnet50(Model& g) {
  Tensor x = g.cut(g.relu(conv_norm(g, g.input("x"), "conv1", "bn1", 2)));
  x = g.cut(g.max_pool(x, {.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1}}));
  int stage = 1;
  for (const int blocks : {3, 4, 6, 3}) {
    for (int block = 0; block < blocks; ++block) {
      const std::string prefix = "layer" + std::to_string(stage) + '.' + std::to_string(block) + '.';
      x = bottleneck(g, x, prefix, stage > 1 && block == 0 ? 2 : 1);
    }
    ++stage;
  }
  x = g.cut(g.flatten(g.global_avg_pool(x)));
  g.output(g.linear(x, g.input("fc.weight"), g.input("fc.bias")));
}

}  // namespace

Definitions resnet_workloads() { return {{"resnet50_batch1", resnet50}, {"resnet50_batch32", resnet50}}; }

}  // namespace workloads
