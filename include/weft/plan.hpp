// Compiling a graph for a GPU, and running it there.
#pragma once

#include "weft/runtime/plan.hpp"

#ifdef WEFT_DEFINE_ENTRIES
#include "weft/runtime/cold.hpp"

WEFT_BEGIN_COLD
#include "weft/engines/engine.hpp"
WEFT_END_COLD

// What a run goes through, and the sums of the exact check, are optimised.
#include "weft/engines/cublaslt/kernel.hpp"
#include "weft/engines/cudnn/kernel.hpp"
#include "weft/engines/jit/kernel.hpp"
#include "weft/planner/tune/exact_check.hpp"
#include "weft/runtime/access.hpp"
#include "weft/runtime/binding.hpp"

WEFT_BEGIN_COLD
#include "weft/runtime/entries.hpp"
#include "weft/runtime/weights_entries.hpp"
WEFT_END_COLD
#endif
