// Layer norm and RMS norm.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/ops/channelwise.hpp"
#include "weft/ops/reduction.hpp"

namespace weft {

struct NormOptions {
  /// A number or a one-element tensor.
  Operand epsilon = 1e-5;
  /// The axes to normalise over. Unless given they are those on which the scale varies, or else the last.
  Axes axes = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

/// The statistics have the input's dims, with 1 on the normalised axes.
struct LayernormResult {
  Tensor y;
  Tensor mean;
  Tensor inv_variance;  ///< 1 / sqrt(variance + epsilon)
};

struct RmsnormResult {
  Tensor y;
  Tensor inv_rms;  ///< 1 / sqrt(mean square + epsilon)
};

namespace detail {

inline ValueId emit_mean_square(Emitter& e, ValueId x, const Axes& axes) {
  return e.add(Reduce{ReductionMode::mean, axes}, {emit(e, PointwiseMode::mul, {x, x})});
}

inline ValueId emit_inverse_root(Emitter& e, ValueId variance, ValueId epsilon) {
  return emit(e, PointwiseMode::rsqrt, {emit(e, PointwiseMode::add, {variance, epsilon})});
}

/// y = x * factor * scale + bias, without the parameters that are left out.
inline void emit_affine(Emitter& e, ValueId y, ValueId x, ValueId factor, ValueId scale, ValueId bias) {
  using enum PointwiseMode;
  if (scale != none) {
    x = emit(e, mul, {x, factor});
    factor = scale;
  }
  if (bias == none) return emit_into(e, y, mul, {x, factor});
  emit_into(e, y, add, {emit(e, mul, {x, factor}), bias});
}

/// In canonical form the scale and bias have the input's rank, and epsilon has rank 0.
/// RMS norm is the form that is not centered: it has no bias and no mean.
struct Norm {
  static constexpr Role role = Role::reduction;
  static constexpr bool settles_once = true;

  enum Input { input, scale, bias, epsilon };
  enum Output { y, mean, inv_deviation };

  bool centered = true;
  Axes axes = {};

  static void fields(auto& self, auto&& each) {
    auto& [centered, axes] = self;  // the signature carries `centered`
    each("axes", axes);
  }

  Signature signature() const {
    return {centered ? "layernorm" : "rmsnorm",
            {"input", "scale", "bias", "epsilon"},
            {"Y", "mean", centered ? "inv_variance" : "inv_rms"}};
  }

  /// The dims, of the data's rank or more, under which a scale or bias is broadcast.
  Dims parameter_dims(const Dims& data, const Dims& parameter) const {
    if (parameter == select(data, axes)) return dims_on(axes, parameter, rank(data));
    if (fits_channels(data, parameter) && parameter[0] != data.back()) {
      return dims_on({channel_axis}, parameter, rank(data));
    }
    return with_rank(parameter, std::max(rank(data), rank(parameter)));
  }

  /// A norm of the operand on port 0, with its axes settled and the operands on the ports `parameters` checked.
  static Norm settled(const Operands& in, const Axes& given_axes, const Axes& parameters) {
    const Value& x = in.floats(input);
    const Axes axes = in.axes(given_axes.empty() ? implied_axes(in, parameters) : given_axes, x.rank());
    Norm norm{true, axes};
    for (const int port : parameters) {
      if (!in.has(port)) continue;
      const Dims& given = in.floats(port).dims;
      in.require(norm.has_one_place(x, in[port]), "a ranged dim leaves open where ", in[port].name,
                 " applies, so it must have the input's rank");
      const bool fits_both = fits_channels(x.dims, given) && given[0] == x.dim(-1) && given[0] > 1;
      in.require(!fits_both || given == select(x.dims, axes), in[port].name,
                 " fits both the channel axis and the last axis, so it must have the input's rank");
      const Dims dims = norm.parameter_dims(x.dims, given);
      in.require(broadcast(x.dims, dims) == x.dims, in[port].name, " does not fit ", x.name, " on axes ", axes);
    }
    return norm;
  }

