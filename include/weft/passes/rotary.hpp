// Moves the rotary embeddings of queries and keys into the projection that makes them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/ops/fused_matmul.hpp"
#include "weft/passes/constants.hpp"
#include "weft/passes/neighbours.hpp"

namespace weft::detail {

/// How a projection's result is used, through any views.
class ProjectionUses {
 public:
  /// How the tables of a rotary embedding become operands of the matmul.
  struct Tables {
    std::vector<ValueId> ids;
    Axes order;
    std::vector<Dims> dims;

    bool operator==(const Tables&) const = default;
  };

  ProjectionUses(const Ir& ir, const std::vector<std::vector<NodeId>>& readers, ValueId result)
      : ir_(ir), readers_(readers), whole_(ir[result]), first_plain_(whole_.dim(-1)) {
    visit({result, dense_strides(whole_.dims), 0});
  }

  /// Nothing unless the first columns are all turned alike, and are read in no other way.
  std::optional<RotaryMatmul> fused() const {
    std::int64_t end = 0;
    for (const auto& [first, last] : turned_) end = first == end ? last : -1;
    if (end <= 0 || end > first_plain_) return std::nullopt;
    return RotaryMatmul{head_, end};
  }

  const std::vector<NodeId>& rotaries() const { return rotaries_; }
  const Tables& tables() const { return tables_; }

 private:
  using View = StridedView;

  /// The columns from the first that `view` holds to its last.
  std::pair<std::int64_t, std::int64_t> columns_of(const View& view) const {
    const std::int64_t width = whole_.dim(-1);
    std::int64_t last = view.offset % width;
    for (int axis = 0; axis < rank(view.strides); ++axis)
      last += (ir_[view.id].dims[axis] - 1) * (view.strides[axis] % width);
    return last < width ? std::pair(view.offset % width, last + 1) : std::pair(std::int64_t{0}, width);
  }

  void visit(const View& root) {
    for (std::vector<View> pending = {root}; !pending.empty();) {
      const View view = std::move(pending.back());
      pending.pop_back();
      bool is_plain = is_observed(ir_[view.id]);
      for (const NodeId reader : readers_[view.id]) {
        if (std::optional<View> next = view_through(ir_, ir_.nodes[reader], view)) {
          pending.push_back(*std::move(next));
        } else if (!add_rotary(reader, view)) {
          is_plain = true;
        }
      }
      if (is_plain) first_plain_ = std::min(first_plain_, columns_of(view).first);
    }
  }

  /// `rows` are the axes that go down the result, the outermost first.
  std::optional<Dims> table_dims(const Value& table, const Dims& turned, const Axes& rows) const {
    const Dims dims = with_rank(table.dims, rank(turned));
    const Dims own = select(dims, rows);
    if (element_count(own) * dims.back() != table.elements()) return std::nullopt;  // it differs between heads
    Dims target = whole_.dims;
    target.back() = dims.back();
    if (own == select(turned, rows)) return target;
    std::size_t next = 0;
    for (int axis = 0; axis + 1 < rank(target); ++axis) {
      if (target[axis] == 1) continue;
      if (next == rows.size() || target[axis] != turned[rows[next]]) return std::nullopt;
      target[axis] = own[next++];
    }
    return target;
  }

  bool add_rotary(NodeId index, const View& view) {
    const Node& node = ir_.nodes[index];
    const auto* rotary = node.op.as<Rotary>();
    if (rotary == nullptr || rotary->interleaved || node.compute != f32 || ir_[node.outputs[0]].type != whole_.type ||
        node.inputs[Rotary::cosines] == view.id || node.inputs[Rotary::sines] == view.id) {
      return false;
    }
    const Dims& dims = ir_[view.id].dims;
    const std::int64_t width = whole_.dim(-1);
    const std::int64_t head = dims.back();
    Tables tables{{node.inputs[Rotary::cosines], node.inputs[Rotary::sines]}, axis_range(0, rank(dims)), {}};
    sort_by(tables.order, [&](int axis) { return axis == rank(dims) - 1 ? 0 : -view.strides[axis]; });
    Axes rows = tables.order;
    std::erase_if(rows, [&](int axis) { return dims[axis] == 1 || view.strides[axis] % width != 0; });
    const auto [first, last] = columns_of(view);
    const std::int64_t row_count = whole_.elements() / width;
    const bool is_block = view.strides.back() == 1 && element_count(select(dims, rows)) == row_count &&
                          element_count(dims) == row_count * (last - first);
    if (!is_block || head == 0 || (head_ != 0 && head != head_) || first % head != 0) return false;
    for (const ValueId id : tables.ids) {
      const std::optional<Dims> target = table_dims(ir_[id], dims, rows);
      if (!target) return false;
      tables.dims.push_back(*target);
    }
    if (std::is_sorted(rows.begin(), rows.end())) tables.order = axis_range(0, rank(dims));
    if ((head_ != 0 && tables != tables_) || !turned_.emplace(first, last).second) return false;
    head_ = head;
    tables_ = std::move(tables);
    rotaries_.push_back(index);
    return true;
  }

