// Graphs, whose tensors Python knows by their ids.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "steps.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/json.hpp"

WEFT_BEGIN_COLD
#include "weft/passes/pipeline.hpp"
WEFT_END_COLD

namespace weft::python {
namespace {

const detail::GraphState& state_of(const Graph& graph) { return *detail::Access::state(graph); }

/// A graph keeps the pointer in a location, so the file's name must last.
SourceLocation located(const std::string& file, int line) {
  static auto& files = *new std::set<std::string>;
  return SourceLocation(files.insert(file).first->c_str(), line);
}

/// It has the serial of `state`, so the tensors of either are keys for the other's plans.
Graph graph_of(detail::GraphState state) {
  Graph graph;
  *detail::Access::state(graph) = std::move(state);
  return graph;
}

Graph new_graph(const nb::dict& values, const std::string& file, int line) {
  const SourceLocation where = located(file, line);
  Graph blank;
  Arguments arguments(blank, values, detail::text(where, ": Graph"), ErrorCode::invalid_graph);
  GraphOptions options;
  arguments.read("io_data_type", options.io_data_type);
  arguments.read("compute_data_type", options.compute_data_type);
  arguments.read("allow_tf32", options.allow_tf32);
  arguments.read("allow_tf32_convolutions", options.allow_tf32_convolutions);
  arguments.finish();
  return Graph(options, where);
}

std::optional<int> id_of(const Tensor& tensor) {
  return tensor ? std::optional(detail::Access::id(tensor)) : std::nullopt;
}

std::vector<std::optional<int>> ids_of(const std::vector<Tensor>& tensors) {
  std::vector<std::optional<int>> ids;
  ids.reserve(tensors.size());
  for (const Tensor& tensor : tensors) ids.push_back(id_of(tensor));
  return ids;
}

/// `choose` takes each tensor's id in turn, and returns its new strides or None.
void choose_strides(Graph& graph, const nb::callable& choose, const std::string& file, int line) {
  detail::Access::state(graph)->set_strides([&](int id) { return nb::cast<std::optional<Dims>>(choose(id)); },
                                            located(file, line));
}

/// The inputs that a run reads or updates.
std::vector<int> needed_inputs(const Graph& graph) {
  const detail::Ir& ir = state_of(graph).ir();
  const std::vector<bool> live = detail::live_nodes(ir);
  std::set<int> ids;
  for (detail::NodeId index = 0; index < ir.node_count(); ++index) {
    detail::for_each_present(ir.nodes[index].inputs, [&](detail::ValueId id) {
      if (live[index] && ir[id].is_input()) ids.insert(id);
    });
  }
  return {ids.begin(), ids.end()};
}

std::vector<std::string> list_custom_ops(const Graph& graph) {
  std::vector<std::string> names;
  for (const CustomOp& op : state_of(graph).custom_ops()) names.push_back(op.name());
  return names;
}

/// For each op: its kind, its name, and the id at each of its operands' and results' ports. Numbers are left out.
nb::list list_ops(const Graph& graph) {
  const detail::Ir& ir = state_of(graph).ir();
  const auto by_port = [&](const std::vector<std::string_view>& ports, const std::vector<detail::ValueId>& ids) {
    nb::list list;
    for (std::size_t index = 0; index < ids.size(); ++index) {
      if (ids[index] == detail::none || ir[ids[index]].literal) continue;
      list.append(nb::make_tuple(std::string(index < ports.size() ? ports[index] : ""), ids[index]));
    }
    return list;
  };
  nb::list ops;
  for (const detail::Node& node : ir.nodes) {
    const detail::Signature ports = node.op.signature();
    ops.append(nb::make_tuple(detail::title_of(node), node.name, by_port(ports.inputs, node.inputs),
                              by_port(ports.outputs, node.outputs)));
  }
  return ops;
}

/// Each that a tensor has, once.
std::vector<Dims> distinct_dims(const Graph& graph) {
  std::set<Dims> found;
  for (const detail::Value& value : state_of(graph).ir().values) found.insert(value.dims);
  return {found.begin(), found.end()};
}

/// Whether two graphs with equal options differ only in their strides and alignments. Custom ops go by their names.
bool computes_as(const Graph& graph, const Graph& other) {
  const auto is_same_value = [](const detail::Value& a, const detail::Value& b) {
    const auto spelt = [](const detail::Value& value) { return value.literal ? to_string(*value.literal) : ""; };
    return a.type == b.type && a.dims == b.dims && a.is_output == b.is_output && a.rounds == b.rounds &&
           spelt(a) == spelt(b);
  };
  const auto is_same_node = [](const detail::Node& a, const detail::Node& b) {
    return a.op.name() == b.op.name() && a.inputs == b.inputs && a.outputs == b.outputs && a.compute == b.compute &&
           a.op.attributes() == b.op.attributes();
  };
  const detail::Ir& a = state_of(graph).ir();
  const detail::Ir& b = state_of(other).ir();
  return std::ranges::equal(a.values, b.values, is_same_value) && std::ranges::equal(a.nodes, b.nodes, is_same_node);
}

const detail::Value& value_of(const Tensor& tensor) {
  return detail::Access::state(tensor)->ir()[detail::Access::id(tensor)];
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("name", &Tensor::name)
      .def_prop_ro("data_type", [](const Tensor& tensor) { return std::string(to_string(tensor.data_type())); })
      .def_prop_ro("dims", &Tensor::dims)
      .def_prop_ro("strides", &Tensor::strides)
      .def_prop_ro("alignment", &Tensor::alignment)
      .def_prop_ro("is_output", &Tensor::is_output)
      .def_prop_ro("size_in_bytes", &Tensor::size_in_bytes)
      .def_prop_ro("labels", [](const Tensor& tensor) { return value_of(tensor).labels; })
      .def_prop_ro("type_and_dims", [](const Tensor& tensor) { return detail::type_and_dims(value_of(tensor)); })
      .def_prop_ro("storage", [](const Tensor& tensor) {
        return detail::storage_of(detail::Access::state(tensor)->ir(), detail::Access::id(tensor));
      });
}

/// The nodes that the passes hand to the planner, but for views: each op with its attributes, operands and result.
/// It needs no GPU.
std::vector<std::string> list_rewritten_ops(const Graph& graph) {
  graph.validate();
  detail::Ir ir = state_of(graph).ir();
  ir = detail::run_passes(std::move(ir), {}).front().ir;
  std::vector<std::string> ops;
  for (const detail::Node& node : ir.nodes) {
    if (node.op.role() == detail::Role::view) continue;
    std::string& line = ops.emplace_back(detail::text(node.op.name(), node.op.attributes()));
    detail::for_each_present(node.inputs, [&](detail::ValueId id) {
      line += detail::text(' ', ir[id].literal ? to_string(*ir[id].literal) : type_and_dims(ir[id]));
    });
    line += " -> " + type_and_dims(ir[node.outputs.front()]);
  }
  return ops;
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_tensor(module);
  nb::class_<Graph>(module, "Graph")
      .def_static("create", new_graph)
      .def_static("from_json",
                  [](const std::string& json, const std::vector<CustomOp>& ops) { return graph_from_json(json, ops); })
      .def_static("load", load_graph)
      .def("to_json", [](const Graph& graph) { return to_json(graph); })
      .def("save", save_graph)
      .def("describe", [](const Graph& graph) { return to_string(graph); })
      .def("copy", [](const Graph& graph) { return graph_of(state_of(graph)); })
      .def("specialized",
           [](const Graph& graph, const Sizes& sizes) { return graph_of(detail::specialized(state_of(graph), sizes)); })
      .def("take_step", [](Graph& graph, const std::string& step, const nb::dict& arguments, const std::string& file,
                           int line) { return ids_of(take_step(graph, step, arguments, located(file, line))); })
      .def("choose_strides", choose_strides)
      .def("size_of",
           [](Graph& graph, const nb::tuple& formula) {
             nb::dict values;
             values["dim"] = formula;
             const auto dim = Arguments(graph, values, "Dim", ErrorCode::invalid_graph).get<Dim>("dim");
             return std::pair(dim.size(), dim.is_ranged());
           })
      .def("validate", &Graph::validate)
      .def("tensor", tensor_at)
      .def("find", [](const Graph& graph, const std::string& name) { return id_of(graph.find(name)); })
      .def("has_tensor_named",
           [](const Graph& graph, const std::string& name) { return state_of(graph).has_tensor_named(name); })
      .def("port", [](const Graph& graph, const std::string& name, const std::string& file,
                      int line) { return detail::Access::id(graph.port(name, located(file, line))); })
      .def("inputs", [](const Graph& graph) { return ids_of(graph.inputs()); })
      .def("outputs", [](const Graph& graph) { return ids_of(graph.outputs()); })
      .def("custom_ops", list_custom_ops)
      .def("needed_inputs", needed_inputs)
      .def("distinct_dims", distinct_dims)
      .def("computes_as", computes_as)
      .def("ops", list_ops)
      .def("rewritten_ops", list_rewritten_ops)
      .def("ranges", [](const Graph& graph) {
        nb::list ranges;
        for (const auto& [name, min, max] : graph.ranges()) ranges.append(nb::make_tuple(name, min, max));
        return ranges;
      });
}

}  // namespace weft::python
