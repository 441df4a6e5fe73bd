// Describing a graph. This header needs neither CUDA nor any other library.
#pragma once

#include "weft/graph/graph.hpp"
#include "weft/version.hpp"
