#include "steps.hpp"

#include <functional>
#include <map>
#include <tuple>
#include <type_traits>

#include "arguments.hpp"
#include "custom.hpp"
#include "weft/checkpoint/layer_ops.hpp"

WEFT_BEGIN_COLD

namespace weft::python {
namespace {

using python::listed;
using python::read_options;
using Step = std::function<std::vector<Tensor>(Graph&, Arguments&, SourceLocation)>;

void read_options(Arguments& arguments, TensorOptions& options) {
  auto& [data_type, layout, stride, alignment] = options;
  arguments.read("data_type", data_type);
  arguments.read("layout", layout);
  arguments.read("stride", stride);
  arguments.read("alignment", alignment);
}

template <class Options>
Options options_of(Arguments& arguments) {
  Options options;
  read_options(arguments, options);
  return options;
}

/// The next parameter of a method: the caller's line, the options, or else the argument that the next key names.
template <class T>
T read_parameter(Arguments& arguments, SourceLocation where, const char* const*& key) {
  if constexpr (std::is_same_v<T, SourceLocation>) {
    return where;
  } else if constexpr (std::is_aggregate_v<T>) {
    return options_of<T>(arguments);
  } else {
    return arguments.get<T>(*key++);
  }
}

std::vector<Tensor> listed(const Dim& /*range*/) { return {}; }
std::vector<Tensor> listed(const Tensor& result) { return {result}; }

/// Calls a method of `Graph`. `keys` name its parameters before the options.
template <class Result, class Family, class... Parameters>
Step method(Result (Family::*add)(Parameters...), const std::vector<const char*>& keys) {
  return [add, keys](Graph& graph, Arguments& arguments, SourceLocation where) {
    const char* const* key = keys.data();
    return std::apply(
        [&](const auto&... values) {
          arguments.finish();
          return listed((static_cast<Family&>(graph).*add)(values...));
        },
        std::tuple{read_parameter<std::remove_cvref_t<Parameters>>(arguments, where, key)...});  // braces: in order
  };
}

template <class Value>
Step setter(Tensor (Tensor::*set)(Value, SourceLocation) const) {
  return [set](Graph& /*graph*/, Arguments& arguments, SourceLocation where) {
    const auto tensor = arguments.get<Tensor>("tensor");
    return listed((tensor.*set)(arguments.get<std::remove_cvref_t<Value>>("value"), where));
  };
}

/// The overload follows from the operands that are given, so that a wrong count gets the op's own message.
std::vector<Tensor> add_pointwise(Graph& graph, Arguments& arguments, SourceLocation where) {
  const auto mode = arguments.get<PointwiseMode>("mode");
  const auto input = arguments.get<Tensor>("input");
  const auto a = arguments.get<Operand>("a");
  const auto b = arguments.get<Operand>("b");
  const auto mask = arguments.get<Tensor>("mask");
  const auto options = options_of<PointwiseOptions>(arguments);
  arguments.finish();
  if (mask) return {graph.pointwise(mode, a, b, mask, options, where)};
  return {a || b ? graph.pointwise(mode, a, b, options, where) : graph.pointwise(mode, input, options, where)};
}

std::vector<Tensor> add_checkpoint_layer(Graph& graph, Arguments& arguments, SourceLocation where) {
  const auto name = arguments.get<std::string>("name");
  const auto input = arguments.get<Tensor>("input");
  detail::LayerForm form;
  auto& [format, block, input_block, widths] = form;
  arguments.read("format", format);
  arguments.read("block", block);
  arguments.read("input_block", input_block);
  arguments.read("widths", widths);
  detail::LayerInputs<Tensor> weights;
  detail::LayerInputs<Tensor>::fields([&](const char* role, Tensor& weight) { arguments.read(role, weight); }, weights);
  const ExpertRouting routing{arguments.get<Tensor>("counts"), arguments.get<Tensor>("tokens"),
                              arguments.get<Tensor>("experts")};
  arguments.finish();
  return detail::LayerOps(graph, form, weights, routing, where).add(name, input);
}

/// `Weight` picks the overload.
template <class Weight>
Step grouped_matmul() {
  using Family = detail::GroupedMatmulOps<Graph>;
  using Method =
      Tensor (Family::*)(const Tensor&, const Weight&, const Tensor&, const GroupedMatmulOptions&, SourceLocation);
  return method(static_cast<Method>(&Family::grouped_matmul), {"input", "weight", "counts"});
}

std::map<std::string, Step> list_steps() {
  return {
      {"range", method(&Graph::range, {"name", "min", "max"})},
      {"tensor", method(&Graph::tensor, {"name", "dim"})},

      {"set_alignment", setter(&Tensor::set_alignment)},
      {"set_data_type", setter(&Tensor::set_data_type)},
      {"set_dim", setter(&Tensor::set_dim)},
      {"set_name", setter(&Tensor::set_name)},
      {"set_output", setter(&Tensor::set_output)},
      {"set_stride", setter(&Tensor::set_stride)},

      {"checkpoint_layer", add_checkpoint_layer},
      {"custom", add_custom},
      {"grouped_matmul", grouped_matmul<Tensor>()},
      {"grouped_matmul of a list", grouped_matmul<std::vector<Tensor>>()},
      {"pointwise", add_pointwise},
#include "generated/methods.inc"
  };
}

}  // namespace

std::vector<Tensor> take_step(Graph& graph, const std::string& step, const nb::dict& arguments, SourceLocation where) {
  static const std::map<std::string, Step> steps = list_steps();
  const auto reader_for = [&](std::string_view op) {
    return Arguments(graph, arguments, detail::text(where, ": ", op), ErrorCode::invalid_graph, where);
  };
  Arguments reader = reader_for(step == "pointwise" ? to_string(reader_for(step).get<PointwiseMode>("mode")) : step);
  return steps.at(step)(graph, reader, where);
}

}  // namespace weft::python

WEFT_END_COLD
