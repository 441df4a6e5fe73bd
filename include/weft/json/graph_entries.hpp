// The definitions of the entry points that weft/json.hpp declares.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/core/config.hpp"
#include "weft/core/file.hpp"
#include "weft/json/graph.hpp"

// NOLINTBEGIN(misc-definitions-in-headers): they are inline unless a single source file includes this header.
namespace weft {

WEFT_ENTRY std::string to_json(const Graph& graph) {
  using namespace detail;
  return within_memory([&] { return print_document(graph_to_document(*Access::state(graph))); }, "the graph's JSON");
}

WEFT_ENTRY Graph graph_from_json(std::string_view json, const std::vector<CustomOp>& custom_ops) {
  using namespace detail;
  const auto read = [&] {
    const Json document = parse_document(json);
    return graph_from_document(JsonReader(document), custom_ops);
  };
  return within_memory(read, "a saved graph of ", json.size(), " bytes");
}

WEFT_ENTRY void save_graph(const Graph& graph, const std::string& path) { detail::write_file(path, to_json(graph)); }

WEFT_ENTRY Graph load_graph(const std::string& path, const std::vector<CustomOp>& custom_ops) {
  return detail::parse_file(path, max_file_bytes,
                            [&](std::string_view json) { return graph_from_json(json, custom_ops); });
}

}  // namespace weft
// NOLINTEND(misc-definitions-in-headers)
