// An image as a timm model saw those that it was evaluated on: scaled, cropped to the centre, and normalised.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "config.hpp"
#include "image.hpp"

namespace models {

class Preprocessor {
 public:
  /// From the "pretrained_cfg" of the model's config.
  explicit Preprocessor(const Config& config)
      : mean_(config.get<Triple>("mean")),
        deviation_(config.get<Triple>("std")),
        is_cubic_(config.get<std::string>("interpolation") == "bicubic") {
    config.allow_only("interpolation", {"bicubic", "bilinear"});
    config.allow_only("crop_mode", {"center"});
    const auto [channels, height, width] = config.get<Triple>("input_size");
    if (channels != 3 || height != width || width < 1 || width > 4096) {
      config.reject("input_size", "is not 3 channels of a square of at most 4096 pixels");
    }
    const double crop = config.positive("crop_pct");
    if (crop < 0.1 || crop > 1) config.reject("crop_pct", "is not from 0.1 to 1");
    if (*std::min_element(deviation_.begin(), deviation_.end()) <= 0) config.reject("std", "is not positive");
    size_ = static_cast<std::int64_t>(width);
    scaled_size_ = static_cast<std::int64_t>(width / crop);
  }

  std::int64_t size() const { return size_; }

  /// The result is [size, size, 3].
  std::vector<float> operator()(const Image& image) const {
    const std::int64_t shorter = std::min(image.height, image.width);
    const Image narrowed = scale_rows_into_columns(image, image.width * scaled_size_ / shorter);
    const Image square = scale_rows_into_columns(narrowed, image.height * scaled_size_ / shorter);
    std::vector<float> values(square.pixels.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = (square.pixels[i] / 255.0 - mean_[i % 3]) / deviation_[i % 3];
    }
    return values;
  }

 private:
  using Triple = std::array<double, 3>;

  /// The weight of a pixel at this distance: Catmull-Rom's spline, or a triangle.
  double filter(double x) const {
    x = std::abs(x);
    if (!is_cubic_) return std::max(1 - x, 0.0);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
  }

  /// Scales each row to `width`, keeps its centre, and transposes, so that two calls do both axes.
  /// It rounds as Pillow does: weights to 22 bits, and pixels to 8 after each axis.
  Image scale_rows_into_columns(const Image& image, std::int64_t width) const {
    const double step = static_cast<double>(image.width) / width;
    const double spread = std::max(step, 1.0);  // shrinking widens the filter
    const double margin = std::nearbyint((width - size_) / 2.0);
    Image result;
    result.resize(size_, image.height);
    for (std::int64_t x = 0; x < size_; ++x) {
      const double centre = (margin + x + 0.5) * step;
      const auto first = std::max<std::int64_t>(centre - 2 * spread, 0);
      const auto last = std::min<std::int64_t>(centre + 2 * spread + 1, image.width);
      std::vector<double> weights;
      double total = 0;
      for (std::int64_t i = first; i < last; ++i) total += weights.emplace_back(filter((i + 0.5 - centre) / spread));
      for (double& weight : weights) weight = std::round(weight / total * 0x1p22) * 0x1p-22;

      for (std::int64_t y = 0; y < image.height; ++y) {
        for (int channel = 0; channel < 3; ++channel) {
          double sum = 0.5;
          for (std::int64_t i = first; i < last; ++i) {
            sum += weights[i - first] * image.pixels[(y * image.width + i) * 3 + channel];
          }
          result.pixels[(x * image.height + y) * 3 + channel] = static_cast<std::uint8_t>(std::clamp(sum, 0.0, 255.0));
        }
      }
    }
    return result;
  }

  Triple mean_, deviation_;
  bool is_cubic_;
  std::int64_t size_, scaled_size_;
};

}  // namespace models
