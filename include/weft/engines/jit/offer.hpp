// Sends a step to the kernel family that can run it.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "weft/engines/jit/families/attention.hpp"
#include "weft/engines/jit/families/block_scale.hpp"
#include "weft/engines/jit/families/chain.hpp"
#include "weft/engines/jit/families/compact_pages.hpp"
#include "weft/engines/jit/families/contraction.hpp"
#include "weft/engines/jit/families/elementwise.hpp"
#include "weft/engines/jit/families/lookup.hpp"
#include "weft/engines/jit/families/patch/offer.hpp"
#include "weft/engines/jit/families/planar.hpp"
#include "weft/engines/jit/families/pool.hpp"
#include "weft/engines/jit/families/pool_backward.hpp"
#include "weft/engines/jit/families/quantizing.hpp"
#include "weft/engines/jit/families/recurrent.hpp"
#include "weft/engines/jit/families/reduction.hpp"
#include "weft/engines/jit/families/routing.hpp"
#include "weft/engines/jit/families/sampling.hpp"
#include "weft/engines/jit/families/suppression.hpp"
#include "weft/engines/jit/families/top_k.hpp"
#include "weft/engines/jit/families/two_way_reduction.hpp"

namespace weft::detail::jit {

/// Beyond this a kernel compiles slowly and runs short of registers.
inline constexpr int max_nodes = 64;

inline Offer offer_for(const Step& step, const Target& target) {
  if (step.ir.node_count() > max_nodes) return decline("it has more than ", max_nodes, " nodes");
  if (step.operands.size() + size_words(step.symbols().list().size()) > max_operands)
    return decline("it has more than ", max_operands, " operands");
  if (std::optional<Offer> planar = offer_planar(step, target)) return *std::move(planar);
  if (is_chain(step)) return with_patches({step, target}, offer_chain(step, target));
  if (std::ranges::any_of(step.ir.nodes, is_quantizer)) return offer_quantizing(step, target);
  if (attention_of(step.ir.nodes.front().op) != nullptr) {
    return offer_attention({step, target});
  }
  if (is_recurrent(step.ir.nodes.front().op)) return offer_recurrence({step, target});
  if (step.ir.nodes.front().op.as<ResidualMatmul>() != nullptr) return offer_residual_matmul(step, target);
  for (const Node& node : step.ir.nodes) {
    const bool is_product = is_gemm(node.op) || node.op.as<PackedMatmul>() != nullptr;
    if (node.op.is_compound() && node.op.role() != Role::reduction && !is_product) {
      return decline("it has no kernel for ", node.op.name());
    }
  }

  const Variants variants(step, std::make_shared<const Dataflow>(expanded(step)), target);
  const Dataflow& flow = variants.flow();
  if (!flow.caches().empty() && cached_matrix(flow) == none) {
    return decline("a matmul writes to caches only runs of the columns of one result that it stores");
  }
  const Values anchors = flow.anchors();
  for (const ValueId id : flow.outputs()) {
    // A value is computed anew wherever it is needed, and by then the old one may be gone.
    if (flow[id].overwrites != none && flow.is_read(id)) return decline(flow[id].name, " is read while it is written");
    if (flow.producer(id).op.role() == Role::scatter && !anchors.empty()) {
      return decline("a cache write fuses only with pointwise work and matmuls");
    }
  }

  const auto is_reduce = [&](ValueId id) { return flow.producer(id).op.as<Reduce>() != nullptr; };
  if (anchors.empty()) return offer_elementwise(variants);
  if (std::all_of(anchors.begin(), anchors.end(), is_reduce)) {
    if (const auto both = TwoWayReduction::of(flow)) return offer_two_way_reduction(variants, *both);
    return offer_reduction(variants, step.ir.node_count() > 1);
  }
  const auto is_lookup = [&](ValueId id) { return flow.producer(id).op.role() == Role::lookup; };
  if (std::all_of(anchors.begin(), anchors.end(), is_lookup)) return offer_lookup(variants);
  if (flow[anchors.front()].producer != flow[anchors.back()].producer) {
    return decline(flow.producer(anchors.front()).name, " and ", flow.producer(anchors.back()).name,
                   " need different kernels");
  }
  if (flow.producer(anchors.front()).op.as<TopK>() != nullptr) return offer_top_k(variants);
  if (flow.producer(anchors.front()).op.as<TokenSampling>() != nullptr) return offer_sampling(variants);
  if (flow.producer(anchors.front()).op.as<NonMaxSuppression>() != nullptr) return offer_suppression(variants);
  if (flow.producer(anchors.front()).op.as<SortByExpert>() != nullptr) return offer_routing(variants);
  if (flow.producer(anchors.front()).op.as<CompactPages>() != nullptr) return offer_compact_pages(variants);
  if (flow.producer(anchors.front()).op.role() == Role::packing) return offer_block_scale(variants);
  if (flow.producer(anchors.front()).op.as<PoolBackward>() != nullptr) return offer_pool_backward(variants);
  if (flow.producer(anchors.front()).op.as<Pool>() != nullptr) return offer_pool(variants);
  return with_patches(variants, offer_contraction(variants));
}

}  // namespace weft::detail::jit
