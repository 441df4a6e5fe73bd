// The queries, keys and values of an attention, behind the scalings, casts and repeats that plain ops put on them.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "weft/ops/view.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

/// An operand of a matmul, as transposes and reshapes of a source, times a number.
struct Factor {
  Multiple source;
  std::vector<Op> views = {};  ///< From the last to the first.
};

/// Follows `id` back to its earliest form of this `type`: through views, and if `may_scale` through scalings and casts.
inline Factor factor_of(Matcher& m, ValueId id, DataType type, bool may_scale) {
  constexpr int most_steps = 8;
  Factor found{{id}};
  Factor walk = found;
  for (int step = 0; step < most_steps; ++step) {
    const Node* node = m.inner(id);
    if (node != nullptr && (pattern::is<Reshape>(*node) || pattern::is<Transpose>(*node))) {
      walk.views.push_back(node->op);
      walk.source.id = node->inputs[0];
    } else if (const auto scaled = may_scale && m.has_one_use(id) ? m.scaling(id) : std::nullopt) {
      walk.source = {scaled->id, walk.source.factor * scaled->factor};
    } else if (may_scale) {
      walk.source.id = m.uncast(id);
    }
    if (walk.source.id == id) break;
    id = walk.source.id;
    if (m.ir()[id].type == type) found = walk;
  }
  return found;
}

/// If `id` is [batch, groups, copies, keys, head], and is made by repeating a single copy: that copy. Else `none`.
inline ValueId single_copy(const Matcher& m, ValueId id) {
  const Node* node = m.ir()[id].rank() == 5 ? m.inner(id) : nullptr;
  if (node == nullptr) return none;
  const bool selects = mode_of(*node) == PointwiseMode::binary_select;  // between a tensor and itself, to broadcast it
  if (!selects && !pattern::is<Concat>(*node)) return none;
  for (std::size_t port = 1; port < (selects ? 2 : node->inputs.size()); ++port) {
    if (node->inputs[port] != node->inputs[0]) return none;
  }
  const Value& copy = m.ir()[node->inputs[0]];
  return copy.type == m.ir()[id].type && copy.dims == reduced_dims(m.ir()[id].dims, {2}) ? node->inputs[0] : none;
}

/// The factor without its number. If its views only merge the groups and the copies of repeated heads, it has one head
/// for each group.
inline ValueId emit_factor(const Matcher& m, Emitter& e, const Factor& factor) {
  ValueId id = factor.source.id;
  const Dims& whole = e[id].dims;
  std::optional<Dims> strides = dense_strides(whole);
  for (std::size_t index = factor.views.size(); index-- > 0;) {
    const Dims& before = e[id].dims;
    id = e.add(factor.views[index], {id});
    const auto* transpose = factor.views[index].as<Transpose>();
    if (!strides) continue;
    strides = transpose != nullptr ? select(*strides, transpose->permutation)
                                   : reshaped_strides(before, *strides, e[id].dims);
  }
  const ValueId copy = single_copy(m, factor.source.id);
  const Dims& dims = e[id].dims;
  if (copy == none || !strides || !same_strides(dims, *strides, dense_strides(dims))) return id;
  if (dims != Dims{whole[0], whole[1] * whole[2], whole[3], whole[4]}) return id;
  return emit_reshape(e, copy, {whole[0], whole[1], whole[3], whole[4]});
}

}  // namespace weft::detail
