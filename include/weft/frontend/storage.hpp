// How the frontend's tensors lie in memory where Weft has no such type or layout: elements of under a byte, E8M0,
// complex numbers, and scales in tiles.
#pragma once

#include <cmath>
#include <numbers>
#include <vector>

#include "cudnn_frontend_utils.h"
#include "weft/frontend/algebra.hpp"
#include "weft/frontend/description.hpp"

namespace weft::frontend {

inline int bits_in(Type type) { return static_cast<int>(fe::detail::get_element_size_in_bits(type)); }

/// For whole exponents. bf16 has the range of f32, and rounds away the error of `pow`.
inline Tensor power_of_two(Graph& g, const Tensor& exponent) {
  return g.cast(g.pointwise(Mode::pow, 2.0, exponent), bf16);
}

inline Tensor nearest_exponent(Graph& g, const Tensor& x) {
  return g.pointwise(Mode::round, g.mul(g.pointwise(Mode::log, x), std::numbers::log2e));
}

/// From numbers to the i32 codes of `type`, which Weft lacks.
inline Tensor encode(Graph& g, const Tensor& x, Type type) {
  if (type == Type::BOOLEAN) return g.cast(converted(g, x, boolean), i32);
  const Tensor real = converted(g, x, f32);
  const auto rounded = [&](const Tensor& value, double least, double most) {
    return g.cast(g.min(g.max(g.pointwise(Mode::round, value), least), most), i32);
  };
  if (type == Type::INT4) return g.pointwise(Mode::mod, g.add(rounded(real, -8, 7), 16), 16);
  if (type == Type::FP8_E8M0) {
    return select(g, g.pointwise(Mode::cmp_eq, real, real), rounded(g.add(nearest_exponent(g, real), 127), 0, 254),
                  255);
  }
  // E2M1 steps by 1/2 up to 2, then by 1 up to 4, and then by 2. So its code is the least of three lines.
  const Tensor size = g.pointwise(Mode::abs, real);
  const Tensor code = rounded(g.min(g.min(g.mul(size, 2), g.add(size, 2)), g.add(g.mul(size, 0.5), 4)), 0, 7);
  return g.add(code, select(g, less(g, real, 0), 8, 0));
}

inline Tensor decode(Graph& g, const Tensor& code, Type type) {
  if (type == Type::BOOLEAN) return g.cast(code, boolean);
  if (type == Type::FP8_E8M0) return select(g, less(g, code, 255), power_of_two(g, g.sub(code, 127)), std::nan(""));
  if (type == Type::INT4) return g.cast(select(g, less(g, code, 8), code, g.sub(code, 16)), i8);
  const Tensor step = g.pointwise(Mode::mod, code, 8);
  const Tensor size = g.max(g.max(g.mul(step, 0.5), g.sub(step, 2)), g.mul(g.sub(step, 4), 2));
  return select(g, less(g, code, 8), size, g.pointwise(Mode::neg, size));
}

/// The memory of a tensor that is not virtual.
class Storage {
 public:
  DataType type = f32;
  Dims dims;
  Dims strides;
  int packed_axis = -1;  ///< Along which a byte holds several elements, the first in its lowest bits.

  explicit Storage(const TensorRecord& tensor) : dims(tensor.dims), strides(tensor.strides), tensor_(tensor) {
    using enum fe::TensorReordering_t;
    require(tensor.type != Type::NOT_SET, Code::ATTRIBUTE_NOT_SET, tensor,
            " has no data type, and the graph no I/O type");
    require(!dims.empty(), Code::ATTRIBUTE_NOT_SET, tensor, " has no dims");
    require(strides.size() == dims.size(), Code::ATTRIBUTE_NOT_SET, tensor, " needs a stride for each of its dims ",
            dims);
    require_support(tensor.vector_count == 1 && (tensor.reordering == NONE || is_tiled()), tensor,
                    ": vectorized and reordered layouts are not supported, except F8_128x4");
    if (bits_in(tensor.type) < 8) {
      pack_dims();
    } else if (is_complex()) {
      for (std::int64_t& stride : strides) stride *= 2;
      dims.push_back(2);
      strides.push_back(1);
    } else {
      require_support(weft_type(tensor.type) || tensor.type == Type::FP8_E8M0, tensor,
                      ": its data type is not supported");
      type = weft_type(tensor.type).value_or(u8);
    }
  }

  bool is_complex() const { return tensor_.type == Type::COMPLEX_FP32; }
  bool is_tiled() const { return tensor_.reordering == fe::TensorReordering_t::F8_128x4; }
  /// Whether it is packed as a whole, since its rows are not whole bytes.
  bool is_one_row() const { return !flat_order_.empty(); }

  bool is_coded() const { return !weft_type(tensor_.type) && !is_complex(); }

