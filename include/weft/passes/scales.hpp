// Letting matmuls and convolutions read 8-bit data. The scales of dequantized factors move behind the contraction,
// where they join its epilogue, or else into a `ScaledMatmul`.
//
// For matmuls this comes after the passes that pair, merge and fuse them, which so need no form for 8 bits.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "weft/ops/convolution.hpp"
#include "weft/ops/pad.hpp"
#include "weft/ops/scaled_matmul.hpp"
#include "weft/passes/dequantized.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

/// Whether tensor cores could take the node in 8 bits, which they read 16 at a time and sum in 32 bits.
inline bool suits_bytes(const Ir& ir, const Node& node, bool is_unsigned) {
  const auto* convolution = node.op.as<Convolution>();
  if (convolution != nullptr && convolution->pass != Convolution::Pass::fprop) return false;
  const Value& weight = ir[node.inputs[factor_ports(node.op)[1]]];
  const std::int64_t depth = weight.dim(convolution != nullptr ? channel_axis : -2);
  const std::int64_t taps = convolution != nullptr ? element_count(spatial_dims(weight.dims)) : 1;
  const std::int64_t longest_sum = is_unsigned ? 1 << 15 : (1 << 17) - 1;
  return depth % default_alignment == 0 && depth * taps <= longest_sum;
}

class ScalesRule final : public Rule {
 public:
  explicit ScalesRule(bool (*is_wanted)(const Node&)) : is_wanted_(is_wanted) {}

  Pattern pattern() const override { return pattern::op(is_wanted_); }

  bool replace(Matcher& /*m*/, Emitter& e) const override {
    if (e.node().compute != f32) return false;
    Factors factors;
    std::vector<ValueId> inputs = e.node().inputs;
    bool is_unsigned = false;  // so are the differences from a zero point, as far as their range goes
    for (const int port : factor_ports(e.node().op)) {
      std::optional<Dequantized> factor = DequantizedTracer(e).trace(inputs[port]);
      if (!factor) return false;
      inputs[port] = factor->data;
      is_unsigned = is_unsigned || e[factor->data].type == u8 || factor->zero_point != none;
      factors.push_back(*std::move(factor));
    }
    const DataType weight_type = e[factors[1].data].type;
    if (inputs == e.node().inputs || !multiplies_bytes(e[factors[0].data].type, weight_type) ||
        e[factors.back().data].type != weight_type || !suits_bytes(e.ir(), e.node(), is_unsigned)) {
      return false;
    }
    if (e.node().op.as<Convolution>() != nullptr && factors.front().zero_point != none)
      return convolve_with_zero_point(e, factors, inputs);
    return scale_results(e, factors, inputs) || emit_scaled(e, factors, inputs);
  }

 private:
  using Factors = std::vector<Dequantized>;  // the left one, then the weights

  /// The dims in which the scale of a factor applies to the result; nothing if it does not do so element by element.
  static std::optional<Dims> dims_behind(Emitter& e, const Dequantized& factor, int side) {
    Dims dims = factor.scale != none ? e[factor.scale].dims : Dims{};
    if (factor.zero_point != none) return std::nullopt;
    if (dims.empty()) return dims;
    if (broadcast(dims, e[factor.data].dims) != e[factor.data].dims) return std::nullopt;  // it has blocks
    if (e.node().op.as<Convolution>() == nullptr)
      return dims[rank(dims) - 1 - side] == 1 ? std::optional(dims) : std::nullopt;
    if (element_count(dims) != dims[0]) return std::nullopt;
    std::swap(dims[0], dims[side]);  // the weight's first axis is the result's second
    return dims;
  }

  /// The factors' scales as they apply to the result. Nothing unless all do so element by element.
  static std::optional<std::vector<ValueId>> scales_behind(Emitter& e, const Factors& factors) {
    std::vector<ValueId> scales;
    for (const Dequantized& factor : factors) {
      const std::optional<Dims> dims = dims_behind(e, factor, scales.empty() ? 0 : 1);
      if (!dims) return std::nullopt;
      scales.push_back(emit_reshape(e, factor.scale, *dims));
    }
    return scales;
  }

