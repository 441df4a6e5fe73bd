// `bias` and `scale`, and the rule that says to which axis a 1-D parameter belongs.
#pragma once

#include <optional>
#include <string>

#include "weft/ops/pointwise.hpp"
#include "weft/ops/view.hpp"

namespace weft {

struct ChannelwiseOptions {
  /// The axis of a 1-D parameter. It is the last, or on rank 4 and 5 the channel axis if only that one fits.
  std::optional<int> axis = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

inline constexpr int channel_axis = 1;

inline bool fits_channels(const Dims& data, const Dims& parameter) {
  return (rank(data) == 4 || rank(data) == 5) && parameter == Dims{data[channel_axis]};
}

/// The axis of `data` to which the 1-D `parameter` applies when the call names none. A ranged dim never fits.
inline int parameter_axis(const Operands& in, const Value& data, const Value& parameter, std::string_view option) {
  const int last = in.axis(-1, data.rank());
  if (parameter.dims[0] == 1 || !fits_channels(data.dims, parameter.dims) || data.is_ranged(channel_axis)) return last;
  if (parameter.is_ranged(0)) return last;
  in.require(parameter.dims[0] != data.dims[last] || data.is_ranged(last), parameter.name,
             " fits both the channel axis and the last axis, so the call must give ", option);
  return channel_axis;
}

/// The dims of rank `data_rank` that hold `sizes` on `axes`, and 1 elsewhere.
inline Dims dims_on(const Axes& axes, const Dims& sizes, int data_rank) {
  Dims dims(data_rank, 1);
  for (std::size_t i = 0; i < axes.size(); ++i) dims[axes[i]] = sizes[i];
  return dims;
}

struct Channelwise {
  static constexpr Role role = Role::shorthand;
  static constexpr bool settles_once = true;

  PointwiseMode mode = PointwiseMode::add;  ///< add or mul
  std::optional<int> axis = {};             ///< Once settled, set exactly if the parameter is 1-D.

  static void fields(auto& self, auto&& each) {
    auto& [mode, axis] = self;  // the signature carries the mode
    each("axis", axis);
  }

  Signature signature() const {
    const std::string_view name = mode == PointwiseMode::add ? "bias" : "scale";
    return {name, {"input", name}, {"Y"}};
  }

  Dims parameter_dims(const Value& x, const Value& parameter) const {
    return axis ? dims_on({*axis}, parameter.dims, x.rank()) : parameter.dims;
  }

  Inference infer(const Operands& in) {
    const Value& x = in.floats(0);
    const Value& parameter = in[1];
    in.require(!axis || parameter.rank() == 1, "an axis can be given only for a 1-D parameter");
    if (parameter.rank() == 1) axis = axis ? in.axis(*axis, x.rank()) : parameter_axis(in, x, parameter, ".axis");
    in.require(broadcast(x.dims, parameter_dims(x, parameter)) == x.dims, parameter.name, " does not fit ", x.name);
    return {{{x.dims, in.float_result(x.type), in.id(0)}}, in.float_compute()};
  }

  bool canonicalize(Emitter& e) const {
    const ValueId parameter = emit_reshape(e, e.input(1), parameter_dims(e[e.input(0)], e[e.input(1)]));
    emit_into(e, e.output(), mode, {e.input(0), parameter});
    return true;
  }
};

template <class Graph>
class ChannelwiseOps {
  using Where = SourceLocation;

 public:
  /// input + bias, in the input's shape.
  Tensor bias(const Tensor& input, const Operand& bias, const ChannelwiseOptions& options = {},
              Where where = Where::current()) {
    return build(*this, Channelwise{PointwiseMode::add, options.axis}, {input, bias}, options, where).front();
  }

  /// input * scale, in the input's shape.
  Tensor scale(const Tensor& input, const Operand& scale, const ChannelwiseOptions& options = {},
               Where where = Where::current()) {
    return build(*this, Channelwise{PointwiseMode::mul, options.axis}, {input, scale}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
