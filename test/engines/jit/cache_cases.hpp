// Batches of requests over a cache, which reach each path of persistent attention. Each row of the cache that no
// request holds is NaN.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/ranged.hpp"
#include "weft/core/element.hpp"
#include "weft/engines/jit/offer.hpp"

namespace weft::test {

struct CacheBatch {
  struct Request {
    std::int64_t queries, keys;
  };

  std::vector<Request> requests;
  std::int64_t heads = 4, kv_heads = 2, key_size = 16, value_size = 16;
  std::int64_t page_size = 16;  ///< 0 for a dense cache.
  std::optional<DataType> cache_type = {};
  bool is_latent = false;  ///< The values are the first columns of the keys.
  bool is_scaled = false;
  /// Positions in the page table, in row-major order.
  std::vector<std::int64_t> absent_pages = {};
  /// A key of the first request whose value is NaN. The queries that see it are left out of the outputs.
  std::optional<std::int64_t> spoiled_key = {};
  std::function<void(TestGraph&, SdpaOptions&)> add_options = {};

  /// The tokens before the first request and after the last.
  static constexpr std::int64_t idle_before = 1, idle_after = 2;

  std::int64_t tokens() const { return static_cast<std::int64_t>(offsets().back()) + idle_after; }
  std::int64_t columns() const {
    return detail::ceil_div(std::ranges::max(requests, {}, &Request::keys).keys + 1,
                            std::max<std::int64_t>(page_size, 1));
  }
  std::int64_t pages() const { return std::ssize(requests) * columns() + 1; }

  void build(TestGraph& g) const { build(g, tokens(), std::ssize(requests), pages()); }

  void build(TestGraph& g, const Dim& token_count, const Dim& batch, const Dim& page_count) const {
    std::vector<double> lengths;
    for (const Request& request : requests) lengths.push_back(static_cast<double>(request.keys));
    SdpaOptions options = {.causal = true, .diagonal_alignment = DiagonalAlignment::bottom_right};
    options.seq_len_kv = g.input({batch}, {i32}, {.values = lengths});
    options.ragged_offsets_q = g.input({batch + 1}, {i32}, {.values = offsets()});
    if (page_size > 0) options.page_table = g.input({batch, columns()}, {i32}, {.values = table()});
    if (add_options) add_options(g, options);

    // q is a part of a wider row, as after a merged projection.
    const Tensor rows = g.input({1, token_count, heads + 1, key_size}, {}, {-2, 2});
    const Tensor q = g.transpose(g.slice(rows, 2, 0, heads), {0, 2, 1, 3});
    const Tensor k = cache(g, page_size > 0 ? page_count : batch, key_size, is_latent);
    const Tensor v =
        is_latent ? g.slice(k, 3, 0, value_size) : cache(g, page_size > 0 ? page_count : batch, value_size, true);
    const auto [o, stats] = g.sdpa(q, k, v, options);
    if (!spoiled_key) return set_outputs({o, stats});
    g.slice(o, 2, 0, idle_before + *spoiled_key - (requests[0].keys - requests[0].queries)).set_output();
  }

 private:
  std::vector<double> offsets() const {
    std::vector<double> all = {idle_before};
    for (const Request& request : requests) all.push_back(all.back() + static_cast<double>(request.queries));
    return all;
  }

  /// Shuffled. Page 0 is nobody's.
  std::vector<double> table() const {
    std::vector<double> entries(pages() - 1);
    std::iota(entries.begin(), entries.end(), 1);
    Random(1).shuffle(entries);
    for (const std::int64_t index : absent_pages) entries[index] = index % 2 == 0 ? -1 : 1e6;
    return entries;
  }

