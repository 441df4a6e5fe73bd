// Steps that hold more than one contraction and its pointwise epilogue.
#pragma once

#include <algorithm>

#include "weft/engines/step.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/ops/norm.hpp"
#include "weft/ops/pooling.hpp"

namespace weft::detail {

/// A forward convolution, or a plain matmul.
inline bool is_layer(const Node& node) {
  const auto* convolution = node.op.as<Convolution>();
  return convolution != nullptr ? convolution->pass == Convolution::Pass::fprop : node.op.as<Matmul>() != nullptr;
}

inline bool is_row_total(const Node& node) { return node.op.as<Norm>() != nullptr || node.op.as<Reduce>() != nullptr; }

/// Whether each pixel of a forward convolution's result comes from the same pixel of its image.
inline bool reads_single_pixels(const Ir& ir, const Node& convolution) {
  const Window& window = convolution.op.as<Convolution>()->window;
  const Dims taps = spatial_dims(ir[convolution.inputs[1]].dims);
  const Dims ones(taps.size(), 1);
  const Dims zeros(taps.size(), 0);
  return taps == ones && window.stride == ones && window.padding == zeros && window.post_padding == zeros;
}

/// A chain has layers, pointwise nodes, norms, reductions and poolings in any order, and only an engine that
/// `takes_chains` is asked about one.
inline bool is_chain(const Step& step) {
  const auto& nodes = step.ir.nodes;
  const auto reduces = [](const Node& node) { return is_row_total(node) || node.op.as<Pool>() != nullptr; };
  return std::any_of(nodes.begin() + 1, nodes.end(), is_layer) ||
         (is_layer(nodes.front()) && std::ranges::any_of(nodes, reduces));
}

}  // namespace weft::detail
