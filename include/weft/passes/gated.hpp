// Pairs the two projections of a gated activation, such as SwiGLU, so that only their product reaches memory.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "weft/ops/fused_matmul.hpp"
#include "weft/ops/packed_matmul.hpp"
#include "weft/passes/dequantized.hpp"
#include "weft/passes/fold.hpp"

namespace weft::detail {

/// With fewer rows the weights bound the time, and one library call on both is as fast, down to the rows of a matvec.
/// No library takes every kind of 8-bit weight.
inline constexpr std::int64_t least_paired_rows = 128;

class GatePairer {
 public:
  /// The `scaled` layers stay apart, so that the range of each one's weights can be checked.
  static void run(Ir& ir, const Names& scaled) {
    GatePairer pairer(ir, scaled);
    if (pairer.find_pairs()) pairer.emit_pairs();
  }

 private:
  /// A matmul, or a slice that takes half the columns of one.
  struct Branch {
    NodeId matmul;
    ValueId bias = none;  ///< Added before the slice.
    NodeId partner = none;
    bool is_closed = false;  ///< It is paired, or other work has read it.
  };

  GatePairer(Ir& ir, const Names& scaled)
      : ir_(ir),
        scaled_(scaled),
        readers_(readers_of(ir)),
        branches_(ir.nodes.size()),
        origins_(ir.values.size(), none) {}

  bool is_projection(NodeId index) const {
    if (index == none) return false;
    const Node& node = ir_.nodes[index];
    if (node.op.as<Matmul>() == nullptr) return node.op.as<PackedMatmul>() != nullptr;
    const Value& x = ir_[node.inputs[0]];
    const Value& weight = ir_[node.inputs[1]];
    const std::int64_t least_rows = is_dequantized(ir_, node.inputs[0]) ? 1 : least_paired_rows;
    return !scaled_.contains(node.name) && is_half(x.type) && node.compute == f32 && weight.rank() == 2 &&
           weight.elements() > 0 && !x.is_constant && (x.elements() >= least_rows * x.dim(-1) || has_matvec_rows(x)) &&
           is_aligned(weight.dim(1));
  }

  static bool is_aligned(std::int64_t columns) { return 2 * columns % default_alignment == 0; }

  bool is_private(ValueId id, std::size_t readers) const {
    return readers_[id].size() == readers && !must_round(ir_[id]);
  }

  std::optional<Branch> branch_at(NodeId index) const {
    if (is_projection(index)) return Branch{index};
    const Node& node = ir_.nodes[index];
    const auto* slice = node.op.as<Slice>();
    if (slice == nullptr) return std::nullopt;
    const Value& whole = ir_[node.inputs[0]];
    if (slice->axis != whole.rank() - 1 || slice->step != 1 || 2 * (slice->stop - slice->start) != whole.dim(-1) ||
        !is_aligned(slice->start) || !is_aligned(slice->stop) || !is_private(node.inputs[0], 2) ||
        whole.producer == none) {
      return std::nullopt;
    }
    if (is_projection(whole.producer)) return Branch{whole.producer};
    const Node& sum = ir_.nodes[whole.producer];
    if (mode_of(sum) != PointwiseMode::add || sum.compute != f32) return std::nullopt;
    const Value& product = ir_[sum.inputs[0]];
    const bool is_biased = product.dims == whole.dims && ir_[sum.inputs[1]].dims == Dims{whole.dim(-1)} &&
                           is_projection(product.producer) && is_private(sum.inputs[0], 1);
    return is_biased ? std::optional(Branch{product.producer, sum.inputs[1]}) : std::nullopt;
  }

  /// Whether two projections differ only in the values of their weights.
  bool are_alike(const Node& a, const Node& b) const {
    const auto* first = a.op.as<PackedMatmul>();
    const auto* second = b.op.as<PackedMatmul>();
    const auto kind = [&](const Node& node) { return stored_factor_of(ir_, node.inputs[1]).kind; };
    if (first == nullptr || second == nullptr)
      return first == second && a.inputs[0] == b.inputs[0] && kind(a) == kind(b);
    const auto has_one_form = [&](ValueId x, ValueId y) {
      return x == none || y == none ? x == y : ir_[x].type == ir_[y].type && ir_[x].dims == ir_[y].dims;
    };
    std::vector<ValueId> others = b.inputs;
    for (const int port : PackedMatmul::weight_ports) {
      if (has_one_form(a.inputs[port], b.inputs[port])) others[port] = a.inputs[port];
    }
    return first->weight.format == second->weight.format && others == a.inputs;
  }

