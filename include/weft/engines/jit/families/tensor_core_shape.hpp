// Which matmuls the tensor-core kernel takes, and in which tiles.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/gemm_problem.hpp"

namespace weft::detail::jit {

/// A matmul, grouped or not, whose 16-bit factors can be copied 16 bytes at a time.
struct TensorCoreProduct {
  Matrices matrices;
  Product product;
  bool left_in_k;
  bool right_in_k;
  int sets = 1;         ///< Of right factors, each with a result of its own.
  Values rights = {};   ///< For each set one tensor, or one for each group. All have the same strides.
  ValueId rows = none;  ///< The indices at which the left factor's rows are gathered.
};

inline std::optional<TensorCoreProduct> tensor_core_product(const Dataflow& flow, const Node& node, bool merges_rows) {
  const Matrices matrices = matrices_of(flow, node, merges_rows);
  const Product product = matmul_product(flow, node, matrices);
  const Value& left = flow[matrices.left];
  const Value& right = flow[matrices.right];
  if (!is_half(left.type) || right.type != left.type || node.compute != f32 || left.elements() == 0 ||
      right.elements() == 0) {
    return std::nullopt;
  }
  // A group starts anywhere, so no vector may run along the axis that the groups divide.
  const bool groups_k = product.grouping == Product::groups_k;
  TensorCoreProduct p{matrices, product, !groups_k && has_vectors(left, matrices.left_space, "k"),
                      !groups_k && has_vectors(right, matrices.right_space, "k")};
  if (!p.left_in_k && (product.grouping == Product::groups_m || !has_vectors(left, matrices.left_space, "m"))) {
    return std::nullopt;
  }
  p.rights = {matrices.right};
  if (const auto* grouped = node.op.as<GroupedMatmul>()) {
    p.sets = grouped->sets();
    p.rights = GroupedMatmul::weights(node.inputs);
    p.rows = node.inputs[GroupedMatmul::rows];
  }
  for (const ValueId id : p.rights) {
    const bool is_alike = same_strides(right.dims, strides_of(right), strides_of(flow[id]));
    if (!is_alike || !has_vectors(flow[id], matrices.right_space, p.right_in_k ? "k" : "n")) return std::nullopt;
  }
  return p;
}

/// Nothing if `node` is not of that kind.
inline std::optional<TensorCoreProduct> tensor_core_product(const Dataflow& flow, const Node& node) {
  if (node.op.as<Matmul>() == nullptr && !is_grouped(node.op)) return std::nullopt;
  std::optional<TensorCoreProduct> merged = tensor_core_product(flow, node, true);
  return merged ? merged : tensor_core_product(flow, node, false);
}

/// A block makes tiles of `height` by `width` sums, with a warpgroup for each 64 rows. Its shared memory is a ring of
/// `stages`, each for 64 elements of k.
struct TileShape {
  int height;
  int width;      ///< Of all sets together.
  int stages;     ///< At least 2 more than `lag`.
  int lag;        ///< 1 if a product starts before the last has ended, which keeps one stage from being loaded.
  int residents;  ///< The blocks on a multiprocessor. With two, one multiplies while the other waits or stores.

  int threads() const { return 2 * height + 128; }
  int shared_bytes() const { return stages * ((height + width) * 128 + 16); }
  std::string label() const { return text("tensor cores, ", height, " x ", width, ", ", stages, " stages"); }
};

/// The shapes that fit the GPU, the best guess first.
inline std::vector<TileShape> tile_shapes(const TensorCoreProduct& p, const Gpu& gpu) {
  constexpr TileShape large{128, 256, 4, 1, 1};
  constexpr TileShape medium{128, 128, 6, 1, 1};
  constexpr TileShape narrow{64, 128, 4, 0, 2};
  constexpr TileShape small{64, 64, 4, 0, 3};
  const Product& product = p.product;
  const bool is_low = product.m <= (product.grouping == Product::groups_m ? 48 * product.batches : 64);
  const auto fills_gpu = [&](const TileShape& shape) {
    return 2 * p.sets * product.n > shape.width &&
           4 * most_tiles(product, shape.height, shape.width / p.sets) >= 3 * gpu.multiprocessors;
  };
  std::vector<TileShape> shapes = {narrow, small, medium};
  if (!fills_gpu(narrow)) std::swap(shapes[0], shapes[1]);
  if (!is_low && fills_gpu(medium)) shapes = {medium, large, narrow};
  if (!is_low && fills_gpu(large)) shapes = {large, medium, narrow};

  const auto room = static_cast<int>(gpu.architecture >= 80 ? gpu.shared_memory_per_block : 0);
  std::erase_if(shapes,
                [&](const TileShape& shape) { return shape.shared_bytes() > room || shape.width < 64 * p.sets; });
  for (TileShape& shape : shapes) shape.residents = std::min(shape.residents, room / shape.shared_bytes());
  return shapes;
}

}  // namespace weft::detail::jit
