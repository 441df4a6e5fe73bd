// Moves reshapes and transposes from between nodes that could share a step. A step has no views inside it.
#pragma once

#include <algorithm>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/ops/norm.hpp"
#include "weft/passes/constants.hpp"
#include "weft/planner/layout/order.hpp"

namespace weft::detail {

/// A reshape or a transpose, apart from the tensor that it shows.
struct Rearrangement {
  Dims from;
  Dims to;
  Axes permutation = {};  ///< Empty for a reshape.

  static std::optional<Rearrangement> of(const Ir& ir, ValueId id) {
    if (ir[id].producer == none || must_round(ir[id])) return std::nullopt;
    const Node& node = ir.nodes[ir[id].producer];
    const auto* transpose = node.op.as<Transpose>();
    if (transpose == nullptr && node.op.as<Reshape>() == nullptr) return std::nullopt;
    return Rearrangement{ir[node.inputs[0]].dims, ir[id].dims, transpose != nullptr ? transpose->permutation : Axes{}};
  }

  bool operator==(const Rearrangement&) const = default;

  Op op() const { return permutation.empty() ? Op(Reshape{to}) : Op(Transpose{permutation}); }

  Rearrangement inverse() const {
    Axes back = permutation;
    for (int axis = 0; axis < std::ssize(back); ++axis) back[permutation[axis]] = axis;
    return {to, from, back};
  }

  /// Whether no strides can show `value` so.
  bool copies(const Value& value) const {
    return permutation.empty() && !reshaped_strides(value.dims, strides_of(value), to);
  }

  /// The same for a tensor that is broadcast to `from`. Nothing if it would merge a broadcast axis with another.
  std::optional<Rearrangement> narrowed(const Dims& dims) const {
    const Dims own = with_rank(dims, rank(from));
    if (!permutation.empty()) return Rearrangement{own, select(own, permutation), permutation};
    const auto strides = reshaped_strides(from, broadcast_strides(own, dense_strides(own), rank(own)), to);
    if (!strides) return std::nullopt;
    Dims narrow = to;
    for (int axis = 0; axis < rank(to); ++axis) narrow[axis] = (*strides)[axis] == 0 ? 1 : to[axis];
    return Rearrangement{own, narrow};
  }
};

/// A pointwise node or a norm moves before the views of its newest operand, if it can then join the step that makes
/// that operand, or the copy that a reshape needs. A norm or a gather moves behind the views that lead to such a copy.
class ViewMover {
 public:
  static void run(Ir& ir) {
    ViewMover mover(ir);
    bool has_moved = false;
    for (Node& node : std::exchange(ir.nodes, {})) {
      if (!is_constant(ir, node) && (mover.move_up(node) || mover.move_producer_down(node))) {
        has_moved = true;
      } else {
        mover.append(std::move(node));
      }
    }
    prune(ir);
    if (has_moved) propagate_constants(ir);
  }

 private:
  using Views = std::vector<Rearrangement>;  // in the order in which they apply

  static constexpr std::size_t most_views = 4;

  explicit ViewMover(Ir& ir) : ir_(ir), readers_(readers_of(ir)), updated_(updated_values(ir)) {
    for (const Node& node : ir.nodes) {
      if (node.op.as<Reduce>() != nullptr) reduced_.insert(node.inputs[0]);
    }
  }

  const Node& producer(ValueId id) const { return ir_.nodes[ir_[id].producer]; }

  /// Those that this pass adds have one reader.
  bool is_private(ValueId id) const {
    return !is_observed(ir_[id]) && (id >= std::ssize(readers_) || readers_[id].size() <= 1);
  }

  /// Keeps track of the orders that the layout will choose, and of the results that contractions can finish.
  void append(Node node) {
    for_each_present(node.outputs, [&](ValueId id) {
      if (is_observed(ir_[id])) return;
      ir_[id].order = natural_order(ir_, node, id);
      ir_[id].strides.clear();
    });
    const bool is_layer = node.op.role() == Role::contraction && attention_of(node.op) == nullptr;
    if (is_layer || (node.op.role() == Role::pointwise && epilogues_.contains(newest_operand(node))))
      epilogues_.insert(node.outputs.front());
    ir_.append(std::move(node));
  }

  ValueId twin(ValueId model, const Dims& dims) {
    const Value& value = ir_[model];
    return ir_.add_value(
        {.name = value.name + "'", .type = value.type, .dims = dims, .is_constant = value.is_constant});
  }

