// Letting attention read 8-bit keys and values: the scale of the keys joins attention's own, and that of the values
// moves behind it.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "weft/ops/attention.hpp"
#include "weft/passes/dequantized.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

struct CacheScalesRule final : Rule {
  Pattern pattern() const override { return pattern::op(pattern::is<Sdpa>); }

  bool replace(Matcher& /*m*/, Emitter& e) const override {
    using enum PointwiseMode;
    const DataType type = e[e.input(Sdpa::q)].type;
    const auto unscaled = [&](int port) -> std::optional<Dequantized> {
      if (e[e.input(port)].type != type) return std::nullopt;
      const std::optional<Dequantized> found = DequantizedTracer(e).trace(e.input(port));
      const bool suits = found && is_fp8(e[found->data].type) && (found->scale == none || e[found->scale].rank() == 0);
      return suits ? found : std::nullopt;
    };
    if (e.node().op.as<Sdpa>()->has_own_offsets()) return false;
    // Without the softmax, unscaled sums could overflow.
    if (!is_half(type) || e.node().compute != f32 || !e.node().op.as<Sdpa>()->softmax) return false;
    const std::optional<Dequantized> keys = unscaled(Sdpa::k);
    const std::optional<Dequantized> values = keys && e.input(Sdpa::v) != e.input(Sdpa::k) ? unscaled(Sdpa::v) : keys;
    if (!values) return false;

    std::vector<ValueId> inputs = e.node().inputs;
    inputs[Sdpa::k] = keys->data;
    inputs[Sdpa::v] = values->data;
    if (keys->scale != none) inputs[Sdpa::scale] = product(e, inputs[Sdpa::scale], keys->scale);
    std::vector<ValueId> outputs = e.node().outputs;
    if (values->scale != none)
      outputs[Sdpa::o] = e.declare(e[e.output()].type == type ? type : f32, e[e.output()].dims);
    e.define(outputs, e.node().op, inputs);
    if (values->scale != none) emit_into(e, e.output(), mul, {outputs[Sdpa::o], values->scale});
    return true;
  }

 private:
  static ValueId product(Emitter& e, ValueId a, ValueId b) {
    if (e[a].literal && e[b].literal) return e.literal(e[a].literal->real * e[b].literal->real);
    return emit(e, PointwiseMode::mul, {a, b});
  }
};

inline bool may_have_fp8_cache(const Ir& ir) {
  const auto is_8_bit = [](const Value& value) { return is_fp8(value.type); };
  return std::ranges::any_of(ir.values, is_8_bit) && std::ranges::any_of(ir.nodes, pattern::is<Sdpa>);
}

/// The other ops are canonical, and attention is not yet, since its form depends on the types of k and v.
inline void move_cache_scales(Ir& ir) {
  const CacheScalesRule rule;
  Matcher::apply(ir, {&rule});
}

}  // namespace weft::detail
