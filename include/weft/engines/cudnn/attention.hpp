// Flash attention, as cuDNN's single operation or as the pattern of simple ones that it recognises.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "weft/engines/cudnn/attention_pattern.hpp"
#include "weft/engines/cudnn/shortlist.hpp"

namespace weft::detail::cudnn {

class AttentionForward : AttentionStep {
 public:
  explicit AttentionForward(const Step& step)
      : AttentionStep(step),
        o_(rows(node.outputs[Sdpa::o], Attention::o_starts)),
        has_stats_(step.operand_index(node.outputs[Sdpa::stats]) != none) {}

  void offer(Shortlist& list) const {
    require(!reads_cache() || list.architecture() == 90, "only on sm_90 is an engine known to stop at a length");
    // No numerical note says so, but the last bit was seen to change between runs with cuDNN 9.19.
    require(!list.policy().deterministic || size.queries > 1 || op.dropout != 0,
            "for a single query it sums in no fixed order");
    const bool is_grouped_decode = group() > 1 && size.queries == 1;
    // cuDNN's own kernel for this case is reported to leave statistics unwritten.
    const bool loses_stats = is_grouped_decode && has_stats_;
    require(!loses_stats || !has_lengths(), "cuDNN loses the statistics of grouped heads with a single query");
    if (!loses_stats) add_forms(list, "", 1.3);
    if (!is_grouped_decode || has_lengths()) return;
    AttentionForward stacked = *this;
    stacked.q.view = heads_as_rows(q.view);
    stacked.o_.view = heads_as_rows(o_.view);
    stacked.add_forms(list, ", heads as rows", 1.4);
  }

 private:
  /// [batch, heads, 1, head] as [batch, heads / group, group, head], so that a group reads its keys once.
  View heads_as_rows(const View& view) const {
    return {{size.batch, size.heads / group(), group(), view.dims[Rows::head]},
            {view.strides[Rows::batch], view.strides[Rows::heads] * group(), view.strides[Rows::heads], 1}};
  }

  /// Canonical form clears the rows past a length, but not in a cache.
  bool reads_cache() const { return is_paged() || (has_lengths() && size.queries == 1 && !is_ragged()); }

  /// On sm_90, the unified and the composite engine for Ampere. Hopper's load whole tiles, and 0 times a NaN in v is
  /// NaN.
  static bool loads_row_by_row(std::int64_t engine) { return engine == 8 || engine == 1; }

  void add_forms(Shortlist& list, const std::string& suffix, double roofline_factor) const {
    Form form = {"unified attention" + suffix, roofline_factor};
    if (reads_cache()) form.trusts = loads_row_by_row;
    // This keeps to one engine, so that tuning compares results of one mask.
    if (op.dropout != 0) form.engines = Engines::runtime_compiled;
#if CUDNN_VERSION >= 91500
    if (has_plain_scores() && cudnnGetVersion() >= 91500) list.add(form, [this](Lowering& graph) { unified(graph); });
#endif
    form.label = "composite attention" + suffix;
    list.add(form, [this](Lowering& graph) { composite(graph); });
  }

  Wire bind_stats(AttentionPattern& pattern) const { return pattern.bind(stats(node.outputs[Sdpa::stats])); }

#if CUDNN_VERSION >= 91500
  void unified(Lowering& graph) const {
    AttentionPattern pattern(*this, graph);
    Descriptor operation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
    if (has_stats_) operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, bind_stats(pattern));
    if (has_lengths()) {
      operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC, *pattern.query_lengths)
          .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC, *pattern.key_lengths);
    }
    if (is_paged()) {
      operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_KDESC, pattern.page_table())
          .set(CUDNN_ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_VDESC, pattern.page_table());
    }
    graph.add(operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, pattern.bind(q))
                  .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, pattern.bind(k))
                  .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, pattern.bind(v))
                  .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, pattern.bind(o_))
                  .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, pattern.scale()));
  }
#endif

  void composite(Lowering& graph) const {
    AttentionPattern pattern(*this, graph);
    const Wire queries = pattern.bind(q);
    const Wire keys =
        is_paged() ? load_pages(graph, pattern, k, unpaged(k).transposed()) : pattern.bind(k.transposed());
    const Wire scores = pattern.hide_outside_bounds(pattern.scores(queries, keys, pattern.scale()));
    const Wire weights = probabilities(graph, pattern, scores);
    const Wire values = is_paged() ? load_pages(graph, pattern, v, unpaged(v)) : pattern.bind(v);
    graph.multiply(weights, values, pattern.bind(o_), {.m = pattern.query_lengths, .k = pattern.key_lengths});
  }

  View unpaged(const Rows& pages) const {
    return View::dense({size.batch, pages.view.dims[Rows::heads], size.keys, pages.view.dims[Rows::head]});
  }

  Wire load_pages(Lowering& graph, AttentionPattern& pattern, const Rows& pages, const View& view) const {
    Wire loaded = graph.strided_intermediate(view, data_type());
    graph.add(Descriptor(CUDNN_BACKEND_OPERATION_PAGED_CACHE_LOAD_DESCRIPTOR)
                  .set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_CONTAINER_DESC, pattern.bind(pages))
                  .set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_PAGE_TABLE_DESC, pattern.page_table())
                  .set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_SEQUENCE_DESC, *pattern.key_lengths)
                  .set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_YDESC, loaded));
    return loaded;
  }

  /// Softmax and dropout, into the type of the data. The statistics are part of the pattern even if nothing reads them.
  Wire probabilities(Lowering& graph, AttentionPattern& pattern, const Wire& scores) const {
    const Wire peak = pattern.reduce_rows(CUDNN_REDUCE_TENSOR_MAX, scores);
    const Wire weights = graph.apply(CUDNN_POINTWISE_EXP, graph.apply(CUDNN_POINTWISE_SUB, scores, peak));
    const Wire total = pattern.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, weights);
    graph.apply(pointwise_function(CUDNN_POINTWISE_ADD), {peak, graph.apply(CUDNN_POINTWISE_LOG, total)},
                has_stats_ ? bind_stats(pattern) : graph.intermediate_like(peak));
    const Wire result = graph.intermediate_like(scores, data_type());
    if (op.dropout == 0) return graph.apply(pointwise_function(CUDNN_POINTWISE_DIV), {weights, total}, result);
    const Wire all = graph.apply(CUDNN_POINTWISE_DIV, weights, total);
    const Wire kept = graph.apply(CUDNN_POINTWISE_MUL, all, pattern.dropout_mask());
    return graph.apply(pointwise_function(CUDNN_POINTWISE_MUL), {kept, graph.scalar(1 / (1 - op.dropout), 4)}, result);
  }

  Rows o_;
  bool has_stats_;
};

inline void offer_attention(const Step& step, Shortlist& list) { AttentionForward(step).offer(list); }

}  // namespace weft::detail::cudnn
