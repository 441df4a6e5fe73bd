// What attention and its backward pass share: operands, attributes, sizes and rules.
//
// For batch entry b and head h, with Lq queries and Lkv keys, query i has its diagonal at key d = i, or at
// d = i + Lkv - Lq if `bottom_right`. Its score for key j is made in this order:
//
//   s = scale * dot(q[i], k[j])
//   s = soft_cap * tanh(s / soft_cap)
//   s += bias[b, h, i, j]
//   s -= alibi_slopes[h] * |j - d|
//   s = score_mod(s, b, h, i, j), unless s is -infinity
//   s = -infinity unless mask[b, h, i, j], j < Lkv, d - left <= j <= d + right, and the score's block shows it
//   s = -infinity if the bias is, or if the page table names no page for j
//
// A block whose entry in the block mask is 0 shows no score. With 1, or with no block mask, it shows those for which
// mask_mod(b, h, i, j) holds. With any other entry it shows all.
//
// stats = log(exp(sinks[h]) + the sum of exp(s)), p = exp(s - stats), and o = the sum of p * v[j] / (1 - dropout) over
// the keys that dropout keeps. A key whose s is -infinity is left out, whatever it holds. Where all are, o is 0.
// Without `softmax`, p is s itself, or 0 where that is -infinity, and stats is -infinity.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ops/score_function.hpp"
#include "weft/ops/update.hpp"

namespace weft::detail {

/// The sizes of an attention. For ragged or paged data `queries` and `keys` are the most that a sequence can have.
struct AttentionSizes {
  std::int64_t batch, heads, queries, keys;

  Dims scores() const { return {batch, heads, queries, keys}; }
};

/// `dims` as [batch, heads, length, head].
inline Dims attention_dims(Dims dims) {
  dims = with_rank(dims, std::max(rank(dims), 4));
  const auto heads = dims.end() - 3;
  return {element_count({dims.begin(), heads}), heads[0], heads[1], heads[2]};
}

/// The comments describe the canonical form. In it every port is listed, with `none` for those that are left out.
struct Attention {
  enum Input {
    q,             ///< [batch, heads, queries, head]; if ragged [1, heads, tokens, head]. q, k and v have one type.
    k,             ///< Likewise, with heads that divide q's; if paged [pages, heads, page size, head].
    v,             ///< As k, with its own heads and head size.
    scale,         ///< Rank 0, a number or of the compute type. Positive, since kernels apply it after a row's maximum.
    bias,          ///< Any float type; rank 4, and broadcasts to `AttentionSizes::scores`. It may hold -infinity.
    alibi_slopes,  ///< [heads], of the compute type.
    dropout_seed,  ///< i64 of rank 0: given exactly if `dropout` is not 0. The draw's index is the score's.
    dropout_offset,     ///< Likewise.
    seq_len_q,          ///< i32 [batch], from 0 to `queries`. Both or neither; always with ragged or paged data.
    seq_len_kv,         ///< i32 [batch], from 0 to `keys`.
    ragged_offsets_q,   ///< i32 [batch + 1]: each sequence's first token. With its length it stays inside the tensor.
    ragged_offsets_kv,  ///< Likewise, for k and v.
    page_table,  ///< Integers [batch, keys / page size]. Key j is in page [b, j / page size]. See `has_every_page`.
    // For ragged 16-bit data, i64 [batch + 1]: the ragged offsets times heads * head size of the tensor. They count its
    // elements if it is dense in the order [tokens, heads, head], which the planner sees to.
    q_starts,
    k_starts,
    v_starts,
    o_starts,
    stats_starts,
    mask,   ///< Never canonical: it joins the bias.
    sinks,  ///< [heads], of the compute type, if it `guards_itself`. Otherwise pointwise ops rescale the results.
    /// bool, i8 or i32 [batch or 1, heads that divide q's, blocks of queries or 1, blocks of keys or 1].
    block_mask,
    shared_ports,
    /// Paged data has no starts, so that port holds v's own page table, if it has one. It then `guards_itself`.
    v_page_table = v_starts,
  };

  /// The tensors that have a row for each token.
  enum Part { q_part, k_part, v_part, o_part, d_o_part, stats_part, dq_part, dk_part, dv_part, parts };

  /// What an entry of the block mask says.
  enum Block { hidden_block, partial_block, full_block };

