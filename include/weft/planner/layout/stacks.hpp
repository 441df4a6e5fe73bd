// The layouts in which a graph would read the tensors of a `Weights`, so that it needs no copy of them.
//
// The graph is laid out as if they were to be copied. The constant nodes that only move elements then lead from each
// reader back to whole weights. Those that a concatenation joins, such as the projections to q, k and v, form a stack.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/passes/pipeline.hpp"
#include "weft/planner/layout/layout.hpp"

namespace weft::detail {

/// Weights that are to share one piece of memory, or a single one.
struct Stack {
  struct Member {
    std::string name;
    Dims strides;
    std::int64_t offset = 0;  ///< In bytes.
  };

  std::vector<Member> members;
  std::int64_t bytes = 0;

  /// With its strides as they are.
  static Stack of(const Value& weight) { return {{{weight.name, strides_of(weight)}}, span_bytes(weight)}; }
};

class StackFinder {
 public:
  /// `movable` are the inputs of `graph` whose layout is open. Afterwards it has those that no run reads.
  static std::vector<Stack> find(Ir graph, const Names& unscaled, std::unordered_set<ValueId>& movable) {
    StackFinder finder(Placer::place(merged_form(std::move(graph), unscaled)).ir, movable);
    for (const bool contractions : {true, false}) {  // they care most, so they choose first
      for (const Node& node : finder.ir_.nodes) {
        if (is_constant(finder.ir_, node) || (node.op.role() == Role::contraction) != contractions) continue;
        for_each_present(node.inputs, [&](ValueId id) { finder.lay_out(id, contractions); });
      }
    }
    return std::move(finder.stacks_);
  }

 private:
  /// Nothing stands for the strides that a value has anyway.
  using Wish = std::optional<Dims>;

  StackFinder(Ir ir, std::unordered_set<ValueId>& movable) : ir_(std::move(ir)), movable_(movable) {}

  /// The view or the copy that yields `id`, or null.
  const Node* move_into(ValueId id) const {
    if (ir_[id].producer == none) return nullptr;
    const Node& node = ir_.nodes[ir_[id].producer];
    if (node.op.role() == Role::view) return &node;
    return mode_of(node) == PointwiseMode::identity && ir_[node.inputs[0]].type == ir_[id].type ? &node : nullptr;
  }

  /// Strides for `value` in the order that `model` has with `strides`. Their only gaps align the rows, and are there
  /// only if it `may_pad` and the model's rows are aligned.
  static Dims strides_like(const Value& value, const Value& model, const Dims& strides, bool may_pad) {
    const Axes order = order_of(model.dims, strides, model.order);
    Dims dims = value.dims;
    if (may_pad && !order.empty() &&
        has_aligned_rows({.type = model.type, .dims = model.dims, .strides = strides}, order.back())) {
      dims[order.back()] = round_up(dims[order.back()], default_alignment / element_bytes(value.type));
    }
    return dense_strides(dims, order);
  }

  /// Settles the weights that a reader's `operand` shows.
  void lay_out(ValueId operand, bool may_pad) {
    for (std::vector<std::pair<ValueId, Wish>> pending = {{operand, Wish()}}; !pending.empty();) {
      auto [id, wish] = std::move(pending.back());
      pending.pop_back();
      const Value& value = ir_[id];
      if (!value.is_constant || !met_.insert(id).second) continue;
      const Node* move = move_into(id);
      const bool is_concat = move != nullptr && move->op.as<Concat>() != nullptr;
      if (!wish && move != nullptr && (is_concat || move->op.role() != Role::view)) {
        wish = strides_like(value, value, value.strides, may_pad);
      }
      if ((move == nullptr || is_concat) && stack(id, wish.value_or(value.strides))) continue;
      if (move == nullptr) continue;
      const bool keeps_elements = !is_concat && move->op.as<Slice>() == nullptr && move->op.as<Broadcast>() == nullptr;
      for (const ValueId source : move->inputs) {
        Wish& next = pending.emplace_back(source, Wish()).second;
        if (!wish) continue;
        next = keeps_elements ? operand_strides(ir_, *move, *wish) : strides_like(ir_[source], value, *wish, may_pad);
      }
    }
  }

  /// Makes a stack of `id`, if it is all of some movable weights and nothing else.
  bool stack(ValueId id, const Dims& strides) {
    Stack found{{}, span_of(ir_[id].dims, strides) * element_bytes(ir_[id].type)};
    std::unordered_set<ValueId> taken;
    if (!collect(id, {"", strides}, found, taken, 0)) return false;
    for (const ValueId member : taken) movable_.erase(member);
    stacks_.push_back(std::move(found));
    return true;
  }

  bool collect(ValueId id, Stack::Member at, Stack& found, std::unordered_set<ValueId>& taken, int depth) const {
    constexpr int max_depth = 64;
    const Node* move = move_into(id);
    if (move == nullptr) {
      at.name = ir_[id].name;
      found.members.push_back(std::move(at));
      return movable_.contains(id) && taken.insert(id).second;
    }
    const std::optional<Dims> strides = operand_strides(ir_, *move, at.strides);
    if (!strides || depth == max_depth) return false;
    at.strides = *strides;
    const auto* concat = move->op.as<Concat>();
    for (const ValueId source : move->inputs) {
      if (!collect(source, at, found, taken, depth + 1)) return false;
      if (concat == nullptr) break;
      at.offset += ir_[source].dims[concat->axis] * at.strides[concat->axis] * element_bytes(ir_[source].type);
    }
    return true;
  }

  Ir ir_;
  std::unordered_set<ValueId>& movable_;
  std::unordered_set<ValueId> met_;
  std::vector<Stack> stacks_;
};

}  // namespace weft::detail
