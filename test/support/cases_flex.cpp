// Score functions, block masks, and the attentions that are built from them.
#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/attention.hpp"
#include "support/corpus.hpp"

namespace weft::test {
namespace {

using detail::text;
using Mode = PointwiseMode;
using Change = std::function<void(TestGraph&, SdpaOptions&, const AttentionProblem&)>;

/// Hidden, partial and full blocks, in a pattern that no size repeats.
const Hint mixed_blocks = {.values = {2, 0, 1, 1, 0, 2, 2, 0, 0, 1, 2}};

Tensor is_causal(ScoreGraph& s) { return s.pointwise(Mode::cmp_ge, s.query, s.key); }

Change with_blocks(std::int64_t queries, std::int64_t keys, DataType type, std::int64_t heads, bool asks) {
  return [=](TestGraph& g, SdpaOptions& options, const AttentionProblem& p) {
    const Dims dims = {p.batch, heads, detail::ceil_div(p.queries, queries), detail::ceil_div(p.keys, keys)};
    options.block_mask = g.input(dims, {type}, type == boolean ? Hint{} : mixed_blocks);
    options.block_size_q = queries;
    options.block_size_kv = keys;
    if (asks) options.mask_mod = is_causal;
  };
}

void relative_bias(TestGraph& g, SdpaOptions& options, const AttentionProblem& p) {
  const Tensor table = g.input({p.heads, 9}, {}, {-2, 2});
  options.score_mod = [=](ScoreGraph& s) {
    return s.add(s.score, s.load(table, {s.head, s.add(s.sub(s.key, s.query), 4)}));
  };
}

void gated_scores(TestGraph& g, SdpaOptions& options, const AttentionProblem& p) {
  const Tensor gains = g.input({p.batch}, {f32}, positive);
  options.score_mod = [=](ScoreGraph& s) {
    const Tensor bent = s.mul(s.tanh(s.mul(s.score, s.load(gains, {s.batch}))), 3);
    const Tensor is_kept = s.pointwise(Mode::mod, s.add(s.query, s.key), 5);
    return s.pointwise(Mode::binary_select, bent, -infinity, s.pointwise(Mode::cmp_gt, is_kept, 0));
  };
}

void documents(TestGraph& g, SdpaOptions& options, const AttentionProblem& p) {
  const Tensor ids = g.input({p.batch, p.keys}, {i64}, {0, 3});
  options.mask_mod = [=](ScoreGraph& s) {
    return s.pointwise(Mode::cmp_eq, s.load(ids, {s.batch, s.query}), s.load(ids, {s.batch, s.key}));
  };
}

void rounded_table(TestGraph& g, SdpaOptions& options, const AttentionProblem& p) {
  const Tensor table = g.input({p.keys}, {f32}, {0, 3});
  options.score_mod = [=](ScoreGraph& s) { return s.add(s.score, s.load(table, {s.key}).set_data_type(i32)); };
}

/// An approximate quotient falls short of 1 at key 41.
void stripes(TestGraph& /*g*/, SdpaOptions& options, const AttentionProblem& /*p*/) {
  options.mask_mod = [](ScoreGraph& s) {
    return s.pointwise(Mode::cmp_neq, s.pointwise(Mode::floor, s.div(s.key, 41.0)), 1);
  };
}

void silu_weights(TestGraph& /*g*/, SdpaOptions& options, const AttentionProblem& /*p*/) {
  options.score_mod = [](ScoreGraph& s) { return s.mul(s.silu(s.score), 0.125); };
  options.softmax = false;
}

void add(Corpus& corpus, const std::string& name, DataType type, const AttentionProblem& problem,
         const Change& change) {
  corpus.add("flex_" + name, {type}, [=](TestGraph& g) {
    AttentionInputs in = attention_inputs(g, problem);
    change(g, in.options, problem);
    add_attention_passes(g, in);
  });
}

/// Each runs on tensor cores across several tiles, and in a wide type at a size that the host can simulate.
void add_functions(Corpus& corpus) {
  const std::tuple<const char*, unsigned, Change> all[] = {
      {"relative_bias", 0, relative_bias},
      {"relative_bias_ragged_causal", With::ragged | With::causal, relative_bias},
      {"gated_scores", With::sinks, gated_scores},
      {"gated_scores_after_options", With::mask | With::alibi | With::soft_cap | With::negative_scale, gated_scores},
      {"gated_scores_with_bias_and_dropout", With::bias | With::dropout, gated_scores},
      {"documents", 0, documents},
      {"documents_paged", With::pages | With::key_lengths, documents},
      {"silu_weights", With::causal | With::lengths, silu_weights},
      {"blocks", 0, with_blocks(128, 128, boolean, 4, false)},
      {"blocks_that_ask", With::scale_tensor, with_blocks(128, 128, i8, 1, true)},
      {"blocks_of_64", With::causal | With::bottom_right, with_blocks(64, 64, i32, 2, false)},
      {"blocks_of_one_query", With::lengths, with_blocks(1, 32, i8, 2, true)},
      {"odd_blocks", With::left_bound, with_blocks(5, 7, i8, 4, true)},
      {"rounded_table", 0, rounded_table},
      {"stripes", 0, stripes},
  };
  int turn = 0;
  for (const auto& [name, features, change] : all) {
    const std::int64_t head = turn % 2 == 0 ? 128 : 64;
    AttentionProblem large = {features, 2, 4, 2, 300, 396, head, head};
    large.is_token_major = turn % 3 == 0;
    add(corpus, name, turn % 4 == 3 ? bf16 : f16, large, change);
    add(corpus, text(name, "_awkward"), turn % 2 == 0 ? f32 : f64, {features}, change);
    ++turn;
  }
}

void add_sizes(Corpus& corpus) {
  for (const auto& [keys, values] : {std::pair(8, 24), {80, 80}, {192, 128}, {256, 256}}) {
    add(corpus, text("head_sizes_", keys, "_and_", values), keys == 192 ? bf16 : f16,
        {With::causal, 1, 2, 1, 200, 200, keys, values}, relative_bias);
  }
  add(corpus, "decode", f16, {With::key_lengths, 3, 8, 2, 1, 700, 128, 128}, relative_bias);
  add(corpus, "odd_team", bf16, {0, 1, 6, 1, 90, 150, 32, 32}, documents);
  // More tiles than a warp judges at once.
  add(corpus, "many_keys", f16, {0, 1, 1, 1, 70, 4500, 16, 16}, with_blocks(128, 128, i8, 1, false));
  add(corpus, "many_queries", f16, {0, 1, 1, 1, 4500, 70, 16, 16}, with_blocks(128, 128, i8, 1, false));
  corpus.add("attention_head_size_256", {f16, bf16}, [](TestGraph& g) {
    add_attention_passes(g, attention_inputs(g, {With::causal, 2, 2, 1, 200, 200, 256, 256}));
  });
}

void add_intervals(Corpus& corpus) {
  for (const bool is_constant : {false, true}) {
    corpus.add(
        text("flex_intervals_", is_constant ? "constant" : "given"), {is_constant ? f32 : f16}, [=](TestGraph& g) {
          AttentionInputs in = attention_inputs(g, {0, 2, 2, 1, 45, 150, 16, 16});
          const Dims dims = is_constant ? Dims{45, 2} : Dims{2, 1, 45, 2};
          const Tensor starts = g.input(dims, {i32}, {.values = {-3, 100, 0, 120, 2, 160}, .is_constant = is_constant});
          const Tensor ends = g.input(dims, {i64}, {.values = {40, 110, 33, 90, 70, 190}, .is_constant = is_constant});
          in.options.mask_mod = interval_mask(starts, ends);
          in.options.block_mask = g.interval_block_mask(starts, ends, 150, {8, 16});
          in.options.block_size_q = 8;
          in.options.block_size_kv = 16;
          add_attention_passes(g, in);
        });
  }
}

void add_hstu(Corpus& corpus) {
  for (const bool is_large : {false, true}) {
    corpus.add(text("hstu_", is_large ? "packed" : "with_bias"), {is_large ? bf16 : f32}, [=](TestGraph& g) {
      const auto [q, k, v, given] = attention_inputs(
          g, is_large ? AttentionProblem{With::ragged, 3, 2, 2, 200, 200, 64, 64} : AttentionProblem{With::bias});
      const HstuOptions options = {.causal = true,
                                   .bias = given.bias,
                                   .ragged_offsets_q = given.ragged_offsets_q,
                                   .ragged_offsets_kv = given.ragged_offsets_kv,
                                   .max_seq_len_q = given.max_seq_len_q,
                                   .max_seq_len_kv = given.max_seq_len_kv};
      const Tensor o = g.hstu_attention(q, k, v, options);
      const auto [dq, dk, dv] = g.hstu_attention_backward(q, k, v, g.input(o.dims()), options);
      set_outputs({o, dq, dk, dv});
    });
  }
}

void add_native_sparse(Corpus& corpus, DataType type, const AttentionProblem& p,
                       const NativeSparseAttentionOptions& options) {
  corpus.add("native_sparse_attention", {type}, [=](TestGraph& g) {
    const auto [q, k, v, unused] = attention_inputs(g, p);
    const std::int64_t compressed = (p.keys - options.compression_size) / options.compression_stride + 1;
    const Tensor k_compressed = g.input({p.batch, p.kv_heads, compressed, p.key_size}, {}, {-2, 2});
    const Tensor v_compressed = g.input({p.batch, p.kv_heads, compressed, p.value_size});
    const Tensor gates = g.input({p.batch, p.heads, p.queries, 3}, {}, {0, 1});
    // A choice is a step, so the branches get one that no rounding can move.
    const Tensor selection =
        g.input(g.select_key_blocks(q, k_compressed, p.keys, options).set_output().dims(), {boolean});
    const Tensor o = g.native_sparse_attention(q, k_compressed, v_compressed, k, v, k, v, selection, gates, options);
    const auto d = g.native_sparse_attention_backward(q, k_compressed, v_compressed, k, v, k, v, selection, gates,
                                                      g.input(o.dims()), options);
    set_outputs({o, d.dq, d.dk_compressed, d.dv_compressed, d.dk_selected, d.dv_selected, d.dk_sliding, d.dv_sliding,
                 d.dgates});
  });
}

}  // namespace

void add_flex_cases(Corpus& corpus) {
  add_functions(corpus);
  add_sizes(corpus);
  add_intervals(corpus);
  add_hstu(corpus);
  add_native_sparse(corpus, f32, {0, 2, 4, 2, 21, 30, 6, 5}, {{}, 4, 2, 4, 5, 3});
  add_native_sparse(corpus, bf16, {0, 1, 16, 1, 40, 600, 64, 64}, {.selected_blocks = 5, .window_left = 99});
}

}  // namespace weft::test
