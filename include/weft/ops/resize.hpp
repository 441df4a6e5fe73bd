#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "weft/ops/pointwise.hpp"
#include "weft/ops/window.hpp"

namespace weft {

enum class ResizeMode : std::uint8_t { nearest, linear };

/// Where position y of `out` positions lies among the `in` positions of the input.
enum class ResizeCoordinates : std::uint8_t {
  half_pixel,     ///< (y + 1/2) * in / out - 1/2
  align_corners,  ///< y * (in - 1) / (out - 1), and 0 if `out` is 1
  asymmetric,     ///< y * in / out
};

/// Which position `nearest` takes for a place between two.
enum class ResizeRounding : std::uint8_t { floor, ceil, half_down, half_up };

constexpr std::string_view to_string(ResizeMode mode) { return mode == ResizeMode::nearest ? "nearest" : "linear"; }

constexpr std::string_view to_string(ResizeCoordinates coordinates) {
  constexpr std::string_view names[] = {"half_pixel", "align_corners", "asymmetric"};
  return names[static_cast<int>(coordinates)];
}

constexpr std::string_view to_string(ResizeRounding rounding) {
  constexpr std::string_view names[] = {"floor", "ceil", "half_down", "half_up"};
  return names[static_cast<int>(rounding)];
}

/// The defaults are those of PyTorch's `interpolate`.
struct ResizeOptions {
  ResizeMode mode = ResizeMode::nearest;
  /// Unless given, `asymmetric` for `nearest`, and `half_pixel` for `linear`.
  std::optional<ResizeCoordinates> coordinates = {};
  /// Unless given, `floor` for `asymmetric` coordinates, and `half_up` for the others.
  std::optional<ResizeRounding> rounding = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

/// Position y of the result lies at (y * step + start) / unit in the input. In integers, no engine rounds differently.
struct Sampling {
  std::int64_t step, start, unit;
};

struct Resize {
  static constexpr Role role = Role::lookup;
  static constexpr bool takes_sizes = true;

  Dims sizes = {};
  ResizeMode mode = ResizeMode::nearest;
  ResizeCoordinates coordinates = ResizeCoordinates::asymmetric;
  ResizeRounding rounding = ResizeRounding::floor;

  static Resize from(const Dims& sizes, const ResizeOptions& options) {
    using enum ResizeCoordinates;
    const auto coordinates =
        options.coordinates.value_or(options.mode == ResizeMode::nearest ? asymmetric : half_pixel);
    return {sizes, options.mode, coordinates,
            options.rounding.value_or(coordinates == asymmetric ? ResizeRounding::floor : ResizeRounding::half_up)};
  }

  static void fields(auto& self, auto&& each) {
    auto& [sizes, mode, coordinates, rounding] = self;
    each("sizes", sizes);
    each("mode", mode);
    each("coordinates", coordinates);
    each("rounding", rounding);
  }

  static Signature signature() { return {"resize", {"input"}, {"Y"}}; }

  Inference infer(const Operands& in) {
    in.require(mode <= ResizeMode::linear, "there is no mode ", static_cast<int>(mode));
    in.require(coordinates <= ResizeCoordinates::asymmetric, "there are no coordinates ",
               static_cast<int>(coordinates));
    in.require(rounding <= ResizeRounding::half_up, "there is no rounding ", static_cast<int>(rounding));
    const Value& x = mode == ResizeMode::nearest ? in[0] : in.floats(0);
    in.require(!sizes.empty(), "the call must give the sizes");
    Window::settle_list(in, "sizes", sizes, 1, Dims(spatial_rank(in, x), 1));
    Dims dims = x.dims;
    for (int axis = spatial_start; axis < x.rank(); ++axis) {
      in.require(dims[axis] >= 1 && dims[axis] < (1 << 30), "the spatial dims must be at least 1 and under 2^30");
      dims[axis] = sizes[axis - spatial_start];
    }
    if (mode == ResizeMode::nearest) return {{{dims, x.type, in.id(0)}}, arithmetic_type(x.type)};
    return {{{dims, in.float_result(x.type), in.id(0)}}, in.float_compute()};
  }

  /// From `in` positions to `out`. A place outside the input moves to its edge. The unit is even.
  Sampling sampling(std::int64_t in, std::int64_t out) const {
    if (coordinates == ResizeCoordinates::align_corners)
      return {2 * (in - 1), 0, 2 * std::max<std::int64_t>(out - 1, 1)};
    return {2 * in, coordinates == ResizeCoordinates::half_pixel ? in - out : 0, 2 * out};
  }

  /// What `nearest` adds to a place, in parts of `unit`, before it drops the fraction.
  std::int64_t rounding_bias(std::int64_t unit) const {
    const std::int64_t biases[] = {0, unit - 1, unit / 2 - 1, unit / 2};
    return biases[static_cast<int>(rounding)];
  }
};

template <class Graph>
class ResizeOps {
  using Where = SourceLocation;

 public:
  /// Resamples [N, C, spatial...] to `sizes`: one for each spatial axis, or a single one for all.
  Tensor resize(const Tensor& input, const Shape& sizes, const ResizeOptions& options = {},
                Where where = Where::current()) {
    return build(*this, Resize::from(sizes.dims(), options), {input}, options, where, sizes).front();
  }
};

}  // namespace detail
}  // namespace weft
