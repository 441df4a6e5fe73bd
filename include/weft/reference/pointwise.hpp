#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "weft/ops/channelwise.hpp"
#include "weft/ops/pointwise.hpp"
#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

/// Unlike `std::max` and `std::min`, these keep a NaN from either side.
inline double maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
inline double minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }

inline double logistic(double x) { return 1 / (1 + std::exp(-x)); }

template <class T>
bool holds(PointwiseMode mode, T a, T b) {
  using enum PointwiseMode;
  if (mode == cmp_eq) return a == b;
  if (mode == cmp_neq) return a != b;
  if (mode == cmp_gt) return a > b;
  if (mode == cmp_ge) return a >= b;
  if (mode == cmp_lt) return a < b;
  if (mode == cmp_le) return a <= b;
  if (mode == logical_and) return a != 0 && b != 0;
  if (mode == logical_or) return a != 0 || b != 0;
  return a == 0;
}

// clang-format off

/// One element of any mode but gen_index and binary_select. Unary modes ignore `b`.
inline double calculate(const Pointwise& op, double a, double b) {
  using enum PointwiseMode;
  constexpr double sqrt2 = std::numbers::sqrt2;
  const double alpha = op.alpha;
  switch (op.mode) {
    case identity:   return a;
    case add:        return a + b;
    case add_square: return a + b * b;
    case sub:        return a - b;
    case mul:        return a * b;
    case div:        return a / b;
    case mod:        return std::fmod(a, b);
    case max:        return maximum(a, b);
    case min:        return minimum(a, b);
    case abs:        return std::abs(a);
    case neg:        return -a;
    case ceil:       return std::ceil(a);
    case floor:      return std::floor(a);
    case round:      return std::nearbyint(a);
    case relu:       return alpha == 0 || a > 0 ? maximum(a, 0) : alpha * a;  // 0 times an infinity is not 0
    case pow:        return std::pow(a, b);
    case atan2:      return std::atan2(a, b);
    case exp:        return std::exp(a);
    case log:        return std::log(a);
    case sqrt:       return std::sqrt(a);
    case rsqrt:      return 1 / std::sqrt(a);
    case reciprocal: return 1 / a;
    case sin:        return std::sin(a);
    case cos:        return std::cos(a);
    case tan:        return std::tan(a);
    case erf:        return std::erf(a);
    case tanh:       return std::tanh(a);
    case sigmoid:    return logistic(a);
    case elu:        return a > 0 ? a : alpha * std::expm1(a);
    case gelu:       return a / 2 * std::erfc(-a / sqrt2);
    case softplus:   return (maximum(alpha * a, 0) + std::log1p(std::exp(-std::abs(alpha * a)))) / alpha;
    case silu:       return a * logistic(alpha * a);
    case gelu_approx_tanh:
      return a / 2 * (1 + std::tanh(sqrt2 * std::numbers::inv_sqrtpi * (a + 0.044715 * a * a * a)));
    default:         return holds(op.mode, a, b) ? 1 : 0;
  }
}

/// The same on integers. The arithmetic is unsigned, where overflow wraps.
inline std::int64_t calculate(const Pointwise& op, std::int64_t a, std::int64_t b) {
  using enum PointwiseMode;
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  switch (op.mode) {
    case identity:
    case ceil:
    case round:
    case floor:      return a;
    case add:        return x + y;
    case add_square: return x + y * y;
    case sub:        return x - y;
    case mul:        return x * y;
    case div:        return b == 0 || b == -1 ? x * y : a / b;  // the lowest integer over -1 would trap
    case mod:        return b == 0 || b == -1 ? 0 : a % b;
    case max:        return std::max(a, b);
    case min:        return std::min(a, b);
    case abs:        return a < 0 ? 0 - x : x;
    case neg:        return 0 - x;
    case relu:       return a > 0 ? a : 0;
    default:         return holds(op.mode, a, b) ? 1 : 0;
  }
}

// clang-format on

/// Replaces each element of `a`, which has `dims`, by `op` of it and its element of `b`, which is broadcast.
template <class T>
void combine(const Pointwise& op, std::vector<T>& a, const Dims& dims, const std::vector<T>& b, const Dims& b_dims) {
  for_each_offset(dims, repeating_strides(b_dims, rank(dims)),
                  [&](Index index, Index offset) { a[index] = calculate(op, a[index], b[offset]); });
}

template <class T>
std::vector<T> map_elements(const Pointwise& op, const Call& call) {
  const Dims& dims = call.result().dims;
  const auto full = [&](int port) { return broadcast_to(call.elements<T>(port), call.dims(port), dims); };
  std::vector<T> result = full(0);
  if (op.mode == PointwiseMode::binary_select) {
    const std::vector<T> otherwise = full(1);
    const std::vector<T> mask = full(2);
    for (std::size_t i = 0; i < result.size(); ++i) result[i] = mask[i] != 0 ? result[i] : otherwise[i];
  } else if (call.operand_count() == 2) {
    combine(op, result, dims, call.elements<T>(1), call.dims(1));
  } else {
    for (T& element : result) element = calculate(op, element, T{});
  }
  return result;
}

inline Integers indices_along(int axis, const Dims& dims) {
  Integers indices(element_count(dims));
  Dims strides(dims.size(), 0);
  strides[axis] = 1;
  for_each_offset(dims, strides, [&](Index index, Index offset) { indices[index] = offset; });
  return indices;
}

inline Arrays evaluate(const Pointwise& op, const Call& call) {
  if (op.mode == PointwiseMode::gen_index) return results(indices_along(op.axis, call.result().dims));
  if (is_float(call.compute())) return results(map_elements<double>(op, call));
  return results(map_elements<std::int64_t>(op, call));
}

inline Arrays evaluate(const Channelwise& op, const Call& call) {
  Reals y = call.elements(0);
  combine({op.mode}, y, call.dims(0), call.elements(1), op.parameter_dims(call.operand(0), call.operand(1)));
  return results(std::move(y));
}

}  // namespace weft::detail::cpu
