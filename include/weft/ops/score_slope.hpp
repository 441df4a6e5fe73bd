// The derivative of a score function by the score, as more statements of that function.
#pragma once

#include <numbers>
#include <vector>

#include "weft/ops/activation_backward.hpp"
#include "weft/ops/score_function.hpp"

namespace weft::detail {

/// The part of a pointwise result's slope that comes through operand `port`, whose own is `t`. `none` stands for 0.
inline ValueId slope_through(Emitter& e, int port, ValueId t) {
  using enum PointwiseMode;
  const Pointwise& op = *e.node().op.as<Pointwise>();
  const ValueId a = e.input(0);
  const ValueId b = info(op.mode).arity > 1 ? e.input(1) : none;
  const ValueId y = e.output();
  const bool is_first = port == 0;
  const auto apply = [&](PointwiseMode mode, ValueId left, ValueId right) { return emit(e, mode, {left, right}); };
  const auto times = [&](ValueId factor) { return apply(mul, t, factor); };
  const auto scaled = [&](ValueId x, double factor) { return apply(mul, x, e.literal(factor)); };
  const auto where = [&](ValueId holds) {
    return emit(e, binary_select, {is_first ? t : e.literal(0), is_first ? e.literal(0) : t, holds});
  };
  // An operand as a float tensor, so that it can be all that an op reads.
  const auto real = [&](ValueId x) { return apply(add, x, scaled(ScoreFunction::batch, 0)); };

  // clang-format off
  switch (op.mode) {
    case identity:
    case add:           return t;
    case add_square:    return is_first ? t : scaled(times(b), 2);
    case sub:           return is_first ? t : scaled(t, -1);
    case mul:           return times(is_first ? b : a);
    case div:           return apply(div, is_first ? t : scaled(times(y), -1), b);
    case mod:           return is_first ? t : apply(div, times(apply(sub, y, a)), b);
    case max:           return where(apply(cmp_ge, a, b));
    case min:           return where(apply(cmp_le, a, b));
    case abs:           return times(apply(sub, apply(cmp_gt, a, e.literal(0)), apply(cmp_lt, a, e.literal(0))));
    case neg:           return scaled(t, -1);
    case pow:           return is_first ? apply(mul, times(b), apply(pow, a, apply(sub, real(b), e.literal(1))))
                                        : apply(mul, times(y), emit(e, log, {real(a)}));
    case atan2:         return apply(div, is_first ? times(b) : scaled(times(a), -1),
                                     apply(add_square, apply(mul, real(a), a), b));
    case exp:           return times(y);
    case log:           return apply(div, t, a);
    case sqrt:          return apply(div, scaled(t, 0.5), y);
    case rsqrt:         return apply(div, scaled(times(y), -0.5), a);
    case reciprocal:    return scaled(times(apply(mul, y, y)), -1);
    case sin:           return times(emit(e, cos, {a}));
    case cos:           return scaled(times(emit(e, sin, {a})), -1);
    case tan:           return times(apply(add_square, e.literal(1), y));
    case erf:           return scaled(times(emit(e, exp, {scaled(apply(mul, a, a), -1)})),
                                      2 * std::numbers::inv_sqrtpi);
    case binary_select: return where(e.input(2));
    case relu:
    case tanh:
    case sigmoid:
    case elu:
    case gelu:
    case gelu_approx_tanh:
    case softplus:
    case silu:          return e.add(ActivationBackward{op.mode, info(op.mode).alpha ? std::optional(op.alpha)
                                                                                     : std::nullopt}, {a, t});
    default:            return none;  // it is flat between its steps
  }
  // clang-format on
}

/// `function` with its `slope`. A rounding to a float type counts as no change.
inline ScoreFunction with_slope(ScoreFunction function) {
  using enum PointwiseMode;
  Ir& ir = function.ir;
  std::vector<ValueId> slopes(ir.values.size(), none);
  const Node start{Pointwise{}, "slope", {}, {}, ir[ScoreFunction::score].type};
  Emitter seed(ir, start);
  const std::vector<Node> nodes = ir.nodes;
  // An op needs a tensor among its operands, so the score's own slope of 1 cannot be a number.
  const ValueId is_true = emit(seed, cmp_eq, {ScoreFunction::batch, ScoreFunction::batch});
  slopes[ScoreFunction::score] = emit(seed, mul, {is_true, seed.literal(1)});
  for (const Node& node : nodes) {
    if (!mode_of(node) || !is_float(ir[node.outputs[0]].type)) continue;
    Emitter e(ir, node);
    ValueId& total = slopes[e.output()];
    for (int port = 0; port < std::ssize(node.inputs); ++port) {
      const ValueId part = slopes[e.input(port)] != none ? slope_through(e, port, slopes[e.input(port)]) : none;
      if (part != none) total = total != none ? emit(e, add, {total, part}) : part;
    }
  }
  function.slope = slopes[function.result];
  ir[function.result].is_output = true;
  if (function.slope != none) ir[function.slope].is_output = true;
  canonicalize(ir);
  return function;
}

}  // namespace weft::detail
