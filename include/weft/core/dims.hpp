// Shapes, dim orders and dense strides.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/core/limits.hpp"

namespace weft {

/// Sizes or strides, in elements, one for each axis.
using Dims = std::vector<std::int64_t>;

/// Positions of dims. In options a negative axis counts from the end.
using Axes = std::vector<int>;

/// How dims lie in memory. They are always listed as [N, C, spatial...], whatever the layout.
enum class Layout { row_major, channels_last };

inline constexpr Layout row_major = Layout::row_major;
inline constexpr Layout channels_last = Layout::channels_last;

namespace detail {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t multiple) { return ceil_div(a, multiple) * multiple; }

inline int rank(const Dims& dims) { return static_cast<int>(dims.size()); }

inline std::int64_t element_count(const Dims& dims) {
  std::int64_t count = 1;
  for (const std::int64_t size : dims) count *= size;
  return count;
}

/// Whether no size is negative and the non-zero ones multiply to at most `max_elements`.
inline bool within_limits(const Dims& dims) {
  std::int64_t count = 1;
  for (const std::int64_t size : dims) {
    if (size < 0 || size > max_elements / count) return false;
    if (size > 0) count *= size;
  }
  return true;
}

inline bool contains(const Axes& axes, int axis) {
  for (const int member : axes) {
    if (member == axis) return true;
  }
  return false;
}

/// The axes from `first` up to, and without, `last`.
inline Axes axis_range(int first, int last) {
  Axes axes;
  for (int axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

/// The entries of `dims` at `axes`.
inline Dims select(const Dims& dims, const Axes& axes) {
  Dims picked;
  for (const int axis : axes) picked.push_back(dims[axis]);
  return picked;
}

/// `dims` with size 1 on `axes`.
inline Dims reduced_dims(Dims dims, const Axes& axes) {
  for (const int axis : axes) dims[axis] = 1;
  return dims;
}

/// `dims` with leading ones, up to rank `to`.
inline Dims with_rank(Dims dims, int to) {
  dims.insert(dims.begin(), to - rank(dims), 1);
  return dims;
}

/// NumPy's broadcast of two shapes, if they have one.
inline std::optional<Dims> broadcast(const Dims& a, const Dims& b) {
  if (rank(a) < rank(b)) return broadcast(b, a);
  Dims result = with_rank(b, rank(a));
  for (int axis = 0; axis < rank(a); ++axis) {
    if (result[axis] == 1) result[axis] = a[axis];
    if (result[axis] != a[axis] && a[axis] != 1) return std::nullopt;
  }
  return result;
}

/// A dim order lists the axes from the outermost in memory to the innermost.
inline Axes order_of(Layout layout, int rank) {
  Axes order = axis_range(0, rank);
  if (layout == channels_last && rank > 2) {
    order.erase(order.begin() + 1);
    order.push_back(1);
  }
  return order;
}

inline Dims dense_strides(const Dims& dims, const Axes& order) {
  Dims strides(dims.size());
  std::int64_t step = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = step;
    if (dims[*axis] > 0) step *= dims[*axis];
  }
  return strides;
}

inline Dims dense_strides(const Dims& dims, Layout layout = row_major) {
  return dense_strides(dims, order_of(layout, rank(dims)));
}

}  // namespace detail
}  // namespace weft
