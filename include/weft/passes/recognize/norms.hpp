// Layer norm and RMS norm over any axes, which covers instance norm and the statistics of group norm.
#pragma once

#include <vector>

#include "weft/ops/norm.hpp"
#include "weft/passes/recognize/statistic.hpp"

namespace weft::detail {

/// Whether `parameter` has an entry for each normalised element or, as in instance norm, for each channel.
inline bool is_norm_parameter(const Value& parameter, const Dims& data, const Axes& axes) {
  if (parameter.rank() > rank(data)) return false;
  const Dims dims = with_rank(parameter.dims, rank(data));
  if (dims == dims_on(axes, select(data, axes), rank(data))) return true;
  return rank(data) > 3 && axes == axis_range(channel_axis + 1, rank(data)) &&
         dims == dims_on({channel_axis}, {data[channel_axis]}, rank(data));
}

/// Defines the root as a norm whose statistics nothing reads. The `inputs` are those of a `Norm`.
inline void emit_norm(Emitter& e, const Norm& op, std::vector<ValueId> inputs) {
  const Dims& data = e[inputs[Norm::input]].dims;
  for (const int port : {Norm::scale, Norm::bias}) {
    if (inputs[port] != none) inputs[port] = emit_reshape(e, inputs[port], with_rank(e[inputs[port]].dims, rank(data)));
  }
  const Dims statistics = reduced_dims(data, op.axes);
  const ValueId mean = op.centered ? e.declare(e.node().compute, statistics) : none;
  e.define({e.output(), mean, e.declare(e.node().compute, statistics)}, op, inputs);
}

/// d / sqrt(mean(d * d) + epsilon), where d is x, or x less its mean. The scale may come before the division.
struct NormRule final : Rule {
  Pattern x = pattern::tensor();
  Statistic mean{x};
  Pattern centered = x - mean.value;
  Pattern d = pattern::either({centered, x});
  Statistic variance{pattern::either({d * d, pattern::op(PointwiseMode::pow, {d, 2})})};
  Pattern epsilon = pattern::anything();
  Pattern scale = pattern::tensor();

  Pattern pattern() const override {
    using enum PointwiseMode;
    using namespace pattern;
    const Pattern guarded = variance.value + epsilon;
    const Pattern root = either({op(sqrt, {guarded}), op(pow, {guarded, 0.5})});
    const Pattern factor = either({op(rsqrt, {guarded}), inverse(root), op(pow, {guarded, -0.5})});
    const Pattern numerator = either({d, d * scale});
    return either({factor * numerator, numerator / root, factor * scale * d});
  }

  bool replace(Matcher& m, Emitter& e) const override {
    const Norm op{m[centered] != none, variance.axes(m, ReductionMode::mean)};
    const Dims& data = m.value(x).dims;
    if (op.axes.empty() || (op.centered && mean.axes(m, ReductionMode::mean) != op.axes)) return false;
    if (m.value(epsilon).elements() != 1 || e[e.output()].dims != data) return false;
    if (m[scale] != none && !is_norm_parameter(m.value(scale), data, op.axes)) return false;
    emit_norm(e, op, {m[x], m[scale], none, m[epsilon]});
    return true;
  }
};

/// A norm takes in the scale, the bias and the cast that follow it.
struct NormTailRule final : Rule {
  Pattern norm = pattern::op(pattern::is<Norm>);
  Pattern scale = pattern::tensor();
  Pattern bias = pattern::tensor();

  Pattern pattern() const override {
    return pattern::either({norm * scale, norm + bias, pattern::op(PointwiseMode::identity, {norm})});
  }

  bool replace(Matcher& m, Emitter& e) const override {
    const Norm op = *m.node(norm).op.as<Norm>();
    std::vector<ValueId> inputs = m.node(norm).inputs;
    const Dims& data = m.value(norm).dims;
    if (!is_wide_float(e[e.output()].type)) return false;
    for (const int port : {Norm::scale, Norm::bias}) {
      const ValueId parameter = m[port == Norm::scale ? scale : bias];
      if (parameter != none) {
        const bool is_free = inputs[port] == none && inputs[Norm::bias] == none && (port == Norm::scale || op.centered);
        if (!is_free || !is_norm_parameter(e[parameter], data, op.axes)) return false;
        inputs[port] = parameter;
      } else if (inputs[port] != none) {
        inputs[port] = emit_reshape(e, inputs[port], op.parameter_dims(data, e[inputs[port]].dims));
      }
    }
    emit_norm(e, op, inputs);
    return true;
  }
};

}  // namespace weft::detail
