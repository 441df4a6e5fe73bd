// The sliding-window geometry that convolution and pooling share.
#pragma once

#include <cstdint>
#include <string_view>

#include "weft/ir/inference.hpp"

namespace weft::detail {

/// The axes of [N, C, spatial...] that come before the spatial ones.
inline constexpr int spatial_start = 2;

inline Dims spatial_dims(const Dims& dims) { return {dims.begin() + spatial_start, dims.end()}; }

/// Once settled, each list has one entry for each spatial axis.
/// Tap t of output position p reads input position p * stride - padding + t * dilation.
struct Window {
  Dims padding = {};
  Dims post_padding = {};
  Dims stride = {};
  Dims dilation = {};

  static void fields(auto& self, auto&& each) {
    auto& [padding, post_padding, stride, dilation] = self;
    each("padding", padding);
    each("post_padding", post_padding);
    each("stride", stride);
    each("dilation", dilation);
  }

  /// Makes `list` one entry for each spatial axis: none means `otherwise`, and a single one serves every axis.
  static void settle_list(const Operands& in, std::string_view name, Dims& list, std::int64_t least,
                          const Dims& otherwise) {
    if (list.empty()) list = otherwise;
    if (list.size() == 1) list.resize(otherwise.size(), list.front());
    in.require(list.size() == otherwise.size(), name, ' ', list, " needs 1 or ", otherwise.size(), " entries");
    for (const std::int64_t entry : list) {
      in.require(entry >= least && entry < (1 << 30), name, ' ', list, " must be at least ", least, " and under 2^30");
    }
  }

  void settle(const Operands& in, const Dims& default_stride) {
    settle_list(in, "padding", padding, 0, Dims(default_stride.size(), 0));
    settle_list(in, "post_padding", post_padding, 0, padding);
    settle_list(in, "stride", stride, 1, default_stride);
    settle_list(in, "dilation", dilation, 1, Dims(default_stride.size(), 1));
  }

  /// The input positions from the first of `taps` taps to the last.
  std::int64_t extent(int axis, std::int64_t taps) const { return (taps - 1) * dilation[axis] + 1; }
  std::int64_t total_padding(int axis) const { return padding[axis] + post_padding[axis]; }

  /// [batch, channels, positions...] for a window of `taps` that slides over `image`.
  Dims output_dims(const Operands& in, const Dims& image, std::int64_t channels, const Dims& taps) const {
    Dims dims = {image[0], channels};
    for (int axis = 0; axis < rank(taps); ++axis) {
      in.require(taps[axis] >= 1 && taps[axis] < (1 << 30), "the window ", taps, " must be at least 1 and under 2^30");
      const std::int64_t room = image[spatial_start + axis] + total_padding(axis) - extent(axis, taps[axis]);
      in.require(room >= 0, "the window ", taps, " with dilation ", dilation, " is larger than the padded image");
      dims.push_back(room / stride[axis] + 1);
    }
    return dims;
  }
};

inline int spatial_rank(const Operands& in, const Value& image) {
  in.require(image.rank() >= 3 && image.rank() <= 5, image.name, " must be [N, C] and 1 to 3 spatial dims");
  return image.rank() - spatial_start;
}

}  // namespace weft::detail
