// Any text either gets a `weft::Error`, or gives a graph that can be printed, saved, specialised and rewritten.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "weft/graph/specialize.hpp"
#include "weft/json.hpp"

namespace {

/// A graph that validates must be rewritten without an error.
void rewrite_at(const weft::Graph& graph, const weft::Sizes& sizes) {
  weft::detail::Ir ir;
  try {
    ir = weft::detail::specialized(*weft::detail::Access::state(graph), sizes).ir();
    weft::detail::validate(ir);
  } catch (const weft::Error&) {
    return;
  }
  weft::detail::canonicalize(ir);
  weft::detail::expand(ir, [](const weft::detail::Node&) { return true; });
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer looks for this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::optional<weft::Graph> graph;
  try {
    graph = weft::graph_from_json({reinterpret_cast<const char*>(data), size});
  } catch (const weft::Error& error) {
    if (error.code() != weft::ErrorCode::format) std::abort();
    return 0;
  }

  const std::string saved = weft::to_json(*graph);
  const weft::Graph again = weft::graph_from_json(saved);
  if (to_string(again) != to_string(*graph) || weft::to_json(again) != saved) std::abort();

  weft::Sizes least;
  weft::Sizes between;
  for (const weft::Range& range : graph->ranges()) {
    least[range.name] = range.min;
    between[range.name] = range.max - (range.max - range.min) / 3;
  }
  rewrite_at(*graph, least);
  if (between != least) rewrite_at(*graph, between);
  return 0;
}
