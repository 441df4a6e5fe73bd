// An RMS norm of one or two rows needs no step of its own: each matmul that reads it works it out again. No weight
// changes, so this also serves those of a `Weights`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <unordered_set>
#include <vector>

#include "weft/ir/symbols.hpp"
#include "weft/ops/fused_matmul.hpp"
#include "weft/ops/norm.hpp"
#include "weft/passes/constants.hpp"

namespace weft::detail {

/// Whether `reader` is a matmul of `y` that could take in the norm which makes `y`.
inline bool can_take_norm(const Ir& ir, const Node& reader, ValueId y) {
  // Beyond this many elements, a launch is less than a hundredth of the time that the weights take to read.
  constexpr std::int64_t most_weights = std::int64_t{1} << 27;
  if (!is_dense_matmul(reader.op) || reader.op.as<ResidualMatmul>() != nullptr || reader.compute != f32 ||
      reader.inputs[0] != y || std::ranges::count(reader.inputs, y) > 1) {
    return false;
  }
  const Value& weight = ir[reader.inputs[1]];
  return has_few_rows(ir[y], weight) && weight.elements() <= most_weights / weight_count(reader.op);
}

/// Returns whether any norm was moved.
inline bool fuse_norm_prologues(Ir& ir) {
  struct Prologue {
    ValueId x, scale;
    double epsilon;
  };
  const auto readers = readers_of(ir);
  const std::unordered_set<ValueId> updated = updated_values(ir);
  std::map<ValueId, Prologue> prologues;  // by the norm's result

  for (const Node& node : ir.nodes) {
    const auto* norm = node.op.as<Norm>();
    if (norm == nullptr || norm->centered || node.compute != f32 || is_constant(ir, node)) continue;
    const ValueId id = node.inputs[Norm::input];
    const ValueId scale = node.inputs[Norm::scale];
    const ValueId y = node.outputs[Norm::y];
    const ValueId statistic = node.outputs[Norm::inv_deviation];
    const Value& x = ir[id];
    const Value& epsilon = ir[node.inputs[Norm::epsilon]];
    const bool is_plain = norm->axes == Axes{x.rank() - 1} && is_half(x.type) && !x.literal && ir[y].type == x.type &&
                          !must_round(ir[y]) && !is_observed(ir[statistic]) && readers[statistic].empty() &&
                          epsilon.literal && is_float(epsilon.type) && !symbols_of(ir).is_ranged(epsilon);
    if (!is_plain || !has_matvec_rows(x) || updated.contains(id)) continue;
    if (scale != none && (ir[scale].elements() != x.dim(-1) || ir[scale].dim(-1) != x.dim(-1) || ir[scale].literal ||
                          updated.contains(scale))) {
      continue;
    }
    const auto takes_it = [&](NodeId reader) { return can_take_norm(ir, ir.nodes[reader], y); };
    if (std::ranges::all_of(readers[y], takes_it)) prologues.emplace(y, Prologue{id, scale, epsilon.literal->real});
  }

  if (prologues.empty()) return false;
  rewrite(ir, [&](Emitter& e) {
    const auto found = is_dense_matmul(e.node().op) ? prologues.find(e.input(0)) : prologues.end();
    if (found == prologues.end()) return false;
    std::vector<ValueId> inputs = e.node().inputs;
    inputs.front() = found->second.x;
    inputs.push_back(found->second.scale);
    e.define(e.node().outputs, NormedMatmul{e.node().op, found->second.epsilon}, inputs);
    return true;
  });
  prune(ir);
  propagate_constants(ir);
  return true;
}

}  // namespace weft::detail
