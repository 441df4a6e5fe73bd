// Convolutions that reach each form of the tensor-core kernel. The simulator and the GPU run the same ones.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "engines/jit/gemm_cases.hpp"
#include "support/corpus.hpp"
#include "support/ranged.hpp"

namespace weft::test {

/// Each name starts with the loader of the image.
inline std::vector<GemmCase> convolution_cases() {
  using detail::jit::GemmShape;
  std::vector<GemmCase> cases;
  const auto add = [&](const std::string& name, const Dims& image, const Dims& filters,
                       const ConvolutionOptions& options, const GemmShape& shape, DataType type = f16,
                       int architecture = 90) {
    const auto build = [=](TestGraph& g) {
      const Tensor x = g.input(image, nhwc);
      const Tensor y = g.conv_fprop(x, weights(g, filters, nhwc), options);
      const Tensor biased = g.bias(y, g.input(detail::dims_on({1}, {filters[0]}, y.rank())));
      g.relu(g.add(biased, g.input(y.dims(), nhwc))).set_output();
    };
    cases.push_back({{name, build, {type}}, shape, architecture});
  };
  const ConvolutionOptions lopsided = {.padding = {2, 0}, .post_padding = {0, 3}, .stride = {2, 3}, .dilation = {1, 2}};
  const ConvolutionOptions solid = {.padding = {0, 1, 2}, .stride = {1, 2, 1}, .dilation = {2, 1, 1}};
  constexpr GemmShape small = {64, 64, 1};
  constexpr GemmShape narrow = {.height = 128, .width = 64, .consumers = 1, .residents = 2, .lag = 0};

  add("Im2colLoader, 3 x 3 in a cluster", {3, 64, 7, 7}, {40, 64, 3, 3}, {.padding = {1}},
      {.height = 64, .width = 48, .consumers = 1, .cluster_m = 2});
  add("Im2colLoader, lopsided with k in parts", {5, 128, 8, 9}, {24, 128, 3, 2}, lopsided,
      {.height = 64, .width = 64, .consumers = 1, .splits = 4}, bf16);
  add("Im2colLoader, one strided tap in ping-pong", {2, 64, 23, 24}, {72, 64, 1, 1}, {.stride = {2}},
      {128, 64, 2, true});
  add("Im2colLoader, one row with wide padding", {1, 64, 1, 5}, {8, 64, 1, 2}, {.padding = {1, 3}}, {256, 32, 2});
  add("Im2colLoader, 1-D in groups", {3, 128, 50}, {48, 64, 3}, {.padding = {3}, .stride = {2}, .dilation = {4}},
      small);
  add("Im2colLoader, 3-D", {2, 64, 4, 5, 4}, {16, 64, 2, 2, 3}, solid, small);
  add("WindowLoader, a stem", {2, 8, 19, 18}, {64, 8, 7, 7}, {.padding = {3}, .stride = {2}}, narrow);
  add("WindowLoader, lopsided", {5, 72, 8, 9}, {136, 72, 3, 2}, lopsided, {128, 256, 2}, bf16);
  add("WindowLoader, a stride past TMA's", {2, 64, 400}, {3, 64, 2}, {.stride = {9}}, small);
  add("WindowLoader, groups", {1, 72, 9, 9}, {48, 24, 3, 3}, {.padding = {1}}, small);
  add("WindowLoader, 3-D in groups before Hopper", {2, 16, 4, 5, 6}, {12, 8, 2, 2, 3}, solid, narrow, f16, 80);
  add("TmaLoader, one tap", {2, 72, 9, 8}, {136, 72, 1, 1}, {},
      {.height = 128, .width = 80, .consumers = 2, .cluster_n = 2});
  add("AsyncLoader, one tap before Hopper", {2, 72, 9, 8}, {40, 72, 1, 1}, {}, small, bf16, 80);
  constexpr GemmShape few_pixels = {
      .height = 64, .width = 32, .consumers = 1, .residents = 2, .splits = 8, .interleaves = true};
  add("Im2colLoader, few pixels with k in 8 parts", {1, 128, 6, 7}, {64, 128, 2, 2}, {.padding = {1}}, few_pixels);
  add("Im2colLoader, groups of 48 channels", {2, 96, 40}, {96, 48, 5}, {.padding = {2}}, {64, 48, 1}, bf16);
  add("Im2colLoader, four groups to a line", {2, 128, 7, 8}, {128, 16, 3, 2}, {.padding = {1}},
      {.height = 64, .width = 64, .consumers = 1, .splits = 2});
  add("Im2colLoader, two groups to a line", {2, 64, 90}, {128, 32, 3}, {.stride = {2}}, {128, 128, 1}, bf16);
  add("TmaLoader, short lines", {2, 24, 9, 8}, {40, 24, 1, 1}, {}, {128, 48, 2});
  add("Im2colLoader, a short second slab", {3, 32, 9, 8}, {64, 32, 2, 1}, {}, {104, 64, 2});
  add("TmaLoader, interleaved in a cluster", {3, 40, 9, 8}, {96, 40, 1, 1}, {},
      {.height = 128, .width = 64, .consumers = 1, .cluster_m = 2, .interleaves = true});

  const auto transposed = [&](const std::string& name, const Dims& loss, const Dims& filters,
                              const ConvolutionOptions& options, const GemmShape& shape, const Dims& image = {},
                              int architecture = 90) {
    const auto build = [=](TestGraph& g) {
      const Tensor dy = g.input(loss, nhwc);
      const Tensor dx = g.conv_dgrad(dy, weights(g, filters, nhwc), options);
      if (!image.empty()) dx.set_dim(image);
      g.add(dx, g.input(dx.dims(), nhwc)).set_output();
    };
    cases.push_back({{name, build, {f16}}, shape, architecture});
  };
  transposed("Im2colLoader, transposed at stride 1", {2, 64, 5, 6}, {64, 72, 3, 2},
             {.padding = {1, 0}, .dilation = {1, 2}}, {.height = 64, .width = 64, .consumers = 1, .splits = 2});
  transposed("Im2colLoader, transposed and lopsided", {3, 32, 5, 4}, {32, 40, 3, 4}, lopsided,
             {.height = 64, .width = 64, .consumers = 1, .cluster_m = 2}, {3, 40, 10, 15});
  transposed("Im2colLoader, transposed with empty phases", {2, 64, 6, 7}, {64, 64, 1, 1},
             {.padding = {3}, .stride = {2}}, {64, 64, 2, true});
  transposed("Im2colLoader, transposed 1-D in groups", {2, 32, 19}, {32, 24, 5},
             {.padding = {3}, .stride = {4}, .dilation = {2}, .groups = 2}, small);
  transposed("WindowLoader, transposed 3-D in groups before Hopper", {1, 16, 2, 3, 4}, {16, 8, 2, 3, 3},
             {.padding = {0, 1, 2}, .stride = {1, 2, 3}, .dilation = {2, 1, 1}, .groups = 2}, small, {}, 80);
  transposed("TmaLoader, transposed with one tap", {2, 40, 5, 6}, {40, 72, 1, 1}, {}, small);

  // The residual and the result have 8 bits too.
  const auto quantized = [&](const std::string& name, DataType type, const Dims& image, const Dims& filters,
                             const ConvolutionOptions& options, const GemmShape& shape) {
    const auto build = [=](TestGraph& g) {
      const auto codes = [&](const Dims& dims) {
        return g.input(dims, {type, channels_last}, {.low = -100, .high = 100});
      };
      const double gain = 0.02 / std::sqrt(detail::element_count(filters) / filters[0]);
      const Tensor x = g.dequantize(codes(image), 0.03);
      const Tensor scales = g.input({filters[0]}, {f32}, {.low = gain / 2, .high = gain});
      const Tensor y = g.conv_fprop(x, g.dequantize(codes(filters), scales, {.axis = 0}), options);
      const Tensor skip = g.dequantize(codes(y.dims()), 0.01);
      const Tensor sum = g.add(g.bias(y, g.input({1, filters[0], 1, 1})), skip);
      g.quantize(g.relu(sum), 0.03, type).set_output();
    };
    cases.push_back({{name, build, {f16}}, shape});
  };
  quantized("Im2colLoader, INT8 in half a line", i8, {2, 64, 7, 6}, {128, 64, 3, 3}, {.padding = {1}},
            {.height = 128, .width = 128, .consumers = 2, .ping_pong = true, .interleaves = true});
  quantized("Im2colLoader, FP8 with k in parts", f8_e4m3, {2, 128, 7, 6}, {32, 128, 2, 2}, {.stride = {2}},
            {.height = 64, .width = 32, .consumers = 1, .splits = 2, .interleaves = true});
  quantized("WindowLoader, INT8 in groups", i8, {2, 32, 7, 6}, {48, 16, 3, 3}, {.padding = {1}}, small);
  return cases;
}

/// Images with no zero point, with a number and with a tensor. All values are multiples of powers of two.
inline Case zero_point_convolutions() {
  const auto build = [](TestGraph& g) {
    const auto layer = [&](const Tensor& x, std::int64_t taps, const ConvolutionOptions& options) {
      const Tensor codes = g.input({32, x.dim(1), taps, taps}, {i8, channels_last});
      const Tensor scales = g.input({32}, {f32}, {.low = 0x1p-8, .high = 0x1p-7, .step = 0x1p-8});
      return g.conv_fprop(x, g.dequantize(codes, scales, {.axis = 0}), options);
    };
    const Tensor bytes = g.input({2, 32, 6, 5}, {u8, channels_last}, {.low = 0, .high = 255});
    const Tensor shifted = g.dequantize(bytes, 0.25, {.zero_point = 131});
    const Tensor given = g.dequantize(bytes, 0.25, {.zero_point = g.input({1}, {u8}, {.low = 100, .high = 150})});
    for (const Tensor& y : {layer(g.dequantize(bytes, 0.25), 3, {.padding = {1}, .stride = {2}}),
                            g.add(layer(shifted, 3, {.padding = {1}}), shifted), layer(given, 1, {})}) {
      g.quantize(y, 0.5, u8, {.zero_point = 127}).set_output();
    }
  };
  return {"zero points", build, {f16}};
}

inline RangedCase ranged_transposed_and_byte_convolutions() {
  const auto build = [](TestGraph& g) {
    const Shape shape = {g.range("batch", 1, 3), 32, g.range("height", 2, 9), g.range("width", 2, 9)};
    const Tensor loss = g.input(shape, nhwc);
    const ConvolutionOptions options = {.padding = {1, 0}, .stride = {2, 1}};
    g.conv_dgrad(loss, weights(g, {32, 8, 4, 2}, nhwc), options).set_output();
    const Tensor codes = g.input(shape, {i8, channels_last});
    g.conv_fprop(codes, g.input({32, 32, 2, 2}, {i8, channels_last}), {.padding = {1}}).set_output();
  };
  return {{"ranged", build, {f16}},
          {{{"batch", 3}, {"height", 9}, {"width", 4}}, {{"batch", 1}, {"height", 2}, {"width", 7}}}};
}

}  // namespace weft::test
