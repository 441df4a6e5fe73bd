// Attention guards its lengths with integer arithmetic and a selection. In a decoder those would be several launches in
// every layer, so the arithmetic is done once, and a selection is dropped where its outcome is known.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "weft/ir/rewrite.hpp"
#include "weft/ir/symbols.hpp"
#include "weft/ops/compact_pages.hpp"
#include "weft/ops/pointwise.hpp"
#include "weft/ops/view.hpp"
#include "weft/passes/cse.hpp"

namespace weft::detail {

/// What is known of the elements of an i32 or bool value. The default is nothing.
struct Bounds {
  std::int64_t least = std::numeric_limits<std::int32_t>::min();
  std::int64_t most = std::numeric_limits<std::int32_t>::max();

  bool fits_i32() const { return least >= Bounds{}.least && most <= Bounds{}.most; }
  bool is_never_zero() const { return least > 0; }
};

/// The bounds of a node's result, from those of all earlier values.
inline Bounds bounds_of(const Ir& ir, const Node& node, const std::vector<Bounds>& known) {
  using enum PointwiseMode;
  const Value& result = ir[node.outputs.front()];
  if (node.op.as<Reshape>() != nullptr)
    return result.type == ir[node.inputs[0]].type ? known[node.inputs[0]] : Bounds{};
  const auto* op = node.op.as<Pointwise>();
  if (op == nullptr) return {};
  if (op->mode == gen_index) return result.type == i32 ? Bounds{0, result.dims[op->axis] - 1} : Bounds{};
  if (node.inputs.size() != 2 || (node.compute != i32 && op->mode != logical_and)) return {};
  const Bounds a = known[node.inputs[0]];
  const Bounds b = known[node.inputs[1]];
  if (result.type == boolean) {
    const bool holds = (op->mode == cmp_ge && a.least >= b.most) || (op->mode == cmp_lt && a.most < b.least) ||
                       (op->mode == logical_and && a.is_never_zero() && b.is_never_zero());
    return {holds ? 1 : 0, 1};
  }
  if (result.type != i32) return {};
  if (op->mode == min) return {std::min(a.least, b.least), std::min(a.most, b.most)};
  if (op->mode == max) return {std::max(a.least, b.least), std::max(a.most, b.most)};
  if (op->mode == mul && a.least >= 0 && b.least >= 0) return {a.least * b.least, a.most * b.most};
  return {};
}

/// Turns each selection whose mask is always true into a view of what it keeps.
inline void drop_sure_selections(Ir& ir) {
  std::vector<Bounds> known(ir.values.size());
  const auto note = [&](ValueId id, const Bounds& bounds) { known[id] = bounds.fits_i32() ? bounds : Bounds{}; };
  for (ValueId id = 0; id < ir.value_count(); ++id) {
    if (const auto& number = ir[id].literal; number && number->is_integer) {
      note(id, {symbols_of(ir)(number->integer).least(), number->integer});
    }
  }
  rewrite(ir, [&](Emitter& e) {
    if (e.output() == none) return false;
    note(e.output(), bounds_of(ir, e.node(), known));
    if (mode_of(e.node()) != PointwiseMode::binary_select || !known[e.input(2)].is_never_zero()) return false;
    const Value& kept = e[e.input(0)];
    const Value& result = e[e.output()];
    const bool is_exact = kept.type == result.type && promote(kept.type, e.node().compute) == e.node().compute &&
                          is_float(kept.type) == is_float(e.node().compute) && !result.rounds;
    if (!is_exact || kept.literal || kept.dims != result.dims || is_observed(result)) return false;
    e.define({e.output()}, Reshape{result.dims}, {e.input(0)});
    return true;
  });
}

/// Whether `node` yields a short vector of integers, or a page table and its lengths.
inline bool computes_lengths(const Ir& ir, const Node& node) {
  constexpr std::int64_t longest = 1 << 12;  // once shared, it may live as long as the graph runs
  if (node.op.as<CompactPages>() != nullptr) return true;
  if (node.op.role() != Role::pointwise && node.op.role() != Role::view) return false;
  const Value& result = ir[node.outputs.front()];
  return is_integer(result.type) && result.rank() <= 1 && result.elements() <= longest;
}

inline void simplify_lengths(Ir& ir) {
  drop_sure_selections(ir);
  eliminate_common_subexpressions(ir, computes_lengths);
}

}  // namespace weft::detail
