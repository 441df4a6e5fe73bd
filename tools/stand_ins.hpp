// A file has no code for its custom ops, but it records what each `infer` answered at the largest sizes. That is enough
// to check the graph and to plan it, at those sizes.
#pragma once

#include <cstddef>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>
#include <weft/json/graph.hpp>

namespace tool {

namespace detail = weft::detail;

inline std::vector<weft::TensorType> read_types(const detail::JsonReader& list) {
  std::vector<weft::TensorType> types;
  for (const detail::JsonReader& entry : list.items()) {
    weft::TensorType& type = types.emplace_back(weft::TensorType{detail::read_enum<weft::DataType>(entry["type"])});
    for (const detail::JsonReader& dim : entry["dims"].items(weft::max_rank)) type.dims.push_back(dim.integer());
  }
  return types;
}

/// As in "f32[2,8]i32[2]".
inline std::string key_of(const std::vector<weft::TensorType>& types) {
  std::string key;
  for (const auto& [type, dims] : types) key += detail::text(type, dims);
  return key;
}

/// The nodes of each custom op in a saved graph, by the op's name.
using CustomNodes = std::map<std::string, std::vector<detail::JsonReader>>;

inline CustomNodes find_custom_nodes(const detail::JsonReader& graph) {
  graph.version(detail::graph_format, detail::graph_format_version);
  CustomNodes found;
  for (const detail::JsonReader& node : graph["nodes"].items(weft::max_graph_nodes)) {
    const auto op = node.find("op");
    if (op && op->string() == "custom") found[node["attributes"]["op"].string()].push_back(node);
  }
  return found;
}

/// Ops that give the recorded answers, and cannot run.
inline std::vector<weft::CustomOp> stand_ins(const CustomNodes& custom) {
  std::vector<weft::CustomOp> ops;
  for (const auto& [name, nodes] : custom) {
    std::map<std::string, weft::CustomResults> answers;
    for (const detail::JsonReader& node : nodes) {
      const detail::JsonReader inferred = node["inferred"];
      answers[key_of(read_types(inferred["inputs"]))] = {
          read_types(inferred["results"]), static_cast<std::size_t>(inferred["workspace_size"].integer(0))};
    }
    weft::CustomOpDefinition definition{.name = name};
    for (const detail::JsonReader& input : nodes.front()["inferred"]["updates"].items()) {
      definition.updates.push_back(detail::read_int(input));
    }
    definition.infer = [answers](const std::vector<weft::TensorType>& inputs) {
      const auto found = answers.find(key_of(inputs));
      if (found == answers.end()) throw std::invalid_argument("the file has no results for these inputs");
      return found->second;
    };
    definition.enqueue = [](const weft::CustomCall&) { throw std::logic_error("the file has no code for it"); };
    ops.emplace_back(definition);
  }
  return ops;
}

}  // namespace tool