  /// The numbers that `memory` holds. Complex ones have a last axis of their two parts.
  Tensor read(Graph& g, Tensor memory) const {
    if (is_tiled()) memory = retiled(g, memory, false);
    if (packed_axis >= 0) memory = unpacked(g, memory);
    return is_coded() ? decode(g, converted(g, memory, i32), tensor_.type) : memory;
  }

  /// What memory must hold for `numbers`, which have the tensor's type unless that `is_coded`.
  Tensor written(Graph& g, Tensor numbers) const {
    if (is_coded()) numbers = encode(g, numbers, tensor_.type);
    if (packed_axis >= 0) numbers = packed(g, numbers);
    numbers = converted(g, numbers, type);
    return is_tiled() ? retiled(g, numbers, true) : numbers;
  }

 private:
  int per_byte() const { return 8 / bits_in(tensor_.type); }

  void pack_dims() {
    type = i8;
    packed_axis = detail::rank(dims) - 1;
    while (packed_axis >= 0 && (strides[packed_axis] != 1 || dims[packed_axis] == 1)) --packed_axis;
    bool fits = packed_axis >= 0;
    for (int axis = 0; axis < detail::rank(dims); ++axis) {
      std::int64_t& count = axis == packed_axis ? dims[axis] : strides[axis];
      fits = fits && (dims[axis] == 1 || count % per_byte() == 0);
      count /= per_byte();
    }
    if (fits) return;
    flat_order_ = detail::order_of(tensor_.dims, tensor_.strides);
    require_support(
        detail::same_strides(tensor_.dims, tensor_.strides, detail::dense_strides(tensor_.dims, flat_order_)), tensor_,
        " has ", per_byte(), " elements to a byte, so it must be dense, or have contiguous rows of whole bytes");
    packed_axis = 0;
    dims = {detail::ceil_div(detail::element_count(tensor_.dims), per_byte())};
    strides = {1};
  }

  /// The dims of the bytes, with an axis of `size` after the packed one.
  Dims split_dims(std::int64_t size) const {
    Dims split = dims;
    split.insert(split.begin() + packed_axis + 1, size);
    return split;
  }

  /// What a code counts in its byte. `codes` has the `split_dims`.
  Tensor place_values(Graph& g, const Tensor& codes) const {
    const Tensor place = index_along(g, codes, packed_axis + 1);
    return g.cast(power_of_two(g, g.mul(place, bits_in(tensor_.type))), i32);
  }

  Tensor unpacked(Graph& g, const Tensor& memory) const {
    const Tensor bytes = extended(g, g.reshape(memory, split_dims(1)), split_dims(per_byte()), {.mode = PadMode::edge});
    const Tensor shifted = g.div(g.add(bytes, 256), place_values(g, bytes));
    const Tensor codes = g.pointwise(Mode::mod, shifted, 1 << bits_in(tensor_.type));
    if (!is_one_row()) return g.reshape(codes, tensor_.dims);
    const Tensor row = cropped(g, flattened(g, codes), {detail::element_count(tensor_.dims)});
    return permuted(g, g.reshape(row, detail::select(tensor_.dims, flat_order_)), inverse_of(flat_order_));
  }

  Tensor packed(Graph& g, Tensor codes) const {
    if (is_one_row()) codes = extended(g, flattened(g, permuted(g, codes, flat_order_)), {dims[0] * per_byte()});
    const Tensor split = g.reshape(codes, split_dims(per_byte()));
    return g.reduce(ReductionMode::sum, g.mul(split, place_values(g, split)),
                    {.axes = {packed_axis + 1}, .keep_dims = false});
  }

  /// A tile has 128 rows of 4 scales. In it, row r is at 16 * (r % 32) + 4 * (r / 32).
  Tensor retiled(Graph& g, const Tensor& x, bool into_tiles) const {
    const Axes order = detail::order_of(dims, strides);
    const Dims stored = detail::select(dims, order);
    const int rank = detail::rank(stored);
    require_support(rank >= 2 && stored[rank - 2] % 128 == 0 && stored.back() % 4 == 0 &&
                        detail::same_strides(dims, strides, detail::dense_strides(dims, order)),
                    tensor_, ": F8_128x4 needs dense matrices of a multiple of 128 rows by a multiple of 4 scales");
    const std::int64_t across = stored.back() / 4;
    const Dims split = into_tiles ? Dims{-1, 4, 32, across, 4} : Dims{-1, across, 32, 4, 4};
    const Tensor moved = g.transpose(g.reshape(permuted(g, x, order), split), {0, 3, 2, 1, 4});
    return permuted(g, g.reshape(moved, stored), inverse_of(order));
  }

  const TensorRecord& tensor_;
  Axes flat_order_;
};

}  // namespace weft::frontend
