// What `compile` remembers about each step: its candidates, their times, their refusals and the compiled winner.
#pragma once

#include "weft/cache/cache.hpp"

#ifdef WEFT_DEFINE_ENTRIES
// First what goes through every byte of an entry, so that it is optimised.
#include "weft/core/digest.hpp"
#include "weft/runtime/cold.hpp"

WEFT_BEGIN_COLD
#include "weft/cache/entries.hpp"
WEFT_END_COLD
#endif