  bool bottom_right = false;
  std::optional<std::int64_t> left = {};   ///< From 0 up, and under 2^31. A bound that can hide no key is dropped.
  std::optional<std::int64_t> right = {};  ///< Likewise. 0 is the causal mask.
  double soft_cap = 0;                     ///< 0 for none.
  double dropout = 0;                      ///< The probability of dropping, under 1.
  std::int64_t max_queries = 0;            ///< Of a ragged sequence; 0 for all tokens.
  std::int64_t max_keys = 0;
  /// As ops/score_function.hpp spells them, or empty. The tensors that they load follow the op's named operands.
  std::string score_mod = {};
  std::string mask_mod = {};
  std::int64_t block_queries = 0;  ///< The sides of a block of the block mask; 0 without one.
  std::int64_t block_keys = 0;
  bool softmax = true;
  bool finite_keys = false;
  bool has_maxima = false;  ///< The statistics have a second column: each row's highest score, or its sink.
  /// By `Part`, if tensors have offsets of their own, as in cudnn-frontend. Unless its unit is 0, a tensor is
  /// [1, heads, tokens, head], and sequence b starts at the token offsets[b] / unit, clamped so that it ends inside.
  /// Kernels take a remainder as that share of the tokens' stride, and the reference refuses it.
  /// Such a result updates the operand at its `data_port`, and only in the rows of its sequences. The other tensors
  /// are padded, or pools. Both lengths are given, and `max_queries` and `max_keys` stand for the padded dims.
  std::array<std::int64_t, parts> offset_units = {};
  std::int64_t sequences = 0;  ///< The batch in that form, and otherwise 0.
  /// The mask is cuDNN's own, so no other engine may take the node; if false, cuDNN may not take one with dropout.
  /// It depends only on what a forward and a backward pass have in common, so the two draw one mask.
  bool library_dropout = false;
  bool has_every_page = false;  ///< The page table is i32, and each entry names a page.
  /// It has no steps around it to guard a library's kernel, so none takes it. Its lengths and offsets are as the caller
  /// gave them, each of any integer type or left out. k and v may both be 8-bit floats. All rows of the results are
  /// specified. A backward pass has this form only if it `has_own_offsets`.
  bool guards_itself = false;
  bool values_in_keys = false;  ///< v is the first columns of k, so a kernel need not read it.
  bool is_canonical = false;
  bool is_plain = false;  ///< It has no option but the scale and a top-left causal mask.

  static void fields(auto& self, auto&& each) {
    auto& [bottom_right, left, right, soft_cap, dropout, max_queries, max_keys, score_mod, mask_mod, block_queries,
           block_keys, softmax, finite_keys, has_maxima, offset_units, sequences, library_dropout, has_every_page,
           guards_itself, values_in_keys, is_canonical, is_plain] = self;
    each("bottom_right", bottom_right, bottom_right);
    each("left", left);
    each("right", right);
    each("soft_cap", soft_cap, soft_cap != 0);
    each("dropout", dropout, dropout != 0);
    each("max_queries", max_queries, max_queries != 0);
    each("max_keys", max_keys, max_keys != 0);
    each("score_mod", score_mod, !score_mod.empty());
    each("mask_mod", mask_mod, !mask_mod.empty());
    each("block_queries", block_queries, block_queries != 0);
    each("block_keys", block_keys, block_keys != 0);
    each("softmax", softmax, !softmax);
    each("finite_keys", finite_keys, finite_keys);
    each("has_maxima", has_maxima, has_maxima);
    constexpr const char* units[parts] = {"q_unit",     "k_unit",  "v_unit",  "o_unit", "dO_unit",
                                          "stats_unit", "dQ_unit", "dK_unit", "dV_unit"};
    for (int part = 0; part < parts; ++part) each(units[part], offset_units[part], offset_units[part] != 0);
    each("sequences", sequences, sequences != 0);
    if (library_dropout) each("library_dropout", library_dropout);
    if (has_every_page) each("has_every_page", has_every_page);
    if (guards_itself) each("guards_itself", guards_itself);
    if (values_in_keys) each("values_in_keys", values_in_keys);
  }

  /// They are lengths, so no stand-in may divide them.
  static void ranged(auto& self, auto&& each) {
    each("max_queries", self.max_queries);
    each("max_keys", self.max_keys);
  }

