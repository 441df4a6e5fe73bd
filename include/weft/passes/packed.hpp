// Lets a matmul of few rows, whose time is that of reading its weight, read a block-scaled weight as it is packed.
#pragma once

#include <cstdint>

#include "weft/ops/grouped_matmul.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/ops/packed_matmul.hpp"
#include "weft/passes/matcher.hpp"

namespace weft::detail {

/// For each weight matrix. With more, it is faster to dequantize once and to multiply in larger tiles.
inline constexpr std::int64_t most_packed_rows = 128;

struct PackedMatmulRule final : Rule {
  Pattern weight = pattern::op(pattern::is<BlockDequantize>).shared().rounding();
  Pattern columns = pattern::op(pattern::is<Transpose>, {weight}).rounding();

  Pattern pattern() const override {
    using namespace pattern;
    return either(
        {op(is<Matmul>, {anything(), columns}), op(is<GroupedMatmul>, {anything(), anything(), anything(), columns})});
  }

  bool replace(Matcher& m, Emitter& e) const override {
    const auto* grouped = e.node().op.as<GroupedMatmul>();
    const Value& x = e[e.input(0)];
    const Value& factor = m.value(columns);
    if (factor.rank() != (grouped != nullptr ? 3 : 2) || (grouped != nullptr && !grouped->is_plain)) return false;
    if (m.node(columns).op.as<Transpose>()->permutation != Transpose::of_matrices(factor.rank()).permutation)
      return false;
    if (!is_half(x.type) || e.node().compute != f32 || factor.elements() == 0) return false;
    if (x.elements() / x.dim(-1) / element_count(batch_dims(factor.dims)) > most_packed_rows) return false;
    const Node& source = m.node(weight);
    e.define({e.output()}, PackedMatmul{*source.op.as<BlockDequantize>()},
             {e.input(0), source.inputs[BlockDequantize::data], source.inputs[BlockDequantize::scales],
              grouped != nullptr ? e.input(Grouped::counts) : none});
    return true;
  }
};

inline void pack_matmuls(Ir& ir) {
  const PackedMatmulRule rule;
  Matcher::apply(ir, {&rule});
}

}  // namespace weft::detail
