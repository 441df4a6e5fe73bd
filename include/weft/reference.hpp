// The CPU reference: the definition of what a graph computes. It needs no GPU and no CUDA.
#pragma once

#include "weft/core/config.hpp"
#include "weft/graph.hpp"
#include "weft/pack/variant_pack.hpp"

namespace weft::reference {

/// Runs `graph` on host memory. Floats are computed in double precision, and are rounded only where they are stored
/// to an output or their type was set. Numbers and integer operands are first converted to the op's compute type.
/// A graph with ranges needs a size for each, and its tensors then have the dims and strides of those sizes.
WEFT_ENTRY void execute(const Graph& graph, const VariantPack& pack, const Sizes& sizes = {});

}  // namespace weft::reference

#ifdef WEFT_DEFINE_ENTRIES
#include "weft/reference/execute.hpp"
#endif