  /// Defines `result` as the product of the `terms` that are not left out.
  static void emit_product(Emitter& e, ValueId result, std::vector<ValueId> terms) {
    std::erase(terms, none);
    if (terms.size() == 3) terms = {emit(e, PointwiseMode::mul, {terms[0], terms[1]}), terms[2]};
    emit_into(e, result, terms.size() == 2 ? PointwiseMode::mul : PointwiseMode::identity, terms);
  }

  /// In this form the libraries can take the step too.
  static bool scale_results(Emitter& e, const Factors& factors, const std::vector<ValueId>& inputs) {
    if (e.node().op.as<RotaryMatmul>() != nullptr || is_grouped(e.node().op)) return false;
    const auto scales = scales_behind(e, factors);
    if (!scales) return false;
    std::vector<ValueId> products;
    for (const ValueId result : e.node().outputs) products.push_back(e.declare(f32, Dims(e[result].dims)));
    e.define(products, e.node().op, inputs);
    for (int set = 0; set < std::ssize(products); ++set)
      emit_product(e, e.output(set), {products[set], scales->front(), (*scales)[1 + set]});
    return true;
  }

  /// The image's zero point adds its product with a filter's total to each sum, if the padding holds it too.
  static bool convolve_with_zero_point(Emitter& e, Factors factors, std::vector<ValueId> inputs) {
    const ValueId zero_point = std::exchange(factors.front().zero_point, none);
    const std::optional<Number> number = e[zero_point].literal;
    if (number && number->real == 0) return scale_results(e, factors, inputs);
    const auto scales = scales_behind(e, factors);
    if (!scales || e[zero_point].rank() > 0) return false;

    const Dims dims = e[e.output()].dims;
    const Dims zeros(spatial_dims(dims).size(), 0);
    Convolution op = *e.node().op.as<Convolution>();
    if (op.window.padding != zeros || op.window.post_padding != zeros) {
      if (!number) return false;
      const Pad pad{std::exchange(op.window.padding, zeros), std::exchange(op.window.post_padding, zeros),
                    axis_range(spatial_start, rank(dims)), PadMode::constant, number->real};
      inputs[0] = e.add(pad, {inputs[0]});
    }
    const ValueId totals = e.add(Reduce{ReductionMode::sum, axis_range(1, rank(dims))}, {inputs[1]});
    const Dims per_filter = dims_on({channel_axis}, {dims[channel_axis]}, rank(dims));
    const ValueId offsets = e.declare(f32, per_filter);
    emit_into(e, offsets, PointwiseMode::mul, {emit_reshape(e, totals, per_filter), zero_point});
    const ValueId sums = e.declare(f32, dims);
    e.define({sums}, op, inputs);
    emit_product(e, e.output(), {emit(e, PointwiseMode::sub, {sums, offsets}), scales->front(), scales->back()});
    return true;
  }

  /// The kernel takes blocks along k in multiples of 128, and then columns in multiples of 8 and no zero point. Rows
  /// and batches are in no blocks.
  static bool suits_kernel(const Ir& ir, const Factors& factors) {
    const bool has_zero_points =
        std::ranges::any_of(factors, [](const Dequantized& factor) { return factor.zero_point != none; });
    for (const Dequantized& factor : factors) {
      const bool is_left = &factor == &factors.front();
      const int axes = rank(factor.block);
      const int k = axes - (is_left ? 1 : 2);
      if (!is_left && factor.block != factors[1].block) return false;
      if (element_count({factor.block.begin(), factor.block.begin() + k}) != 1) return false;
      if (!is_uniform(ir, factor.zero_point, k)) return false;
      if (is_uniform(ir, factor.scale, k)) continue;
      if (has_zero_points || factor.block[k] % 128 != 0 || (!is_left && factor.block.back() % 8 != 0)) return false;
    }
    return true;
  }