  /// Whether it has an option that no library knows.
  bool is_custom() const { return !score_mod.empty() || !mask_mod.empty() || block_keys != 0 || !softmax; }

  bool has_own_offsets() const { return sequences != 0; }
  bool has_offsets(int part) const { return offset_units[part] != 0; }

  /// If it `has_own_offsets`, either pass has both of these ports for each `Part`.
  static constexpr int data_port(int part) { return part < o_part ? part : shared_ports + part - o_part; }
  static constexpr int offsets_port(int part) { return data_port(parts) + part; }

  static bool is_of_keys(int part) { return part == k_part || part == v_part || part >= dk_part; }

  /// Whether a described page table has one row for k and another for v.
  static bool is_table_pair(const Value& table) { return table.rank() == 3; }

  /// Whether a head has so little work that several must share a multiprocessor.
  static bool is_short_window(std::int64_t keys, std::int64_t head) { return keys > 0 && keys <= 144 && head <= 32; }

  /// Whether there are so many such `heads`, in the whole batch, that light attention is the default.
  static bool are_many_windows(std::int64_t heads) { return heads >= 1024; }

  /// The port of the first tensor that the functions load.
  static int first_table(const Node& node) { return static_cast<int>(node.op.signature().inputs.size()); }

  /// `source` is the `score_mod` or the `mask_mod` of `node`, and is not empty.
  static ScoreFunction function(const std::string& source, const Ir& ir, const Node& node) {
    std::vector<const Value*> tables;
    for (std::size_t port = first_table(node); port < node.inputs.size(); ++port) {
      tables.push_back(&ir[node.inputs[port]]);
    }
    return ScoreParser::parse(source, tables, {node.name, node.compute, node.compute});
  }

  /// The operands are null where they are left out.
  AttentionSizes sizes(const Value& query, const Value& key, const Value* offsets_q, const Value* offsets_kv,
                       const Value* pages) const {
    const Dims dims = attention_dims(query.dims);
    const std::int64_t keys = max_keys != 0 ? max_keys : key.dim(-2) * (pages != nullptr ? pages->dim(-1) : 1);
    if (has_own_offsets()) return {sequences, dims[1], max_queries, keys};
    if (offsets_q == nullptr) return {dims[0], dims[1], dims[2], keys};
    return {batch_of_keys(key, offsets_kv, pages), dims[1], max_queries != 0 ? max_queries : dims[2], keys};
  }

  /// `values` is an `Ir` or an `Emitter`.
  AttentionSizes sizes(auto& values, const Node& node) const {
    const auto at = [&](int port) { return node.inputs[port] != none ? &values[node.inputs[port]] : nullptr; };
    return sizes(*at(q), *at(k), at(ragged_offsets_q), at(ragged_offsets_kv), at(page_table));
  }

 protected:
  /// Those of a backward pass take in the results of the forward one.
  std::vector<std::string_view> port_names(bool is_forward) const {
    std::vector<std::string_view> names = shared_port_names();
    if (!is_forward || has_own_offsets()) names.insert(names.end(), {"o", "dO", "stats"});
    if (!has_own_offsets()) return names;
    names.insert(names.end(), {"dQ_memory", "dK_memory", "dV_memory", "q_offsets", "k_offsets", "v_offsets",
                               "o_offsets", "dO_offsets", "stats_offsets", "dQ_offsets", "dK_offsets", "dV_offsets"});
    return names;
  }

  static std::vector<std::string_view> shared_port_names() {
    return {"q",
            "k",
            "v",
            "attn_scale",
            "bias",
            "alibi_slopes",
            "dropout_seed",
            "dropout_offset",
            "seq_len_q",
            "seq_len_kv",
            "ragged_offsets_q",
            "ragged_offsets_kv",
            "page_table",
            "q_starts",
            "k_starts",
            "v_starts",
            "o_starts",
            "stats_starts",
            "mask",
            "sinks",
            "block_mask"};
  }

