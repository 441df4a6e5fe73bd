// The pattern of a reduction whose result is broadcast over its operand again.
#pragma once

#include <optional>

#include "weft/ops/reduction.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

struct Statistic {
  explicit Statistic(const Pattern& operand)
      : reduction(pattern::op(pattern::is<Reduce>, {operand})),
        inner(pattern::scaled(reduction)),
        value(pattern::scaled(pattern::either({inner, pattern::op(pattern::is<Reshape>, {inner})}))) {}

  /// The axes, if it was matched as a reduction of this `mode`; else none. A mean may be a sum over the count.
  Axes axes(const Matcher& m, ReductionMode mode) const {
    const Node& node = m.node(reduction);
    const Reduce& op = *node.op.as<Reduce>();
    const Value& data = m.ir()[node.inputs[0]];
    const Value& result = m.value(value);
    if (data.elements() == 0 || result.rank() > data.rank()) return {};
    if (with_rank(result.dims, data.rank()) != reduced_dims(data.dims, op.axes)) return {};
    const double factor = m.factor(value) * m.factor(inner);
    const auto count = static_cast<double>(element_count(select(data.dims, op.axes)));
    const bool averages = mode == ReductionMode::mean && op.mode == ReductionMode::sum && m.is_near(factor, 1 / count);
    return averages || (op.mode == mode && factor == 1) ? op.axes : Axes{};
  }

  Pattern reduction;
  Pattern inner;
  Pattern value;
};

}  // namespace weft::detail