  const Ir& ir_;
  const std::vector<std::vector<NodeId>>& readers_;
  const Value& whole_;
  std::int64_t first_plain_;                     // the first column that is read without being turned
  std::map<std::int64_t, std::int64_t> turned_;  // ranges of columns
  std::int64_t head_ = 0;
  Tables tables_;
  std::vector<NodeId> rotaries_;
};

/// The graph still has its rotary embeddings whole. Returns whether any was moved.
inline bool fuse_rotary_embeddings(Ir& ir) {
  struct Fusion {
    RotaryMatmul op;
    ProjectionUses::Tables tables;
    Node matmul;
    ValueId bias;
  };
  const auto readers = readers_of(ir);
  const std::unordered_set<ValueId> updated = updated_values(ir);
  std::map<ValueId, Fusion> fusions;     // by the projection's result
  std::unordered_set<ValueId> absorbed;  // the results of rotary embeddings

  for (const Node& node : ir.nodes) {
    if (node.op.as<Matmul>() == nullptr || node.compute != f32 || is_constant(ir, node)) continue;
    const Value& x = ir[node.inputs[0]];
    ValueId result = node.outputs.front();
    ValueId bias = none;
    if (const auto& after = readers[result]; after.size() == 1 && !must_round(ir[result])) {
      const Node& sum = ir.nodes[after.front()];
      const bool adds_bias = mode_of(sum) == PointwiseMode::add && sum.compute == f32 && sum.inputs[0] == result &&
                             ir[sum.inputs[1]].dims == Dims{ir[result].dim(-1)};
      if (adds_bias) {
        bias = sum.inputs[1];
        result = sum.outputs.front();
      }
    }
    const Value& y = ir[result];
    if (!is_half(x.type) || !is_half(y.type) || y.rounds || ir[node.inputs[1]].rank() != 2 || y.rank() >= max_rank ||
        x.elements() == 0 || !(has_many_rows(y) || has_matvec_rows(y))) {
      continue;
    }
    const ProjectionUses uses(ir, readers, result);
    const std::optional<RotaryMatmul> op = uses.fused();
    // The operands are read where the result is made, which is earlier for the tables and may be later for the factors.
    const auto is_at_hand = [&](ValueId id) { return ir[id].producer < y.producer && !updated.contains(id); };
    if (!op || !std::ranges::all_of(uses.tables().ids, is_at_hand) || !std::ranges::all_of(node.inputs, is_at_hand))
      continue;
    fusions.emplace(result, Fusion{*op, uses.tables(), node, bias});
    for (const NodeId rotary : uses.rotaries()) absorbed.insert(ir.nodes[rotary].outputs.front());
  }

  if (fusions.empty()) return false;
  rewrite(ir, [&](Emitter& e) {
    if (absorbed.contains(e.output())) {
      e.define({e.output()}, Reshape{e[e.output()].dims}, {e.input(Rotary::input)});
      return true;
    }
    const auto found = fusions.find(e.output());
    if (found == fusions.end()) return false;
    const auto& [op, tables, matmul, bias] = found->second;
    Emitter named(ir, matmul);
    std::vector<ValueId> inputs = matmul.inputs;
    for (const int port : {0, 1}) {
      const ValueId ranked = emit_reshape(named, tables.ids[port],
                                          with_rank(ir[tables.ids[port]].dims, static_cast<int>(tables.order.size())));
      inputs.push_back(emit_reshape(named, named.add(Transpose{tables.order}, {ranked}), tables.dims[port]));
    }
    inputs.push_back(bias != none ? emit_reshape(named, bias, with_rank(ir[bias].dims, ir[e.output()].rank())) : none);
    named.define({e.output()}, op, inputs);
    return true;
  });
  join_neighbours(ir, [](const Node& node) { return node.op.as<RotaryMatmul>() != nullptr; });
  prune(ir);
  propagate_constants(ir);
  return true;
}

}  // namespace weft::detail
