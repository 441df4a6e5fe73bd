#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "support/attention.hpp"
#include "support/corpus.hpp"
#include "support/random.hpp"

namespace weft::test {
namespace {

using detail::text;
using Numbers = std::vector<double>;

/// Sizes that reach cuDNN's kernels, and end inside their tiles.
AttentionProblem friendly(unsigned features) { return {features, 3, 4, 2, 70, 136, 64, 64}; }

void add(Corpus& corpus, const std::string& name, DataType type, const AttentionProblem& problem) {
  corpus.add("attention_" + name, {type}, [=](TestGraph& g) { add_attention_passes(g, attention_inputs(g, problem)); });
}

void add_options(Corpus& corpus) {
  const std::pair<const char*, unsigned> options[] = {
      {"plain", 0},
      {"causal", With::causal},
      {"causal_bottom_right", With::causal | With::bottom_right},
      {"sliding_window", With::causal | With::left_bound},
      {"band_bottom_right", With::left_bound | With::right_bound | With::bottom_right},
      {"bias", With::bias},
      {"mask", With::mask},
      {"alibi", With::alibi},
      {"alibi_causal", With::alibi | With::causal},
      {"soft_cap", With::soft_cap},
      {"sinks", With::sinks},
      {"dropout", With::dropout},  // these lengths keep it from cuDNN, whose mask is not the reference's
      {"negative_scale_tensor", With::negative_scale | With::scale_tensor},
      {"query_lengths", With::query_lengths},
      {"key_lengths", With::key_lengths},
      {"lengths_causal_bottom_right", With::lengths | With::causal | With::bottom_right},
      {"ragged", With::ragged},
      {"ragged_causal", With::ragged | With::causal},
      {"paged", With::pages | With::key_lengths},
      {"paged_ragged_queries",
       With::pages | With::key_lengths | With::ragged_queries | With::causal | With::bottom_right},
  };
  int turn = 0;
  for (const auto& [name, features] : options) {
    AttentionProblem large = friendly(features);
    large.page_size = 16;
    large.is_token_major = turn % 3 == 0;
    add(corpus, name, turn % 4 == 3 ? bf16 : f16, large);
    add(corpus, text(name, "_awkward"), turn % 2 == 0 ? f32 : turn % 4 == 1 ? f16 : f64, {features});
    ++turn;
  }
  add(corpus, "head_sizes_192_and_128", bf16, {With::causal, 1, 2, 2, 136, 136, 192, 128});
  add(corpus, "head_sizes_5_and_70", f32, {0, 1, 2, 1, 9, 7, 5, 70});
  add(corpus, "more_queries_bottom_right", f16, {With::causal | With::bottom_right, 1, 2, 2, 80, 24, 32, 32});
  add(corpus, "window_past_the_keys", f16, {With::left_bound | With::sinks, 1, 2, 2, 80, 24, 32, 32});
  add(corpus, "paged_decode", bf16,
      {.features = With::pages | With::key_lengths,
       .heads = 8,
       .queries = 1,
       .keys = 300,
       .key_size = 128,
       .value_size = 128,
       .page_size = 32});
  add(corpus, "page_table_for_values", f16,
      {With::pages | With::value_pages | With::key_lengths, 2, 4, 2, 9, 80, 16, 16});
  add(corpus, "page_table_for_values_awkward", f32, {With::pages | With::value_pages});
  corpus.add("attention_joined_page_tables", {f16}, [](TestGraph& g) {
    AttentionInputs in = attention_inputs(g, {With::pages | With::key_lengths, 2, 4, 2, 1, 12, 16, 16});
    const Tensor of_values = g.input({2, 1, 3}, {i32}, {.values = {4, 0, 6, 2, -1, 5}});
    in.options.page_table = g.concat({g.reshape(in.options.page_table, {2, 1, 3}), of_values}, 1);
    add_attention_passes(g, in);
  });
  add(corpus, "many_rows_with_lengths", bf16, {With::lengths | With::causal, 60, 8, 4, 70, 40, 40, 40});
  add(corpus, "ragged_decode", f16, {With::ragged, 3, 8, 2, 1, 300, 64, 64});
  add(corpus, "all_options", f32, {~unsigned{With::pages | With::causal}});
  corpus.add("attention_key_mask_with_batch_65536", {f16}, [](TestGraph& g) {
    const AttentionInputs in = attention_inputs(g, {.features = With::mask,
                                                    .batch = 65536,
                                                    .heads = 1,
                                                    .kv_heads = 1,
                                                    .queries = 1,
                                                    .keys = 2,
                                                    .key_size = 8,
                                                    .value_size = 8,
                                                    .mask_axes = {0, 3}});
    g.set_hint(in.q, {.low = -1, .high = 1, .step = 1});  // among so many entries, no operand may be much the largest
    g.set_hint(in.k, {.low = -0.5, .high = 0.5, .step = 0.5});
    g.set_hint(in.v, {.low = -1, .high = 1, .step = 1});
    g.set_hint(in.options.mask, {.values = {1, 1, 1, 1, 0, 1, 1, 1, 1, 0, 0, 0, 1, 1}});
    add_attention_passes(g, in);
  });
}

void add_layouts(Corpus& corpus) {
  corpus.add("attention_with_wide_heads", {f16, bf16}, [](TestGraph& g) {
    const Tensor q = g.input({1, 2, 19, 264});
    const Tensor k = g.input({1, 1, 24, 264});
    g.sdpa(q, k, g.input({1, 1, 24, 264}), {.causal = true}).o.set_output();
  });
  corpus.add("attention_interleaved_gradients", {f16, f32}, [](TestGraph& g) {
    const Tensor qkv = g.transpose(g.input({2, 24, 6, 32}, {}, {-2, 2}), {0, 2, 1, 3});
    const Tensor q = g.slice(qkv, 1, 0, 2);
    const Tensor k = g.slice(qkv, 1, 2, 4);
    const Tensor v = g.slice(qkv, 1, 4, 6);
    const auto [o, stats] = g.sdpa(q, k, v, {.causal = true});
    const auto [dq, dk, dv] = g.sdpa_backward(q, k, v, o, g.input(o.dims()), stats, {.causal = true});
    g.transpose(g.concat({dq, dk, dv}, 1), {0, 2, 1, 3}).set_output();
  });
  corpus.add("attention_gradient_of_values_alone", {f16}, [](TestGraph& g) {
    const auto [q, k, v, options] = attention_inputs(g, {With::bias, 2, 2, 2, 24, 40, 32, 32});
    const auto [o, stats] = g.sdpa(q, k, v, options);
    g.sdpa_backward(q, k, v, o, g.input(o.dims()), stats, options).dv.set_output();
  });
  for (const Dims& dims : {Dims{5, 8}, Dims{2, 3, 2, 5, 8}}) {
    corpus.add("attention_options_on_" + label(dims), {f32}, [=](TestGraph& g) {
      const Tensor q = g.tensor("q", dims);
      const Tensor k = g.tensor("k", dims);
      const Tensor v = g.tensor("v", dims);
      const Tensor bias = g.tensor("bias", {5});
      const Tensor lengths = g.input(dims.size() == 2 ? Dims{} : Dims{2, 3}, {i64}, {1, 5});
      add_attention_passes(g, {q, k, v, {.bias = bias, .seq_len_kv = lengths}});
    });
  }
}

/// `change` gets the inputs of `problem` before the passes are added.
void add_changed(Corpus& corpus, const std::string& name, const AttentionProblem& problem,
                 const std::function<void(TestGraph&, AttentionInputs&)>& change) {
  corpus.add("attention_" + name, {f16}, [=](TestGraph& g) {
    AttentionInputs in = attention_inputs(g, problem);
    change(g, in);
    add_attention_passes(g, in);
  });
}

void add_hard_masks(Corpus& corpus) {
  const AttentionProblem problem = {0, 2, 4, 4, 32, 32, 16, 16};
  const auto add_bias = [&](const char* name, const Dims& dims, const TensorOptions& storage, const Hint& hint) {
    add_changed(corpus, name, problem, [=](TestGraph& g, AttentionInputs& in) {
      in.options.bias = g.set_hint(g.tensor("bias", dims, storage), hint);
    });
  };
  add_bias("f32_bias", {2, 4, 32, 32}, {f32}, {.values = {270.1, 270.9, 269.6, 271.4, 268.5}});
  add_bias("bias_of_minus_infinity", {32, 32}, {}, {.values = {0, -infinity, 0, 0, -infinity}});
  Numbers rows(64, -infinity);
  std::fill_n(rows.begin(), 20, 0.5);
  add_bias("bias_that_hides_rows", {32, 32}, {}, {.values = rows});
  add_bias("bias_of_lowest_f32", {32, 32}, {f32}, {.values = {0, std::numeric_limits<float>::lowest(), 0}});
  add_bias("bias_of_lowest_f16", {32, 32}, {}, {.values = {0, -65504, 0}});
  add_bias("key_bias", {2, 1, 1, 32}, {}, {.values = {0, 0, -infinity}});
  add_bias("transposed_bias", {32, 32}, {.stride = {1, 32}}, {});
  add_changed(corpus, "mask_with_a_false_row", problem, [](TestGraph& g, AttentionInputs& in) {
    Numbers keeps(std::size_t{32} * 32);
    for (std::size_t index = 32; index < keeps.size(); ++index) keeps[index] = index % 3 != 0 ? 1 : 0;
    in.options.mask = g.input({32, 32}, {boolean}, {.values = keeps});
  });
  add_changed(corpus, "expanded_key_mask", problem, [](TestGraph& g, AttentionInputs& in) {
    in.options.mask = g.input({2, 4, 32, 32}, {.data_type = boolean, .stride = {32, 0, 0, 1}});
  });
  // Left padding as models write it: whole tiles of keys, and in the second entry all of them, at the lowest number.
  corpus.add("attention_left_padding_of_lowest_bf16", {bf16}, [](TestGraph& g) {
    const auto [q, k, v, options] = attention_inputs(g, {0, 2, 1, 1, 8, 160, 16, 16});
    Numbers values(320, -0x1.fep127);
    std::fill_n(values.begin() + 140, 20, 0);
    g.sdpa(q, k, v, {.bias = g.input({2, 1, 1, 160}, {}, {.values = values})}).o.set_output();
  });
  // Rows in which every key has one or two of a model's masks: only those with one count.
  for (const double filler : {-1e31, -0x1.fep125}) {
    corpus.add(text("attention_masks_summed_at_2_to_", std::ilogb(filler)), {bf16}, [=](TestGraph& g) {
      const auto [q, k, v, options] = attention_inputs(g, {0, 2, 1, 1, 8, 160, 16, 16});
      const Tensor bias = g.input({2, 1, 1, 160}, {}, {.values = {2 * filler, 2 * filler, filler}});
      g.sdpa(q, k, v, {.bias = bias}).o.set_output();
    });
  }
  for (const double scale : {0.0, -0.3}) {
    add_changed(corpus, text("gradients_at_scale_", scale), problem,
                [=](TestGraph&, AttentionInputs& in) { in.options.attn_scale = scale; });
  }
}

/// Fills `data` with NaN from row `first` of each head on.
void spoil_rows(TestGraph& g, const Tensor& data, std::int64_t first) {
  Random random(first);
  Numbers values(data.dim(2) * data.dim(3), std::numeric_limits<double>::quiet_NaN());
  std::generate_n(values.begin(), first * data.dim(3), [&] { return 2 * random.unit() - 1; });
  g.set_hint(data, {.values = values});
}

void add_hard_lengths(Corpus& corpus) {
  const auto add_values = [&](const char* name, unsigned features, Tensor SdpaOptions::*option, const Numbers& values) {
    add_changed(corpus, name, {.features = features, .key_size = 16, .value_size = 16, .index_type = i64},
                [=](TestGraph& g, AttentionInputs& in) { g.set_hint(in.options.*option, {.values = values}); });
  };
  add_values("entry_without_keys", With::key_lengths, &SdpaOptions::seq_len_kv, {19, 0, 7});
  add_values("entry_without_queries", With::query_lengths, &SdpaOptions::seq_len_q, {11, 0, 7});
  add_values("sinks_without_keys", With::lengths | With::sinks, &SdpaOptions::seq_len_kv, {0, 0, 7});
  add_values("lengths_out_of_range", With::lengths, &SdpaOptions::seq_len_kv, {-4, 20, 0x1p32});
  add_values("offsets_out_of_range", With::ragged, &SdpaOptions::ragged_offsets_kv, {-5, 6, 12, 0x1p40});
  add_values("pages_out_of_range", With::pages, &SdpaOptions::page_table, {3, -1, 0x1p33, 16, 5, 2, 9});

  const std::pair<const char*, AttentionProblem> padded[] = {
      {"nan_past_the_lengths", {With::key_lengths, 2, 2, 2, 24, 64, 64, 64}},
      {"nan_past_the_lengths_in_paged_prefill",
       {With::key_lengths | With::pages, 2, 2, 2, 24, 64, 64, 64, {}, {}, {}, i32, 64}},
      {"nan_past_the_lengths_in_decode", {With::key_lengths, 2, 4, 2, 1, 64, 64, 64}},
      {"nan_past_the_lengths_in_a_page",
       {.features = With::key_lengths | With::pages,
        .batch = 2,
        .queries = 1,
        .keys = 64,
        .key_size = 64,
        .value_size = 64,
        .page_size = 64}},
  };
  for (const auto& [name, problem] : padded) {
    add_changed(corpus, name, problem, [](TestGraph& g, AttentionInputs& in) {
      g.set_hint(in.options.seq_len_kv, {.values = {37, 21}});
      for (const Tensor& data : {in.k, in.v}) spoil_rows(g, data, 37);
    });
  }
  for (const auto& [name, end] : {std::pair("after_ragged_tokens", 58.0), {"in_a_ragged_sequence_cut_short", 100.0}}) {
    for (const std::int64_t queries : {1, 64}) {
      corpus.add(text("attention_nan_", name, '_', queries), {f16}, [=, last = end](TestGraph& g) {
        const TensorOptions by_token = {.stride = {128 * 128, 64, 128, 1}};
        const Tensor q = g.input({1, 2, 128, 64}, by_token);
        const Tensor k = g.input({1, 2, 128, 64}, by_token);
        const Tensor v = g.input({1, 2, 128, 64}, by_token);
        for (const Tensor& data : {q, k, v}) spoil_rows(g, data, 58);
        SdpaOptions options = {.max_seq_len_q = queries, .max_seq_len_kv = 64};
        options.ragged_offsets_q = options.ragged_offsets_kv = g.input({3}, {i32}, {.values = {0, 37, last}});
        if (last != 58) options.seq_len_q = options.seq_len_kv = g.input({2}, {i32}, {.values = {37, 21}});
        add_attention_passes(g, {q, k, v, options});
      });
    }
  }
}

/// Fills with NaN the rows of k and v that `is_spoiled` picks by their index on the first and the third axis.
void spoil_keys(TestGraph& g, const AttentionInputs& in,
                const std::function<bool(std::int64_t, std::int64_t)>& is_spoiled) {
  Random random(1);
  for (const Tensor& data : {in.k, in.v}) {
    Numbers values(detail::element_count(data.dims()));
    for (std::int64_t index = 0; index < std::ssize(values); ++index) {
      const std::int64_t row = index / data.dim(3);
      const double spoiled = index % 3 == 0 ? infinity : std::numeric_limits<double>::quiet_NaN();
      values[index] = is_spoiled(row / data.dim(2) / data.dim(1), row % data.dim(2)) ? spoiled : 2 * random.unit() - 1;
    }
    g.set_hint(data, {.values = values});
  }
}

/// Two sequences of 150 and 333 keys in pages of 16. Every row of the pool that no query may see holds NaN.
void add_paged(Corpus& corpus, const std::string& name, DataType type, std::int64_t queries, const SdpaOptions& options,
               const std::vector<std::pair<int, double>>& changed_entries) {
  corpus.add(text("attention_", name, '_', queries), {type}, [=](TestGraph& g) {
    constexpr std::int64_t page = 16, width = 24, pages = 2 * width + 2;  // the first and the last are nobody's
    const Numbers lengths = {150, 333};
    Numbers table(2 * width);
    std::iota(table.begin(), table.end(), 1);
    for (const auto& [index, entry] : changed_entries) table[index] = entry;
    AttentionInputs in = {g.input({2, 4, queries, 64}), g.input({pages, 2, page, 64}), g.input({pages, 2, page, 64}),
                          options};
    in.options.diagonal_alignment = DiagonalAlignment::bottom_right;
    in.options.seq_len_kv = g.input({2}, {i32}, {.values = lengths});
    in.options.page_table = g.input({2, width}, {i64}, {.values = table});
    spoil_keys(g, in, [&](std::int64_t block, std::int64_t row) {
      const std::int64_t index = std::find(table.begin(), table.end(), block) - table.begin();
      if (index == 2 * width) return true;
      const std::int64_t age = static_cast<std::int64_t>(lengths[index / width]) - 1 - (index % width * page + row);
      return age < 0 || age >= queries + options.window_left.value_or(width * page);
    });
    g.sdpa(in.q, in.k, in.v, in.options).o.set_output();
  });
}

void add_absent_pages(Corpus& corpus) {
  // The first page, one inside, the last, one that wraps to a page in 32 bits, and the first past the pool.
  const std::vector<std::pair<int, double>> holes = {{0, -1}, {4, -7}, {9, -1}, {30, 0x1p32}, {43, 50}};
  std::vector<std::pair<int, double>> first_sequence(10, {0, -1});
  for (int index = 0; index < 10; ++index) first_sequence[index].first = index;
  for (const std::int64_t queries : {1, 20}) {
    add_paged(corpus, "absent_pages", f16, queries, {}, holes);
    add_paged(corpus, "absent_pages_throughout", bf16, queries, {}, first_sequence);
    add_paged(corpus, "absent_pages_in_a_window", f16, queries, {.causal = true, .window_left = 63}, holes);
    add_paged(corpus, "nan_in_pages_behind_the_window", f16, queries, {.window_left = 63}, {});
  }
  add_paged(corpus, "absent_pages_causal", bf16, 20, {.causal = true}, holes);
  add_paged(corpus, "absent_pages_in_f32", f32, 1, {.window_left = 63}, holes);
  corpus.add("attention_absent_pages_in_a_wide_table", {f16}, [](TestGraph& g) {
    const Tensor pool = g.input({40, 1, 1, 8});
    const SdpaOptions options = {.sinks = g.input({2}), .page_table = g.input({2, 1100}, {i32}, {-400, 400})};
    add_attention_passes(g, {g.input({2, 2, 1, 8}, {}, {-4, 4}), pool, g.input(pool.dims()), options});
  });
}

/// Keys 70 to 99 of 100, or for a window the first 30, hold NaN, and no query sees them.
void add_unseen_keys(Corpus& corpus) {
  using Hide = std::function<void(TestGraph&, SdpaOptions&)>;
  const auto by_key = [](double seen, double unseen) {
    Hint hint = {.values = Numbers(100, unseen)};
    std::fill_n(hint.values.begin(), 70, seen);
    return hint;
  };
  const std::pair<std::string, Hide> ways[] = {
      {"window",
       [](TestGraph&, SdpaOptions& options) {
         options = {.causal = true, .diagonal_alignment = DiagonalAlignment::bottom_right, .window_left = 30};
       }},
      {"right_bound", [](TestGraph&, SdpaOptions& options) { options.window_right = 30; }},
      {"causal_mask", [](TestGraph&, SdpaOptions& options) { options.causal = true; }},
      {"causal_mask_with_lengths",
       [](TestGraph& g, SdpaOptions& options) {
         options = {.causal = true, .seq_len_kv = g.input({1}, {i32}, {90, 99})};
       }},
      {"key_mask", [=](TestGraph& g, SdpaOptions& options) { options.mask = g.input({100}, {boolean}, by_key(1, 0)); }},
      {"bias",
       [=](TestGraph& g, SdpaOptions& options) {
         options.bias = g.input({4, 40, 100}, {}, by_key(0.5, -infinity));
       }},
      {"block_mask",
       [](TestGraph& g, SdpaOptions& options) {
         options = {.block_mask = g.input({2}, {boolean}, {.values = {1, 0}}), .block_size_kv = 70};
       }},
      {"mask_mod", [](TestGraph&, SdpaOptions& options) {
         options.mask_mod = [](ScoreGraph& s) { return s.pointwise(PointwiseMode::cmp_lt, s.key, 70); };
       }}};
  for (const auto& way : ways) {
    corpus.add("attention_nan_hidden_by_" + way.first, {f16, f32}, [=](TestGraph& g) {
      AttentionInputs in = attention_inputs(g, {0, 1, 4, 2, 40, 100, 16, 16});
      way.second(g, in.options);
      spoil_keys(g, in, [&](std::int64_t, std::int64_t key) { return in.options.window_left ? key < 30 : key >= 70; });
      add_attention_passes(g, in);
    });
  }
  corpus.add("attention_nan_hidden_by_hstu_score_mod", {f16}, [](TestGraph& g) {
    const AttentionInputs in = attention_inputs(g, {0, 1, 2, 2, 8, 100, 16, 16});
    spoil_keys(g, in, [](std::int64_t, std::int64_t key) { return key >= 70; });
    const auto first_keys = [](ScoreGraph& s) {
      return s.pointwise(PointwiseMode::binary_select, s.score, -infinity,
                         s.pointwise(PointwiseMode::cmp_lt, s.key, 70));
    };
    g.hstu_attention(in.q, in.k, in.v, {.score_mod = first_keys}).set_output();
  });
  // Weft's own kernels also keep a key from the queries that do not see it. Here two documents share a sequence.
  corpus.add("attention_nan_in_another_document", {f16}, [](TestGraph& g) {
    AttentionInputs in = attention_inputs(g, {0, 1, 2, 1, 48, 48, 16, 16});
    in.options.mask_mod = [](ScoreGraph& s) {
      return s.pointwise(PointwiseMode::cmp_eq, s.div(s.query, 24), s.div(s.key, 24));
    };
    spoil_keys(g, in, [](std::int64_t, std::int64_t key) { return key == 30; });
    const auto [o, stats] = g.sdpa(in.q, in.k, in.v, in.options);
    const auto [dq, dk, dv] = g.sdpa_backward(in.q, in.k, in.v, o, g.input(o.dims()), stats, in.options);
    for (const Tensor& result : {o, dq, dk, dv}) g.slice(result, 2, 0, 24).set_output();
  });
}

/// cuDNN takes these only if no statistics are read, or the bias is not broadcast.
void add_library_forms(Corpus& corpus) {
  for (const unsigned packing : {0U, unsigned{With::pages}, unsigned{With::ragged}}) {
    corpus.add(text("attention_grouped_decode_without_stats_", packing), {f16}, [=](TestGraph& g) {
      const auto [q, k, v, options] = attention_inputs(g, {.features = With::key_lengths | packing,
                                                           .batch = 2,
                                                           .heads = 8,
                                                           .queries = 1,
                                                           .keys = 256,
                                                           .key_size = 128,
                                                           .value_size = 128,
                                                           .page_size = 256});
      g.set_hint(options.seq_len_kv, {.values = {137, 21}});
      if (packing != With::ragged) {
        for (const Tensor& data : {k, v}) spoil_rows(g, data, 137);
      }
      g.sdpa(q, k, v, options).o.set_output();
    });
  }
  AttentionProblem biased = friendly(With::bias);
  biased.bias_axes = {0, 1, 2, 3};
  add(corpus, "bias_of_every_score", f16, biased);
}

}  // namespace

void add_attention_cases(Corpus& corpus) {
  add_options(corpus);
  add_layouts(corpus);
  add_hard_masks(corpus);
  add_hard_lengths(corpus);
  add_absent_pages(corpus);
  add_unseen_keys(corpus);
  add_library_forms(corpus);
}

}  // namespace weft::test
