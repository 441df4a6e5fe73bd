// The gradients of the activations, softmax, the norms and pooling.
#pragma once

#include <cmath>
#include <cstddef>
#include <numbers>
#include <utility>
#include <vector>

#include "weft/ops/norm_backward.hpp"
#include "weft/ops/pooling_backward.hpp"
#include "weft/reference/norm.hpp"
#include "weft/reference/pooling.hpp"

namespace weft::detail::cpu {

inline double slope_at(double x, PointwiseMode mode, double alpha) {
  using enum PointwiseMode;
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  if (mode == relu) return x > 0 ? 1 : alpha;
  if (mode == elu) return x > 0 ? 1 : alpha * std::exp(x);
  if (mode == tanh) return std::pow(std::cosh(x), -2);
  if (mode == sigmoid) return logistic(x) * logistic(-x);
  if (mode == softplus) return logistic(alpha * x);
  if (mode == silu) return logistic(alpha * x) * (1 + alpha * x * logistic(-alpha * x));
  if (mode == gelu) return std::erfc(-x / sqrt2) / 2 + x * std::exp(-x * x / 2) * inv_sqrtpi / sqrt2;
  const double t = std::tanh(sqrt2 * inv_sqrtpi * (x + 0.044715 * x * x * x));
  return (1 + t) / 2 + x / 2 * (1 - t * t) * sqrt2 * inv_sqrtpi * (1 + 3 * 0.044715 * x * x);
}

inline Arrays evaluate(const ActivationBackward& op, const Call& call) {
  const Reals& x = call.elements(ActivationBackward::input);
  Reals dx = call.elements(ActivationBackward::dy);
  for (std::size_t i = 0; i < dx.size(); ++i) {
    const double slope = slope_at(x[i], op.mode, op.alpha.value_or(0));
    dx[i] = op.mode == PointwiseMode::relu && slope == 0 ? 0 : dx[i] * slope;
  }
  return results(std::move(dx));
}

/// `op` of `a`, which has `dims`, and `b`, which is broadcast.
inline Reals combined(PointwiseMode mode, Reals a, const Dims& dims, const Reals& b, const Dims& b_dims) {
  combine({mode}, a, dims, b, b_dims);
  return a;
}

/// The sums of `x`, which has `dims`, over the axes on which `kept` is broadcast.
inline Reals sum_to(const Reals& x, const Dims& dims, const Dims& kept) {
  Axes axes;
  for (int axis = 0; axis < rank(dims); ++axis) {
    if (kept[axis] == 1) axes.push_back(axis);
  }
  return fold({PointwiseMode::add}, 0.0, x, dims, axes);
}

inline Arrays evaluate(const SoftmaxBackward& op, const Call& call) {
  using enum PointwiseMode;
  const Dims& dims = call.dims(SoftmaxBackward::y);
  const Dims rows = reduced_dims(dims, {op.axis});
  const Reals& y = call.elements(SoftmaxBackward::y);
  const Reals& dy = call.elements(SoftmaxBackward::dy);
  const Reals expected = sum_to(combined(mul, dy, dims, y, dims), dims, rows);
  return results(combined(mul, combined(sub, dy, dims, expected, rows), dims, y, dims));
}

inline Arrays evaluate(const NormBackward& op, const Call& call) {
  using enum PointwiseMode;
  using In = NormBackward;
  const NormBackward::Frame frame =
      op.frame(call.dims(In::input), call.dims(In::inv_deviation), call.has(In::scale) ? call.dims(In::scale) : Dims{});
  const Dims& dims = frame.data;
  const Reals& dy = call.elements(In::dy);
  const Reals& inv_deviation = call.elements(In::inv_deviation);
  Reals normalized = call.elements(In::input);
  if (op.is_centered()) combine({sub}, normalized, dims, call.elements(In::mean), frame.statistics);
  combine({mul}, normalized, dims, inv_deviation, frame.statistics);

  const Reals g = call.has(In::scale) ? combined(mul, dy, dims, call.elements(In::scale), frame.parameter) : dy;
  const Reals plain = sum_to(g, dims, frame.statistics);
  const Reals weighted = sum_to(combined(mul, g, dims, normalized, dims), dims, frame.statistics);
  Reals dx(g.size());
  for_each_offset(dims, repeating_strides(frame.statistics, rank(dims)), [&](Index i, Index group) {
    const double count = static_cast<double>(g.size()) / static_cast<double>(plain.size());
    const double fit = ((op.is_centered() ? plain[group] : 0) + normalized[i] * weighted[group]) / count;
    dx[i] = (g[i] - fit) * inv_deviation[group];
  });
  Reals dscale = sum_to(combined(mul, dy, dims, normalized, dims), dims, frame.parameter);
  Reals dbias = sum_to(dy, dims, frame.parameter);
  if (op.part == In::Part::parameters) return results(std::move(dscale), std::move(dbias));
  return results(std::move(dx), std::move(dscale), std::move(dbias));
}

inline Arrays evaluate(const PoolBackward& op, const Call& call) {
  const Pool& pool = op.pool;
  const Dims& image = call.dims(PoolBackward::input);
  const Dims& pooled = call.dims(PoolBackward::dy);
  const std::vector<Sweep> sweeps = sweeps_of(pool.window, spatial_dims(image), pool.taps, spatial_dims(pooled));
  const Index pixels = plane_size(image);
  const Index positions = plane_size(pooled);
  const Reals counts = tap_counts(pool, sweeps, positions);

  const Reals& x = call.elements(PoolBackward::input);
  const Reals& dy = call.elements(PoolBackward::dy);
  Reals dx(x.size());
  Integers winners(dy.size(), none);
  for (Index plane = 0; plane < image[0] * image[1]; ++plane) {
    for (const Sweep& sweep : sweeps) {  // a position meets its taps in rising order
      interruption_point();
      for (Index i = 0; i < sweep.length; ++i) {
        const Index pixel = plane * pixels + sweep.source + i * pool.window.stride.back();
        const Index position = plane * positions + sweep.position + i;
        Index& winner = winners[position];
        if (!op.is_max()) {
          dx[pixel] += dy[position] / counts[sweep.position + i];
        } else if (winner == none || (!std::isnan(x[winner]) && !(x[pixel] <= x[winner]))) {
          winner = pixel;
        }
      }
    }
  }
  for (std::size_t position = 0; position < winners.size(); ++position) {
    if (winners[position] != none) dx[winners[position]] += dy[position];
  }
  return results(std::move(dx));
}

}  // namespace weft::detail::cpu
