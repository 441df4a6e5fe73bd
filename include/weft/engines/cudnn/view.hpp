// How a value's memory is shown to cuDNN.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "weft/core/error.hpp"
#include "weft/ir/value.hpp"

namespace weft::detail::cudnn {

/// Throws the reason why cuDNN is not asked. The engine passes it on as its reason to decline.
template <class... Parts>
void require(bool holds, const Parts&... reason) {
  if (!holds) fail(ErrorCode::unsupported, reason...);
}

/// The size of the accesses in cuDNN's runtime-compiled kernels. Their heuristics also accept tensors that lack it.
inline constexpr int vector_bytes = 16;

/// The most blocks on the second and third axes of a CUDA grid, to which cuDNN maps batches and heads.
inline constexpr std::int64_t max_grid_size = 65535;

/// Dims and strides, in the rank that an operation wants.
struct View {
  Dims dims;
  Dims strides;

  static View dense(const Dims& dims, Layout layout = row_major) { return {dims, dense_strides(dims, layout)}; }

  bool is_dense(Layout layout) const { return same_strides(dims, strides, dense_strides(dims, layout)); }

  /// cuDNN infers the layout from all strides, so those of size-1 dims must continue the pattern.
  View normalized(Layout layout) const {
    View result = *this;
    const Axes order = order_of(layout, rank(dims));
    std::int64_t extent = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      if (dims[*axis] == 1) result.strides[*axis] = extent;
      extent = std::max(extent, result.strides[*axis] * dims[*axis]);
    }
    return result;
  }

  /// The same memory with the last two axes swapped.
  View transposed() const {
    View result = *this;
    std::swap(result.dims.rbegin()[0], result.dims.rbegin()[1]);
    std::swap(result.strides.rbegin()[0], result.strides.rbegin()[1]);
    return result;
  }
};

inline bool fills_vectors(const Value& value, std::int64_t elements) {
  return elements * element_bytes(value.type) % vector_bytes == 0;
}

/// `view` of `value` must consist of whole, aligned vectors along `axis`.
inline void require_vectors(const Value& value, const View& view, int axis) {
  require(alignment_of(value) >= vector_bytes, value.name, " is not aligned to 16 bytes");
  require(view.strides[axis] == 1 && fills_vectors(value, view.dims[axis]), "the rows of ", value.name,
          " are not contiguous multiples of 16 bytes");
  for (int other = 0; other < rank(view.dims); ++other) {
    const std::int64_t stride = view.strides[other];
    require(other == axis || (stride > 0 && fills_vectors(value, stride)), "a stride of ", value.name,
            " is not a positive multiple of 16 bytes");
  }
}

}  // namespace weft::detail::cudnn
