// What a program needs to know of the sizes of one run.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "weft/pack/interface.hpp"
#include "weft/planner/program.hpp"

namespace weft::detail {

/// For a program of fixed sizes, all is empty but the workspace.
struct Instance {
  std::size_t workspace = 0;  ///< The program's bytes.
  Dims symbols = {};
  Dims blocks = {};              ///< The offset of each in the workspace.
  std::vector<Slot> slots = {};  ///< The ranged ones.

  /// Has `bases` refer to this.
  void apply_to(Bases& bases) const {
    bases.sizes.values = symbols;
    bases.blocks = blocks;
  }
};

inline Instance instance_of(const Program& program, const Interface& interface, Dims symbols) {
  const auto& [list, stacking, tensors] = *program.ranged;
  Instance instance{.symbols = std::move(symbols)};
  instance.workspace = stacking.place(instance.symbols, instance.blocks);
  instance.slots.reserve(tensors.size());
  for (const auto& [slot, dims, strides] : tensors) {
    instance.slots.push_back(
        interface.slots()[slot].resized((*list)(dims, instance.symbols), (*list)(strides, instance.symbols)));
  }
  return instance;
}

}  // namespace weft::detail