  Tensor cache(TestGraph& g, const Dim& blocks, std::int64_t size, bool may_spoil) const {
    const std::int64_t length = page_size > 0 ? page_size : columns();
    const std::int64_t each = page_size > 0 ? columns() : 1;
    const std::vector<double> entries = table();
    std::vector<bool> is_held(pages() * length);
    for (std::int64_t entry = 0; entry < std::ssize(requests); ++entry) {
      for (std::int64_t key = 0; key < requests[entry].keys; ++key) {
        const auto block = page_size > 0 ? static_cast<std::int64_t>(entries[entry * each + key / length]) : entry;
        if (block >= 0 && block < pages())
          is_held[block * length + key % length] = !may_spoil || entry > 0 || key != spoiled_key;
      }
    }
    const auto draw = [=, groups = kv_heads](Random& random, std::int64_t position) {
      const std::int64_t row = position / size;
      return is_held[row / length / groups * length + row % length] ? 2 * random.unit() - 1 : std::nan("");
    };
    Tensor data = g.input({blocks, kv_heads, length, size}, {cache_type}, {.draw = draw});
    if (!is_scaled) return data;
    return g.dequantize(data, may_spoil ? Operand(0.75) : Operand(g.input({1}, {f32}, positive)));
  }
};

struct CacheCase {
  Case subject;
  bool splits;  ///< Whether a GPU of 4 multiprocessors splits any keys.
};

/// A prefill chunk, decodes of skewed lengths, speculative tokens, and requests with no query or no key.
inline CacheBatch mixed_batch() { return {{{70, 150}, {1, 2900}, {0, 40}, {1, 1}, {4, 130}, {2, 0}, {3, 2}}, 2, 1}; }

/// The last four queries of each request are a tree, in which each sees its ancestors. Earlier keys are not asked.
inline void add_tree_mask(TestGraph& g, SdpaOptions& options) {
  const Tensor sees =
      g.input({4, 5}, {boolean}, {.values = {1, 1, 0, 0, 0, 1, 1, 1, 0, 0, 1, 1, 0, 1, 0, 1, 1, 0, 1, 1}});
  options.mask_mod = [sees, lengths = options.seq_len_kv](ScoreGraph& s) {
    return s.load(sees, {s.query, s.add(s.sub(s.key, s.load(lengths, {s.batch})), 5)});
  };
}

/// Each request has one key, so its result is that key's value: four numbers of `type` among ones.
inline void add_every_number(TestGraph& g, DataType type, std::int64_t heads = 1) {
  constexpr std::int64_t codes = 256, size = 16, each = 4, requests = codes / each;
  const auto number = [type](Random& /*random*/, std::int64_t position) {
    if (position % size % (each + 1) != 0) return 1.0;
    const auto code = static_cast<std::uint8_t>(position / size * each + position % size / (each + 1));
    return type == f8_e4m3 ? detail::Float8E4M3::decode(code) : detail::Float8E5M2::decode(code);
  };
  const Tensor v = g.input({requests, 1, 1, size}, {type}, {.draw = number});
  const Tensor k = g.input({requests, 1, 1, size}, {type}, {.values = {0}});
  const Tensor o = g.sdpa(g.input({requests, heads, 1, size}), k, v).o;
  // Numbers of all magnitudes count alike, and so do those that are not finite.
  set_outputs({g.pointwise(PointwiseMode::cmp_eq, o, g.cast(v, bf16)), g.pointwise(PointwiseMode::cmp_eq, o, o)});
}

/// Single queries on pages, with lengths in no order. Some requests have no query, or no key.
inline void add_even_decodes(TestGraph& g, std::int64_t requests, std::int64_t kv_heads, std::int64_t head) {
  constexpr std::int64_t pages = 23, columns = 19;
  std::vector<double> table(pages);
  std::iota(table.begin(), table.end(), 0);
  SdpaOptions options;
  options.seq_len_q = g.input({requests}, {i32}, {.values = {1, 1, 1, 0, 1}});
  options.seq_len_kv = g.input({requests}, {i32}, {.values = {17, 304, 0, 129, 128, 260, 1}});
  options.page_table = g.input({requests, 2, columns}, {i32}, {.values = table});
  const Tensor q = g.input({requests, 2 * kv_heads, 1, head}, {}, {-2, 2});
  const Tensor k = g.input({pages, kv_heads, 16, head});
  const auto [o, stats] = g.sdpa(q, k, g.input(k.dims()), options);
  set_outputs({o, stats});
}

/// Both passes of causal attention on tensors with offsets of their own. Each has other gaps between its sequences,
/// which hold NaN in those that are only read.
inline void add_own_offsets(TestGraph& g, std::int64_t head) {
  using Op = detail::Attention;
  static constexpr std::int64_t batch = 4, slot = 160;
  const std::vector<double> queries = {70, 0, 5, 131}, keys = {150, 9, 0, 129};
  SdpaOptions options = {.causal = true, .diagonal_alignment = DiagonalAlignment::bottom_right};
  options.seq_len_q = g.input({batch}, {i32}, {.values = queries});
  options.seq_len_kv = g.input({batch}, {i32}, {.values = keys});
  options.max_seq_len_q = 131;
  options.max_seq_len_kv = 150;
  std::vector<Tensor> data, offsets;
  Dims units;
  for (int part = 0; part < Op::parts; ++part) {
    const std::int64_t heads = Op::is_of_keys(part) ? 1 : 2, size = part == Op::stats_part ? 1 : head;
    const bool is_read = part < Op::o_part || part == Op::d_o_part;
    const auto draw = [=, lengths = Op::is_of_keys(part) ? keys : queries](Random& random, std::int64_t position) {
      const std::int64_t token = position / size % (batch * slot), row = token % slot - part;
      const bool is_held = row >= 0 && static_cast<double>(row) < lengths[(token / slot + part) % batch];
      return is_held || !is_read ? 2 * random.unit() - 1 : std::nan("");
    };
    const TensorOptions memory = {part == Op::stats_part ? f32 : bf16, row_major, {0, size, heads * size, 1}};
    data.push_back(g.input({1, heads, batch * slot, size}, memory, {.draw = draw}));
    units.push_back(heads * size);
    std::vector<double> starts(batch);
    for (std::int64_t place = 0; place < batch; ++place)
      starts[(place + part) % batch] = static_cast<double>((place * slot + part) * units.back());
    offsets.push_back(g.input({batch}, {part % 2 == 0 ? i32 : i64}, {.values = starts}));
  }
  const auto add = [&]<class Pass>(Pass op, const std::vector<int>& parts) {
    const auto where = SourceLocation::current();
    std::vector<Operand> operands = detail::attention_operands(data[0], data[1], data[2], options, where);
    operands.resize(Op::offsets_port(Op::parts));
    op = {detail::attention_attributes(options, operands, where)};
    op.sequences = batch;
    for (const int part : parts) {
      operands[Op::data_port(part)] = data[part];
      operands[Op::offsets_port(part)] = offsets[part];
      op.offset_units[part] = units[part];
    }
    return detail::add_node(detail::Access::state(g), op, operands, "", {}, {}, where);
  };
  const std::vector<Tensor> results = add(detail::Sdpa{}, {0, 1, 2, Op::o_part, Op::stats_part});
  data[Op::o_part] = results[detail::Sdpa::o];
  data[Op::stats_part] = results[detail::Sdpa::stats];
  add(detail::SdpaBackward{}, detail::axis_range(0, Op::parts));
}

inline std::vector<CacheCase> cache_cases() {
  std::vector<CacheCase> cases;
  const auto add = [&](const std::string& name, bool splits, const CacheBatch& batch, DataType type = bf16) {
    cases.push_back({{name, [batch](TestGraph& g) { batch.build(g); }, {type}}, splits});
  };
  add("a mixed batch", true, mixed_batch());
  add("pages of 3 rows, of which some are absent, and 7 heads for each", true,
      {.requests = {{20, 40}, {2, 2500}},
       .heads = 7,
       .kv_heads = 1,
       .key_size = 24,
       .value_size = 8,
       .page_size = 3,
       .absent_pages = {0, 5, 900}});
  add("a dense cache, a window, sinks, a soft cap and ALiBi", true,
      {.requests = {{5, 140}, {1, 3000}, {1, 0}},
       .heads = 2,
       .kv_heads = 1,
       .page_size = 0,
       .add_options =
           [](TestGraph& g, SdpaOptions& options) {
             options.window_left = 2500;
             options.soft_cap = 2;
             options.sinks = g.input({2}, {}, {2, 8});
             options.alibi_slopes = g.input({2}, {f32}, {0.0001, 0.001});
           }},
      f16);
  add("tree masks under a block mask", false,
      {.requests = {{4, 520}, {4, 9}}, .page_size = 256, .add_options = [](TestGraph& g, SdpaOptions& options) {
         add_tree_mask(g, options);
         options.block_mask = g.input({2, 1, 1, 6}, {i8}, {.values = {0, 2, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0}});
       }});
  add("one request, with NaN in a value that its first queries do not see", true,
      {.requests = {{3, 2000}}, .heads = 2, .kv_heads = 1, .spoiled_key = 1999});
  add("more requests than a warp has lanes, with lengths that cut them short", false,
      {.requests = std::vector<CacheBatch::Request>(35, {2, 5}),
       .heads = 1,
       .kv_heads = 1,
       .add_options = [](TestGraph& g, SdpaOptions& options) {
         options.seq_len_q = g.input({35}, {i64}, {.values = {0, 1, -3, 0, 0x1p32, 0, 0}});
       }});
  cases.push_back({{"even decodes", [](TestGraph& g) { add_even_decodes(g, 35, 1, 16); }, {bf16}}, false});
  CacheBatch small = mixed_batch();
  small.cache_type = f8_e4m3;
  small.is_scaled = true;
  add("a scaled E4M3 cache", true, small);
  add("an E5M2 cache with heads of two sizes", false,
      {.requests = {{3, 300}, {1, 20}}, .key_size = 144, .value_size = 32, .page_size = 8, .cache_type = f8_e5m2}, f16);
  cases.push_back({{"every E4M3 number", [](TestGraph& g) { add_every_number(g, f8_e4m3); }, {bf16}}, false});
  cases.push_back({{"every number of E5M2", [](TestGraph& g) { add_every_number(g, f8_e5m2); }, {bf16}}, false});
  cases.push_back({{"E4M3 numbers for 17 heads, which are no thin strip",
                    [](TestGraph& g) { add_every_number(g, f8_e4m3, 17); },
                    {bf16}},
                   false});
  add("thin and other strips in turn on E4M3 heads of 128", true,
      {.requests = {{4, 300}, {5, 290}, {1, 1700}, {33, 140}, {2, 130}, {6, 100}, {1, 17}, {3, 0}, {5, 5}, {1, 1}},
       .heads = 4,
       .kv_heads = 1,
       .key_size = 128,
       .value_size = 128,
       .cache_type = f8_e4m3});
  add("thin strips on E4M3 with a hidden NaN, ALiBi and an absent page", false,
      {.requests = {{7, 120}, {1, 20}},
       .key_size = 48,
       .value_size = 32,
       .page_size = 8,
       .cache_type = f8_e4m3,
       .absent_pages = {3},
       .spoiled_key = 119,
       .add_options =
           [](TestGraph& g, SdpaOptions& options) {
             options.alibi_slopes = g.input({4}, {f32}, {0.01, 0.1});
           }},
      f16);
  const auto latent = [](std::vector<CacheBatch::Request> requests, std::int64_t heads) {
    return CacheBatch{std::move(requests), heads, 1, 576, 512, 64, {}, true};
  };
  add("latent attention of 16 heads", true, latent({{1, 330}, {1, 0}, {2, 9}}, 16));
  CacheBatch tall = latent({{2, 70}}, 40);
  tall.cache_type = f8_e4m3;
  tall.spoiled_key = 69;
  add("latent attention of two strips on E4M3", false, tall);
  add("wide values of their own", true, {.requests = {{2, 140}, {1, 3}}, .heads = 2, .kv_heads = 1, .value_size = 384});
  return cases;
}

/// Ranged tokens, requests and pages. The sizes are those of a mixed batch, and of its first request alone.
inline RangedCase ranged_cache_case() {
  const auto build = [](TestGraph& g) {
    mixed_batch().build(g, g.range("tokens", 1, 200), g.range("requests", 1, 9),
                        g.range("pages", 1, mixed_batch().pages()));
  };
  const CacheBatch batch = mixed_batch();
  return {{"a ranged batch over a cache", build, {bf16}},
          {{{"tokens", batch.tokens()}, {"requests", std::ssize(batch.requests)}, {"pages", batch.pages()}},
           {{"tokens", 30}, {"requests", 1}, {"pages", 700}}}};
}

/// The generated engine, with one of its variants for attention.
class OneAttentionVariant final : public detail::Engine {
 public:
  /// It takes the first whose label holds `part`.
  OneAttentionVariant(detail::jit::Target target, std::string part)
      : target_(std::move(target)), part_(std::move(part)) {
    target_.thorough = true;
  }

  std::string_view name() const override { return "one variant of attention"; }

  detail::Offer offer(const detail::Step& step) const override {
    detail::Offer offer = detail::jit::offer_for(step, target_);
    if (detail::attention_of(step.ir.nodes.front().op) != nullptr) {
      std::erase_if(offer.candidates, [&](const auto& each) { return each.label.find(part_) == std::string::npos; });
    }
    if (offer.candidates.size() > 1) offer.candidates.resize(1);
    return offer;
  }

 private:
  detail::jit::Target target_;
  std::string part_;
};

}  // namespace weft::test
