// What `compile` remembers about each step: its candidates, their times, their refusals and the compiled winner.
#pragma once

#include "weft/cache/cache.hpp"

#ifdef WEFT_DEFINE_ENTRIES
#include "weft/cache/entries.hpp"
#endif
