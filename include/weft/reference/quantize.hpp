#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "weft/ops/dynamic_quantize.hpp"
#include "weft/reference/reduction.hpp"

namespace weft::detail::cpu {

/// Calls `visit(element, entry)` for each element of `dims`, with the entry of a parameter that belongs to its block.
/// The parameter is broadcast along its axes of size 1.
inline void for_each_in_blocks(const Dims& dims, const Dims& block, const Dims& parameter, const auto& visit) {
  if (element_count(dims) == 0) return;
  const int axes = std::max(rank(dims), 1);
  const Dims sizes = with_rank(dims, axes);
  const Dims runs = with_rank(block, axes);
  const Dims strides = repeating_strides(parameter, axes);
  for (Index row = 0, rows = element_count(dims) / sizes.back(); row < rows; ++row) {
    Index first = 0;
    for (Index axis = axes - 2, rest = row; axis >= 0; rest /= sizes[axis--])
      first += rest % sizes[axis] / runs[axis] * strides[axis];
    for (Index column = 0; column < sizes.back(); ++column)
      visit(row * sizes.back() + column, first + column / runs.back() * strides.back());
  }
}

inline Arrays evaluate(const Quantization& op, const Call& call) {
  using Op = Quantization;
  Reals y = call.elements(Op::input);
  const auto apply = [&](PointwiseMode mode, int port) {
    if (!call.has(port)) return;
    const Reals& entries = call.elements(port);
    for_each_in_blocks(call.dims(Op::input), op.block, op.parameter_dims(call.operand(Op::input), call.operand(port)),
                       [&](Index element, Index entry) { y[element] = calculate({mode}, y[element], entries[entry]); });
  };
  if (!op.target) {
    apply(PointwiseMode::sub, Op::zero_point);
    apply(PointwiseMode::mul, Op::scale);
    return results(std::move(y));
  }

  apply(PointwiseMode::div, Op::scale);
  y = stored_as<double>(call.compute(), y);
  if (is_integer(*op.target)) {
    for (double& each : y) each = std::nearbyint(each);
  }
  apply(PointwiseMode::add, Op::zero_point);
  double amax = 0;
  for (const double each : call.elements(Op::input)) amax = calculate({PointwiseMode::max}, amax, std::abs(each));
  return results(stored_as<double>(*op.target, y), Reals{amax});
}

inline Arrays evaluate(const DynamicQuantize& op, const Call& call) {
  const Dims& counts = call.result(DynamicQuantize::scales).dims;
  Reals y = call.elements(0);
  Reals scales(element_count(counts));
  for_each_in_blocks(call.dims(0), op.block, counts, [&](Index element, Index entry) {
    scales[entry] = calculate({PointwiseMode::max}, scales[entry], std::abs(y[element]));
  });
  for (double& each : scales) each = calculate({PointwiseMode::max}, each / op.largest(), DynamicQuantize::least_scale);
  scales = stored_as<double>(call.compute(), scales);

  Reals factors = scales;
  for (double& each : factors) each = 1 / each;
  factors = stored_as<double>(call.compute(), factors);
  for_each_in_blocks(call.dims(0), op.block, counts, [&](Index element, Index entry) { y[element] *= factors[entry]; });
  y = stored_as<double>(call.compute(), y);
  if (op.type == i8) {
    for (double& each : y) each = std::nearbyint(each);
  }
  return results(stored_as<double>(op.type, y), std::move(scales));
}

}  // namespace weft::detail::cpu
