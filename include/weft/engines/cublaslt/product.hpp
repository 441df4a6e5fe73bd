// A matmul or a 1x1 convolution as loops over strided memory, which is all that tells the two apart.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "weft/ir/ir.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/matmul.hpp"

namespace weft::detail::cublaslt {

struct Factor {
  ValueId id = none;
  Dims strides = {};              ///< Along each axis of the result; 0 where the factor does not vary.
  std::int64_t depth_stride = 0;  ///< Along the axis that is summed over.
};

/// Each result element is a sum over `depth` products of a left and a right element.
struct Product {
  Factor left;
  Factor right;
  std::int64_t depth;
  int column_axis;  ///< The result's axis along which only the right factor varies: N, or the filters.
};

/// The value `id` as a factor, where `axis` of the result's `rank` is the one that it sums over.
inline Factor factor_of(const Ir& ir, ValueId id, int rank, int axis) {
  Factor factor{id, broadcast_strides(ir[id], rank)};
  std::swap(factor.depth_stride, factor.strides[axis]);
  return factor;
}

/// Whether each position of the result reads all channels of the same position of the image, and nothing else.
inline bool mixes_only_channels(const Convolution& convolution, const Value& image, const Value& weight) {
  if (convolution.pass != Convolution::Pass::fprop || image.dim(1) != weight.dim(1)) return false;
  const Window& window = convolution.window;
  for (int axis = 0; axis < rank(window.stride); ++axis) {
    const bool is_point = weight.dim(spatial_start + axis) == 1;
    if (!is_point || window.stride[axis] != 1 || window.total_padding(axis) != 0) return false;
  }
  return true;
}

/// The product that `node` computes, if it is one.
inline std::optional<Product> product_of(const Ir& ir, const Node& node) {
  if (node.op.role() != Role::contraction) return std::nullopt;
  const ValueId left = node.inputs[0];
  const ValueId right = node.inputs[1];
  const int rank = std::max(ir[left].rank(), ir[right].rank());
  if (node.op.as<Matmul>() != nullptr) {
    return Product{factor_of(ir, left, rank, rank - 1), factor_of(ir, right, rank, rank - 2), ir[left].dim(-1),
                   rank - 1};
  }
  const auto* convolution = node.op.as<Convolution>();
  if (convolution == nullptr || !mixes_only_channels(*convolution, ir[left], ir[right])) return std::nullopt;
  Factor weight = factor_of(ir, right, rank, 1);
  std::swap(weight.strides[0], weight.strides[1]);  // its first axis is the result's second
  return Product{factor_of(ir, left, rank, 1), weight, ir[left].dim(1), 1};
}

}  // namespace weft::detail::cublaslt
