// Rotary embedding, on halves or on neighbours.
#pragma once

#include <cstdint>

#include "weft/ops/rotary.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

/// x * cos + join(-b, a) * sin, or join(a * cos - b * sin, b * cos + a * sin), where a and b are the members of x's
/// pairs.
struct RotaryRule final : Rule {
  Pattern x = pattern::tensor();
  Pattern a = pattern::op(pattern::is<Slice>, {x});
  Pattern b = pattern::op(pattern::is<Slice>, {x});
  Pattern cos = pattern::tensor();
  Pattern sin = pattern::tensor();

  /// Two tensors, one after the other or stacked on a new last axis which is then merged.
  struct Join {
    Join(const Pattern& first, const Pattern& second)
        : halves(pattern::op(is_pair, {first, second})),
          stack(pattern::op(is_pair, {reshaped(first), reshaped(second)})),
          value(pattern::either({halves, reshaped(stack)})) {}

    static bool is_pair(const Node& node) { return pattern::is<Concat>(node) && node.inputs.size() == 2; }
    static Pattern reshaped(const Pattern& part) { return pattern::op(pattern::is<Reshape>, {part}); }

    Pattern halves;
    Pattern stack;
    Pattern value;
  };

  Join turned{pattern::either({pattern::op(PointwiseMode::neg, {b}), b * -1}), a};
  Join members{(a * cos) - (b * sin), (b * cos) + (a * sin)};

  Pattern pattern() const override { return pattern::either({turned.value * sin + x * cos, members.value}); }

  bool replace(Matcher& m, Emitter& e) const override {
    const bool is_whole = m[turned.value] != none;
    const Join& join = is_whole ? turned : members;
    const bool interleaved = m[join.stack] != none;
    const Dims& dims = m.value(x).dims;
    const int last = rank(dims) - 1;
    const std::int64_t half = dims[last] / 2;
    if (half == 0 || dims[last] != 2 * half || m.value(join.value).dims != dims || e[e.output()].dims != dims)
      return false;

    Dims member = dims;
    member[last] = half;
    const auto is_member = [&](const Pattern& part, std::int64_t start) {
      const Slice& slice = *m.node(part).op.as<Slice>();
      return m.value(part).dims == member && slice.start == start && slice.step == (interleaved ? 2 : 1);
    };
    if (!is_member(a, 0) || !is_member(b, interleaved ? 1 : half)) return false;

    const Node& concat = m.node(interleaved ? join.stack : join.halves);
    const Value& first = e[concat.inputs[0]];
    Dims part = member;
    if (interleaved) part.push_back(1);
    if (concat.op.as<Concat>()->axis != rank(part) - 1 || first.dims != part) return false;
    for (const ValueId table : {m[cos], m[sin]}) {
      const Value& angles = e[table];
      if (angles.rank() == 0 || angles.rank() > last + 1 || angles.dim(-1) != (is_whole ? 2 * half : half))
        return false;
    }
    e.define({e.output()}, Rotary{interleaved}, {m[x], m[cos], m[sin]});
    return true;
  }
};

}  // namespace weft::detail
