// A product as device/gemm/scheduler.cuh sees it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "weft/engines/jit/codegen/struct.hpp"
#include "weft/engines/jit/families/implicit_gemm.hpp"

namespace weft::detail::jit {

/// What the sizes of a product stand for.
struct GemmExtents {
  GemmExtents(const ImplicitGemm& product, const Symbols& symbols)
      : batches(symbols(product.batches)),
        m(symbols(product.m)),
        n(symbols(product.n)),
        k(symbols(product.k)),
        grouping(product.grouping) {}

  /// How many tiles there are at most, whatever the counts. Each group may end in a part of one.
  SymInt most_tiles(int height, int width) const {
    const SymInt down = ceil_div(m, height);
    return ceil_div(n, width) * (grouping == ImplicitGemm::groups_m ? minimum(down + batches, m) : down * batches);
  }

  SymInt batches, m, n, k;
  ImplicitGemm::Grouping grouping;
};

inline Struct problem_struct(const ImplicitGemm& product, const Extent& batches, const Extent& m, const Extent& n,
                             const Extent& k) {
  constexpr std::string_view groupings[] = {"Grouping::none", "Grouping::rows", "Grouping::sum", "Grouping::depths"};
  return Struct("Problem")
      .extent("batches", batches)
      .extent("m", m)
      .extent("n", n)
      .extent("k", k)
      .constant("Grouping", "grouping", groupings[product.grouping])
      .function("i64 count(const Arguments& at, Index batch)", text("return ", product.count, ';'));
}

}  // namespace weft::detail::jit
