// Group norm on [N, C, ...], and instance norm, which is group norm with a group for each channel.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "weft/ir/symbols.hpp"
#include "weft/ops/batchnorm.hpp"
#include "weft/ops/window.hpp"

namespace weft {

struct GroupnormOptions {
  /// It must be given, and divide the channels.
  std::int64_t groups = 0;
  /// A number or a one-element tensor.
  Operand epsilon = 1e-5;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct InstancenormOptions {
  /// A number or a one-element tensor.
  Operand epsilon = 1e-5;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

/// The statistics are [N, groups, 1...], with the input's rank.
struct GroupnormResult {
  Tensor y;
  Tensor mean;
  Tensor inv_variance;  ///< 1 / sqrt(variance + epsilon)
};

namespace detail {

/// [N, C, ...] as [N, groups, C / groups, ...].
inline Dims grouped_dims(Dims dims, std::int64_t groups) {
  dims[channel_axis] = groups > 0 ? dims[channel_axis] / groups : 1;
  dims.insert(dims.begin() + channel_axis, groups);
  return dims;
}

/// [N, groups, 1...] for data of `dims`.
inline Dims group_statistics_dims(const Dims& dims, std::int64_t groups) {
  return dims_on({0, channel_axis}, {dims[0], groups}, rank(dims));
}

/// Reduces `x` to `dims`, which broadcast to its own. It is `x` itself if they are equal.
inline ValueId emit_reduce_to(Emitter& e, ReductionMode mode, ValueId x, const Dims& dims) {
  Axes axes;
  for (int axis = 0; axis < rank(dims); ++axis) {
    if (e[x].dims[axis] != dims[axis]) axes.push_back(axis);
  }
  return axes.empty() ? x : e.add(Reduce{mode, axes}, {x});
}

struct GroupNorm {
  static constexpr Role role = Role::shorthand;

  enum Input { input, scale, bias, epsilon };
  enum Output { y, mean, inv_variance };

  bool is_instance = false;
  std::int64_t groups = 0;

  static void fields(auto& self, auto&& each) {
    auto& [is_instance, groups] = self;  // the signature carries `is_instance`
    each("groups", groups);
  }

  Signature signature() const {
    return {is_instance ? "instancenorm" : "groupnorm",
            {"input", "scale", "bias", "epsilon"},
            {"Y", "mean", "inv_variance"}};
  }

  Inference infer(const Operands& in) {
    check_per_channel(in, bias);
    in.require_scalar(epsilon, "epsilon");
    const Value& x = in[input];
    const std::int64_t channels = x.dims[channel_axis];
    in.require(!is_instance || x.rank() > spatial_start, x.name, " must be [N, C] and at least one spatial dim");
    in.require(is_instance || (groups > 0 && channels % groups == 0),
               "the call must give .groups, as a positive divisor of the ", channels, " channels, not ", groups);
    in.require(!is_instance || !in.is_from_caller() || groups == 0 || groups == channels, "each of the ", channels,
               " channels is a group, so there are not ", groups);
    if (is_instance) groups = channels;
    const Result saved{group_statistics_dims(x.dims, groups), in.float_compute(), in.id(input)};
    return {{{x.dims, in.float_result(x.type), in.id(input)}, saved, saved}, saved.type};
  }

  bool canonicalize(Emitter& e) const {
    const ValueId x = e.input(input);
    const ValueId gain = emit_reshape(e, e.input(scale), channel_dims(e[x].dims));
    const ValueId shift = emit_reshape(e, e.input(bias), channel_dims(e[x].dims));
    const ValueId guard = emit_reshape(e, e.input(epsilon), {});
    if (groups == e[x].dims[channel_axis] && e[x].rank() > spatial_start) {
      e.define(e.node().outputs, Norm{true, axis_range(spatial_start, e[x].rank())}, {x, gain, shift, guard});
    } else {
      const Statistics each = emit_statistics(e, x, gain, guard);
      emit_affine(e, e.output(y), emit(e, PointwiseMode::sub, {x, each.center}), each.factor, none, shift);
    }
    return true;
  }

 private:
  /// A group's mean, and its inverse deviation times the gain, repeated for each of its runs.
  struct Statistics {
    ValueId center, factor;
  };

  /// The first of the last axes that make up a run: as many pixels as a block holds in registers, or else a row.
  static int first_run_axis(const Symbols& symbols, const Dims& dims) {
    constexpr std::int64_t shortest = 16;
    constexpr std::int64_t longest = 256;
    int first = std::max(rank(dims) - 1, spatial_start);
    for (; first > spatial_start; --first) {
      const std::int64_t run = element_count({dims.begin() + first, dims.end()});
      const std::int64_t longer = run * dims[first - 1];
      if (symbols.is_ranged(longer) || (run >= shortest && longer > longest)) break;
    }
    return first;
  }

  /// Takes the moments of each run of a channel's pixels first, and joins those. That reads the data once, in whole
  /// cache lines in either layout. The last pass keeps the input's dims, so that an activation can join it.
  Statistics emit_statistics(Emitter& e, ValueId x, ValueId gain, ValueId guard) const {
    using enum PointwiseMode;
    const auto average = [&](ValueId id, const Dims& to) { return emit_reduce_to(e, ReductionMode::mean, id, to); };
    const Dims dims = e[x].dims;
    const Dims per_run = reduced_dims(dims, axis_range(first_run_axis(symbols_of(e.ir()), dims), rank(dims)));
    const std::int64_t members = dims[channel_axis] / groups;
    const Dims by_group = {dims[0], groups, members, element_count(spatial_dims(per_run)), 1};
    const Dims per_group = {dims[0], groups, 1, 1, 1};

    ValueId means = average(x, per_run);
    const ValueId centered = emit(e, sub, {x, means});
    const ValueId variances = emit_reshape(e, average(emit(e, mul, {centered, centered}), per_run), by_group);
    means = emit_reshape(e, means, by_group);

    const ValueId center = average(means, per_group);
    const ValueId variance = average(emit(e, add_square, {variances, emit(e, sub, {means, center})}), per_group);
    const ValueId factor = emit_inverse_root(e, variance, guard);
    const ValueId zeros = e.add(Pointwise{.mode = gen_index, .axis = 4}, {means});
    const ValueId centers = emit(e, add, {center, zeros});
    ValueId factors = emit(e, add, {factor, zeros});
    if (gain != none) factors = emit(e, mul, {factors, emit_reshape(e, gain, {1, groups, members, 1, 1})});
    e.define({e.output(mean)}, Reshape{e[e.output(mean)].dims}, {center});
    e.define({e.output(inv_variance)}, Reshape{e[e.output(mean)].dims}, {factor});
    return {emit_reshape(e, centers, per_run), emit_reshape(e, factors, per_run)};
  }
};

template <class Graph>
class GroupnormOps {
  using Where = SourceLocation;

 public:
  /// Normalises each group of channels of each sample. The scale and the bias are per channel, and may each be left
  /// out, as `{}`.
  /// Python: (input, scale=None, bias=None, epsilon)
  GroupnormResult groupnorm(const Tensor& input, const Tensor& scale, const Tensor& bias,
                            const GroupnormOptions& options, Where where = Where::current()) {
    const auto out =
        build(*this, GroupNorm{false, options.groups}, {input, scale, bias, options.epsilon}, options, where);
    return {out[GroupNorm::y], out[GroupNorm::mean], out[GroupNorm::inv_variance]};
  }

  /// `groupnorm` with a group for each channel.
  /// Python: (input, scale=None, bias=None, epsilon)
  GroupnormResult instancenorm(const Tensor& input, const Tensor& scale, const Tensor& bias,
                               const InstancenormOptions& options = {}, Where where = Where::current()) {
    const auto out = build(*this, GroupNorm{true}, {input, scale, bias, options.epsilon}, options, where);
    return {out[GroupNorm::y], out[GroupNorm::mean], out[GroupNorm::inv_variance]};
  }
};

}  // namespace detail
}  // namespace weft
