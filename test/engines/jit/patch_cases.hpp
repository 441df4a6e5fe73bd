// Graphs that reach each form of the convolutions that load patches. The simulator and the GPU run the same ones.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/corpus.hpp"
#include "support/ranged.hpp"
#include "weft/engines/jit/offer.hpp"

namespace weft::test {

struct PatchCase {
  Case subject;
  std::string variant;  ///< The start of the label of its one step.
  int multiprocessors = 2;

  detail::Gpu gpu() const {
    return {.architecture = 90, .multiprocessors = multiprocessors, .shared_memory_per_block = 227 << 10};
  }
};

/// The generated engine, which takes one variant of these kernels wherever it can, and the others before any else. The
/// variant is the start of a label. `skipped` counts on from there.
class OnePatchVariant final : public detail::Engine {
 public:
  OnePatchVariant(detail::jit::Target target, std::string variant, std::size_t skipped = 0)
      : target_(std::move(target)), variant_(std::move(variant)), skipped_(skipped) {}

  std::string_view name() const override { return "one variant"; }
  bool takes_chains() const override { return true; }

  detail::Offer offer(const detail::Step& step) const override {
    detail::jit::Variants variants(step, target_);
    std::vector<detail::jit::PatchVariant> all = detail::jit::patch_variants(variants.flow(), target_.gpu);
    detail::sort_by(all, [&](const detail::jit::PatchVariant& each) { return !each.label.starts_with(variant_); });
    if (all.empty()) return detail::jit::offer_for(step, target_);
    const detail::jit::PatchVariant& taken = all[skipped_ % all.size()];
    variants.add(taken.label, 1, taken.generate);
    return variants.offer();
  }

