// How far a right answer may lie from the reference's. docs/testing.md gives the reasoning.
#pragma once

#include <cmath>
#include <map>

#include "support/memory.hpp"

namespace weft::test {

/// For the elements of one float tensor.
struct Tolerance {
  double relative = 0;
  double scale = 0;  ///< The tensor's mean magnitude, so that an element near zero is not held to its own size.

  double bound(double expected) const { return relative * (std::abs(expected) + scale); }
};

/// For each float output and updated input, by id.
using Tolerances = std::map<detail::ValueId, Tolerance>;

/// `memory` holds the inputs, as they are before a run.
Tolerances tolerances(const detail::Ir& ir, const Memory& memory);

}  // namespace weft::test
