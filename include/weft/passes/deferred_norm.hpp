// An RMS norm between matmuls needs no pass of its own. A row's factor commutes with the matmuls that read the norm, so
// their epilogues apply it. The matmul that makes the norm's input adds up its squares. A constant scale goes into the
// constant weights, if those are bf16: in f16 small products would lose their digits. Those of a `Weights` take no
// scale, since other plans read them too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <unordered_set>
#include <vector>

#include "weft/ops/fused_matmul.hpp"
#include "weft/ops/norm.hpp"
#include "weft/passes/constants.hpp"
#include "weft/passes/dequantized.hpp"

namespace weft::detail {

class NormDeferrer {
 public:
  /// Returns whether any norm was deferred.
  static bool run(Ir& ir) {
    NormDeferrer deferrer(ir);
    for (const Node& node : ir.nodes) deferrer.consider(node);
    if (deferrer.norms_.empty()) return false;
    rewrite(ir, [&](Emitter& e) { return deferrer.replace(e); });
    prune(ir);
    propagate_constants(ir);
    return true;
  }

 private:
  struct Deferred {
    ValueId x, scale;
    ValueId factor = none;
  };

  /// A matmul whose result, plus a residual, is a norm's input.
  struct Producer {
    Node matmul;
    ValueId residual;
    ValueId squares = none;
  };

  explicit NormDeferrer(Ir& ir) : ir_(ir), readers_(readers_of(ir)), updated_(updated_values(ir)) {}

  bool can_apply(const Node& reader, ValueId y, bool has_scale) const {
    const bool has_bias = reader.op.as<RotaryMatmul>() != nullptr && reader.inputs[RotaryMatmul::bias] != none;
    if (!is_dense_matmul(reader.op) || has_bias || reader.compute != f32 || reader.inputs[0] != y ||
        std::count(reader.inputs.begin(), reader.inputs.end(), y) > 1) {
      return false;
    }
    const auto takes_scale = [&](ValueId weight) {
      return ir_[weight].rank() == 2 && (!has_scale || (!ir_.weights && ir_[weight].is_constant &&
                                                        ir_[weight].type == bf16 && ir_[y].type == bf16));
    };
    return std::all_of(reader.inputs.begin() + 1, reader.inputs.begin() + 1 + weight_count(reader.op), takes_scale);
  }

  void consider(const Node& node) {
    const auto* norm = node.op.as<Norm>();
    if (norm == nullptr || norm->centered || node.compute != f32 || is_constant(ir_, node)) return;
    const ValueId id = node.inputs[Norm::input];
    const ValueId scale = node.inputs[Norm::scale];
    const ValueId y = node.outputs[Norm::y];
    const ValueId statistic = node.outputs[Norm::inv_deviation];
    const Value& x = ir_[id];
    const bool is_plain =
        norm->axes == Axes{x.rank() - 1} && is_half(x.type) && ir_[y].type == x.type && !must_round(ir_[y]) &&
        !is_observed(ir_[statistic]) && readers_[statistic].empty() && !updated_.contains(id) &&
        (scale == none ||
         (ir_[scale].is_constant && ir_[scale].elements() == x.dim(-1) && ir_[scale].dim(-1) == x.dim(-1)));
    const auto applies_it = [&](NodeId reader) { return can_apply(ir_.nodes[reader], y, scale != none); };
    if (!is_plain || !has_many_rows(x) || !std::ranges::all_of(readers_[y], applies_it)) return;
    norms_.emplace(y, Deferred{id, scale});
    consider_producer(id);
  }

  void consider_producer(ValueId id) {
    const Value& x = ir_[id];
    if (x.producer == none || x.overwrites != none || x.rank() >= max_rank || x.dim(-1) % ResidualMatmul::run != 0)
      return;
    const Node& sum = ir_.nodes[x.producer];
    if (mode_of(sum) != PointwiseMode::add || sum.compute != f32) return;
    for (const int port : {0, 1}) {
      const ValueId product = sum.inputs[port];
      const ValueId residual = sum.inputs[1 - port];
      if (ir_[product].producer == none || product == residual || must_round(ir_[product]) ||
          readers_[product].size() != 1)
        continue;
      const Node& matmul = ir_.nodes[ir_[product].producer];
      if (matmul.op.as<Matmul>() == nullptr || matmul.compute != f32 || is_constant(ir_, matmul)) continue;
      const auto stays = [&](ValueId factor) {
        return is_half(ir_[factor].type) && !updated_.contains(factor) && !norms_.contains(factor) &&
               !is_dequantized(ir_, factor);
      };
      if (ir_[product].dims == x.dims && ir_[residual].dims == x.dims && ir_[matmul.inputs[1]].rank() == 2 &&
          std::ranges::all_of(matmul.inputs, stays)) {
        producers_.emplace(id, Producer{matmul, residual});
        return;
      }
    }
  }

  bool replace(Emitter& e) {
    if (const auto producer = producers_.find(e.output()); producer != producers_.end()) {
      auto& [matmul, residual, squares] = producer->second;
      Emitter named(ir_, matmul);
      squares = named.declare(f32, ResidualMatmul::square_dims(ir_[e.output()].dims));
      named.define({e.output(), squares}, ResidualMatmul{}, {matmul.inputs[0], matmul.inputs[1], residual});
    } else if (const auto norm = norms_.find(e.output()); norm != norms_.end()) {
      norm->second.factor = emit_factor(e, norm->second.x);
    } else if (const auto read = is_dense_matmul(e.node().op) ? norms_.find(e.input(0)) : norms_.end();
               read != norms_.end()) {
      emit_reader(e, read->second);
    } else {
      return false;
    }
    return true;
  }

  ValueId emit_factor(Emitter& e, ValueId x) const {
    const Axes last = {e[x].rank() - 1};
    const auto producer = producers_.find(x);
    if (producer == producers_.end()) return emit_inverse_root(e, emit_mean_square(e, x, last), e.input(Norm::epsilon));
    const ValueId total = e.add(Reduce{ReductionMode::sum, {0}}, {producer->second.squares});
    const ValueId mean = emit(e, PointwiseMode::div, {total, e.literal(static_cast<double>(e[x].dim(-1)))});
    const ValueId factor = emit_inverse_root(e, mean, e.input(Norm::epsilon));
    return emit_reshape(e, factor, reduced_dims(e[x].dims, last));
  }

  /// The products are f32, since without their factors they may pass the range of f16.
  void emit_reader(Emitter& e, const Deferred& norm) {
    std::vector<ValueId> inputs = e.node().inputs;
    inputs[0] = norm.x;
    for (int port = 1; norm.scale != none && port <= weight_count(e.node().op); ++port) {
      const Value weight = e[inputs[port]];
      const ValueId column = emit_reshape(e, norm.scale, {weight.dim(0), 1});
      const ValueId given = std::exchange(inputs[port], e.declare(weight.type, weight.dims));
      emit_into(e, inputs[port], PointwiseMode::mul, {given, column});
    }
    std::vector<ValueId> products;
    for (const ValueId result : e.node().outputs) products.push_back(e.declare(f32, Dims(e[result].dims)));
    e.define(products, e.node().op, inputs);
    for (std::size_t port = 0; port < products.size(); ++port) {
      emit_into(e, e.node().outputs[port], PointwiseMode::mul, {products[port], norm.factor});
    }
  }

  Ir& ir_;
  std::vector<std::vector<NodeId>> readers_;
  std::unordered_set<ValueId> updated_;
  std::map<ValueId, Deferred> norms_;      // by their results
  std::map<ValueId, Producer> producers_;  // by the sums
};

}  // namespace weft::detail