  /// Checks the shared operands.
  AttentionSizes check(const Operands& in, bool is_forward) const {
    in.require(has_own_offsets() || offset_units == decltype(offset_units){}, "own offsets need a count of sequences");
    check_data(in);
    const AttentionSizes size = check_sequences(in);
    in.require(within_limits(size.scores()), "there are too many scores");
    in.require_scalar(scale, "attn_scale");
    if (has_own_offsets()) check_own_offsets(in, size, is_forward);
    in.require(!has_maxima || (is_forward && !has_own_offsets() && !in.has(ragged_offsets_kv)),
               "only a forward pass without ragged keys or own offsets has maxima");
    if (in.has(bias)) check_broadcast(in, in.floats(bias), size);
    if (in.has(mask)) {
      in.require(in[mask].type == boolean, "the mask must be a bool tensor: give an additive one as the bias");
      check_broadcast(in, in[mask], size);
    }
    for (const int port : {alibi_slopes, sinks}) {
      if (!in.has(port)) continue;
      in.require(in.floats(port).elements() == size.heads, in[port].name, " needs one element for each head of q");
    }
    in.require(left.value_or(0) >= 0 && right.value_or(0) >= 0, "the bounds of a window must not be negative");
    in.require(soft_cap == 0 || (soft_cap > 0 && std::isnormal(static_cast<float>(soft_cap))),
               "soft_cap must be a positive f32, not ", soft_cap);
    in.require(dropout >= 0 && dropout < 1, "dropout_probability must be from 0 up to, and without, 1, not ", dropout);
    for (const int port : {dropout_seed, dropout_offset}) {
      if (dropout == 0) continue;
      in.require(is_integer(in[port].type) && in[port].elements() == 1, in[port].name, " must be one i32 or i64");
    }
    in.require(softmax || !in.has(sinks), "sinks need the softmax");
    check_blocks(in, size);
    check_functions(in, size, static_cast<int>(port_names(is_forward).size()));
    return size;
  }

  static DataType data_type(const Operands& in) { return promote(in[q].type, promote(in[k].type, in[v].type)); }

  static Dims with_last(Dims dims, std::int64_t size) {
    dims.back() = size;
    return dims;
  }

  /// The dims of a `part`, unless it has offsets of its own.
  Dims dims_of(const Operands& in, const AttentionSizes& size, int part) const {
    const Value& model = in[part >= dq_part ? part - dq_part : is_of_keys(part) ? part : int{q}];
    const bool is_output = part == o_part || part == d_o_part;
    Dims dims = with_last(model.dims, part == stats_part ? (has_maxima ? 2 : 1) : (is_output ? in[v] : model).dim(-1));
    if (has_own_offsets()) dims = {size.batch, dims[1], is_of_keys(part) ? size.keys : size.queries, dims[3]};
    return dims;
  }

  Result result_for(const Operands& in, const AttentionSizes& size, int part, DataType type) const {
    return has_offsets(part) ? updated(in, data_port(part)) : Result{dims_of(in, size, part), type};
  }

 private:
  static std::int64_t batch_of_keys(const Value& key, const Value* offsets, const Value* pages) {
    return pages != nullptr     ? pages->dim(0)
           : offsets != nullptr ? offsets->elements() - 1
                                : attention_dims(key.dims)[0];
  }

  bool is_packed(const Operands& in) const {
    return in.has(ragged_offsets_q) || in.has(ragged_offsets_kv) || in.has(page_table) || has_own_offsets();
  }

  void check_data(const Operands& in) const {
    const bool lie_apart = has_offsets(k_part) || has_offsets(v_part);
    const Value& query = in.floats(q);
    for (const int port : {k, v}) {
      const Value& other = in.floats(port);
      in.require(query.rank() >= 2 && other.rank() == query.rank(), "q, k and v need one rank, of 2 or more");
      const Dims& model = is_packed(in) ? in[k].dims : query.dims;
      in.require(query.rank() < 3 || lie_apart || std::equal(model.begin(), model.end() - 3, other.dims.begin()),
                 "the batch dims differ");
      const std::int64_t heads = attention_dims(other.dims)[1];
      in.require(heads > 0 && attention_dims(query.dims)[1] % heads == 0, "the heads of ", other.name,
                 " must divide those of ", query.name);
    }
    in.require(query.dim(-1) == in[k].dim(-1), "the head sizes of q and k differ");
    in.require(lie_apart || in[k].dim(-2) == in[v].dim(-2), "the lengths of k and v differ");
    in.require(!is_packed(in) || query.rank() == 4, "ragged or paged data needs rank 4");
  }

