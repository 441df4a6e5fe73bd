// Reading checkpoints. Python declares the weights, and adds the ops as the step "checkpoint_layer".
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "interruptible.hpp"
#include "weft/checkpoint/reader.hpp"

namespace weft::python {
namespace {

using detail::CheckpointReader;
using detail::LazyWeight;

/// `values` may have a "data_type".
std::optional<DataType> data_type_in(const nb::dict& values) {
  Graph blank;
  std::optional<DataType> type;
  Arguments(blank, values, "Checkpoint", ErrorCode::invalid_argument).read("data_type", type);
  return type;
}

/// For each matmul: the step's plain arguments, and its weights.
nb::list read_layers(CheckpointReader& reader, const std::vector<std::string>& names, const nb::dict& values,
                     std::optional<std::int64_t> experts) {
  nb::list layers;
  for (const detail::JoinedLayer& layer : reader.layers(names, data_type_in(values).value_or(f32), experts)) {
    const auto& [format, block, input_block, widths] = layer.form;
    nb::dict arguments;
    arguments["name"] = layer.name;
    if (format) arguments["format"] = std::string(to_string(*format));
    arguments["block"] = block;
    arguments["input_block"] = input_block;
    arguments["widths"] = widths;
    nb::dict weights;
    const auto add_if_any = [&](const char* role, const LazyWeight& weight) {
      if (weight) weights[role] = nb::cast(weight, nb::rv_policy::copy);
    };
    detail::LayerInputs<LazyWeight>::fields(add_if_any, layer.weights);
    layers.append(nb::make_tuple(arguments, weights));
  }
  return layers;
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  nb::class_<LazyWeight>(module, "LazyWeight")
      .def_ro("name", &LazyWeight::name)
      .def_ro("dims", &LazyWeight::dims)
      .def_prop_ro("data_type", [](const LazyWeight& weight) { return std::string(to_string(weight.type)); })
      .def("write", [](const LazyWeight& weight, std::uintptr_t address) {
        interruptibly([&] { weight.write(reinterpret_cast<std::byte*>(address)); });
      });
  nb::class_<CheckpointReader>(module, "CheckpointReader")
      .def_static("open", [](const std::string& folder) { return CheckpointReader(folder); })
      .def("tensor", [](CheckpointReader& reader, const std::string& name,
                        const nb::dict& values) { return reader.tensor(name, data_type_in(values)); })
      .def("layers", read_layers, nb::arg(), nb::arg(), nb::arg().none())
      .def("has", [](const CheckpointReader& reader, const std::string& name) { return reader.tensors().has(name); })
      .def("unused", [](const CheckpointReader& reader) { return reader.tensors().unused(); });
}

}  // namespace weft::python
