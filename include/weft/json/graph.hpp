// `graph_to_document` and `graph_from_document`, for a saved graph and for the formats that embed one.
// A loaded graph has the ids of the one that was saved.
#pragma once

#include "weft/graph.hpp"
#include "weft/json/document.hpp"

WEFT_BEGIN_COLD
#include "weft/json/graph_reader.hpp"
#include "weft/json/graph_writer.hpp"
WEFT_END_COLD
