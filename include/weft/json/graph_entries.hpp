// The definitions of the entry points that weft/json.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "weft/core/config.hpp"
#include "weft/core/file.hpp"
#include "weft/json/graph.hpp"

// NOLINTBEGIN(misc-definitions-in-headers): they are inline unless a single source file includes this header.
namespace weft {

WEFT_ENTRY std::string to_json(const Graph& graph) {
  return detail::print_document(detail::graph_to_document(*detail::Access::state(graph)));
}

WEFT_ENTRY Graph graph_from_json(std::string_view json) {
  const detail::Json document = detail::parse_document(json);
  return detail::graph_from_document(detail::JsonReader(document));
}

WEFT_ENTRY void save_graph(const Graph& graph, const std::string& path) { detail::write_file(path, to_json(graph)); }

WEFT_ENTRY Graph load_graph(const std::string& path) {
  const std::string json = detail::read_file(path, max_file_bytes);
  try {
    return graph_from_json(json);
  } catch (const Error& error) {
    detail::fail(error.code(), path, ": ", error.what());
  }
}

}  // namespace weft
// NOLINTEND(misc-definitions-in-headers)
