// The unit that an engine runs.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "weft/ir/ir.hpp"
#include "weft/ir/rewrite.hpp"

namespace weft::detail {

/// A canonical graph without views, whose inputs and outputs have their final strides and alignment.
/// It holds at most one contraction, which then is the first node and is followed only by pointwise nodes whose
/// results have its dims. Values that are neither inputs nor outputs never reach memory, and may go unread.
///
/// A custom op is alone in its step, which only its own engine sees.
///
/// Inputs may be empty or have stride 0; at least one output has elements. An output that `overwrites` an input has
/// that input's address, and no node reads it. Only its producer reads that input, unless the step is all pointwise
/// and has no other output. No other output shares memory with anything.
struct Step {
  Ir ir;
  std::vector<ValueId> operands;  ///< The inputs, then the outputs: a launch gets their addresses in this order.

  /// The position of `id` among the operands, or `none`.
  int operand_index(ValueId id) const {
    const auto found = std::find(operands.begin(), operands.end(), id);
    return found == operands.end() ? none : static_cast<int>(found - operands.begin());
  }
};

/// The step with its norms and softmaxes as simple ops. Every value keeps its id.
inline Step expanded(Step step) {
  expand(step.ir, [](const Node& node) { return node.op.role() == Role::reduction; });
  return step;
}

}  // namespace weft::detail
