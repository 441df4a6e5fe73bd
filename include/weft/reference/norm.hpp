// Layer, RMS, batch, instance and group norm.
#pragma once

#include <cmath>
#include <utility>

#include "weft/ops/batchnorm.hpp"
#include "weft/ops/groupnorm.hpp"
#include "weft/ops/norm.hpp"
#include "weft/reference/reduction.hpp"

namespace weft::detail::cpu {

struct Normalized {
  Reals y;
  Reals mean;           ///< Empty unless centered.
  Reals variance;       ///< Biased. The mean square unless centered.
  Reals inv_deviation;  ///< 1 / sqrt(variance + epsilon)
};

inline Normalized normalize(const Reals& x, const Dims& dims, const Axes& axes, bool centered, double epsilon) {
  const Dims groups = reduced_dims(dims, axes);
  Normalized out{x, {}, {}, {}};
  if (centered) {
    out.mean = average(PointwiseMode::add, x, dims, axes);
    combine({PointwiseMode::sub}, out.y, dims, out.mean, groups);
  }
  out.variance = average(PointwiseMode::add_square, out.y, dims, axes);
  for (const double variance : out.variance) out.inv_deviation.push_back(1 / std::sqrt(variance + epsilon));
  combine({PointwiseMode::mul}, out.y, dims, out.inv_deviation, groups);
  return out;
}

inline Arrays evaluate(const Norm& op, const Call& call) {
  const Dims& dims = call.dims(Norm::input);
  Normalized out = normalize(call.elements(Norm::input), dims, op.axes, op.centered, call.scalar(Norm::epsilon));
  const auto apply = [&](PointwiseMode mode, int port) {
    if (call.has(port)) combine({mode}, out.y, dims, call.elements(port), op.parameter_dims(dims, call.dims(port)));
  };
  apply(PointwiseMode::mul, Norm::scale);
  apply(PointwiseMode::add, Norm::bias);
  return results(std::move(out.y), std::move(out.mean), std::move(out.inv_deviation));
}

/// Combines `y` with the per-channel operand at `port`, unless that is left out.
inline void apply_per_channel(PointwiseMode mode, Reals& y, const Call& call, int port) {
  if (call.has(port)) combine({mode}, y, call.dims(0), call.elements(port), channel_dims(call.dims(0)));
}

inline Arrays evaluate(const GroupNorm& op, const Call& call) {
  const Dims dims = grouped_dims(call.dims(GroupNorm::input), op.groups);
  Normalized out = normalize(call.elements(GroupNorm::input), dims, axis_range(channel_axis + 1, rank(dims)), true,
                             call.scalar(GroupNorm::epsilon));
  apply_per_channel(PointwiseMode::mul, out.y, call, GroupNorm::scale);
  apply_per_channel(PointwiseMode::add, out.y, call, GroupNorm::bias);
  return results(std::move(out.y), std::move(out.mean), std::move(out.inv_deviation));
}

/// The running statistic at `port` after it has taken in `batch` times `correction`.
inline Reals next_running(const Call& call, int port, const Reals& batch, double correction) {
  if (!call.has(port)) return {};
  const double momentum = call.scalar(BatchNorm::momentum);
  Reals next = call.elements(port);
  for (std::size_t c = 0; c < next.size(); ++c) next[c] = (1 - momentum) * next[c] + momentum * batch[c] * correction;
  return next;
}

inline Arrays evaluate(const BatchNorm& /*op*/, const Call& call) {
  const Dims& dims = call.dims(BatchNorm::input);
  const Axes axes = batch_axes(rank(dims));
  Normalized out = normalize(call.elements(BatchNorm::input), dims, axes, true, call.scalar(BatchNorm::epsilon));
  apply_per_channel(PointwiseMode::mul, out.y, call, BatchNorm::scale);
  apply_per_channel(PointwiseMode::add, out.y, call, BatchNorm::bias);
  const auto count = static_cast<double>(element_count(select(dims, axes)));
  return results(std::move(out.y), next_running(call, BatchNorm::running_mean, out.mean, 1),
                 next_running(call, BatchNorm::running_var, out.variance, count > 1 ? count / (count - 1) : 1),
                 out.mean, out.inv_deviation);
}

inline Arrays evaluate(const BatchNormInference& /*op*/, const Call& call) {
  Reals y = call.elements(BatchNormInference::input);
  apply_per_channel(PointwiseMode::sub, y, call, BatchNormInference::mean);
  apply_per_channel(PointwiseMode::mul, y, call, BatchNormInference::inv_variance);
  apply_per_channel(PointwiseMode::mul, y, call, BatchNormInference::scale);
  apply_per_channel(PointwiseMode::add, y, call, BatchNormInference::bias);
  return results(std::move(y));
}

}  // namespace weft::detail::cpu
