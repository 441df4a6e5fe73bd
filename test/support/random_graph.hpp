#pragma once

#include <cstdint>

#include "support/case.hpp"

namespace weft::test {

/// A graph of 2 to 30 nodes on small tensors, named after `seed` and the same with every compiler. Its values stay
/// finite and of moderate size, and ops with steps see only exact values, so that a mismatch means a fault.
Case random_case(std::uint64_t seed);

/// Named "soak_17": a few contractions that feed each other's epilogues. Shapes and layers come from short lists, so
/// that many graphs share their steps, and a cache spares most of the compiling.
Case soak_case(std::uint64_t seed);

}  // namespace weft::test
