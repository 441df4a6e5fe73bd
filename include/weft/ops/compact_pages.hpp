// Removes the absent pages from a page table, for the kernels that read every page up to a length.
#pragma once

#include <cstdint>

#include "weft/ir/builder.hpp"

namespace weft::detail {

/// Only attention's canonical form holds it. A page is present if its entry is from 0 up to, and without, `pages`.
/// Of the pages under a sequence's length, the present ones move to the front in their order, and zeros follow them.
struct CompactPages {
  static constexpr Role role = Role::selection;

  /// The lengths are integers [batch], which it clamps. Those that are left out are the capacity.
  enum Input { page_table, seq_len_q, seq_len_kv };
  /// All i32. `key_counts` counts the keys in present pages. `query_counts` is the length of q, or 0 if there is no
  /// key.
  enum Output { table, query_counts, key_counts };

  std::int64_t pages = 1;
  std::int64_t page_size = 1;
  std::int64_t queries = 1;

  static void fields(auto& self, auto&& each) {
    auto& [pages, page_size, queries] = self;
    each("pages", pages);
    each("page_size", page_size);
    each("queries", queries);
  }

  static Signature signature() {
    return {"compact_pages", {"page_table", "seq_len_q", "seq_len_kv"}, {"table", "query_counts", "key_counts"}};
  }

  static Inference infer(const Operands& in) {
    const Result by_sequence{{in[page_table].dim(0)}, i32};
    return {{{in[page_table].dims, i32}, by_sequence, by_sequence}, i32};
  }
};

}  // namespace weft::detail
