#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "weft/ops/reduction.hpp"
#include "weft/reference/pointwise.hpp"

namespace weft::detail::cpu {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// What `mode` starts from on data of `type`.
template <class T>
T neutral(ReductionMode mode, DataType type) {
  if (mode == ReductionMode::product) return 1;
  if (mode != ReductionMode::min && mode != ReductionMode::max) return 0;
  if (type == boolean) return mode == ReductionMode::min ? 1 : 0;
  const double extreme = mode == ReductionMode::min ? infinity : -infinity;
  return stored_as<T>(type, Reals{extreme}).front();  // an integer type saturates
}

/// The step that takes one more element into a running result.
inline Pointwise folding_step(ReductionMode mode) {
  if (mode == ReductionMode::product) return {PointwiseMode::mul};
  if (mode == ReductionMode::min) return {PointwiseMode::min};
  if (mode == ReductionMode::max || mode == ReductionMode::amax) return {PointwiseMode::max};
  return {mode == ReductionMode::norm2 ? PointwiseMode::add_square : PointwiseMode::add};
}

template <class T>
std::vector<T> fold(const Pointwise& step, T start, const std::vector<T>& x, const Dims& dims, const Axes& axes) {
  const Dims kept = reduced_dims(dims, axes);
  std::vector<T> totals(element_count(kept), start);
  for_each_offset(dims, repeating_strides(kept, rank(dims)),
                  [&](Index index, Index group) { totals[group] = calculate(step, totals[group], x[index]); });
  return totals;
}

/// The mean over `axes` of the elements with `add`, and of their squares with `add_square`.
inline Reals average(PointwiseMode step, const Reals& x, const Dims& dims, const Axes& axes) {
  Reals means = fold({step}, 0.0, x, dims, axes);
  const auto count = static_cast<double>(element_count(select(dims, axes)));
  for (double& mean : means) mean /= count;
  return means;
}

template <class T>
std::vector<T> fold_operand(const Reduce& op, const Call& call) {
  const Pointwise step = folding_step(op.mode);
  const T start = neutral<T>(op.mode, call.operand(0).type);
  if (op.mode != ReductionMode::amax && op.mode != ReductionMode::norm1) {
    return fold(step, start, call.elements<T>(0), call.dims(0), op.axes);
  }
  std::vector<T> magnitudes = call.elements<T>(0);
  for (T& element : magnitudes) element = calculate({PointwiseMode::abs}, element, T{});
  if (is_integer(call.compute())) magnitudes = stored_as<T>(call.compute(), magnitudes);
  return fold(step, start, magnitudes, call.dims(0), op.axes);
}

inline Arrays evaluate(const Reduce& op, const Call& call) {
  if (!is_float(call.compute())) return results(fold_operand<std::int64_t>(op, call));
  if (op.mode == ReductionMode::mean) {
    return results(average(PointwiseMode::add, call.elements(0), call.dims(0), op.axes));
  }
  Reals totals = fold_operand<double>(op, call);
  if (op.mode == ReductionMode::norm2) {
    for (double& total : totals) total = std::sqrt(total);
  }
  return results(std::move(totals));
}

inline Arrays evaluate(const Softmax& op, const Call& call) {
  const Dims& dims = call.dims(0);
  const Dims rows = reduced_dims(dims, {op.axis});
  Reals y = call.elements(0);
  combine({PointwiseMode::sub}, y, dims, fold({PointwiseMode::max}, -infinity, y, dims, {op.axis}), rows);
  for (double& element : y) element = std::exp(element);
  combine({PointwiseMode::div}, y, dims, fold({PointwiseMode::add}, 0.0, y, dims, {op.axis}), rows);
  return results(std::move(y));
}

}  // namespace weft::detail::cpu
