// Letting matmuls and convolutions read 8-bit data: the scales of dequantized factors move behind the contraction,
// where they join its epilogue.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "weft/ops/channelwise.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

/// A value as 8-bit data times a scale, which has rank 0 or the data's rank.
struct Scaled {
  ValueId data;
  ValueId scale = none;
};

/// Bounds the search for 8-bit data, which lies a few casts and views before its contraction.
inline constexpr int most_nodes_behind_factor = 32;

/// Follows `id` back through views and casts to 8-bit data, and emits the same views of that data and of its scale.
inline std::optional<Scaled> emit_unscaled(const Ir& ir, Emitter& e, ValueId id,
                                           int nodes_left = most_nodes_behind_factor) {
  const Value& value = ir[id];
  if (is_quantized(value.type)) return Scaled{id};
  if (nodes_left == 0 || value.producer == none || value.rounds || !is_float(value.type)) return std::nullopt;
  const Node node = ir.nodes[value.producer];  // a copy, since emitting moves the nodes
  const bool is_unary_view = node.op.role() == Role::view && node.inputs.size() == 1;
  if (!is_unary_view && mode_of(node) != PointwiseMode::identity && mode_of(node) != PointwiseMode::mul) {
    return std::nullopt;
  }
  std::optional<Scaled> found = emit_unscaled(ir, e, node.inputs[0], nodes_left - 1);
  if (!found || node.compute != f32) return std::nullopt;

  if (mode_of(node) == PointwiseMode::mul) {
    const Value& scale = ir[node.inputs[1]];
    if (found->scale != none || ir[found->data].dims != value.dims) return std::nullopt;
    found->scale =
        emit_reshape(e, node.inputs[1], scale.elements() == 1 ? Dims{} : with_rank(scale.dims, value.rank()));
  } else if (is_unary_view) {
    const bool varies = found->scale != none && ir[found->scale].rank() > 0;
    if (varies && node.op.as<Transpose>() == nullptr) return std::nullopt;
    if (varies) found->scale = e.add(node.op, {found->scale});
    found->data = e.add(node.op, {found->data});
  }
  return found;
}

/// The dims in which the scale of a factor applies to the result; nothing if it varies within a sum.
inline std::optional<Dims> dims_behind(const Node& node, int port, Dims dims) {
  if (dims.empty()) return dims;
  if (node.op.as<Matmul>() != nullptr) return dims[rank(dims) - 1 - port] == 1 ? std::optional(dims) : std::nullopt;
  if (element_count(dims) != dims[0]) return std::nullopt;
  std::swap(dims[0], dims[port]);  // the weight's first axis is the result's second
  return dims;
}

/// Whether tensor cores could take the node in 8 bits, which they read 16 at a time and sum in 32 bits.
inline bool suits_bytes(const Ir& ir, const Node& node) {
  constexpr std::int64_t longest_sum = (1 << 17) - 1;
  const auto* convolution = node.op.as<Convolution>();
  const bool is_forward = convolution != nullptr && convolution->pass == Convolution::Pass::fprop;
  if (node.compute != f32 || (!is_forward && node.op.as<Matmul>() == nullptr)) return false;
  const Value& weight = ir[node.inputs[1]];
  const std::int64_t depth = weight.dim(is_forward ? channel_axis : -2);
  const std::int64_t taps = is_forward ? element_count(spatial_dims(weight.dims)) : 1;
  return depth % default_alignment == 0 && depth * taps <= longest_sum;
}

struct ScalesRule final : Rule {
  Pattern pattern() const override {
    return pattern::either({pattern::op(pattern::is<Matmul>), pattern::op(pattern::is<Convolution>)});
  }

  bool replace(Matcher& m, Emitter& e) const override {
    if (!suits_bytes(m.ir(), e.node())) return false;
    std::vector<ValueId> factors;
    std::vector<ValueId> scales;
    for (const int port : {0, 1}) {
      const std::optional<Scaled> factor = emit_unscaled(m.ir(), e, e.input(port));
      if (!factor) return false;
      factors.push_back(factor->data);
      if (factor->scale == none) continue;
      const std::optional<Dims> dims = dims_behind(e.node(), port, e[factor->scale].dims);
      if (!dims) return false;
      scales.push_back(emit_reshape(e, factor->scale, *dims));
    }
    if (factors == e.node().inputs || !multiplies_bytes(e[factors[0]].type, e[factors[1]].type)) return false;

    ValueId product = e.declare(f32, e[e.output()].dims);
    e.define({product}, e.node().op, factors);
    if (scales.size() == 2) product = emit(e, PointwiseMode::mul, {product, scales.front()});
    if (scales.empty()) {
      emit_into(e, e.output(), PointwiseMode::identity, {product});
    } else {
      emit_into(e, e.output(), PointwiseMode::mul, {product, scales.back()});
    }
    return true;
  }
};

inline void move_scales(Ir& ir) {
  const auto is_8_bit = [](const Value& value) { return is_quantized(value.type); };
  const ScalesRule rule;
  if (std::any_of(ir.values.begin(), ir.values.end(), is_8_bit)) Matcher::apply(ir, {&rule});
}

}  // namespace weft::detail
