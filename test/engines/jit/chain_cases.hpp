// Graphs that reach each form of the kernel for chains of layers. The simulator and the GPU run the same ones.
#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/corpus.hpp"
#include "support/ranged.hpp"
#include "weft/engines/jit/families/chain.hpp"

namespace weft::test {

/// Each is one step.
struct ChainCase {
  Case subject;
  detail::jit::ChainShape shape;

  /// It has one multiprocessor for each block of a cluster, so a block takes several tiles.
  detail::Gpu gpu() const {
    return {.architecture = 90, .multiprocessors = shape.cluster * shape.splits, .shared_memory_per_block = 227 << 10};
  }
};

/// Takes only chains, in one shape.
class OneChainShape final : public detail::Engine {
 public:
  OneChainShape(detail::jit::Target target, detail::jit::ChainShape shape)
      : target_(std::move(target)), shape_(std::move(shape)) {}

  std::string_view name() const override { return "one shape"; }
  bool takes_chains() const override { return true; }

  detail::Offer offer(const detail::Step& step) const override {
    namespace jit = detail::jit;
    if (!detail::is_chain(step)) return detail::decline("it is no chain");
    jit::Variants variants(step, std::make_shared<const jit::Dataflow>(detail::expanded(step)), target_);
    const auto form = jit::ChainReader(variants.flow()).read();
    const auto shape = form ? jit::fitted(shape_, *form, target_.gpu) : std::nullopt;
    if (!shape) return detail::decline("the shape does not suit it");
    variants.add(shape->label(), 1, [=, gpu = target_.gpu](const jit::Dataflow& flow) {
      return jit::ChainWriter(flow, *form, *shape).write(gpu);
    });
    return variants.offer();
  }

 private:
  detail::jit::Target target_;
  detail::jit::ChainShape shape_;
};

namespace chains {

inline Tensor per_channel(TestGraph& g, const Tensor& x) { return g.input(detail::dims_on({1}, {x.dim(1)}, x.rank())); }

/// With a bias, and padding that keeps the size at stride 1.
inline Tensor conv(TestGraph& g, const Tensor& x, std::int64_t filters, std::int64_t taps = 1,
                   std::int64_t stride = 1) {
  const Tensor w = weights(g, {filters, x.dim(1), taps, taps}, nhwc);
  const Tensor y = g.conv_fprop(x, w, {.padding = {taps / 2}, .stride = {stride}});
  return g.add(y, per_channel(g, y));
}

inline Tensor dense(TestGraph& g, const Tensor& x, std::int64_t columns) {
  const Tensor w = weights(g, {columns, x.dim(-1)});
  return g.linear(x, w, g.input({columns}));
}

inline Tensor norm_channels(TestGraph& g, const Tensor& x) {
  const Tensor scale = per_channel(g, x);
  return g.layernorm(x, scale, per_channel(g, x), {.axes = {1}}).y;
}

/// From the 3 x 3 convolution of a ResNet's block to the reduction of the next. `skip` has its width, or is projected.
inline void bottleneck(TestGraph& g, const Tensor& x, const Tensor& skip, std::int64_t wide, std::int64_t next,
                       std::int64_t stride = 1) {
  const Tensor expanded = conv(g, g.relu(conv(g, x, x.dim(1), 3, stride)), wide);
  const Tensor y = g.relu(g.add(expanded, skip.dim(1) == wide ? skip : conv(g, skip, wide, 1, stride)));
  y.set_output();
  if (next > 0) g.relu(conv(g, y, next)).set_output();
}

/// Layers of 8-bit integers. All values are multiples of powers of two, so every plan arrives at the same codes.
struct ByteLayers {
  static constexpr double scale = 0.125;

  TestGraph& g;
  DataType type = i8;  ///< Of what follows a ReLU.
  bool has_constants = false;

  Tensor image(const Shape& shape) const {
    return g.dequantize(
        g.input(shape, {type, channels_last}, {.low = type == u8 ? 0.0 : -128.0, .high = type == u8 ? 255.0 : 127.0}),
        scale);
  }

