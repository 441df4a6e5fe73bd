// Compiling a graph for a GPU, and running it there.
#pragma once

#include "weft/runtime/plan.hpp"

#ifdef WEFT_DEFINE_ENTRIES
// First what a run goes through, and the sums of the exact check, so that these are optimised.
#include "weft/engines/cublaslt/kernel.hpp"
#include "weft/engines/cudnn/kernel.hpp"
#include "weft/planner/tune/exact_check.hpp"
#include "weft/runtime/access.hpp"
#include "weft/runtime/binding.hpp"
#include "weft/runtime/cold.hpp"

WEFT_BEGIN_COLD
#include "weft/runtime/entries.hpp"
WEFT_END_COLD
#endif
