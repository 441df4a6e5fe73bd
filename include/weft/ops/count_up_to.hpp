// Positions, for the methods that build a subgraph.
#pragma once

#include "weft/ops/pad.hpp"
#include "weft/ops/pointwise.hpp"

namespace weft::detail {

/// The numbers from 0 up to `count`, as i32. Only an op with an operand can make them, so they come from none of the
/// elements of `any`, which must have an axis. They are constant if it is.
template <class Graph>
Tensor count_up_to(Graph& g, const Dim& count, const Tensor& any, SourceLocation where) {
  const Tensor nothing = g.reshape(g.slice(any, 0, 0, 0, {}, where), {0}, {}, where);
  return g.pointwise(PointwiseMode::gen_index, g.pad(nothing, {0}, {count}, {}, where), {}, where);
}

}  // namespace weft::detail
