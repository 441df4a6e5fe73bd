// The definition of the entry point that weft/reference.hpp declares.
#pragma once

#include <optional>
#include <vector>

#include "weft/core/config.hpp"
#include "weft/graph.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/pack/interface.hpp"
#include "weft/reference/run.hpp"

namespace weft::reference {

// NOLINTNEXTLINE(misc-definitions-in-headers): it is inline unless a single source file includes this header.
WEFT_ENTRY void execute(const Graph& graph, const VariantPack& pack, const Sizes& sizes) {
  const detail::GraphState& described = *detail::Access::state(graph);
  const auto run = [&] {
    std::optional<detail::GraphState> fixed;
    if (!described.ranges().empty() || !sizes.empty()) fixed = detail::specialized(described, sizes);
    const detail::GraphState& state = fixed ? *fixed : described;
    detail::validate(state.ir());
    const detail::Interface interface(state);
    const std::vector<void*> addresses = interface.resolve(pack, detail::Interface::host);
    detail::cpu::run(state.ir(), [&](detail::ValueId id) { return addresses[interface.slot_of(id)]; });
  };
  detail::within_memory(run, "the reference's run of the graph");
}

}  // namespace weft::reference
