// The unit that an engine runs.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "weft/ir/ir.hpp"
#include "weft/ir/rewrite.hpp"
#include "weft/ir/symbols.hpp"

namespace weft::detail {

/// A canonical graph without views, whose inputs and outputs have their final strides and alignment.
/// It holds at most one contraction, which then is the first node and is followed only by pointwise nodes whose
/// results have its dims, and last perhaps by a `DynamicQuantize` of such a result. Values that are neither inputs nor
/// outputs never reach memory, and may go unread.
///
/// A dense matmul's step may also end in cache writes. It then holds the views through which those read its results,
/// and any pointwise nodes on the way. No such view is an output.
///
/// A chain (see chain.hpp) is the exception to both.
///
/// A custom op is alone in its step, which only its own engine sees.
///
/// Inputs may be empty or have stride 0; at least one output has elements. An output that `overwrites` an input has
/// that input's address, and no node reads it. Only its producer reads that input, unless the step is all pointwise
/// and has no other output. No other output shares memory with anything.
///
/// The numbers of a ranged step include stand-ins, and its kernel must be right at all values of their symbols. An
/// engine that does not read them through `symbols` must decline it.
struct Step {
  Ir ir;
  std::vector<ValueId> operands;  ///< The inputs, then the outputs: a launch gets their addresses in this order.

  bool is_ranged() const { return ir.symbols != nullptr; }
  const Symbols& symbols() const { return symbols_of(ir); }
  Step at_sizes(SymbolValues values) const { return {detail::at_sizes(ir, values), operands}; }

  /// The position of `id` among the operands, or `none`.
  int operand_index(ValueId id) const {
    const auto found = std::find(operands.begin(), operands.end(), id);
    return found == operands.end() ? none : static_cast<int>(found - operands.begin());
  }
};

/// It is 0 at the sizes at which the step has nothing to write. A custom op runs even then.
inline SymInt result_count(const Step& step) {
  SymInt count = is_custom(step.ir.nodes.front()) ? 1 : 0;
  for (const Node& node : step.ir.nodes) {
    for_each_present(node.outputs, [&](ValueId id) {
      const ValueId written = node.op.role() == Role::scatter ? node.inputs[1] : id;
      if (step.ir[id].is_output) count += step.symbols()(step.ir[written].elements());
    });
  }
  return count.least() > 0 ? 1 : count;
}

/// The step with its norms and softmaxes as simple ops. Every value keeps its id.
inline Step expanded(Step step) {
  expand(step.ir, [](const Node& node) { return node.op.role() == Role::reduction; });
  return step;
}

}  // namespace weft::detail
