// Tensors as they lie in memory. Ops read large operands from there piece by piece, since widening a whole weight
// takes far longer than multiplying by it once.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "weft/reference/array.hpp"

namespace weft::detail::cpu {

/// The value of every f16, by its bits.
inline const float* f16_values() {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << 16);
    for (int bits = 0; bits < 1 << 16; ++bits) values[bits] = static_cast<float>(Float16::decode(bits));
    return values;
  }();
  return table.data();
}

struct Stored {
  DataType type;
  const void* data;
  Dims strides;

  /// Reads `count` elements that lie `step` apart, from `offset` on, into places that lie `pitch` apart.
  template <class T>
  void read(Index offset, Index step, Index count, T* to, Index pitch = 1) const {
    const auto each = [=, from = data](auto element) {
      for (Index i = 0; i < count; ++i) to[i * pitch] = element(from, offset + i * step);
    };
    if constexpr (std::is_floating_point_v<T>) {
      if (type == f64) return each([](const void* from, Index at) { return read_as<double>(from, at); });
      if (type == f32) return each([](const void* from, Index at) { return read_as<float>(from, at); });
      if (type == f16) {
        return each(
            [values = f16_values()](const void* from, Index at) { return values[read_as<std::uint16_t>(from, at)]; });
      }
      if (type == bf16) {
        return each([](const void* from, Index at) {
          return std::bit_cast<float>(std::uint32_t{read_as<std::uint16_t>(from, at)} << 16);
        });
      }
    }
    each([this](const void* from, Index at) { return load<T>(type, from, at); });
  }

  /// The elements of the part that has `dims` and begins at `start`, in row-major order.
  template <class T>
  std::vector<T> elements(const Dims& dims, Index start = 0) const {
    std::vector<T> all(element_count(dims));
    if (all.empty()) return all;
    const LoopNest loops = coalesce(dims, {strides}, axis_range(0, rank(dims)));
    const Index length = loops.sizes.empty() ? 1 : loops.sizes.back();
    const Index step = loops.sizes.empty() ? 0 : loops.strides[0].back();
    Dims rows = loops.sizes;
    if (!rows.empty()) rows.pop_back();
    for_each_offset(rows, {loops.strides[0].begin(), loops.strides[0].begin() + rank(rows)},
                    [&](Index row, Index offset) { read(start + offset, step, length, all.data() + row * length); });
    return all;
  }

  /// All of a tensor with these `dims`.
  Array array(const Dims& dims) const {
    return is_float(type) ? Array(elements<double>(dims)) : Array(elements<std::int64_t>(dims));
  }
};

inline void write_elements(DataType type, void* data, const Dims& dims, const Dims& strides, const Array& array) {
  for_each_offset(dims, strides, [&](Index index, Index offset) {
    if (!array.untouched.empty() && array.untouched[index]) return;
    if (is_float(type)) return store(type, data, offset, array.reals[index]);
    store(type, data, offset, array.integers[index]);
  });
}

}  // namespace weft::detail::cpu