  AttentionSizes check_sequences(const Operands& in) const {
    constexpr std::int64_t longest = std::numeric_limits<std::int32_t>::max();
    const auto at = [&](int port) { return in.has(port) ? &in[port] : nullptr; };
    for (int port = seq_len_q; port <= page_table; ++port) {
      if (in.has(port)) in.require(is_integer(in[port].type), in[port].name, " must be i32 or i64");
    }
    if (!has_own_offsets()) {
      check_ragged(in, q, ragged_offsets_q, max_queries);
      check_ragged(in, k, ragged_offsets_kv, max_keys);
    }
    if (in.has(page_table)) {
      in.require(!in.has(ragged_offsets_kv), "k and v cannot be both ragged and paged");
      const Value& table = in[page_table];
      const bool has_form = table.rank() == 2 || (is_table_pair(table) && table.dim(1) == 2);
      in.require(has_form && table.dim(-1) > 0 && in[k].dim(0) > 0 && in[k].dim(0) <= longest,
                 "the page table must be [batch, pages of a sequence] or [batch, 2, pages of a sequence], and neither "
                 "it nor k may be without pages");
      in.require(within_limits({table.dim(-1), in[k].dim(2)}), "there are too many keys");
    }
    const AttentionSizes size = sizes(in[q], in[k], at(ragged_offsets_q), at(ragged_offsets_kv), at(page_table));
    const std::int64_t of_queries = in.has(ragged_offsets_q) ? in[ragged_offsets_q].elements() - 1 : size.batch;
    const std::int64_t of_keys =
        has_offsets(k_part) ? size.batch : batch_of_keys(in[k], at(ragged_offsets_kv), at(page_table));
    // A ranged batch and its count of offsets have unrelated stand-ins.
    in.require(of_queries == of_keys || guards_itself, "there are ", of_queries, " sequences of queries but ", of_keys,
               " of keys");
    for (const int port : {seq_len_q, seq_len_kv}) {
      if (!in.has(port)) continue;
      in.require(in[port].elements() == size.batch, in[port].name, " needs one element for each batch entry");
    }
    in.require(std::max({size.queries, size.keys, in[q].dim(-2), in[k].dim(-2)}) <= longest,
               "lengths must be under 2^31");
    return size;
  }

  static void check_ragged(const Operands& in, int data, int offsets, std::int64_t longest) {
    const std::string_view option = data == q ? "max_seq_len_q" : "max_seq_len_kv";
    if (!in.has(offsets)) return in.require(longest == 0, option, " needs ragged offsets");
    in.require(in[data].dim(0) == 1, "ragged ", in[data].name, " must be [1, heads, tokens, head]");
    in.require(in[offsets].elements() > 1, in[offsets].name, " needs one element more than there are sequences");
    in.require(longest >= 0, option, " must not be negative");
    in.require(in[data].dim(1) > 0 && in[data].dim(3) > 0, "ragged ", in[data].name, " has no heads, or empty ones");
  }

  void check_own_offsets(const Operands& in, const AttentionSizes& size, bool is_forward) const {
    const bool is_paged = in.has(page_table);
    in.require(in.has(seq_len_q) && in.has(seq_len_kv) && !in.has(ragged_offsets_q) && !in.has(ragged_offsets_kv),
               "own offsets need both lengths, and no shared offsets");
    in.require(max_queries > 0 && (is_paged ? max_keys == 0 : max_keys > 0), "own offsets need the longest lengths");
    in.require(in[scale].literal && in[scale].literal->real > 0, "own offsets need a positive number as the scale");
    for (int part = 0; part < parts; ++part) {
      const int port = data_port(part);
      const bool is_result = part >= (is_forward ? o_part : dq_part);
      const bool is_pool = is_paged && (part == k_part || part == v_part);
      const bool may_have = is_forward ? part <= stats_part && part != d_o_part && !is_pool : true;
      const bool must_have = !is_forward && is_result;
      in.require(offset_units[part] >= 0 && (has_offsets(part) ? may_have : !must_have) &&
                     in.has(offsets_port(part)) == has_offsets(part) &&
                     in.has(port) == (!is_result || has_offsets(part)),
                 "the operands do not match the units of the offsets");
      if (!in.has(port) || is_pool) continue;
      Dims dims = dims_of(in, size, part);
      if (has_offsets(part)) {
        const Value& offsets = in[offsets_port(part)];
        in.require(is_integer(offsets.type) && offsets.rank() == 1 && offsets.dim(0) >= size.batch, offsets.name,
                   " must be a list of i32 or i64, with one for each sequence");
        dims = {1, dims[1], std::max(dims[2], attention_dims(in[port].dims)[2]), dims[3]};
      }
      in.require(in.floats(port).dims == dims, in[port].name, " must have the dims ", dims);
      for (int other = 0; is_result && other < in.size(); ++other)
        in.require(other == port || in.id(other) != in.id(port), in[port].name, " is both written and read");
    }
  }

