// Where a cache write puts row `step` of its values, given the `position` of row 0.
//
// Both functions return what to add to the offset that the row would have at position 0, and clear `lanes` if it falls
// outside the cache. In unsigned arithmetic no position overflows, and a negative row is past the end.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

// Cache: the extents `capacity` in rows, `rows` in one entry or page, and `row_stride`.
template <class Cache, class Arguments>
DEVICE typename Cache::Index cache_shift(const Arguments& at, i64 position, u64 step, int& lanes) {
  const u64 row = u64(position) + step;
  if (row >= Cache::capacity(at)) lanes = 0;
  return typename Cache::Index((row % Cache::rows(at) - step) * Cache::row_stride(at));
}

// Cache: also `pages`, `page_stride` and `table_stride`. `table` lists the pages of the sequence `entry`.
template <class Cache, class Arguments, class Page>
DEVICE typename Cache::Index paged_cache_shift(const Arguments& at, i64 position, u64 step, const Page* table,
                                               u64 entry, int& lanes) {
  const auto within_page = cache_shift<Cache>(at, position, step, lanes);
  const u64 page = lanes > 0 ? u64(i64(table[(u64(position) + step) / Cache::rows(at) * Cache::table_stride(at)])) : 0;
  if (page >= Cache::pages(at)) lanes = 0;
  return within_page + typename Cache::Index((page - entry) * Cache::page_stride(at));
}

}  // namespace weft::device
