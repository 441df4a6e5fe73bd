// A matmul that dequantizes its 8-bit factors on the way. Only the planner makes one, for scales and zero points that
// pointwise work on the result could not apply.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/ops/fused_matmul.hpp"
#include "weft/ops/grouped_matmul.hpp"
#include "weft/ops/quantize.hpp"

namespace weft::detail {

/// The ports of the left factor and of each weight, in a dense matmul or in a grouped one with packed weights.
inline std::vector<int> factor_ports(const Op& op) {
  const auto* grouped = op.as<GroupedMatmul>();
  const int first = grouped != nullptr ? int{GroupedMatmul::weight} : 1;
  const bool is_paired = grouped != nullptr ? grouped->is_paired : weight_count(op) == 2;
  return is_paired ? std::vector{0, first, first + 1} : std::vector{0, first};
}

/// Its operands are those of `product` with the factors in 8 bits, and then the `Part`s of each factor. A part may be
/// left out, and has rank 0 or its factor's rank.
struct ScaledMatmul {
  static constexpr Role role = Role::contraction;

  /// `totals` are a factor's sums along k, which the other factor's zero points need.
  enum Part { scale, zero_point, totals, parts };

  Op product;
  DataType real_type;                                 ///< Of the dequantized factors.
  std::int64_t left_k = 1, right_k = 1, right_n = 1;  ///< The sizes of the scales' blocks.

  static void fields(auto& self, auto&& each) {
    auto& [product, real_type, left_k, right_k, right_n] = self;
    each("product", text(product.name(), product.attributes()));
    each("real_type", real_type);
    each("blocks", Dims{left_k, right_k, right_n});
  }

  Signature signature() const {
    Signature ports = product.signature();
    ports.name = "scaled_matmul";
    return ports;
  }

  /// `factor` is 0 for the left one, and then counts the weights.
  ValueId part(const Node& node, int factor, Part which) const {
    return node.inputs[own_operands(node.inputs.size()) + factor * parts + which];
  }

  /// `node` without its parts.
  Node bare(Node node) const {
    node.inputs.resize(own_operands(node.inputs.size()));
    node.op = Op(product);
    return node;
  }

  Inference infer(const Operands& in) const {
    const std::vector<int> ports = factor_ports(product);
    const bool is_grouped = product.as<GroupedMatmul>() != nullptr;
    const Dims dims =
        is_grouped ? Dims{in[in.has(GroupedMatmul::rows) ? int{GroupedMatmul::rows} : 0].dim(0), in[ports[1]].dim(-1)}
                   : Matmul::infer(in).results.front().dims;
    return {std::vector<Result>(ports.size() - 1, {dims, real_type})};
  }

  void expand(Emitter& e) const {
    std::vector<ValueId> inputs = bare(e.node()).inputs;
    const std::vector<int> ports = factor_ports(product);
    for (int factor = 0; factor < std::ssize(ports); ++factor) {
      const ValueId data = inputs[ports[factor]];
      const ValueId scales = part(e.node(), factor, scale);
      inputs[ports[factor]] = e.declare(real_type, Dims(e[data].dims));
      e.define({inputs[ports[factor]]}, Quantization{.block = factor == 0 ? Dims{left_k} : Dims{right_k, right_n}},
               {data, scales != none ? scales : e.literal(1), part(e.node(), factor, zero_point)});
    }
    e.define(e.node().outputs, product, inputs);
  }

 private:
  std::size_t own_operands(std::size_t all) const { return all - parts * factor_ports(product).size(); }
};

/// The node as it would be without scales.
inline Node bare_product(const Node& node) {
  const auto* scaled = node.op.as<ScaledMatmul>();
  return scaled != nullptr ? scaled->bare(node) : node;
}

}  // namespace weft::detail
