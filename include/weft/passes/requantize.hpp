// Folds the scale of a `quantize` into the constants of the 8-bit convolution before it:
//
//   relu(sums * x_scale * w_scales + bias + residual * r_scale) / y_scale
//     = relu(sums * (x_scale * w_scales / y_scale) + bias / y_scale + residual * (r_scale / y_scale))
//
// Each term is then one FMA, and the ReLU a part of the conversion to bytes.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "weft/ops/convolution.hpp"
#include "weft/passes/constants.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

inline bool is_byte_convolution(const Ir& ir, const Node& node) {
  return node.op.as<Convolution>() != nullptr && is_quantized(ir[node.inputs[0]].type);
}

/// Emits values divided by a scale, which goes into their constants. It is a positive number, or a constant of one
/// element.
class ScaleFolder {
 public:
  ScaleFolder(Matcher& m, Emitter& e, ValueId scale)
      : m_(m),
        e_(e),
        factor_(e[scale].literal ? 1 / e[scale].literal->real : 1),
        divisor_(e[scale].literal ? none : scale) {}

  /// Returns `result`, or a new value in place of `none`. It returns `none` if some term has no constant.
  ValueId fold(ValueId id, ValueId result, int levels_left = 8) {
    using enum PointwiseMode;
    if (is_known(e_[id])) return divided(constant(id, factor_));
    if (m_.inner(id) == nullptr || levels_left == 0) return none;
    const Node node = *m_.inner(id);  // a copy, since emitting moves the nodes
    if (mode_of(node) == mul) return fold_product(id, result);
    const bool is_linear = mode_of(node) == add || mode_of(node) == sub;
    const bool compares = mode_of(node) == min || mode_of(node) == max || mode_of(node) == relu;
    if (!is_linear && !(compares && divisor_ == none)) return none;  // a tensor's sign is not known
    m_.absorb(id);
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) {
      if (inputs.emplace_back(fold(input, none, levels_left - 1)) == none) return none;
    }
    return emit_f32(node.op, inputs, result);
  }

  /// Whether some term was the sums of an 8-bit convolution.
  bool has_met_sums() const { return has_met_sums_; }

 private:
  static constexpr int most_factors = 3;

  ValueId emit_f32(const Op& op, const std::vector<ValueId>& inputs, ValueId result) {
    if (result == none) result = e_.declare(f32, broadcast(e_[inputs.front()].dims, e_[inputs.back()].dims).value());
    e_.define({result}, op, inputs);
    return result;
  }

  ValueId product(ValueId a, ValueId b, ValueId result = none) {
    return emit_f32(Pointwise{PointwiseMode::mul}, {a, b}, result);
  }

  /// The constant `id`, or 1 for `none`, times `factor`. It is `none` if f32 might not hold that.
  ValueId constant(ValueId id, double factor) {
    if (!(std::abs(factor) > 0x1p-60 && std::abs(factor) < 0x1p60)) return none;
    if (id == none) return e_.literal(factor);
    if (!e_[id].literal) return factor == 1 ? id : product(id, e_.literal(factor));
    return is_fixed_number(id) ? e_.literal(e_[id].literal->real * factor) : none;
  }

  ValueId divided(ValueId id) {
    return id == none || divisor_ == none ? id : emit_f32(Pointwise{PointwiseMode::div}, {id, divisor_}, none);
  }

  bool is_fixed_number(ValueId id) const { return e_[id].literal && !symbols_of(e_.ir()).is_ranged(e_[id]); }

  /// Gathers the constants of nested products into one.
  ValueId fold_product(ValueId whole, ValueId result) {
    ValueId data = whole;
    ValueId scales = none;
    double factor = factor_;
    for (int count = 0; count < most_factors; ++count) {
      const Node* node = m_.inner(data);
      if (node == nullptr || mode_of(*node) != PointwiseMode::mul) break;
      const int port = is_known(e_[node->inputs[0]]) ? 0 : 1;
      const ValueId known = node->inputs[port];
      const ValueId rest = node->inputs[1 - port];
      const bool stays_small = scales == none || e_[known].elements() == 1 || e_[scales].elements() == 1;
      if (!(e_[known].literal ? is_fixed_number(known) : e_[known].is_constant) || !stays_small) break;
      m_.absorb(data);
      data = rest;
      if (e_[known].literal) {
        factor *= e_[known].literal->real;
      } else {
        scales = scales == none ? known : product(scales, known);
      }
    }
    scales = data != whole ? divided(constant(scales, factor)) : none;
    if (scales == none) return none;
    has_met_sums_ = has_met_sums_ || are_sums(data);
    return product(data, scales, result);
  }

  /// Perhaps less the share of a zero point.
  bool are_sums(ValueId id) const {
    const Node* node = m_.producer(id);
    if (node != nullptr && mode_of(*node) == PointwiseMode::sub) node = m_.producer(node->inputs[0]);
    return node != nullptr && is_byte_convolution(e_.ir(), *node);
  }

  Matcher& m_;
  Emitter& e_;
  double factor_;
  ValueId divisor_;
  bool has_met_sums_ = false;
};

struct OutputScaleRule final : Rule {
  Pattern pattern() const override {
    return pattern::op([](const Node& node) { return mode_of(node) == PointwiseMode::div && node.compute == f32; });
  }

  bool replace(Matcher& m, Emitter& e) const override {
    const Value& scale = e[e.input(1)];
    const Value& steps = e[e.output()];
    const bool is_fixed = scale.literal ? scale.literal->real > 0 && !symbols_of(e.ir()).is_ranged(scale)
                                        : scale.is_constant && scale.rank() == 0;
    if (!is_fixed || !steps.rounds || steps.type != f32) return false;
    ScaleFolder folder(m, e, e.input(1));
    return folder.fold(e.input(0), e.output()) != none && folder.has_met_sums();
  }
};

/// The constants must be marked, and stay so.
inline void fold_output_scales(Ir& ir) {
  const OutputScaleRule rule;
  const auto has_bytes = [&](const Node& node) { return is_byte_convolution(ir, node); };
  if (std::ranges::any_of(ir.nodes, has_bytes) && Matcher::apply(ir, {&rule})) propagate_constants(ir);
}

}  // namespace weft::detail
