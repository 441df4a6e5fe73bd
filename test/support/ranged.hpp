// Graphs with ranges, and the sizes at which one plan of each is tested.
#pragma once

#include <optional>
#include <vector>

#include "support/harness.hpp"
#include "support/host_plan.hpp"

namespace weft::test {

struct RangedCase {
  Case subject;
  std::vector<Sizes> sizes;
  bool is_live = false;  ///< Whether its kernels can read their sizes from device memory.

  /// The fixed graph. Its constants are the same at all sizes.
  Case at(const Sizes& wanted) const;
};

/// Layers of real models, and each way in which a kernel can depend on a size.
std::vector<RangedCase> ranged_cases();

/// Two positions that differ only where the size is a multiple of `block`.
RangedCase block_starts(std::int64_t block);

/// `fixed` with one of its inputs' sizes turned into a range, if there is one that its ops let vary. `choice` picks it.
std::optional<RangedCase> with_a_range(const Case& fixed, int choice = 0);

/// By name, so that they serve the graph with ranges.
VariantPack constants_by_name(const Memory& memory);

/// Runs the general plan in host memory. If `is_live`, that is as in a tier that reaches the largest sizes.
Outcome check_general(const RangedCase& ranged, const Sizes& sizes, const std::vector<const detail::Engine*>& engines,
                      bool is_live = false);

}  // namespace weft::test