  /// Whether one kernel can make both in the place of the later. `last_update` is the last in-place one so far.
  bool can_pair(NodeId a, NodeId b, NodeId last_update) const {
    const Branch& first = *branches_[a];
    const Branch& second = *branches_[b];
    const bool are_whole = first.matmul == a && second.matmul == b;
    const bool are_halves = first.matmul != a && second.matmul != b && first.matmul == second.matmul;
    return (are_whole || are_halves) && !first.is_closed && !second.is_closed &&
           are_alike(ir_.nodes[first.matmul], ir_.nodes[second.matmul]) && last_update < first.matmul &&
           last_update < second.matmul;
  }

  /// Follows each branch through pointwise nodes of its shape, until it meets another.
  bool find_pairs() {
    bool found = false;
    NodeId last_update = none;
    for (NodeId index = 0; index < ir_.node_count(); ++index) {
      const Node& node = ir_.nodes[index];
      const ValueId result = node.outputs.front();
      bool keeps_shape = node.op.role() == Role::pointwise;
      std::vector<NodeId> met;
      for_each_present(node.inputs, [&](ValueId id) {
        if (origins_[id] == none || contains(met, origins_[id])) return;
        met.push_back(origins_[id]);
        keeps_shape = keeps_shape && ir_[id].dims == ir_[result].dims;
      });
      if (ir_[result].overwrites != none) last_update = index;
      if (keeps_shape && met.size() == 1) {
        origins_[result] = met[0];
        continue;
      }
      if (keeps_shape && met.size() == 2 && can_pair(met[0], met[1], last_update)) {
        branches_[met[0]]->partner = met[1];
        branches_[met[1]]->partner = met[0];
        found = true;
      }
      for (const NodeId origin : met) branches_[origin]->is_closed = true;
      branches_[index] = branch_at(index);
      if (branches_[index]) origins_[result] = index;
    }
    return found;
  }

  /// The earlier branch, and the pointwise work on it, wait for the later.
  void emit_pairs() {
    const std::vector<Node> before = std::exchange(ir_.nodes, {});
    std::vector<std::vector<NodeId>> waiting(before.size());  // by the later branch
    for (NodeId index = 0; index < std::ssize(before); ++index) {
      const NodeId origin = origins_[before[index].outputs.front()];
      const NodeId partner = origin != none ? branches_[origin]->partner : none;
      if (partner > index) {
        if (origin != index) waiting[partner].push_back(index);
      } else if (partner != none && origin == index) {
        emit_pair(before, {partner, index});
        for (const NodeId each : waiting[index]) ir_.append(Node(before[each]));
      } else {
        ir_.append(Node(before[index]));
      }
    }
    prune(ir_);
    propagate_constants(ir_);
  }

  void emit_pair(const std::vector<Node>& before, const std::vector<NodeId>& pair) {
    const Branch& first = *branches_[pair[0]];
    Emitter e(ir_, before[first.matmul]);
    const auto part = [&](NodeId branch, ValueId id, int axis = -1) {
      const auto* slice = before[branch].op.as<Slice>();
      return slice != nullptr && id != none ? e.add(Slice{axis, slice->start, slice->stop}, {id}) : id;
    };
    const auto* packed = e.node().op.as<PackedMatmul>();
    std::vector<ValueId> inputs = e.node().inputs;
    inputs.resize(packed != nullptr ? PackedMatmul::zero_points2 + 1 : 3);
    std::vector<ValueId> products;
    std::vector<ValueId> biases;
    for (const int set : {0, 1}) {
      const NodeId branch = pair[set];
      const ValueId result = before[branch].outputs.front();
      const std::vector<ValueId>& own = before[branches_[branch]->matmul].inputs;
      if (packed == nullptr) {
        inputs[1 + set] = part(branch, own[1]);
      } else {
        for (const auto port : PackedMatmul::weight_ports)
          inputs[PackedMatmul::port(port, set)] = part(branch, own[port], -2);
      }
      products.push_back(first.bias != none ? e.declare(e[e.output()].type, e[result].dims) : result);
      if (first.bias != none) biases.push_back(part(branch, first.bias));
    }
    e.define(products, packed != nullptr ? Op(PackedMatmul{packed->weight, true}) : Op(PairedMatmul{}), inputs);
    for (std::size_t set = 0; set < biases.size(); ++set) {
      emit_into(e, before[pair[set]].outputs.front(), PointwiseMode::add, {products[set], biases[set]});
    }
  }

  Ir& ir_;
  const Names& scaled_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<std::optional<Branch>> branches_;  // by node
  std::vector<NodeId> origins_;                  // by value: the one branch that it is computed from, pointwise
};

}  // namespace weft::detail
