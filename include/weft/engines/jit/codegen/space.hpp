// The indices by which a kernel walks a tensor, and how an operand's memory looks through them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/ir/symbols.hpp"

namespace weft::detail::jit {

inline constexpr int widest_access = 16;  // bytes
inline constexpr int max_width = 8;       // lanes

/// The least one that is not below `count`.
inline std::int64_t power_of_two_from(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

/// As an expression of type `Index`, or a number. It may use the kernel's arguments `at`.
inline std::string spell(const SymInt& size) { return size.spell("Index(at.sizes[", "])"); }

/// The same as a divisor. Where the size is 0 there is nothing to find, but a thread may work out an address all the
/// same.
inline std::string spell_divisor(const SymInt& size) { return spell(maximum(size, 1)); }

/// Axes that one variable of the kernel counts through, as if they were flattened.
struct Group {
  std::string index;
  Axes axes;  ///< The outermost first.
};

/// How a thread's lanes lie in an operand's memory.
struct Access {
  enum Kind { uniform, packed, scattered };

  Kind kind;
  int bytes = 0;  ///< Of one load or store, if packed.
};

/// A thread works on vectors: `width` consecutive values of the last group's index, from a multiple of `width` on.
struct Space {
  Dims dims;
  std::vector<Group> groups;
  int width = 1;

  std::int64_t size(const Axes& axes) const { return element_count(select(dims, axes)); }
  std::int64_t length() const { return size(groups.back().axes); }
  /// How many vectors there are.
  SymInt vectors(const Symbols& symbols) const {
    SymInt count = ceil_div(symbols(length()), width);
    for (auto group = groups.begin(); group + 1 != groups.end(); ++group) count *= symbols(size(group->axes));
    return count;
  }

  bool is_ragged() const { return length() % width != 0; }
  Dims strides(const Value& value) const { return broadcast_strides(value, rank(dims)); }

  std::vector<std::string> indices() const {
    std::vector<std::string> names(groups.size());
    std::transform(groups.begin(), groups.end(), names.begin(), [](const Group& group) { return group.index; });
    return names;
  }

  /// An expression for the offset of a vector's first lane.
  std::string offset(const Symbols& symbols, const Dims& strides) const {
    return offset(symbols, strides, groups.back().index);
  }

  /// The same for lane `i`.
  std::string lane_offset(const Symbols& symbols, const Dims& strides) const {
    const LoopNest loops = coalesce(dims, {strides}, groups.back().axes);
    if (width == 1 || loops.sizes.empty()) return offset(symbols, strides);
    if (stays_in_innermost(loops))
      return text(offset(symbols, strides), " + Index(i) * ", spell(symbols(loops.strides[0].back())));
    return offset(symbols, strides, text('(', groups.back().index, " + i)"));
  }

  Access access(const Value& value) const {
    const Dims steps = strides(value);
    const LoopNest loops = coalesce(dims, {steps}, groups.back().axes);
    if (width == 1 || loops.sizes.empty()) return {Access::uniform};
    if (!stays_in_innermost(loops) || loops.strides[0].back() > 1) return {Access::scattered};
    if (loops.strides[0].back() == 0) return {Access::uniform};

    std::int64_t common = width;  // divides the offset of every vector
    for (int loop = 0; loop + 1 < rank(loops.sizes); ++loop) common = std::gcd(common, loops.strides[0][loop]);
    for (int axis = 0; axis < rank(dims); ++axis) {
      if (!contains(groups.back().axes, axis)) common = std::gcd(common, steps[axis]);
    }
    const int size = element_bytes(value.type);
    const int bytes = std::gcd(static_cast<int>(common) * size, std::gcd(alignment_of(value), widest_access));
    return bytes >= 4 && bytes > size ? Access{Access::packed, bytes} : Access{Access::scattered};
  }

  /// Sets the largest width up to `limit` at which one access moves a vector of `leader`.
  void widen_for(const Value& leader, int limit) {
    for (width = limit; width > 1; width /= 2) {
      const bool is_mostly_whole = !is_ragged() || length() >= 8 * width;
      if (is_mostly_whole && access(leader).bytes == width * element_bytes(leader.type)) return;
    }
  }

 private:
  bool stays_in_innermost(const LoopNest& loops) const {
    return loops.sizes.size() == 1 || loops.sizes.back() % width == 0;
  }

  std::string offset(const Symbols& symbols, const Dims& strides, const std::string& last_index) const {
    std::vector<std::string> terms;
    for (const Group& group : groups) {
      std::int64_t inner = size(group.axes);
      if (inner == 0) continue;
      const LoopNest loops = coalesce(dims, {strides}, group.axes);
      for (int loop = 0; loop < rank(loops.sizes); ++loop) {
        inner /= loops.sizes[loop];
        const std::int64_t stride = loops.strides[0][loop];
        if (stride == 0) continue;
        std::string term = &group == &groups.back() ? last_index : group.index;
        if (inner > 1) term += text(" / ", spell_divisor(symbols(inner)));
        if (loop > 0) term += text(" % ", spell_divisor(symbols(loops.sizes[loop])));
        terms.push_back(stride == 1 ? term : text(term, " * ", spell(symbols(stride))));
      }
    }
    return terms.empty() ? "0" : joined(terms, " + ");
  }
};

/// Whether `value` lies in aligned vectors of 16 bytes along the index `name` of `space`.
inline bool has_vectors(const Value& value, Space space, std::string_view name) {
  const auto along =
      std::find_if(space.groups.begin(), space.groups.end(), [&](const Group& group) { return group.index == name; });
  std::iter_swap(along, space.groups.end() - 1);
  space.width = widest_access / element_bytes(value.type);
  return space.access(value).bytes == widest_access;
}

/// `dims` as rows `m` and a last axis called `last`.
inline Space row_space(const Dims& dims, const std::string& last, int width = 1) {
  return {dims, {{"m", axis_range(0, rank(dims) - 1)}, {last, {rank(dims) - 1}}}, width};
}

/// `dims` as a `batch` of matrices.
inline Space matrix_space(const Dims& dims, const std::string& row, const std::string& column) {
  const int rows = rank(dims) - 2;
  return {dims, {{"batch", axis_range(0, rows)}, {row, {rows}}, {column, {rows + 1}}}};
}

/// The axes of `dims` that are longer than 1, from the outermost in the memory of `value`. Those along which it is
/// broadcast come first.
inline Axes memory_order(const Value& value, const Dims& dims) {
  const Dims strides = broadcast_strides(value, rank(dims));
  Axes order;
  for (const int axis : order_of(dims, strides)) {
    if (dims[axis] != 1) order.push_back(axis);
  }
  sort_by(order, [&](int axis) { return strides[axis] != 0; });
  return order;
}

/// Also for lists of values.
inline Axes without(Axes axes, const Axes& unwanted) {
  std::erase_if(axes, [&](int axis) { return contains(unwanted, axis); });
  return axes;
}

/// The last of `axes`, back to and without the first that is one of `stops`.
inline Axes innermost_run(const Axes& axes, const Axes& stops) {
  auto first = axes.end();
  while (first != axes.begin() && !contains(stops, *(first - 1))) --first;
  return {first, axes.end()};
}

}  // namespace weft::detail::jit