  Inference infer(const Operands& in) {
    axes = settled(in, axes, {scale, bias}).axes;
    const Value& x = in[input];
    in.require_scalar(epsilon, "epsilon");
    const DataType compute = in.float_compute();
    const Dims statistics = reduced_dims(x.dims, axes);
    return {{{x.dims, in.float_result(x.type), in.id(input)},
             {.dims = statistics, .type = compute, .follows = in.id(input), .exists = centered},
             {statistics, compute, in.id(input)}},
            compute};
  }

  bool canonicalize(Emitter& e) const {
    std::vector<ValueId> inputs = e.node().inputs;
    for (const int port : {scale, bias}) {
      if (inputs[port] == none) continue;
      inputs[port] = emit_reshape(e, inputs[port], parameter_dims(e[inputs[input]].dims, e[inputs[port]].dims));
    }
    inputs[epsilon] = emit_reshape(e, inputs[epsilon], {});
    if (inputs == e.node().inputs) return false;
    e.define(e.node().outputs, *this, inputs);
    return true;
  }

  void expand(Emitter& e) const {
    ValueId x = e.input(input);
    if (centered) {
      const ValueId average = e.add(Reduce{ReductionMode::mean, axes}, {x});
      emit_into(e, e.output(mean), PointwiseMode::identity, {average});
      x = emit(e, PointwiseMode::sub, {x, average});
    }
    const ValueId factor = emit_inverse_root(e, emit_mean_square(e, x, axes), e.input(epsilon));
    emit_into(e, e.output(inv_deviation), PointwiseMode::identity, {factor});
    emit_affine(e, e.output(y), x, factor, e.input(scale), e.input(bias));
  }

 private:
  /// Whether `parameter_dims` picks the same axes at all sizes.
  bool has_one_place(const Value& x, const Value& parameter) const {
    if (x.labels.empty() && parameter.labels.empty()) return true;
    if (parameter.rank() == x.rank()) return true;
    const bool may_lie_on_axes = parameter.rank() == std::ssize(axes);
    const bool are_last = may_lie_on_axes && axes == axis_range(x.rank() - parameter.rank(), x.rank());
    bool is_ranged = !parameter.labels.empty();
    for (const int axis : axes) is_ranged = is_ranged || (may_lie_on_axes && x.is_ranged(axis));
    if (parameter.dims == select(x.dims, axes) && (are_last || !is_ranged)) return true;
    const bool may_lie_on_channels = parameter.rank() == 1 && (x.rank() == 4 || x.rank() == 5);
    if (may_lie_on_channels) return !is_ranged && !x.is_ranged(channel_axis) && !x.is_ranged(x.rank() - 1);
    return !may_lie_on_axes || are_last || !is_ranged;
  }

  static Axes implied_axes(const Operands& in, const Axes& parameters) {
    const int port = in.has(parameters.front()) ? parameters.front() : parameters.back();
    if (!in.has(port)) return {-1};
    const Value& parameter = in[port];
    if (parameter.rank() == 1) return {parameter_axis(in, in[input], parameter, ".axes")};
    Axes varying;
    for (int axis = -parameter.rank(); axis < 0; ++axis) {
      if (parameter.dim(axis) != 1) varying.push_back(axis);
    }
    return varying.empty() ? Axes{-1} : varying;
  }
};

template <class Graph>
class NormOps {
  using Where = SourceLocation;

 public:
  /// Normalises to a mean of 0 and a variance of 1. The scale and the bias may each be left out, as `{}`.
  /// Python: (input, scale=None, bias=None, epsilon)
  LayernormResult layernorm(const Tensor& input, const Tensor& scale, const Tensor& bias,
                            const NormOptions& options = {}, Where where = Where::current()) {
    const auto results = build(*this, Norm{true, options.axes}, {input, scale, bias, options.epsilon}, options, where);
    return {results[Norm::y], results[Norm::mean], results[Norm::inv_deviation]};
  }

  /// Normalises to a mean square of 1. The scale may be left out, as `{}`.
  /// Python: (input, scale=None, epsilon)
  RmsnormResult rmsnorm(const Tensor& input, const Tensor& scale, const NormOptions& options = {},
                        Where where = Where::current()) {
    const auto results =
        build(*this, Norm{false, options.axes}, {input, scale, Tensor(), options.epsilon}, options, where);
    return {results[Norm::y], results[Norm::inv_deviation]};
  }
};

}  // namespace detail
}  // namespace weft
