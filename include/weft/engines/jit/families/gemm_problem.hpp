// A product as device/gemm/scheduler.cuh sees it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "weft/engines/jit/codegen/struct.hpp"
#include "weft/engines/jit/families/implicit_gemm.hpp"

namespace weft::detail::jit {

inline Struct problem_struct(const ImplicitGemm& product, const Extent& m, const Extent& n, const Extent& k) {
  constexpr std::string_view groupings[] = {"Grouping::none", "Grouping::rows", "Grouping::sum"};
  return Struct("Problem")
      .extent("m", m)
      .extent("n", n)
      .extent("k", k)
      .constant("batches", product.batches)
      .constant("Grouping", "grouping", groupings[product.grouping])
      .function("i64 count(const Arguments& at, Index batch)", text("return ", product.count, ';'));
}

/// How many tiles there are at most, whatever the counts. Each group may end in a part of one.
inline std::int64_t most_tiles(const ImplicitGemm& product, int height, int width) {
  const std::int64_t down = ceil_div(product.m, height);
  return ceil_div(product.n, width) * (product.grouping == ImplicitGemm::groups_m
                                           ? std::min(down + product.batches, product.m)
                                           : down * product.batches);
}

}  // namespace weft::detail::jit