 private:
  detail::jit::Target target_;
  std::string variant_;
  std::size_t skipped_;
};

inline Tensor biased_layer(TestGraph& g, const Tensor& x, const Dims& filters, const ConvolutionOptions& options,
                           const TensorOptions& layout = nhwc) {
  const Tensor y = g.conv_fprop(x, weights(g, filters, layout), options);
  return g.relu(g.bias(y, g.input(detail::dims_on({1}, {filters[0]}, y.rank()))));
}

inline std::vector<PatchCase> patch_cases() {
  std::vector<PatchCase> cases;
  const auto add = [&](const std::string& name, const std::string& variant, std::function<void(TestGraph&)> build,
                       DataType type = f16, int multiprocessors = 2) {
    cases.push_back({{name, std::move(build), {type}}, variant, multiprocessors});
  };
  const auto plain = [](const Dims& image, const Dims& filters, const ConvolutionOptions& options) {
    return [=](TestGraph& g) {
      const Tensor y = biased_layer(g, g.input(image, nhwc), filters, options);
      g.add(y, g.input(y.dims(), nhwc)).set_output();
    };
  };
  add("3 x 3 by turns", "patches, 2 x 64 x 16, resident filters, by turns",
      plain({3, 16, 13, 10}, {16, 16, 3, 3}, {.padding = {1}}));
  add("lopsided, with filters that stream", "patches, 3 x 128 x 48",
      plain({1, 144, 9, 33}, {40, 144, 5, 1}, {.padding = {4, 0}, .post_padding = {0, 2}, .dilation = {1, 2}}), bf16,
      1);
  add("1-D in groups", "patches, 1 x 64 x 16, resident filters",
      plain({2, 32, 70}, {48, 16, 4}, {.padding = {3}, .dilation = {3}}));
  add("one tap of few channels", "patches, 1 x 64 x 48", plain({1, 24, 9, 5}, {40, 24, 1, 1}, {}));
  add("siblings in a concatenation", "patches, 2 x 64 x 64", [](TestGraph& g) {
    const Tensor x = g.input({1, 24, 9, 12}, nhwc);
    const Tensor a = biased_layer(g, x, {8, 24, 1, 1}, {});
    const Tensor b = biased_layer(g, x, {32, 24, 3, 3}, {.padding = {2}, .dilation = {2}});
    g.concat({a, b, biased_layer(g, x, {16, 24, 1, 3}, {.padding = {0, 1}})}, 1).set_output();
  });
  add("with a strided shortcut", "patches, 2 x 64 x 32, resident filters, by turns", [](TestGraph& g) {
    const Tensor skip = g.conv_fprop(g.input({1, 72, 33, 35}, nhwc), weights(g, {24, 72, 1, 1}, nhwc), {.stride = {2}});
    const Tensor y = g.conv_fprop(g.input({1, 8, 17, 18}, nhwc), weights(g, {24, 8, 2, 2}, nhwc),
                                  {.padding = {1}, .post_padding = {0}});
    g.relu(g.add(g.bias(y, g.input({1, 24, 1, 1})), skip)).set_output();
  });
  add("pooled, and kept for a skip connection", "patches, 1 x 64 x 64", [](TestGraph& g) {
    const Tensor y =
        biased_layer(g, g.input({1, 16, 9, 11}, nhwc), {64, 16, 2, 2}, {.padding = {1}, .post_padding = {0}});
    g.tanh(g.max_pool(y.set_output(), {.window = {2}, .padding = {0}, .post_padding = {1}})).set_output();
  });
  add("averaged, with an odd count of filters", "patches, 1 x 64 x 16", [](TestGraph& g) {
    g.avg_pool(biased_layer(g, g.input({2, 16, 9, 8}, nhwc), {13, 16, 1, 1}, {}), {.window = {2, 4}}).set_output();
  });

  const auto separable = [](const Dims& image, const Dims& taps, const ConvolutionOptions& options) {
    return [=](TestGraph& g) {
      const Tensor wide = biased_layer(g, g.input(image, nhwc), {image[1], 1, taps[0], taps[1]}, options);
      biased_layer(g, wide, {24, image[1], 1, 1}, {}).set_output();
    };
  };
  add("depthwise, then one tap", "depthwise patches, 2 x 64 x 32", separable({2, 72, 9, 10}, {3, 3}, {.padding = {1}}));
  add("strided depthwise, then one tap", "depthwise patches, 1 x 128 x 32",
      separable({1, 16, 19, 9}, {5, 2}, {.padding = {2}, .stride = {2}, .dilation = {1, 2}}), bf16);

  add("depthwise 7 x 7 in a short last band", "grouped, 6 x 8 x 24",
      plain({2, 40, 11, 9}, {40, 1, 7, 7}, {.padding = {3}}));
  add("lopsided groups of 4", "grouped, 3 x 16 x 16",
      plain({1, 16, 12, 53}, {16, 4, 3, 2},
            {.padding = {2, 0}, .post_padding = {0, 3}, .stride = {2, 3}, .dilation = {1, 2}}),
      bf16);
  add("1-D groups of 16", "grouped, 1 x 48 x 32", plain({2, 32, 83}, {32, 16, 3}, {.padding = {1}, .stride = {2}}));
  add("depthwise, with an infinity that must stay in its channel", "grouped", [](TestGraph& g) {
    const auto draw = [](Random&, std::int64_t position) {
      return position == 3 * 42 + 17 ? infinity : position % 7 - 3.0;
    };
    const Tensor x = g.input({1, 8, 6, 7}, nhwc, {.draw = draw});
    g.conv_fprop(x, g.input({8, 1, 3, 3}, {}, positive), {.padding = {1}}).set_output();
  });

  add("depthwise, and the mean of one tile", "grouped, 6 x 8", [](TestGraph& g) {
    const Tensor y = biased_layer(g, g.input({2, 24, 5, 7}, nhwc), {24, 1, 3, 3}, {.padding = {1}});
    set_outputs({y, g.sigmoid(g.global_avg_pool(y))});
  });

  const auto one_tap = [](const TensorOptions& image, const TensorOptions& result) {
    return [=](TestGraph& g) {
      const Tensor y = biased_layer(g, g.input({2, 72, 8, 17}, image), {56, 72, 1, 1}, {});
      g.add(y, g.input(y.dims(), result)).set_output().set_stride(detail::dense_strides(y.dims(), result.layout));
    };
  };
  add("one tap from planes to planes", "planes", one_tap({}, {}));
  add("one tap from planes", "planes", one_tap({}, nhwc));
  add("one tap to planes", "planes", one_tap(nhwc, {}));
  add("one tap's gradient to planes", "planes", [](TestGraph& g) {
    const Tensor image = g.conv_dgrad(g.input({2, 56, 8, 17}, nhwc), g.input({56, 72, 1, 1}));
    image.set_output().set_stride(detail::dense_strides(image.dims(), row_major));
  });

  add("ResNet's stem from planes", "stem", [](TestGraph& g) {
    const Tensor y = biased_layer(g, g.input({2, 3, 29, 34}), {16, 3, 7, 7}, {.padding = {3}, .stride = {2}}, {});
    g.max_pool(y, {.window = {3}, .stride = {2}, .padding = {1}}).set_output();
  });
  add("a stem of stride 1 with two tiles of filters", "stem",
      plain({2, 3, 11, 17}, {88, 3, 3, 3}, {.padding = {2, 1}, .dilation = {2, 1}}), bf16);
  add("audio with an infinity just past a window", "stem", [](TestGraph& g) {
    const auto draw = [](Random&, std::int64_t position) { return position == 105 ? infinity : position % 7 - 3.0; };
    const Tensor x = g.input({2, 1, 1500}, {}, {.draw = draw});
    g.conv_fprop(x, g.input({64, 1, 10}, {}, positive), {.stride = {5}}).set_output();
  });
  add(
      "a stem that normalizes its image", "stem",
      [](TestGraph& g) {
        const Tensor centred = g.sub(g.input({1, 2, 20, 21}, {f32}), g.input({1, 2, 1, 1}, {f32}));
        const Tensor y = biased_layer(g, g.cast(centred, f16), {5, 2, 3, 2}, {.padding = {1}, .stride = {3, 1}});
        g.avg_pool(y, {.window = {2, 3}, .stride = {1, 2}, .padding = {1}}).set_output();
      },
      f16, 1);
  return cases;
}

/// A layer of any form that these kernels take. With `is_ranged` it has the ranges "batch", "height" and "width".
inline void random_patch_layer(TestGraph& g, std::uint64_t seed, bool is_ranged) {
  Random random(seed);
  const auto pair = [&](std::int64_t least, std::int64_t most) {
    const std::int64_t first = random.between(least, most);
    return Dims{first, random.between(least, most)};
  };
  const std::int64_t samples = random.between(1, 3);
  const Dims sides = pair(13, 29);
  const Shape sizes = is_ranged ? Shape{g.range("batch", 0, 3), g.range("height", 13, 29), g.range("width", 13, 29)}
                                : Shape{samples, sides[0], sides[1]};
  const auto image = [&](std::int64_t channels) { return g.input({sizes[0], channels, sizes[1], sizes[2]}, nhwc); };
  const auto centred = [&](const Tensor& x, std::int64_t filters, std::int64_t group) {
    const Dims half = pair(0, 2);
    return biased_layer(g, x, {filters, group, 2 * half[0] + 1, 2 * half[1] + 1}, {.padding = half});
  };
  const auto lopsided = [&](const Tensor& x, std::int64_t filters, std::int64_t group, std::int64_t longest_stride) {
    const Dims taps = pair(1, group == 1 ? 6 : 3);
    const ConvolutionOptions options = {pair(0, 3), pair(0, 3), pair(1, longest_stride), pair(1, 2)};
    return biased_layer(g, x, {filters, group, taps[0], taps[1]}, options, random.chance(0.8) ? nhwc : TensorOptions{});
  };
  const std::int64_t channels = 8 * random.between(1, 12);
  const std::int64_t filters = random.between(2, 80);
  switch (random.below(7)) {
    case 0:
      lopsided(image(channels), filters, channels, 1).set_output();
      break;
    case 1:
      g.max_pool(lopsided(image(channels), filters, channels, 1), {.window = {2}, .padding = {0}, .post_padding = {1}})
          .set_output();
      break;
    case 2: {
      const Tensor x = image(channels);
      const Tensor first = centred(x, 16, channels);
      set_outputs({first, centred(x, filters, channels)});
      break;
    }
    case 3: {
      const Tensor skip = g.conv_fprop(image(24), weights(g, {filters, 24, 1, 1}, nhwc));
      const Tensor x = image(channels);
      g.add(g.conv_fprop(x, weights(g, {filters, channels, 3, 3}, nhwc), {.padding = {1}}), skip).set_output();
      break;
    }
    case 4:
      biased_layer(g, lopsided(image(channels), channels, 1, 2), {filters, channels, 1, 1}, {}).set_output();
      break;
    default: {
      const std::int64_t group = random.pick({1, 1, 1, 2, 4, 8, 16, 24, 32});
      const std::int64_t all = std::max<std::int64_t>(group, 8) * random.between(2, 7);
      const Tensor y = lopsided(image(all), all, group, 3).set_output();
      if (random.chance(0.4)) g.global_avg_pool(y).set_output();
    }
  }
}

inline RangedCase ranged_patch_layer(std::uint64_t seed) {
  const auto build = [seed](TestGraph& g) { random_patch_layer(g, seed, true); };
  return {{detail::text("ranged layer ", seed), build, {seed % 2 == 0 ? f16 : bf16}},
          {{{"batch", 3}, {"height", 27}, {"width", 18}},
           {{"batch", 1}, {"height", 13}, {"width", 29}},
           {{"batch", 0}, {"height", 16}, {"width", 16}}}};
}

}  // namespace weft::test
