// Lets a matmul of few rows, whose time is that of reading its weight, read a block-scaled weight as it is packed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_set>

#include "weft/ops/packed_matmul.hpp"
#include "weft/passes/scales.hpp"

namespace weft::detail {

/// For each weight matrix. With more, it is faster to dequantize once and to multiply in larger tiles.
inline constexpr std::int64_t most_packed_rows = 128;

/// The node that dequantizes a weight of rank `rank`, if `columns` is the transpose of its result. Else null.
inline const Node* dequantizer_of(const Ir& ir, const Value& columns, int rank) {
  if (columns.rank() != rank || columns.producer == none) return nullptr;
  const Node& view = ir.nodes[columns.producer];
  const auto* transpose = view.op.as<Transpose>();
  if (transpose == nullptr || transpose->permutation != Transpose::of_matrices(rank).permutation) return nullptr;
  const NodeId source = ir[view.inputs[0]].producer;
  return source != none && ir.nodes[source].op.as<BlockDequantize>() != nullptr ? &ir.nodes[source] : nullptr;
}

inline void pack_matmuls(Ir& ir) {
  const auto dequantizes = [](const Node& node) { return node.op.as<BlockDequantize>() != nullptr; };
  if (std::none_of(ir.nodes.begin(), ir.nodes.end(), dequantizes)) return;
  const std::unordered_set<ValueId> updated = updated_values(ir);
  rewrite(ir, [&](Emitter& e) {
    const auto* grouped = e.node().op.as<GroupedMatmul>();
    if (grouped != nullptr ? !grouped->is_plain : e.node().op.as<Matmul>() == nullptr) return false;
    const Value& x = e[e.input(0)];
    const Value& columns = e[e.node().inputs.back()];
    const Node* source = dequantizer_of(ir, columns, grouped != nullptr ? 3 : 2);
    if (source == nullptr || !is_half(x.type) || e.node().compute != f32 || columns.elements() == 0) return false;
    const ValueId data = source->inputs[BlockDequantize::data];
    const ValueId scales = source->inputs[BlockDequantize::scales];
    const std::int64_t rows = x.elements() / x.dim(-1) / element_count(batch_dims(columns.dims));
    if (rows > most_packed_rows || updated.contains(data) || updated.contains(scales)) return false;
    e.define({e.output()}, PackedMatmul{*source->op.as<BlockDequantize>()},
             {e.input(0), data, scales, grouped != nullptr ? e.input(Grouped::counts) : none});
    return true;
  });
  prune(ir);
}

}  // namespace weft::detail
