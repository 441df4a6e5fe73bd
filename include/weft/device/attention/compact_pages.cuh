// Moves the pages that a sequence has to the front of its row of the page table, by a prefix sum of the keys in each.
// Only a sequence's last page is partly used, so the keys before a page give its place.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device::attention {

struct PrefixSum {
  u32 before, total;
};

// The sum of `value` over the block's earlier threads, and over all.
template <int Threads>
DEVICE PrefixSum block_prefix_sum(u32 value) {
  SHARED u32 warp_totals[Threads / 32];
  const u32 thread = thread_index();
  PrefixSum sum = {0, 0};
  EACH(bit, 5) {
    const u32 other = shuffle_xor(value, 1 << bit);
    if (thread >> bit & 1) sum.before += other;
    value += other;
  }
  if (thread % 32 == 0) warp_totals[thread / 32] = value;
  barrier();
  EACH(warp, Threads / 32) {
    if (warp < thread / 32) sum.before += warp_totals[warp];
    sum.total += warp_totals[warp];
  }
  return sum;
}

// A block takes a sequence, and a thread a run of its pages.
//
// Config:
//   threads, columns, pages, page_size, max_queries
//   entry(at, batch, column), seq_len_q(at, batch), seq_len_kv(at, batch)
//   store_entry(at, batch, column, page), store_counts(at, batch, queries, keys)
template <class Config, class Arguments>
DEVICE void compact_pages(const Arguments& at) {
  constexpr u32 columns = Config::columns, page_size = Config::page_size;
  constexpr u32 run = (columns + Config::threads - 1) / Config::threads;
  const auto clamp = [](i64 length, i64 most) { return u32(minimum<i64>(maximum<i64>(length, 0), most)); };

  await_earlier_kernels();
  const u32 batch = block_index(), first = minimum(thread_index() * run, columns), end = minimum(first + run, columns);
  const u32 length = clamp(Config::seq_len_kv(at, batch), columns * page_size);
  const auto keys_in = [&](u32 column) {
    const u32 start = minimum(column * page_size, length);
    return u64(Config::entry(at, batch, column)) < Config::pages ? minimum(length - start, page_size) : 0;
  };

  u32 own_keys = 0;
  for (u32 column = first; column < end; ++column) own_keys += keys_in(column);
  auto [before, total] = block_prefix_sum<Config::threads>(own_keys);
  for (u32 column = first; column < end; ++column) {
    const u32 keys = keys_in(column);
    if (keys > 0) Config::store_entry(at, batch, before / page_size, i32(Config::entry(at, batch, column)));
    if (column * page_size >= total) Config::store_entry(at, batch, column, 0);
    before += keys;
  }
  if (thread_index() == 0) {
    Config::store_counts(at, batch, total > 0 ? clamp(Config::seq_len_q(at, batch), Config::max_queries) : 0, total);
  }
}

}  // namespace weft::device::attention
