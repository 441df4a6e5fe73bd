// Lets a matmul read a block-scaled weight as it is packed.
#pragma once

#include "weft/ops/grouped_matmul.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/ops/packed_matmul.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

struct PackedMatmulRule final : Rule {
  Pattern weight = pattern::op(pattern::is<BlockDequantize>).shared().rounding();
  Pattern columns = pattern::op(pattern::is<Transpose>, {weight}).rounding();

  Pattern pattern() const override {
    using namespace pattern;
    return either(
        {op(is<Matmul>, {anything(), columns}), op(is<GroupedMatmul>, {anything(), anything(), anything(), columns})});
  }

  bool replace(Matcher& m, Emitter& e) const override {
    const bool is_grouped = e.node().op.as<GroupedMatmul>() != nullptr;
    const Value& x = e[e.input(0)];
    const Value& factor = m.value(columns);
    if (factor.rank() != (is_grouped ? 3 : 2)) return false;
    if (m.node(columns).op.as<Transpose>()->permutation != Transpose::of_matrices(factor.rank()).permutation)
      return false;
    if (!is_half(x.type) || e.node().compute != f32 || factor.elements() == 0) return false;
    const Node& source = m.node(weight);
    e.define({e.output()}, PackedMatmul{*source.op.as<BlockDequantize>()},
             {e.input(0), source.inputs[BlockDequantize::data], source.inputs[BlockDequantize::scales],
              source.inputs[BlockDequantize::zero_points], is_grouped ? e.input(Grouped::counts) : none,
              is_grouped ? e.input(GroupedMatmul::rows) : none});
    return true;
  }
};

/// Grouped matmuls must not be paired yet.
inline void pack_matmuls(Ir& ir) {
  const PackedMatmulRule rule;
  Matcher::apply(ir, {&rule});
}

}  // namespace weft::detail
