// Saving a plan, and restoring it with no search and no compilation.
#pragma once

#include "weft/plan.hpp"
#include "weft/runtime/saved_plan.hpp"

#ifdef WEFT_DEFINE_ENTRIES
#include "weft/json/plan.hpp"

WEFT_BEGIN_COLD
#include "weft/runtime/saving.hpp"
WEFT_END_COLD
#endif
