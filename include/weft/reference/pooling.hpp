#pragma once

#include <utility>
#include <vector>

#include "weft/ops/pooling.hpp"
#include "weft/reference/reduction.hpp"
#include "weft/reference/window.hpp"

namespace weft::detail::cpu {

/// For each position, how many taps its average counts.
inline Reals tap_counts(const Pool& op, const std::vector<Sweep>& sweeps, Index positions) {
  Reals counts(positions, op.count_padding ? static_cast<double>(element_count(op.taps)) : 0);
  if (op.count_padding) return counts;
  for (const Sweep& sweep : sweeps) {
    for (Index i = 0; i < sweep.length; ++i) ++counts[sweep.position + i];
  }
  return counts;
}

inline Arrays evaluate(const Pool& op, const Call& call) {
  const Dims& dims = call.result().dims;
  const std::vector<Sweep> sweeps = sweeps_of(op.window, spatial_dims(call.dims(0)), op.taps, spatial_dims(dims));
  const Index pixels = plane_size(call.dims(0));
  const Index positions = plane_size(dims);
  const Pointwise step = folding_step(op.mode);

  const Reals& x = call.elements(0);
  Reals y(element_count(dims), neutral<double>(op.mode, f64));
  for (Index plane = 0; plane < dims[0] * dims[1]; ++plane) {
    for (const Sweep& sweep : sweeps) {
      interruption_point();
      const double* from = &x[plane * pixels + sweep.source];
      double* to = &y[plane * positions + sweep.position];
      for (Index i = 0; i < sweep.length; ++i) to[i] = calculate(step, to[i], from[i * op.window.stride.back()]);
    }
  }
  if (op.mode == ReductionMode::mean) {
    combine({PointwiseMode::div}, y, dims, tap_counts(op, sweeps, positions), spatial_dims(dims));
  }
  return results(std::move(y));
}

inline Arrays evaluate(const GlobalPool& op, const Call& call) {
  return evaluate(Reduce{op.mode, axis_range(spatial_start, call.operand(0).rank())}, call);
}

}  // namespace weft::detail::cpu