  static bool emit_scaled(Emitter& e, const Factors& factors, std::vector<ValueId> inputs) {
    if (e.node().op.as<Convolution>() != nullptr || !suits_kernel(e.ir(), factors)) return false;
    const Dequantized& left = factors.front();
    const Dims& weight_block = factors[1].block;
    for (const Dequantized& factor : factors) {
      const bool is_left = &factor == &left;
      const bool is_needed =
          is_left ? factors[1].zero_point != none || factors.back().zero_point != none : left.zero_point != none;
      const ValueId totals = is_needed ? e.add(Reduce{ReductionMode::sum, {is_left ? -1 : -2}}, {factor.data}) : none;
      inputs.insert(inputs.end(), {factor.scale, factor.zero_point, totals});
    }
    DataType real_type = e[e.input(0)].type;
    for (const int port : factor_ports(e.node().op)) real_type = promote(real_type, e[e.input(port)].type);
    e.define(e.node().outputs,
             ScaledMatmul{e.node().op, is_wide_float(real_type) ? real_type : f16, left.block.back(),
                          weight_block.end()[-2], weight_block.back()},
             inputs);
    return true;
  }

  bool (*is_wanted_)(const Node&);
};

/// Whether it is a matmul that could read dequantized factors in 8 bits.
inline bool is_scalable_matmul(const Node& node) {
  if (node.op.as<GroupedMatmul>() != nullptr) return node.inputs[GroupedMatmul::weight] != none;
  return is_dense_matmul(node.op) && node.op.as<ResidualMatmul>() == nullptr && node.op.as<NormedMatmul>() == nullptr;
}

/// The matmuls both of whose factors are dequantized. No pass may change their weights.
inline Names dequantizing_matmuls(const Ir& ir) {
  Names names;
  const auto has_bytes = [&](ValueId id) { return is_dequantized(ir, id); };
  for (const Node& node : ir.nodes) {
    if (node.op.as<Matmul>() != nullptr && std::ranges::all_of(node.inputs, has_bytes)) names.insert(node.name);
  }
  return names;
}

/// Dequantizes the residual of a convolution right where it is added. The convolution's step can then read it in 8
/// bits.
inline void sink_residual_scales(Ir& ir) {
  if (std::ranges::any_of(ir.values, [](const Value& value) { return value.overwrites != none; })) return;
  std::vector<bool> follows(ir.values.size());  // by value: whether it is a convolution's, or pointwise work on that
  rewrite(ir, [&](Emitter& e) {
    const Node& node = e.node();
    const auto is_following = [&](ValueId id) { return id != none && follows[id]; };
    if (node.op.as<Convolution>() != nullptr) follows[e.output()] = true;
    if (mode_of(node) == std::nullopt || std::ranges::none_of(node.inputs, is_following)) return false;
    follows[e.output()] = true;
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& id : inputs) {
      if (e[id].producer == none || e[id].dims != e[e.output()].dims) continue;
      const Node source = ir.nodes[e[id].producer];  // a copy, since emitting moves the nodes
      if (mode_of(source) != PointwiseMode::mul || !continues_dequantization(ir, source) ||
          source.compute != node.compute) {
        continue;
      }
      std::vector<ValueId> operands = source.inputs;
      ValueId& data = operands[data_port(ir, source)];
      if (e[data].type == i32 && e[data].producer != none) {
        const Node centring = ir.nodes[e[data].producer];
        if (mode_of(centring) != PointwiseMode::sub || !continues_dequantization(ir, centring)) continue;
        data = e.add(centring.op, centring.inputs);
      } else if (!is_quantized(e[data].type)) {
        continue;
      }
      id = e.declare(e[id].type, Dims(e[id].dims));
      e.define({id}, source.op, operands);
    }
    if (inputs == node.inputs) return false;
    e.define(node.outputs, node.op, inputs);
    return true;
  });
  prune(ir);
}

/// Returns whether any scale was moved.
inline bool move_scales(Ir& ir, bool (*is_wanted)(const Node&)) {
  const auto is_8_bit = [](const Value& value) { return is_quantized(value.type); };
  const ScalesRule rule(is_wanted);
  return std::any_of(ir.values.begin(), ir.values.end(), is_8_bit) && Matcher::apply(ir, {&rule});
}

}  // namespace weft::detail
