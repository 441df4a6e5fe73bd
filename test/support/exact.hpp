// Contractions of small integers. Their sums are exact in every type and order, so one lost or repeated term shows.
#pragma once

#include <cstdint>

#include "support/case.hpp"

namespace weft::test {

/// A [m, k] times B [k, n].
struct ExactMatmul {
  std::int64_t m, n, k;
  bool transposes_a = false;  ///< The input is [k, m].
  bool transposes_b = false;  ///< The input is [n, k].

  /// The entries are -1, 0 and 1, and the last along k are 4.
  void operator()(TestGraph& g) const;
};

/// Named "matmul_17". Its k is at most 65,536, and mostly odd, prime, or just above what a split of k divides evenly.
Case exact_matmul_case(std::uint64_t seed);

}  // namespace weft::test
