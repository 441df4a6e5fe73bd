// Each attention's canonical form prepares its own bias. Layers that were given the same mask share that work.
#pragma once

#include <algorithm>

#include "weft/ops/attention.hpp"
#include "weft/passes/cse.hpp"

namespace weft::detail {

inline void share_masks(Ir& ir) {
  const auto has_bias = [](const Node& node) {
    return attention_of(node.op) != nullptr && node.inputs[Attention::bias] != none;
  };
  if (std::ranges::count_if(ir.nodes, has_bias) > 1) eliminate_common_subexpressions(ir);
}

}  // namespace weft::detail
