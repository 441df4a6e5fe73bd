// The passes from a described graph to one that is ready for layout, in their order.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/passes/cache_scales.hpp"
#include "weft/passes/casts.hpp"
#include "weft/passes/channels.hpp"
#include "weft/passes/concats.hpp"
#include "weft/passes/cse.hpp"
#include "weft/passes/deferred_norm.hpp"
#include "weft/passes/experts.hpp"
#include "weft/passes/gated.hpp"
#include "weft/passes/isolate.hpp"
#include "weft/passes/lengths.hpp"
#include "weft/passes/masks.hpp"
#include "weft/passes/merge.hpp"
#include "weft/passes/norm_prologue.hpp"
#include "weft/passes/packed.hpp"
#include "weft/passes/patches.hpp"
#include "weft/passes/positions.hpp"
#include "weft/passes/quantizers.hpp"
#include "weft/passes/recognize.hpp"
#include "weft/passes/requantize.hpp"
#include "weft/passes/resampling.hpp"
#include "weft/passes/rotary.hpp"
#include "weft/passes/scales.hpp"
#include "weft/passes/split.hpp"
#include "weft/passes/views.hpp"

namespace weft::detail {

/// A graph that is ready for layout.
struct Rewritten {
  Ir ir;
  Names scaled = {};  ///< The layers whose f16 weights were scaled.
};

/// Whether passes look for the op as it was described, so that it is canonicalized after them.
inline bool is_kept_whole(const Node& node) {
  const auto* quantization = node.op.as<Quantization>();
  if (quantization != nullptr) return !quantization->target && !quantization->block.empty();
  return pattern::is<Rotary>(node) || pattern::is<DynamicQuantize>(node);
}

/// The passes that leave a canonical graph, but for the ops that are kept whole, with its constants marked.
inline void simplify(Ir& ir, bool for_speed) {
  if (for_speed) {
    eliminate_common_subexpressions(ir);
    if (recognize_ops(ir)) eliminate_common_subexpressions(ir);  // each attention has prepared the same mask
    narrow_concatenations(ir);
  }
  if (may_have_fp8_cache(ir)) {
    canonicalize(ir, [](const Node& node) { return !is_kept_whole(node) && !pattern::is<Sdpa>(node); });
    move_cache_scales(ir);
  }
  canonicalize(ir, [](const Node& node) { return !is_kept_whole(node); });
  simplify_lengths(ir);
  if (for_speed) share_masks(ir);
  gather_ranged_positions(ir);
  quantize_before_views(ir);
  if (move_scales(ir, pattern::is<Convolution>) && for_speed) sink_residual_scales(ir);
  if (for_speed) flatten_patches(ir);
  if (for_speed) pad_ranged_channels(ir);
  gather_grouped_rows(ir);
  pack_matmuls(ir);
  pair_grouped_matmuls(ir);
  propagate_constants(ir);
}

/// Folds, pairs if it `may_pair`, and merges. Returns the layers whose f16 weights were scaled.
inline Names join_layers(Ir& ir, Names unscaled, bool may_pair) {
  Names unfolded = dequantizing_matmuls(ir);
  if (ir.weights && ir.weights->is_updatable) unscaled.merge(layers_with_scales(ir));
  unfolded.insert(unscaled.begin(), unscaled.end());
  Names scaled = fold_channel_terms(ir, unfolded);
  if (may_pair) GatePairer::run(ir, scaled);
  merge_projections(ir, scaled, unscaled);
  return scaled;
}

/// The graph with all its projections merged, which does not depend on its sizes as the other forms do.
inline Ir merged_form(Ir ir, const Names& unscaled) {
  simplify(ir, true);
  join_layers(ir, unscaled, false);
  move_scales(ir, is_scalable_matmul);
  canonicalize(ir);
  propagate_constants(ir);
  return ir;
}

/// Returns the graph after the passes, and then perhaps with more fused into its matmuls, which is faster only on some
/// GPUs and at some sizes.
///
/// Some passes are only `for_speed`. They add ops, steps and tensors which the options may leave no engine or room for.
/// The layers named in `unscaled` keep their weights as they are.
inline std::vector<Rewritten> run_passes(Ir graph, const Names& unscaled, bool for_speed = true) {
  std::vector<Rewritten> forms;
  forms.reserve(2);
  auto& [ir, scaled] = forms.emplace_back(Rewritten{std::move(graph)});
  simplify(ir, for_speed);
  const auto has = [&nodes = ir.nodes](bool (*test)(const Node&)) { return std::ranges::any_of(nodes, test); };
  if (for_speed) {
    scaled = join_layers(ir, unscaled, true);
    // Not before, or it could make a layer fold that cancellation.hpp has not seen.
    convolve_smaller_images(ir, unscaled, scaled);
    if (has(pattern::is<Rotary>) || has(pattern::is<Norm>)) {
      Rewritten fused = forms.front();
      const bool turns = fuse_rotary_embeddings(fused.ir);
      const bool defers = NormDeferrer::run(fused.ir);
      if (fuse_norm_prologues(fused.ir) || defers || turns) forms.push_back(std::move(fused));
    }
  }
  for (Rewritten& form : forms) {
    if (move_scales(form.ir, is_scalable_matmul) || std::ranges::any_of(form.ir.nodes, is_kept_whole)) {
      canonicalize(form.ir);
      propagate_constants(form.ir);
    }
    if (for_speed) fold_output_scales(form.ir);
    if (for_speed) split_odd_columns(form.ir);
    if (for_speed) nest_concatenations(form.ir);
    if (for_speed) ViewMover::run(form.ir);
    isolate_updates(form.ir);
  }
  return forms;
}

}  // namespace weft::detail
