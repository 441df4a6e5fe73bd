// The passes from a described graph to one that is ready for layout, in their order.
#pragma once

#include "weft/passes/cse.hpp"
#include "weft/passes/experts.hpp"
#include "weft/passes/gated.hpp"
#include "weft/passes/isolate.hpp"
#include "weft/passes/lengths.hpp"
#include "weft/passes/merge.hpp"
#include "weft/passes/packed.hpp"
#include "weft/passes/patches.hpp"
#include "weft/passes/recognize.hpp"
#include "weft/passes/scales.hpp"
#include "weft/passes/split.hpp"

namespace weft::detail {

/// Some passes are only `for_speed`. They add ops, steps and tensors which the options may leave no engine or room for.
/// The layers named in `unscaled` keep their weights as they are. Returns the layers whose f16 weights were scaled.
inline Names run_passes(Ir& ir, const Names& unscaled, bool for_speed = true) {
  if (for_speed) {
    eliminate_common_subexpressions(ir);
    if (recognize_ops(ir)) eliminate_common_subexpressions(ir);  // each attention has prepared the same mask
  }
  canonicalize(ir);
  simplify_lengths(ir);
  move_scales(ir);
  if (for_speed) flatten_patches(ir);
  pack_matmuls(ir);
  fuse_grouped_matmuls(ir);
  propagate_constants(ir);
  Names scaled;
  if (for_speed) {
    scaled = fold_channel_terms(ir, unscaled);
    pair_gated_matmuls(ir);
    merge_projections(ir, scaled, unscaled);
    split_odd_columns(ir);
  }
  isolate_updates(ir);
  return scaled;
}

}  // namespace weft::detail
