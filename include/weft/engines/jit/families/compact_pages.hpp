// `compact_pages`, as a prefix sum of the keys in each page. A block takes a sequence, and a thread a run of its pages.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/ops/compact_pages.hpp"

namespace weft::detail::jit {

/// Only a sequence's last page is partly used, so the keys before a page give its place.
inline constexpr std::string_view compact_pages_source = R"cuda(
constexpr u32 width = $width, page_size = $page_size, run = (width + threads - 1) / threads;
const u32 first = minimum(thread * run, width), end = minimum(first + run, width);
const u32 length = u32(minimum<i64>(maximum<i64>($seq_len_kv, 0), width * page_size));
const auto entry_at = [&](u32 column) { return u64(i64($entry)); };
const auto keys_in = [&](u32 column) {
  const u32 start = minimum(column * page_size, length);
  return entry_at(column) < $pages ? minimum(length - start, page_size) : 0;
};

u32 before = 0, total = 0;
for (u32 column = first; column < end; ++column) total += keys_in(column);
EACH(bit, 5) {
  const u32 other = shuffle_xor(total, 1 << bit);
  if (thread >> bit & 1) before += other;
  total += other;
}
SHARED u32 warp_totals[threads / 32];
if (thread % 32 == 0) warp_totals[thread / 32] = total;
barrier();
total = 0;
EACH(warp, threads / 32) {
  if (warp < thread / 32) before += warp_totals[warp];
  total += warp_totals[warp];
}

const auto set_entry = [&](u32 column, i32 value) { $store_entry };
for (u32 column = first; column < end; ++column) {
  const u32 keys = keys_in(column);
  if (keys > 0) set_entry(before / page_size, i32(entry_at(column)));
  if (column * page_size >= total) set_entry(column, 0);
  before += keys;
}
if (thread == 0) {
  const i32 query_count = total > 0 ? i32(minimum<i64>(maximum<i64>($seq_len_q, 0), $queries)) : 0;
  $store_counts
}
)cuda";

inline Program compact_pages_program(const Dataflow& flow) {
  using Op = CompactPages;
  const Node& node = flow.step().ir.nodes.front();
  const Op& op = *node.op.as<Op>();
  const Value& table = flow[node.inputs[Op::page_table]];
  const auto element = [&](ValueId id) {
    const Dims strides = strides_of(flow[id]);
    return text("at.p", id, "[block * ", strides[0], strides.size() > 1 ? text(" + Index(column) * ", strides[1]) : "",
                ']');
  };
  const auto length = [&](Op::Input port, std::int64_t capacity) {
    return node.inputs[port] != none ? element(node.inputs[port]) : text(capacity);
  };
  const auto store = [&](Op::Output port, std::string_view value) {
    return contains(flow.outputs(), node.outputs[port]) ? text(element(node.outputs[port]), " = ", value, ";\n") : "";
  };
  const int threads = static_cast<int>(std::min<std::int64_t>(round_up(table.dim(1), 32), 1024));
  Program program = start_program(flow);
  program.add_stage({"weft_compact_pages", table.dim(0), threads},
                    fill(compact_pages_source,
                         {{"width", table.dim(1)},
                          {"page_size", op.page_size},
                          {"pages", op.pages},
                          {"queries", op.queries},
                          {"entry", element(node.inputs[Op::page_table])},
                          {"seq_len_q", length(Op::seq_len_q, op.queries)},
                          {"seq_len_kv", length(Op::seq_len_kv, table.dim(1) * op.page_size)},
                          {"store_entry", store(Op::table, "value")},
                          {"store_counts", store(Op::query_counts, "query_count") + store(Op::key_counts, "total")}}));
  return program;
}

inline Offer offer_compact_pages(Variants variants) {
  if (variants.flow().step().ir.node_count() > 1) return decline("compact_pages fuses with nothing");
  variants.add("page compaction", 1, compact_pages_program);
  return variants.offer();
}

}  // namespace weft::detail::jit
