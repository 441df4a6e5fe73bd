// Convolution (cross-correlation, as in every framework) and its two gradients.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "weft/ops/contraction.hpp"
#include "weft/ops/window.hpp"

namespace weft {

/// Each list has one entry for each spatial axis, or a single one for all.
struct ConvolutionOptions {
  Dims padding = {};
  /// After the last position; the same as `padding` unless given.
  Dims post_padding = {};
  Dims stride = {};
  Dims dilation = {};
  /// Unless given it follows from the channel counts, or is 1 for a gradient whose dims are not set.
  std::optional<std::int64_t> groups = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

/// The three passes relate the same three tensors, and differ in which one is the result.
template <class T>
struct ConvolutionTensors {
  T image;     ///< [N, C, spatial...]
  T weight;    ///< [K, C / groups, taps...]
  T response;  ///< [N, K, positions...]: Y, or the loss

  std::int64_t groups() const { return image[1] / weight[1]; }
};

/// The group count is no attribute: it is `tensors(...).groups()`.
struct Convolution {
  static constexpr Role role = Role::contraction;

  enum class Pass { fprop, dgrad, wgrad };

  Pass pass = Pass::fprop;
  Window window = {};
  std::optional<std::int64_t> declared_groups = {};

  static void fields(auto& self, auto&& each) {
    auto& [pass, window, declared_groups] = self;  // the signature carries the pass
    Window::fields(window, each);
    each("groups", declared_groups);
  }

  Signature signature() const {
    if (pass == Pass::fprop) return {"conv_fprop", {"image", "weight"}, {"Y"}};
    if (pass == Pass::dgrad) return {"conv_dgrad", {"loss", "weight"}, {"DX"}};
    return {"conv_wgrad", {"image", "loss"}, {"DW"}};
  }

  /// Sorts whatever belongs to the two operands and the result by meaning.
  template <class T>
  ConvolutionTensors<T> tensors(const T& first, const T& second, const T& result) const {
    if (pass == Pass::fprop) return {first, second, result};
    if (pass == Pass::dgrad) return {result, second, first};
    return {first, result, second};
  }

  Inference infer(const Operands& in) {
    const bool is_exact = is_byte_integer(in[0].type) && is_byte_integer(in[1].type);
    const Value& first = is_exact ? in[0] : in.floats(0);
    const Value& second = is_exact ? in[1] : in.floats(1);
    window.settle(in, Dims(spatial_rank(in, first), 1));
    in.require(first.rank() == second.rank(), "the ranks differ");
    const std::int64_t groups = declared_groups.value_or(1);
    in.require(groups >= 1 && groups < (1 << 30), "groups must be at least 1 and under 2^30, not ", groups);

    Dims dims;
    if (pass == Pass::fprop) {
      dims = response_dims(in, first.dims, second.dims);
    } else {
      dims = in.requested_dims().value_or(pass == Pass::dgrad ? smallest_image(in, first.dims, second.dims, groups)
                                                              : smallest_weight(in, first.dims, second.dims, groups));
      in.require(rank(dims) == first.rank(), "dims ", dims, " have the wrong rank");
      const auto [image, weight, loss] = tensors(first.dims, second.dims, dims);
      const Dims expected = response_dims(in, image, weight);
      in.require(expected == loss, "an image ", image, " and a weight ", weight, " need a loss of dims ", expected);
    }
    if (is_exact) return {{{dims, i32, in.id(0)}}, i32};
    return {{{dims, in.float_result(promote(first.type, second.type)), in.id(0)}}, in.float_compute()};
  }

  static bool canonicalize(Emitter& e) { return unify_types(e, 2); }

 private:
  Dims response_dims(const Operands& in, const Dims& image, const Dims& weight) const {
    in.require(weight[1] > 0 && image[1] > 0 && image[1] % weight[1] == 0, "the image's ", image[1],
               " channels must be a positive multiple of the weight's ", weight[1]);
    const std::int64_t groups = image[1] / weight[1];
    in.require(declared_groups.value_or(groups) == groups, "the channel counts imply ", groups, " groups");
    in.require(weight[0] % groups == 0, weight[0], " filters do not divide into ", groups, " groups");
    return window.output_dims(in, image, weight[0], spatial_dims(weight));
  }

  Dims smallest_image(const Operands& in, const Dims& loss, const Dims& weight, std::int64_t groups) const {
    in.require(within_limits({weight[1], groups}), "the image would be too large");
    Dims dims = {loss[0], weight[1] * groups};
    for (int axis = 0; axis < rank(window.stride); ++axis) {
      const std::int64_t positions = loss[spatial_start + axis];
      const std::int64_t taps = weight[spatial_start + axis];
      in.require(within_limits({positions, window.stride[axis]}) && within_limits({taps, window.dilation[axis]}),
                 "the image would be too large");
      const std::int64_t padded = (positions - 1) * window.stride[axis] + window.extent(axis, taps);
      dims.push_back(std::max<std::int64_t>(padded - window.total_padding(axis), 0));
    }
    return dims;
  }

  Dims smallest_weight(const Operands& in, const Dims& image, const Dims& loss, std::int64_t groups) const {
    in.require(image[1] % groups == 0, image[1], " channels do not divide into ", groups, " groups");
    Dims dims = {loss[1], image[1] / groups};
    for (int axis = 0; axis < rank(window.stride); ++axis) {
      const std::int64_t positions = loss[spatial_start + axis];
      in.require(within_limits({positions, window.stride[axis]}), "the loss is too large for the image");
      // A window of this extent or less would leave room for one more position.
      const std::int64_t too_short =
          image[spatial_start + axis] + window.total_padding(axis) - positions * window.stride[axis];
      dims.push_back(ceil_div(std::max<std::int64_t>(too_short, 0), window.dilation[axis]) + 1);
    }
    return dims;
  }
};

template <class Graph>
class ConvolutionOps {
  using Options = ConvolutionOptions;
  using Where = SourceLocation;

 public:
  /// image: [N, C, spatial...], weight: [K, C / groups, taps...]. The result is [N, K, positions...].
  /// Python: (..., padding, stride, dilation)
  Tensor conv_fprop(const Tensor& image, const Tensor& weight, const Options& options = {},
                    Where where = Where::current()) {
    return convolve(Convolution::Pass::fprop, image, weight, options, where);
  }

  /// The image's gradient, which is also a transposed convolution. It has the smallest dims that fit, or `set_dim`'s.
  /// Python: (..., padding, stride, dilation)
  Tensor conv_dgrad(const Tensor& loss, const Tensor& weight, const Options& options = {},
                    Where where = Where::current()) {
    return convolve(Convolution::Pass::dgrad, loss, weight, options, where);
  }

  /// The weight's gradient. It has the smallest dims that fit, or `set_dim`'s.
  /// Python: (..., padding, stride, dilation)
  Tensor conv_wgrad(const Tensor& image, const Tensor& loss, const Options& options = {},
                    Where where = Where::current()) {
    return convolve(Convolution::Pass::wgrad, image, loss, options, where);
  }

 private:
  Tensor convolve(Convolution::Pass pass, const Tensor& a, const Tensor& b, const Options& options, Where where) {
    const Window window{options.padding, options.post_padding, options.stride, options.dilation};
    return build(*this, Convolution{pass, window, options.groups}, {a, b}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
