// A slice of one position that moves with the sizes, such as the last token, would give its readers another address at
// each size. As a gather it does not, so one CUDA graph can serve all sizes.
#pragma once

#include "weft/ir/symbols.hpp"
#include "weft/ops/gather.hpp"
#include "weft/ops/view.hpp"

namespace weft::detail {

inline void gather_ranged_positions(Ir& ir) {
  if (!ir.symbols) return;
  rewrite(ir, [&](Emitter& e) {
    const auto* slice = e.node().op.as<Slice>();
    if (slice == nullptr || !ir.symbols->is_ranged(slice->start) || e[e.output()].dims[slice->axis] != 1) return false;
    const ValueId picked = e.add(Gather{slice->axis}, {e.input(0), e.integer(slice->start)});
    e.define({e.output()}, Reshape{e[e.output()].dims}, {picked});
    return true;
  });
}

}  // namespace weft::detail
