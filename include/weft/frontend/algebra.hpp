// Small subgraphs that the translations of several ops share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "weft/graph.hpp"

namespace weft::frontend {

using Mode = PointwiseMode;

inline constexpr double infinity = std::numeric_limits<double>::infinity();

inline Tensor select(Graph& g, const Tensor& mask, const Operand& if_true, const Operand& if_false) {
  return g.pointwise(Mode::binary_select, if_true, if_false, mask);
}

inline Tensor less(Graph& g, const Operand& a, const Operand& b) { return g.pointwise(Mode::cmp_lt, a, b); }
inline Tensor index_along(Graph& g, const Tensor& x, int axis) {
  return g.pointwise(Mode::gen_index, x, {.axis = axis});
}
inline Tensor converted(Graph& g, const Tensor& x, DataType type) {
  return x.data_type() == type ? x : g.cast(x, type);
}
inline Tensor reshaped(Graph& g, const Tensor& x, const Dims& dims) {
  return x.dims() == dims ? x : g.reshape(x, dims);
}
inline Tensor flattened(Graph& g, const Tensor& x) { return reshaped(g, x, {detail::element_count(x.dims())}); }

/// Whether `size` things make `groups` groups of several each, as the heads of queries do that share one of keys.
inline bool forms_groups(std::int64_t size, std::int64_t groups) {
  return 1 < groups && groups < size && size % groups == 0;
}

/// Splits `axis` into the groups and the neighbours in each.
inline Tensor in_groups(Graph& g, const Tensor& x, int axis, std::int64_t groups) {
  Dims dims = x.dims();
  dims[axis] /= groups;
  dims.insert(dims.begin() + axis, groups);
  return g.reshape(x, dims);
}

inline Tensor permuted(Graph& g, const Tensor& x, const Axes& order) {
  return order == detail::axis_range(0, x.rank()) ? x : g.transpose(x, order);
}

inline Axes inverse_of(const Axes& order) {
  Axes inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

/// The dim order that the frontend reads from `strides`. Axes of size 1 count, and of equal ones the first is inner.
inline Axes order_by(const Dims& strides) {
  Axes order = detail::axis_range(0, detail::rank(strides));
  std::ranges::sort(order, [&](int a, int b) { return strides[a] != strides[b] ? strides[a] > strides[b] : a > b; });
  return order;
}

/// The permutation that exchanges `axis` and the last one.
inline Axes swapping_last(int axis, int rank) {
  Axes order = detail::axis_range(0, rank);
  std::swap(order[axis], order.back());
  return order;
}

/// The first `dims` elements of each axis.
inline Tensor cropped(Graph& g, Tensor x, const Dims& dims) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != dims[axis]) x = g.slice(x, axis, 0, dims[axis]);
  }
  return x;
}

/// `x` with more elements at the end of each axis, up to `dims`.
inline Tensor extended(Graph& g, const Tensor& x, Dims dims, const PadOptions& options = {}) {
  if (x.dims() == dims) return x;
  for (int axis = 0; axis < x.rank(); ++axis) dims[axis] -= x.dim(axis);
  return g.pad(x, Dims(dims.size(), 0), dims, options);
}

/// `x`, which broadcasts to `dims`, with those dims.
inline Tensor stretched(Graph& g, const Tensor& x, const Dims& dims) {
  return extended(g, reshaped(g, x, detail::with_rank(x.dims(), detail::rank(dims))), dims, {.mode = PadMode::edge});
}

/// A tensor of `dims`, of whose elements nothing is known. Weft makes none from nothing, so it grows from `seed`.
inline Tensor shaped_from(Graph& g, const Tensor& seed, const Dims& dims) {
  return extended(g, reshaped(g, cropped(g, seed, Dims(seed.rank(), 1)), Dims(dims.size(), 1)), dims);
}

/// 0, 1, 2 and so on along `axis`, with size 1 on the other axes up to `rank`.
inline Tensor ramp(Graph& g, const Tensor& seed, std::int64_t count, int axis = 0, int rank = 1) {
  Dims dims(rank, 1);
  dims[axis] = count;
  return index_along(g, shaped_from(g, seed, dims), axis);
}

/// The steps from each element of a vector to the next.
inline Tensor differences(Graph& g, const Tensor& x) { return g.sub(g.slice(x, 0, 1, x.dim(0)), g.slice(x, 0, 0, -1)); }

/// The axes along which `dims` broadcasts to `x`.
inline Axes broadcast_axes(const Tensor& x, const Dims& dims) {
  const int missing = x.rank() - detail::rank(dims);
  Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != 1 && (axis < missing || dims[axis - missing] == 1)) axes.push_back(axis);
  }
  return axes;
}

inline Tensor sum_to(Graph& g, const Tensor& x, const Dims& dims) {
  const Axes axes = broadcast_axes(x, dims);
  return reshaped(g, axes.empty() ? x : g.reduce(ReductionMode::sum, x, {.axes = axes}), dims);
}

}  // namespace weft::frontend
