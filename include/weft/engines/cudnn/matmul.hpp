// Matmul with an epilogue. cuDNN takes only rank 3: [batch, M, K] times [batch, K, N].
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "weft/engines/cudnn/epilogue.hpp"
#include "weft/ops/matmul.hpp"

namespace weft::detail::cudnn {

struct FoldedMatmul {
  View a;
  View b;
  Views epilogue;
  Dims product;
};

/// A tensor that is broadcast along the axes on which it has stride 0.
inline View broadcast_view(Dims dims, const Dims& strides) {
  for (int axis = 0; axis < rank(dims); ++axis) dims[axis] = strides[axis] == 0 ? 1 : dims[axis];
  return View{dims, strides}.normalized(row_major);
}

/// Folds the batch dims into one, and into M those along which B is broadcast.
inline FoldedMatmul fold(const Step& step) {
  const Node& node = step.ir.nodes.front();
  const Dims& dims = step.ir[node.outputs.front()].dims;
  const int row_axis = rank(dims) - 2;
  std::vector<ValueId> ids = epilogue_operands(step);
  ids.insert(ids.begin(), node.inputs.begin(), node.inputs.end());
  std::vector<Dims> strides;
  strides.reserve(ids.size());
  for (const ValueId id : ids) strides.push_back(broadcast_strides(step.ir[id], rank(dims)));
  const std::int64_t b_row_stride = std::exchange(strides[1][row_axis], 0);  // B does not move along M

  LoopNest nest = coalesce(dims, strides, axis_range(0, row_axis + 1));
  if (nest.sizes.empty() || nest.strides[1].back() != 0) {  // a single row
    nest.sizes.push_back(1);
    for (Dims& each : nest.strides) each.push_back(0);
  }
  require(rank(nest.sizes) <= 2, "the batch dims do not fold into one");
  const std::int64_t batch = rank(nest.sizes) == 2 ? nest.sizes.front() : 1;
  const auto folded = [&](std::size_t t) {
    return Dims{batch > 1 ? nest.strides[t].front() : 0, nest.strides[t].back(), strides[t].back()};
  };

  const std::int64_t m = nest.sizes.back();
  const std::int64_t k = step.ir[node.inputs[0]].dim(-1);
  const std::int64_t n = dims.back();
  FoldedMatmul result{broadcast_view({batch, m, k}, folded(0)),
                      broadcast_view({batch, k, n}, {folded(1)[0], b_row_stride, folded(1)[2]}),
                      {},
                      {batch, m, n}};
  require(result.a.dims[1] == m && result.a.dims[2] == k && result.b.dims[1] == k && result.b.dims[2] == n &&
              std::max(result.a.dims[0], result.b.dims[0]) == batch,
          "a matrix has stride 0");
  for (std::size_t t = 2; t < ids.size(); ++t) result.epilogue[ids[t]] = broadcast_view(result.product, folded(t));
  return result;
}

/// Before cuDNN 9.24, a fusion engine gives wrong results for tensors with gaps.
inline View packed_matrices(const Value& value, const View& view) {
  const bool by_rows = view.is_dense(row_major);
  require(by_rows || view.transposed().is_dense(row_major), value.name, " is not packed");
  View packed = by_rows ? View::dense(view.dims) : View::dense(view.transposed().dims).transposed();
  require_vectors(value, packed, by_rows ? 2 : 1);
  return packed;
}

inline void offer_matmul(const Step& step, Shortlist& list) {
  const Node& node = step.ir.nodes.front();
  const Value& a = step.ir[node.inputs[0]];
  const Value& b = step.ir[node.inputs[1]];
  require(is_half(a.type) || is_quantized(a.type),
          "cuDNN multiplies only 8- and 16-bit matrices in their full precision");
  const FoldedMatmul matmul = fold(step);
  require(matmul.product[0] <= max_grid_size, "the batch is larger than ", max_grid_size);
  const View a_view = packed_matrices(a, matmul.a);
  const View b_view = packed_matrices(b, matmul.b);
  require(is_half(a.type) || (a_view.strides[2] == 1 && b_view.strides[1] == 1),
          "8-bit factors must be contiguous along the inner axis");
  for (const auto& [id, view] : matmul.epilogue) {
    require(view.is_dense(row_major), step.ir[id].name, " is not packed by rows");
  }
  add_fused(list, step, "matmul", 1.15, matmul.epilogue, 2, [&](Lowering& graph) {
    const Wire left = graph.operand(node.inputs[0], a_view);
    const Wire right = graph.operand(node.inputs[1], b_view);
    return graph.multiply(left, right, graph.intermediate(matmul.product, row_major, node.compute), {}, node.compute);
  });
}

}  // namespace weft::detail::cudnn
