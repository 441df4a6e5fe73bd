// Splitting a large matmul whose count of columns is awkward, as a vocabulary of 50257 is.
#pragma once

#include <cstdint>
#include <unordered_set>

#include "weft/engines/work.hpp"
#include "weft/passes/constants.hpp"

namespace weft::detail {

/// The outputs whose rows are not aligned, and what becomes one by pointwise work and reshapes.
inline std::unordered_set<ValueId> bound_for_unaligned_rows(const Ir& ir) {
  std::unordered_set<ValueId> found;
  for (auto node = ir.nodes.rbegin(); node != ir.nodes.rend(); ++node) {
    const ValueId result = node->outputs.front();
    if (result == none || !is_half(ir[result].type) || ir[result].rank() < 2) continue;
    if (ir[result].is_output && is_dense(ir[result], row_major) && ir[result].dim(-1) % 8 != 0) found.insert(result);
    if (found.contains(result) && (node->op.role() == Role::pointwise || node->op.as<Reshape>() != nullptr))
      found.insert(node->inputs.begin(), node->inputs.end());
  }
  return found;
}

/// cuBLASLt's fast kernels need a multiple of 16 bytes of columns, even if the rows are padded. So one matmul takes
/// those, and a second takes the rest with a few columns to spare. Both write into one tensor, and no weight but the
/// second's is copied. That costs two launches and the epilogue, so a matmul under `least_microseconds` stays whole.
/// So does one whose result would have to be copied to unaligned rows, which Weft's own kernel writes directly.
inline void split_odd_columns(Ir& ir, double least_microseconds = 5 * kernel_microseconds) {
  const std::unordered_set<ValueId> unaligned = bound_for_unaligned_rows(ir);
  const bool changed = rewrite(ir, [&](Emitter& e) {
    if (e.node().op.as<Matmul>() == nullptr || !is_half(e[e.input(1)].type)) return false;
    const ValueId weight = e.input(1);
    const std::int64_t vector = default_alignment / element_bytes(e[weight].type);
    const std::int64_t columns = e[weight].dim(-1);
    const std::int64_t whole = columns / vector * vector;
    if (symbols_of(ir).is_ranged(columns) || unaligned.contains(e.output())) return false;
    if (whole == columns || whole == 0 || arithmetic_microseconds(ir, e.node()) < least_microseconds) return false;

    const auto part = [&](std::int64_t first, std::int64_t last) { return e.add(Slice{-1, first, last}, {weight}); };
    const auto times = [&](ValueId factor) {
      Dims dims = e[e.output()].dims;
      dims.back() = e[factor].dim(-1);
      const ValueId product = e.declare(e[e.output()].type, dims);
      e.define({product}, Matmul{}, {e.input(0), factor});
      return product;
    };
    const ValueId rest = e.add(Concat{-1}, {part(whole, columns), part(0, whole + vector - columns)});
    const ValueId both = e.add(Concat{-1}, {times(part(0, whole)), times(rest)});
    e.define({e.output()}, Slice{-1, 0, columns}, {both});
    return true;
  });
  if (changed) propagate_constants(ir);
}

}  // namespace weft::detail
