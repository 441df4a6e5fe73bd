// The reference's tensors: dense and row-major, with elements as wide as the host has them.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/core/element.hpp"
#include "weft/core/interruption.hpp"
#include "weft/core/strides.hpp"

namespace weft::detail::cpu {

using Index = std::int64_t;
using Reals = std::vector<double>;
using Integers = std::vector<std::int64_t>;

/// The elements of a value. Only one of the two lists has any: bools count as integers.
struct Array {
  Array() = default;
  Array(Reals elements) : reals(std::move(elements)) {}
  Array(Integers elements) : integers(std::move(elements)) {}

  template <class T>
  const std::vector<T>& as() const {
    if constexpr (std::is_floating_point_v<T>) {
      return reals;
    } else {
      return integers;
    }
  }

  Reals reals;
  Integers integers;
  /// For an update of a part: the elements that memory must keep. Empty if all are written.
  std::vector<bool> untouched;
};

/// Calls `visit(index, offset)` on each element: its row-major index, in rising order, and its offset under `strides`.
template <class Visit>
void for_each_offset(const Dims& dims, const Dims& strides, Visit visit) {
  const Index count = element_count(dims);
  const Index length = dims.empty() ? 1 : dims.back();
  const Index step = length > 1 ? strides.back() : 0;
  for (Index first = 0; first < count; first += length) {
    if (first % (1 << 16) < length) interruption_point();
    Index start = 0;
    Index row = first / length;
    for (int axis = rank(dims) - 2; axis >= 0; --axis) {
      start += row % dims[axis] * strides[axis];
      row /= dims[axis];
    }
    for (Index i = 0; i < length; ++i) visit(first + i, start + i * step);
  }
}

/// A dense array as [outer, size, inner], where `size` is that of one axis.
struct Around {
  Index outer, size, inner;
};

inline Around around(const Dims& dims, int axis) {
  const auto at = dims.begin() + axis;
  return {element_count({dims.begin(), at}), *at, element_count({at + 1, dims.end()})};
}

/// The strides that read a dense array of `dims` as if it were broadcast to rank `to`.
inline Dims repeating_strides(const Dims& dims, int to) { return broadcast_strides(dims, dense_strides(dims), to); }

/// The view of `source` that has `dims` and `strides`, and begins at `start`.
template <class T>
std::vector<T> gather(const std::vector<T>& source, const Dims& dims, const Dims& strides, Index start = 0) {
  std::vector<T> result(element_count(dims));
  for_each_offset(dims, strides, [&](Index index, Index offset) { result[index] = source[start + offset]; });
  return result;
}

template <class T>
std::vector<T> broadcast_to(const std::vector<T>& source, const Dims& from, const Dims& to) {
  return gather(source, to, repeating_strides(from, rank(to)));
}

/// What each of `elements` is after a trip through memory of `type`.
template <class To, class From>
std::vector<To> stored_as(DataType type, const std::vector<From>& elements) {
  std::vector<To> result(elements.size());
  for (std::size_t i = 0; i < elements.size(); ++i) {
    std::uint64_t cell = 0;
    store(type, &cell, 0, elements[i]);
    result[i] = load<To>(type, &cell, 0);
  }
  return result;
}

inline Array converted(const Array& array, DataType type) {
  if (array.reals.empty()) {
    return is_float(type) ? Array(stored_as<double>(type, array.integers))
                          : Array(stored_as<std::int64_t>(type, array.integers));
  }
  return is_float(type) ? Array(stored_as<double>(type, array.reals))
                        : Array(stored_as<std::int64_t>(type, array.reals));
}

}  // namespace weft::detail::cpu
