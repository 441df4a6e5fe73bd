// ResNet-50, with the names that timm gives its weights and settings.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "config.hpp"
#include "model.hpp"

namespace models {

class ResNet50 {
 public:
  explicit ResNet50(const Config& config)
      : classes_(config.size("num_classes")), stem_(config.size("num_features", 2048) / 32) {
    config.allow_only("architecture", {"resnet50"});
    config.allow_only("global_pool", {"avg"});
    config.refuse({"model_args"});
  }

  /// From `image` [batch, 3, height, width] to [batch, classes].
  Tensor logits(Model& g, const Tensor& image) const {
    g.ignore(".num_batches_tracked");

    Tensor x = g.relu(norm(g, conv(g, image, "conv1", stem_, 7, 2), "bn1"));
    x = g.max_pool(x, {.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1}});
    constexpr std::array blocks = {3, 4, 6, 3};
    for (int stage = 0; stage < 4; ++stage) {
      for (int block = 0; block < blocks[stage]; ++block) {
        const std::string name = "layer" + std::to_string(stage + 1) + '.' + std::to_string(block) + '.';
        x = bottleneck(g, x, name, stem_ << stage, stage > 0 && block == 0 ? 2 : 1);
      }
    }
    x = g.flatten(g.global_avg_pool(x));
    const Tensor weight = g.weight("fc.weight", {classes_, x.dim(1)});
    return g.linear(x, weight, g.weight("fc.bias", {classes_}), {.name = "fc"});
  }

 private:
  static Tensor bottleneck(Model& g, const Tensor& x, const std::string& name, std::int64_t width,
                           std::int64_t stride) {
    Tensor y = g.relu(norm(g, conv(g, x, name + "conv1", width, 1, 1), name + "bn1"));
    y = g.relu(norm(g, conv(g, y, name + "conv2", width, 3, stride), name + "bn2"));
    Tensor shortcut = x;
    if (x.dim(1) != 4 * width) {
      shortcut = norm(g, conv(g, x, name + "downsample.0", 4 * width, 1, stride), name + "downsample.1");
    }
    return g.relu(g.add(norm(g, conv(g, y, name + "conv3", 4 * width, 1, 1), name + "bn3"), shortcut));
  }

  static Tensor conv(Model& g, const Tensor& x, const std::string& name, std::int64_t filters, std::int64_t taps,
                     std::int64_t stride) {
    const Tensor weight = g.weight(name + ".weight", {filters, x.dim(1), taps, taps});
    return g.conv_fprop(x, weight, {.padding = {taps / 2}, .stride = {stride}, .name = name});
  }

  /// With constant weights, the plan folds all of this into the convolution before it.
  static Tensor norm(Model& g, const Tensor& x, const std::string& name) {
    const auto channels = [&](const char* part) { return g.weight(name + part, {x.dim(1)}, weft::f32); };
    const Tensor scale = channels(".weight");
    const Tensor bias = channels(".bias");
    const Tensor mean = channels(".running_mean");
    const Tensor inv_variance = g.rsqrt(g.add(channels(".running_var"), 1e-5));
    return g.batchnorm_inference(x, scale, bias, mean, inv_variance, {.name = name});
  }

  std::int64_t classes_;
  std::int64_t stem_;  // the first layer's channels
};

}  // namespace models