  ValueId show(ValueId id, const Rearrangement& view, const Node& cause, ValueId result = none) {
    if (result == none) result = twin(id, view.to);
    append({view.op(), cause.name, {id}, {result}, arithmetic_type(ir_[id].type)});
    return result;
  }

  /// What `id` shows, and the views on the way. It stops behind a reshape that copies.
  std::pair<ValueId, Views> source_of(ValueId id) const {
    Views views;
    while (views.size() < most_views) {
      const std::optional<Rearrangement> view = Rearrangement::of(ir_, id);
      if (!view || updated_.contains(producer(id).inputs[0])) break;
      id = producer(id).inputs[0];
      views.insert(views.begin(), *view);
      if (view->copies(ir_[id])) break;
    }
    return {id, views};
  }

  /// Of the full-sized operands, the one that is made last. A step runs in the place of its last node, so the others
  /// are mostly in memory by then.
  ValueId newest_operand(const Node& node) const {
    const auto made_at = [&](ValueId id) { return ir_[source_of(id).first].producer; };
    ValueId newest = none;
    for_each_present(node.inputs, [&](ValueId id) {
      if (ir_[id].dims != ir_[node.outputs.front()].dims || is_known(ir_[id])) return;
      if (newest == none || made_at(id) > made_at(newest)) newest = id;
    });
    return newest;
  }

  /// Whether its work does not depend on the shape of its operands, and only its first result is wanted.
  bool is_movable(const Node& node) const {
    const Value& result = ir_[node.outputs.front()];
    if (!is_wide_float(result.type) || result.overwrites != none || result.elements() <= 1) return false;
    if (node.op.as<Norm>() == nullptr) return mode_of(node) && mode_of(node) != PointwiseMode::gen_index;
    return std::all_of(node.outputs.begin() + 1, node.outputs.end(), [&](ValueId id) {
      return id == none || (!is_observed(ir_[id]) && (id >= std::ssize(readers_) || readers_[id].empty()));
    });
  }

  /// Whether all the full-sized tensors that `node` must find or leave in memory have the innermost axis of `leader`.
  bool has_one_innermost_axis(const Node& node, const Value& leader) const {
    const auto innermost = [](const Value& value) {
      const Axes order = order_of(value.dims, strides_of(value));
      return *std::find_if(order.rbegin(), order.rend(), [&](int axis) { return value.dims[axis] > 1; });
    };
    const auto agrees = [&](ValueId id) {
      return id == none || ir_[id].dims != leader.dims || innermost(ir_[id]) == innermost(leader);
    };
    return std::ranges::all_of(node.inputs, agrees) && (!is_observed(ir_[node.outputs[0]]) || agrees(node.outputs[0]));
  }

  /// An operand of `node`, rearranged as its result is. Nothing if that would take a copy.
  std::optional<ValueId> rearranged(ValueId id, const Rearrangement& view, const Node& node) {
    if (id == none || ir_[id].rank() == 0) return id;
    const std::optional<Rearrangement> own = view.narrowed(ir_[id].dims);
    if (!own) return std::nullopt;
    if (Rearrangement::of(ir_, id) == own->inverse() && !updated_.contains(producer(id).inputs[0]))
      return producer(id).inputs[0];
    if (own->from != ir_[id].dims) id = show(id, {ir_[id].dims, own->from}, node);
    return own->copies(ir_[id]) ? std::nullopt : std::optional(show(id, *own, node));
  }

  /// Appends `node` as it computes `views` of its result, and returns that. Views that it leaves behind are pruned.
  std::optional<ValueId> append_rearranged(Node node, const Views& views) {
    const bool is_norm = node.op.as<Norm>() != nullptr;
    Dims kept = reduced_dims(ir_[node.outputs[0]].dims, is_norm ? node.op.as<Norm>()->axes : Axes{});
    for (const Rearrangement& view : views) {
      const std::optional<Rearrangement> rows = view.narrowed(kept);
      if (!rows) return std::nullopt;
      kept = rows->to;
      for (ValueId& id : node.inputs) {
        const std::optional<ValueId> operand = rearranged(id, view, node);
        if (!operand) return std::nullopt;
        id = *operand;
      }
    }
    const Dims& dims = views.back().to;
    if (is_norm) {
      Norm norm{node.op.as<Norm>()->centered, axis_range(0, rank(dims))};
      std::erase_if(norm.axes, [&](int axis) { return kept[axis] == dims[axis]; });
      if (norm.axes.empty()) return std::nullopt;
      node.op = norm;
    }
    const bool rounds = ir_[node.outputs[0]].rounds;
    for_each_present(node.outputs, [&](ValueId& id) { id = twin(id, &id == node.outputs.data() ? dims : kept); });
    const ValueId result = node.outputs[0];
    ir_[result].rounds = rounds;
    append(std::move(node));
    return result;
  }

