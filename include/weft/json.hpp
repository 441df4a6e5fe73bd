// Graphs as JSON, in the format of docs/formats.md. This needs no GPU and no CUDA.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/core/config.hpp"
#include "weft/graph.hpp"

namespace weft {

/// The graph need not be complete. The text holds no tensor's data.
WEFT_ENTRY std::string to_json(const Graph& graph);

/// Makes every check that describing the graph would. What fails one, is damaged or is of a later version throws
/// `ErrorCode::format`, with the place in the text. The tensors go by their names: see `Graph::find`.
/// So do custom ops, which must be among `custom_ops`.
WEFT_ENTRY Graph graph_from_json(std::string_view json, const std::vector<CustomOp>& custom_ops = {});

/// Replaces the file in one step. Throws `ErrorCode::io` if it cannot.
WEFT_ENTRY void save_graph(const Graph& graph, const std::string& path);

/// As `graph_from_json`. Throws `ErrorCode::io` if the file cannot be read.
WEFT_ENTRY Graph load_graph(const std::string& path, const std::vector<CustomOp>& custom_ops = {});

}  // namespace weft

#ifdef WEFT_DEFINE_ENTRIES
#include "weft/json/graph_entries.hpp"
#endif
