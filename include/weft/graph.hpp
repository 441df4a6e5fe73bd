// Describing a graph. This header needs neither CUDA nor any other library.
#pragma once

#include "weft/core/cold.hpp"
#include "weft/core/strides.hpp"
#include "weft/core/sym_int.hpp"
#include "weft/version.hpp"

WEFT_BEGIN_COLD
#include "weft/graph/graph.hpp"
WEFT_END_COLD