  /// Whether `node` could share a step with the producer of `source`.
  bool can_follow(const Node& node, ValueId source) const {
    if (ir_[source].producer == none) return false;
    const Role role = producer(source).op.role();
    if (node.op.as<Norm>() != nullptr) return role == Role::pointwise && !epilogues_.contains(source);
    return epilogues_.contains(source) || role == Role::pointwise || role == Role::lookup || role == Role::reduction;
  }

  bool move_up(const Node& node) {
    const ValueId leader = is_movable(node) ? newest_operand(node) : none;
    // Such a node does better in the step of the reduction, or of the wider work that follows it.
    if (leader == none || reduced_.contains(leader) || reduced_.contains(node.outputs[0]) ||
        size_in_bits(ir_[node.outputs[0]].type) > size_in_bits(ir_[leader].type)) {
      return false;
    }
    const auto [source, views] = source_of(leader);
    if (views.empty() || !(views.front().copies(ir_[source]) || can_follow(node, source))) return false;
    if (!has_one_innermost_axis(node, ir_[leader])) return false;
    Views back;
    for (auto view = views.rbegin(); view != views.rend(); ++view) back.push_back(view->inverse());
    std::optional<ValueId> result = append_rearranged(node, back);
    if (!result) return false;
    for (const Rearrangement& view : views) {
      result = show(*result, view, node, &view == &views.back() ? node.outputs[0] : none);
    }
    return true;
  }

  /// Appends a gather as it computes `views` of its result, if those only rearrange its indices.
  std::optional<ValueId> append_regathered(Node node, const Views& views) {
    const int before = node.op.as<Gather>()->axis;
    const int after = ir_[node.inputs[0]].rank() - before - 1;
    const auto middle = [&](const auto& all) { return std::vector(all.begin() + before, all.end() - after); };
    ValueId& indices = node.inputs[Gather::indices];
    for (const Rearrangement& view : views) {
      if (rank(view.to) < before + after) return std::nullopt;
      for (int outer = 0; outer < before + after; ++outer) {
        const auto axis = [&](const Dims& dims) { return outer < before ? outer : rank(dims) - 1 - (outer - before); };
        const bool stays = view.permutation.empty() || view.permutation[axis(view.to)] == axis(view.to);
        if (!stays || view.from[axis(view.from)] != view.to[axis(view.to)]) return std::nullopt;
      }
      Axes permutation = view.permutation.empty() ? Axes{} : middle(view.permutation);
      for (int& axis : permutation) axis -= before;
      indices = show(indices, {middle(view.from), middle(view.to), permutation}, node);
    }
    const bool rounds = ir_[node.outputs[0]].rounds;
    const ValueId result = node.outputs[0] = twin(node.outputs[0], views.back().to);
    ir_[result].rounds = rounds;
    append(std::move(node));
    return result;
  }

  bool move_producer_down(const Node& node) {
    if (node.op.as<Reshape>() == nullptr) return false;
    const Rearrangement reshape{ir_[node.inputs[0]].dims, ir_[node.outputs[0]].dims};
    if (!reshape.copies(ir_[node.inputs[0]])) return false;
    const auto [source, views] = source_of(node.inputs[0]);
    if (views.empty() || views.front().copies(ir_[source]) || ir_[source].producer == none) return false;
    for (ValueId id = node.inputs[0]; id != source; id = producer(id).inputs[0]) {
      if (!is_private(id)) return false;
    }
    const Node moved = producer(source);
    const auto is_updated = [&](ValueId id) { return id != none && updated_.contains(id); };
    if (!is_private(source) || source != moved.outputs[0] || std::ranges::any_of(moved.inputs, is_updated))
      return false;
    std::optional<ValueId> result;
    if (moved.op.as<Gather>() != nullptr && !ir_[moved.inputs[Gather::indices]].literal) {
      result = append_regathered(moved, views);
    } else if (moved.op.as<Norm>() != nullptr && is_movable(moved)) {
      result = append_rearranged(moved, views);
    }
    if (result) show(*result, reshape, node, node.outputs[0]);
    return result.has_value();
  }

  Ir& ir_;
  std::vector<std::vector<NodeId>> readers_;  // before the pass
  std::unordered_set<ValueId> updated_;
  std::unordered_set<ValueId> reduced_;
  std::unordered_set<ValueId> epilogues_;
};

}  // namespace weft::detail