  Tensor conv(const Tensor& x, std::int64_t filters, std::int64_t taps = 1, std::int64_t stride = 1) const {
    const double step = std::exp2(std::floor(std::log2(0.12 / std::sqrt(x.dim(1) * taps * taps))));
    const Tensor codes = g.input({filters, x.dim(1), taps, taps}, {i8, channels_last}, {.is_constant = has_constants});
    const Tensor scales =
        g.input({filters}, {f32}, {.low = step, .high = 3 * step, .step = step, .is_constant = has_constants});
    const Tensor y =
        g.conv_fprop(x, g.dequantize(codes, scales, {.axis = 0}), {.padding = {taps / 2}, .stride = {stride}});
    return g.add(y,
                 g.input({1, filters, 1, 1}, {}, {.low = -4, .high = 4, .step = 0.25, .is_constant = has_constants}));
  }

  Tensor codes(const Tensor& x) const { return g.quantize(g.relu(x), scale, type); }

  /// As the other `bottleneck`. A projection is quantized too.
  void bottleneck(const Tensor& x, Tensor skip, std::int64_t wide, std::int64_t next, std::int64_t stride = 1) const {
    const Tensor narrow = g.dequantize(codes(conv(x, x.dim(1), 3, stride)), scale);
    if (skip.dim(1) != wide) skip = g.dequantize(g.quantize(conv(skip, wide, 1, stride), 2 * scale, i8), 2 * scale);
    const Tensor y = codes(g.add(conv(narrow, wide), skip)).set_output();
    codes(conv(g.dequantize(y, scale), next)).set_output();
  }
};

/// It is one step at any batch size.
inline RangedCase ranged_bottleneck(bool has_bytes, std::int64_t side) {
  const auto build = [=](TestGraph& g) {
    const auto batch = g.range("batch", 1, 5);
    const Shape narrow = {batch, 64, side, side};
    const Shape wide = {batch, 80, side, side};
    const ByteLayers layers{g};
    const Tensor x = has_bytes ? layers.image(narrow) : g.input(narrow, nhwc);
    has_bytes ? layers.bottleneck(x, layers.image(wide), 80, 16) : bottleneck(g, x, g.input(wide, nhwc), 80, 16);
  };
  return {{has_bytes ? "a ranged bottleneck in INT8" : "a ranged bottleneck", build, {f16}},
          {{{"batch", 5}}, {{"batch", 3}}}};
}

}  // namespace chains

inline std::vector<ChainCase> chain_cases() {
  using namespace chains;
  std::vector<ChainCase> cases;
  const auto add = [&](const std::string& name, const detail::jit::ChainShape& shape,
                       const std::function<void(TestGraph&)>& build, DataType type = f16) {
    cases.push_back({{name, build, {type}}, shape});
  };
  const auto image = [](TestGraph& g, std::int64_t channels, std::int64_t height = 9, std::int64_t width = 8) {
    return g.input({2, channels, height, width}, nhwc);
  };

  add("a bottleneck whose weights stay",
      {.consumers = 1, .middle = 1, .chunk = 64, .keeps_weights = true, .buffers = 2}, [=](TestGraph& g) {
        const Tensor x = image(g, 64);
        bottleneck(g, x, image(g, 136), 136, 40);
      });
  add("a strided bottleneck with a projection, in a cluster", {.consumers = 2, .middle = 1, .chunk = 64, .cluster = 2},
      [=](TestGraph& g) {
        const Tensor x = image(g, 64, 9, 11);
        bottleneck(g, x, image(g, 128, 9, 11), 192, 128, 2);
      });
  add(
      "a shortcut in the same sums", {.consumers = 3, .middle = 0, .chunk = 64},
      [=](TestGraph& g) {
        const Tensor shortcut = conv(g, image(g, 24), 72);
        g.relu(g.add(conv(g, image(g, 64), 72, 3), shortcut)).set_output();
      },
      bf16);
  add("a scaled shortcut in sums of its own", {.consumers = 1, .middle = 0, .chunk = 128}, [=](TestGraph& g) {
    const Tensor shortcut = conv(g, image(g, 16), 48);
    const Tensor scaled = g.mul(shortcut, per_channel(g, shortcut));
    g.sub(conv(g, image(g, 32), 48), scaled).set_output();
  });
  add("a bottleneck split in two", {.consumers = 2, .middle = 1, .chunk = 64, .splits = 2}, [=](TestGraph& g) {
    const Tensor x = image(g, 64);
    bottleneck(g, x, image(g, 248), 248, 32);
  });
  add("a bottleneck with a projection, split in four", {.consumers = 1, .middle = 1, .chunk = 64, .splits = 4},
      [=](TestGraph& g) {
        const Tensor x = image(g, 64, 5, 4);
        bottleneck(g, x, image(g, 16, 5, 4), 256, 16);
      });
  add("a subtracted shortcut", {.consumers = 1, .middle = 0, .chunk = 64}, [=](TestGraph& g) {
    const Tensor shortcut = conv(g, image(g, 16), 16);
    g.sub(conv(g, image(g, 8), 16), shortcut).set_output();
  });
  add("a layer norm and a shortcut", {.consumers = 2, .middle = 0, .chunk = 64}, [=](TestGraph& g) {
    const Tensor y = norm_channels(g, conv(g, image(g, 64, 5, 4), 72, 3));
    g.relu(g.add(y, conv(g, image(g, 64), 72, 1, 2))).set_output();
  });
  add("a residual that is stored, and its RMS norm", {.consumers = 1, .middle = 0, .chunk = 64}, [](TestGraph& g) {
    const Tensor y = dense(g, g.input({2, 37, 40}), 96);
    const Tensor sum = g.add(y, g.input(y.dims()));
    set_outputs({sum, g.rmsnorm(sum, g.input({96})).y});
  });
  add("a norm and an MLP", {.consumers = 1, .middle = 1, .chunk = 128}, [](TestGraph& g) {
    const Tensor x = g.input({70, 96});
    const Tensor scale = g.input({96});
    const Tensor hidden = g.gelu(dense(g, g.layernorm(x, scale, g.input({96})).y, 200));
    g.add(dense(g, hidden, 96), x).set_output();
  });
  add(
      "an MLP whose weights lie across k", {.consumers = 2, .middle = 0, .chunk = 64},
      [](TestGraph& g) {
        const Tensor x = g.input({140, 72});
        const Tensor hidden = g.relu(g.matmul(x, weights(g, {72, 136})));
        g.matmul(hidden, weights(g, {136, 24})).set_output();
      },
      bf16);
  add("a prologue that is NaN past the last channel", {.consumers = 4, .middle = 0, .chunk = 64}, [=](TestGraph& g) {
    const Tensor x = g.input({2, 96, 9, 8}, {.stride = {9216, 1, 1024, 128}}, positive);
    const Tensor scale = g.input({2, 96, 1, 1}, {}, positive);
    g.relu(conv(g, g.div(scale, x), 32)).set_output();
  });

  add("INT8 in short lines, with weights that stay", {.consumers = 1, .middle = 1, .chunk = 64, .keeps_weights = true},
      [](TestGraph& g) {
        const ByteLayers layers{g};
        const Tensor x = layers.image({1, 64, 9, 8});
        layers.bottleneck(x, layers.image({1, 144, 9, 8}), 144, 48);
      });
  add("UINT8 in long lines, with a projection, in a cluster", {.consumers = 1, .middle = 1, .chunk = 128, .cluster = 2},
      [](TestGraph& g) {
        const ByteLayers layers{g, u8};
        const Tensor x = layers.image({1, 128, 7, 9});
        layers.bottleneck(x, layers.image({1, 64, 7, 9}), 256, 32, 2);
      });
  add("INT8 with a zero point and a result of 16 bits, split in two",
      {.consumers = 1, .middle = 1, .chunk = 64, .splits = 2}, [](TestGraph& g) {
        const ByteLayers layers{g};
        const Tensor head =
            g.quantize(layers.conv(layers.image({1, 80, 5, 4}), 64), ByteLayers::scale, u8, {.zero_point = 77});
        const Tensor middle = layers.codes(layers.conv(g.dequantize(head, ByteLayers::scale), 128));
        layers.conv(g.dequantize(middle, ByteLayers::scale), 32).set_output();
      });
  return cases;
}

}  // namespace weft::test
