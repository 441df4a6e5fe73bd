// Splitting a large matmul whose count of columns is awkward, as a vocabulary of 50257 is.
#pragma once

#include <cstdint>

#include "weft/engines/work.hpp"
#include "weft/passes/constants.hpp"

namespace weft::detail {

/// cuBLASLt's fast kernels need a multiple of 16 bytes of columns, even if the rows are padded. So one matmul takes
/// those, and a second takes the rest with a few columns to spare. Both write into one tensor, and no weight but the
/// second's is copied. That costs two launches and the epilogue, so a matmul under `least_microseconds` stays whole.
inline void split_odd_columns(Ir& ir, double least_microseconds = 5 * kernel_microseconds) {
  const bool changed = rewrite(ir, [&](Emitter& e) {
    if (e.node().op.as<Matmul>() == nullptr || !is_half(e[e.input(1)].type)) return false;
    const ValueId weight = e.input(1);
    const std::int64_t vector = default_alignment / element_bytes(e[weight].type);
    const std::int64_t columns = e[weight].dim(-1);
    const std::int64_t whole = columns / vector * vector;
    if (symbols_of(ir).is_ranged(columns)) return false;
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
