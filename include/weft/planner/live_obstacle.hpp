// Whether a ranged program that is launched for some sizes also serves smaller ones, which are in device memory.
//
// Weft's kernels read them there. A custom op runs at the sizes of the launch, so its tensors have padding.
#pragma once

#include <algorithm>
#include <string>

#include "weft/graph/custom.hpp"
#include "weft/planner/program.hpp"

namespace weft::detail {

/// Why a custom op's ranged step cannot run padded; empty if it can.
inline std::string padding_obstacle(const Step& step) {
  const Custom& custom = *step.ir.nodes.front().op.as<Custom>();
  if (!custom.definition().runs_padded) return text(custom.name, " has ranged sizes, and does not run padded");
  for (const ValueId id : step.operands) {
    const Value& value = step.ir[id];
    if (!step.symbols().is_ranged(value)) continue;
    if (value.overwrites != none) return text(custom.name, " updates a ranged input, which padding would overwrite");
    const auto rows = std::ranges::find_if(value.dims, [](std::int64_t size) { return size != 1; });
    if (rows != value.dims.end() && step.symbols().is_ranged(Dims(rows + 1, value.dims.end())))
      return text(custom.name, " has a tensor with a ranged axis other than its first");
  }
  return {};
}

/// Why it does not; empty if it does.
inline std::string live_obstacle(const Program& program) {
  const auto moves = [](const Address& address) { return !address.offset.is_constant(); };
  for (const Call& call : program.calls) {
    if (std::ranges::any_of(call.operands, moves)) return text(call.label, " has another address at each size");
    if (!call.ranged_step || call.kernel->reads_live_sizes()) continue;
    if (!is_custom(call.ranged_step->ir.nodes.front())) return text(call.label, " needs its sizes on the host");
    if (std::string obstacle = padding_obstacle(*call.ranged_step); !obstacle.empty()) return obstacle;
  }
  return {};
}

}  // namespace weft::detail