  void check_blocks(const Operands& in, const AttentionSizes& size) const {
    if (!in.has(block_mask)) return in.require(block_queries == 0 && block_keys == 0, "block sizes need a block mask");
    const Value& blocks = in[block_mask];
    in.require(blocks.type == boolean || blocks.type == i8 || blocks.type == i32,
               "the block mask must be bool, i8 or i32");
    in.require(block_queries > 0 && block_keys > 0 && within_limits({block_queries}) && within_limits({block_keys}),
               "the block sizes must be from 1 to 2^48");
    const Dims dims = attention_dims(blocks.dims);
    const Dims all = {size.batch, size.heads, ceil_div(size.queries, block_queries), ceil_div(size.keys, block_keys)};
    const auto fits = [&](int axis) { return dims[axis] == 1 || dims[axis] == all[axis]; };
    in.require(fits(0) && dims[1] > 0 && size.heads % dims[1] == 0 && fits(2) && fits(3), "the block mask must be ",
               all, ", or have 1 on an axis or heads that divide these");
  }

  void check_functions(const Operands& in, const AttentionSizes& size, int first_table) const {
    constexpr int max_tables = 64;
    std::vector<const Value*> tables;
    for (int port = first_table; port < in.size(); ++port) {
      in.require(tables.emplace_back(&in[port])->elements() > 0, "nothing can be loaded from ", in[port].name);
    }
    in.require(std::ssize(tables) <= max_tables, "the functions may load from at most ", max_tables, " tensors");
    if (score_mod.empty() && mask_mod.empty()) return in.require(tables.empty(), "it has too many operands");
    in.require(std::max(size.batch, size.heads) <= std::numeric_limits<std::int32_t>::max(),
               "the batch and the heads must be under 2^31");
    const DataType compute = in.float_compute(shared_ports);
    std::vector<bool> is_loaded(tables.size());
    const auto checked = [&](const std::string& source, const char* option) {
      ScoreFunction function = ScoreParser::parse(source, tables, {option, compute, compute, in.where()});
      check_loads_by_head(in, function, tables, size.heads);
      for (const Node& node : function.ir.nodes) {
        if (const auto* load = node.op.as<ElementLoad>()) is_loaded[load->table] = true;
      }
      return function;
    };
    checked(score_mod, "score_mod");
    const ScoreFunction keeps = checked(mask_mod, "mask_mod");
    for (std::size_t table = 0; table < tables.size(); ++table) {
      in.require(is_loaded[table] || !in.is_from_caller(), "no function loads from ", tables[table]->name);
    }
    if (mask_mod.empty()) return;
    in.require(keeps.ir[keeps.result].type == boolean, "mask_mod must return a bool");
    in.require(!keeps.reads(ScoreFunction::score), "mask_mod cannot read the score: hide it in score_mod");
  }

  /// Clamping would let a table with the heads of k pass for one with those of q.
  static void check_loads_by_head(const Operands& in, const ScoreFunction& function,
                                  const std::vector<const Value*>& tables, std::int64_t heads) {
    for (const Node& node : function.ir.nodes) {
      const auto* load = node.op.as<ElementLoad>();
      for (int axis = 0; load != nullptr && axis < std::ssize(node.inputs); ++axis) {
        const Value& table = *tables[load->table];
        in.require(node.inputs[axis] != ScoreFunction::head || table.dim(axis) == 1 || table.dim(axis) >= heads,
                   table.name, " is indexed by head on axis ", axis, ", which needs 1 entry or ", heads);
      }
    }
  }

  static void check_broadcast(const Operands& in, const Value& term, const AttentionSizes& size) {
    Dims scores = in[q].rank() == 4 ? size.scores() : with_last(in[q].dims, size.keys);
    const std::int64_t batch = attention_dims(term.dims)[0];
    in.require(broadcast(scores, term.dims) == scores, term.name, " does not broadcast to the scores ", scores);
    in.require(batch == 1 || batch == size.batch, term.name, " must have all of the batch dims or none");
  }
};

}  // namespace weft::detail
