// Arithmetic on strided memory. Strides are never negative, and that of a size-1 dim means nothing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "weft/core/dims.hpp"

namespace weft::detail {

/// The elements from a tensor's first to its last, gaps included.
inline std::int64_t span_of(const Dims& dims, const Dims& strides) {
  if (element_count(dims) == 0) return 0;
  std::int64_t span = 1;
  for (int axis = 0; axis < rank(dims); ++axis) span += (dims[axis] - 1) * strides[axis];
  return span;
}

/// Whether two sets of strides address the same elements.
inline bool same_strides(const Dims& dims, const Dims& a, const Dims& b) {
  if (element_count(dims) == 0) return true;
  for (int axis = 0; axis < rank(dims); ++axis) {
    if (dims[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

/// The dim order that strides imply. Axes that do not move through memory take their position in a layout that
/// fits the others, or else their row-major one.
inline Axes order_of(const Dims& dims, const Dims& strides) {
  const auto moves = [&](int axis) { return dims[axis] > 1 && strides[axis] > 0; };
  const auto sorted = [&](Axes order) {
    for (auto outer = order.begin(); outer != order.end(); ++outer) {
      for (auto inner = outer + 1; inner != order.end(); ++inner) {
        if (moves(*outer) && moves(*inner) && strides[*inner] > strides[*outer]) std::iter_swap(outer, inner);
      }
    }
    return order;
  };
  for (const Layout layout : {row_major, channels_last}) {
    Axes order = order_of(layout, rank(dims));
    if (sorted(order) == order) return order;
  }
  return sorted(order_of(row_major, rank(dims)));
}

/// `wanted`, unless the strides contradict it.
inline Axes order_of(const Dims& dims, const Dims& strides, const Axes& wanted) {
  const Axes implied = order_of(select(dims, wanted), select(strides, wanted));
  return implied == axis_range(0, rank(dims)) ? wanted : order_of(dims, strides);
}

/// The strides that read a tensor as if it were broadcast to rank `to`: 0 on new and size-1 axes.
inline Dims broadcast_strides(const Dims& dims, const Dims& strides, int to) {
  Dims result(to, 0);
  for (int axis = 0; axis < rank(dims); ++axis) {
    if (dims[axis] != 1) result[to - rank(dims) + axis] = strides[axis];
  }
  return result;
}

/// The strides that show the same memory, in row-major element order, as `to`; nothing if that takes a copy.
inline std::optional<Dims> reshaped_strides(const Dims& dims, const Dims& strides, const Dims& to) {
  if (element_count(dims) == 0) return dense_strides(to);
  Dims result(to.size());
  int source = rank(dims) - 1;
  std::int64_t left = 1;  // elements of the current evenly spaced run that no new axis has taken yet
  std::int64_t step = 1;
  for (int axis = rank(to) - 1; axis >= 0; --axis) {
    for (; left % to[axis] != 0; --source) {
      if (dims[source] == 1) continue;
      if (left == 1) step = strides[source];
      if (strides[source] != step * left) return std::nullopt;
      left *= dims[source];
    }
    result[axis] = step;
    step *= to[axis];
    left /= to[axis];
  }
  return result;
}

/// Nested loops over several tensors at once, outermost first.
struct LoopNest {
  Dims sizes;
  std::vector<Dims> strides;  ///< [tensor][loop]
};

/// The fewest loops that walk `axes` in the given order. Size-1 axes go, and neighbours that every tensor holds
/// evenly spaced become one. Each entry of `strides` has the rank of `dims`.
inline LoopNest coalesce(const Dims& dims, const std::vector<Dims>& strides, const Axes& axes) {
  LoopNest nest{{}, std::vector<Dims>(strides.size())};
  for (const int axis : axes) {
    if (dims[axis] == 1) continue;
    bool merges = !nest.sizes.empty();
    for (std::size_t t = 0; merges && t < strides.size(); ++t) {
      merges = nest.strides[t].back() == strides[t][axis] * dims[axis];
    }
    if (!merges) {
      nest.sizes.push_back(1);
      for (Dims& each : nest.strides) each.emplace_back();
    }
    nest.sizes.back() *= dims[axis];
    for (std::size_t t = 0; t < strides.size(); ++t) nest.strides[t].back() = strides[t][axis];
  }
  return nest;
}

}  // namespace weft::detail
