// Merging matmuls that multiply one input by several constant weights, such as the projections to q, k and v.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/work.hpp"
#include "weft/passes/dequantized.hpp"
#include "weft/passes/fold.hpp"
#include "weft/passes/shared_weights.hpp"

namespace weft::detail {

struct Projection {
  ValueId product;
  ValueId weight;
  ValueId bias;    ///< `none` without one
  ValueId result;  ///< The product, or its sum with the bias.
};

/// Emits one matmul on the weights side by side, and each projection's result as a slice of its columns.
inline void emit_merged(Emitter& e, const std::vector<Projection>& projections) {
  std::vector<ValueId> weights;
  std::vector<ValueId> biases;
  for (const Projection& each : projections) {
    weights.push_back(each.weight);
    if (each.bias != none) biases.push_back(emit_reshape(e, each.bias, {e[each.bias].elements()}));
  }
  const ValueId weight = e.add(Concat{1}, weights);
  Dims dims = e[e.output()].dims;
  dims.back() = e[weight].dim(1);
  ValueId merged = e.declare(e[e.output()].type, dims);
  e.define({merged}, Matmul{}, {e.input(0), weight});
  if (!biases.empty()) {
    const ValueId product = std::exchange(merged, e.declare(e[merged].type, dims));
    emit_into(e, merged, PointwiseMode::add, {product, e.add(Concat{0}, biases)});
  }
  std::int64_t column = 0;
  for (const Projection& each : projections) {
    const std::int64_t columns = e[each.result].dim(-1);
    e.define({each.result}, Slice{-1, column, column + columns}, {merged});
    column += columns;
  }
}

/// Divides projections whose weights are in one stack into those that lie side by side there.
inline std::vector<std::vector<Projection>> neighbours_among(std::vector<Projection> projections, const Ir& ir,
                                                             const Residents& residents) {
  sort_by(projections,
          [&](const Projection& each) { return residents.find(stored_factor_of(ir, each.weight).data)->offset; });
  std::vector<std::vector<Projection>> runs;
  StoredFactor last;
  for (const Projection& each : projections) {
    const StoredFactor next = stored_factor_of(ir, each.weight);
    const int axis = next.last_axis;
    if (axis != last.last_axis || !residents.continues(last.data, next.data, axis, ir[last.data].dims[axis]))
      runs.emplace_back();
    runs.back().push_back(each);
    last = next;
  }
  return runs;
}

/// Whether a borrowed weight is worth a copy, for which each run reads it a second time. A merge saves a launch, and
/// with many rows also the start and the tail of a grid.
inline bool pays_to_copy(const Value& rows, const Value& weight) {
  const double saved = has_many_rows(rows) ? 1.5 * kernel_microseconds : kernel_microseconds / 4;
  return bytes_of(weight) / memory_bytes < saved;
}

/// Weights that are read in place are merged only if that takes no copy, unless they are borrowed and small.
/// The `scaled` layers stay apart, so that the range of each one's weights can be checked. So do the `unscaled`
/// ones, whose sums a merge would round before their terms.
inline void merge_projections(Ir& ir, const Names& scaled, const Names& unscaled) {
  const auto readers = readers_of(ir);
  const Residents residents(ir);
  // What the members of a merge share: the input, the types of the result, the sums and the bias, the stack, and how
  // the weight is quantized.
  using Kind = std::tuple<ValueId, DataType, DataType, std::optional<DataType>, int, std::string>;
  std::map<Kind, std::vector<Projection>> kinds;
  for (const Node& node : ir.nodes) {
    if (node.op.as<Matmul>() == nullptr || !layer_axis(ir, node) || ir[node.inputs[1]].rank() != 2) continue;
    if (scaled.contains(node.name) || unscaled.contains(node.name)) continue;
    const Value& product = ir[node.outputs[0]];
    Projection projection{node.outputs[0], node.inputs[1], none, node.outputs[0]};
    const auto terms = channel_terms(ir, readers, projection.product, product.rank() - 1);
    if (!terms.empty() && terms[0].mode == PointwiseMode::add && ir[terms[0].result].type == product.type &&
        ir[terms[0].constant].elements() == product.dim(-1)) {
      projection.bias = terms[0].constant;
      projection.result = terms[0].result;
    }
    // An output would have to be copied out of the merged result, and an odd width would misalign the next slice.
    if (is_observed(ir[projection.result]) || product.dim(-1) * element_bytes(product.type) % default_alignment != 0)
      continue;
    const auto bias_type = projection.bias != none ? std::optional(ir[projection.bias].type) : std::nullopt;
    const StoredFactor stored = stored_factor_of(ir, projection.weight);
    const SharedWeights::Home* home = residents.find(stored.data);
    if (home != nullptr && home->is_borrowed && pays_to_copy(ir[node.inputs[0]], ir[stored.data])) home = nullptr;
    if (home != nullptr && stored.last_axis == none) continue;
    const int stack = home != nullptr ? home->stack : none;
    kinds[{node.inputs[0], product.type, node.compute, bias_type, stack, stored.kind}].push_back(projection);
  }

  std::vector<std::vector<Projection>> groups;
  for (const auto& [kind, projections] : kinds) {
    if (std::get<4>(kind) == none) {
      groups.push_back(projections);
    } else {
      for (std::vector<Projection>& run : neighbours_among(projections, ir, residents))
        groups.push_back(std::move(run));
    }
  }

  std::unordered_map<ValueId, const std::vector<Projection>*> merges;  // by each result that one replaces
  for (const std::vector<Projection>& projections : groups) {
    if (projections.size() < 2) continue;
    for (const Projection& each : projections) merges[each.product] = merges[each.result] = &projections;
  }
  if (merges.empty()) return;
  std::unordered_set<const std::vector<Projection>*> emitted;
  rewrite(ir, [&](Emitter& e) {
    const auto merge = merges.find(e.output());
    if (merge == merges.end()) return false;
    if (emitted.insert(merge->second).second) emit_merged(e, *merge->second);
    return true;
  });
  propagate_constants(ir);
}

}  // namespace weft::detail
