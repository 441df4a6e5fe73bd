// Convolutions beside upsamplings and poolings.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/case.hpp"

namespace weft::test {

struct Resampled {
  std::string name;
  std::int64_t width;  ///< Of the image that the convolution reads in the end.
  std::function<void(TestGraph&)> build;
};

inline std::vector<Resampled> resampled_graphs() {
  const auto upsampled = [](const Dims& sizes, const ResizeOptions& resize, const Dims& taps,
                            const ConvolutionOptions& options) {
    return [=](TestGraph& g) {
      const Tensor x = g.resize(g.input({1, 32, 2, 3}, {.layout = channels_last}), sizes, resize);
      const Tensor w = g.input({32, 32, taps[0], taps[1]}, {}, {.low = -0.1, .high = 0.1, .is_constant = true});
      g.conv_fprop(x, w, options).set_output();
    };
  };
  const auto pooled = [](bool averages, std::int64_t padding) {
    return [=](TestGraph& g) {
      const Tensor x = g.input({2, 8, 6, 7}, {.layout = channels_last});
      const Tensor y = g.conv_fprop(x, g.input({16, 8, 1, 1}), {.padding = {padding}});
      (averages ? g.avg_pool(y, {.window = {2}}) : g.max_pool(y, {.window = {2}})).set_output();
    };
  };
  const ResizeOptions centred{.coordinates = ResizeCoordinates::half_pixel};
  const ResizeOptions cornered{.coordinates = ResizeCoordinates::align_corners};
  return {
      {"convolution_of_a_doubled_image", 3, upsampled({4, 6}, {}, {3, 3}, {.padding = {1}})},
      {"uneven_convolution_of_a_repeated_image", 3,
       upsampled({6, 6}, centred, {3, 2}, {.padding = {2, 0}, .post_padding = {0, 1}})},
      {"convolution_of_a_stretched_image", 7, upsampled({4, 7}, {}, {3, 3}, {.padding = {1}})},
      {"convolution_of_an_image_resized_by_its_corners", 6, upsampled({4, 6}, cornered, {3, 3}, {.padding = {1}})},
      {"convolution_of_a_widened_doubled_image", 6,
       [](TestGraph& g) {
         const Tensor x = g.resize(g.input({1, 32, 2, 3}, {.layout = channels_last}), {4, 6});
         g.conv_fprop(x, g.input({32, 32, 3, 3}, {f32}, {.is_constant = true}), {.padding = {1}}).set_output();
       }},
      {"average_of_a_one_tap_convolution", 3, pooled(true, 0)},
      {"average_of_a_padded_convolution", 7, pooled(true, 1)},
      {"maximum_of_a_one_tap_convolution", 7, pooled(false, 0)},
  };
}

}  // namespace weft::test
