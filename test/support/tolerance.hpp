// How far a right answer may lie from the reference's. docs/testing.md gives the reasoning.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>

#include "support/memory.hpp"

namespace weft::test {

/// For the elements of one float tensor.
struct Tolerance {
  double relative = 0;
  double scale = 0;  ///< The tensor's mean magnitude, so that an element near zero is not held to its own size.

  /// These two are relative to an element's magnitude plus `typical`.
  double ceiling = 0;
  double needed = 0;      ///< What the graph and its data call for. Above the ceiling, a right answer may fail.
  double typical = 0;     ///< The mean magnitude weighted by magnitude, which masked zeros do not lower.
  bool is_blank = false;  ///< It has elements, and none is finite but 0.

  double bound(double expected) const {
    return std::min(relative * (std::abs(expected) + scale), ceiling * (std::abs(expected) + typical));
  }
};

/// For each float output and updated input, by id.
using Tolerances = std::map<detail::ValueId, Tolerance>;

/// `memory` holds the inputs, as they are before a run.
Tolerances tolerances(const detail::Ir& ir, const Memory& memory);

/// The largest share of its ceiling that a tensor needs.
double share_of_ceiling(const Tolerances& tolerances);

}  // namespace weft::test
