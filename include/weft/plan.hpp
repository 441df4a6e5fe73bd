// Compiling a graph for a GPU, and running it there.
#pragma once

#include "weft/runtime/plan.hpp"

#ifdef WEFT_DEFINE_ENTRIES
#include "weft/runtime/compile.hpp"
#include "weft/runtime/entries.hpp"
#endif
