// An op here holds only the number under which python/weft/_custom.py knows its functions. So no cycle passes through
// C++, where the collector could not see it, and any thread may destroy a graph or a plan without the GIL.
#include "custom.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

namespace weft::python {
namespace {

/// Gives `work` the `weft.CustomOp` with this number, on any thread. The library passes on only the text of a failure,
/// so Python keeps the exception until the `Error` with that text arrives.
template <class Work>
auto with_op(std::int64_t number, const Work& work) {
  const nb::gil_scoped_acquire acquired;
  try {
    return work(nb::module_::import_("weft._custom").attr("op_numbered")(number));
  } catch (const nb::python_error& raised) {
    const nb::object text = nb::module_::import_("weft._error").attr("keep_cause")(raised.value());
    throw std::runtime_error(nb::cast<std::string>(text));
  }
}

DataType type_named(const std::string& name) {
  const std::vector<std::string> names = names_of(DataType{});
  return static_cast<DataType>(std::find(names.begin(), names.end(), name) - names.begin());
}

CustomResults infer_in_python(std::int64_t number, const std::vector<TensorType>& inputs) {
  using Types = std::vector<std::pair<std::string, Dims>>;
  Types given;
  for (const auto& [type, dims] : inputs) given.emplace_back(to_string(type), dims);
  const auto [results, workspace_size] = with_op(
      number, [&](const nb::object& op) { return nb::cast<std::pair<Types, std::size_t>>(op.attr("_ask")(given)); });
  CustomResults found{.workspace_size = workspace_size};
  for (const auto& [type, dims] : results) found.results.push_back({type_named(type), dims});
  return found;
}

/// Each is a tuple of the fields of `Memory` in python/weft/_lending.py.
nb::list list_memory(const std::vector<CustomTensor>& tensors) {
  nb::list list;
  for (const CustomTensor& tensor : tensors) {
    list.append(nb::make_tuple(reinterpret_cast<std::uintptr_t>(tensor.data), std::string(to_string(tensor.data_type)),
                               tensor.dims, tensor.strides));
  }
  return list;
}

std::function<void(const CustomCall&)> calling_method(std::int64_t number, const char* method) {
  return [=](const CustomCall& call) {
    with_op(number, [&](const nb::object& op) {
      op.attr(method)(list_memory(call.inputs), list_memory(call.results),
                      reinterpret_cast<std::uintptr_t>(call.workspace), reinterpret_cast<std::uintptr_t>(call.stream));
    });
  };
}

CustomOp new_custom_op(const std::string& name, std::int64_t number, bool has_enqueue, bool has_host,
                       const std::vector<int>& updates) {
  return CustomOp({.name = name,
                   .infer = [number](const std::vector<TensorType>& inputs) { return infer_in_python(number, inputs); },
                   .enqueue = has_enqueue ? calling_method(number, "_run_on_gpu") : nullptr,
                   .host = has_host ? calling_method(number, "_run_on_host") : nullptr,
                   .updates = updates});
}

/// A DLPack capsule that owns nothing. Its elements are integers of `bits`, which any release of a framework takes.
/// `device` is a GPU's number, or -1 for the host.
nb::object capsule_of_memory(std::uintptr_t address, std::uint8_t bits, const std::vector<std::size_t>& dims,
                             const Dims& strides, int device) {
  if (dims.size() != strides.size()) throw nb::value_error("not a layout");
  const nb::dlpack::dtype type{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Int), bits, 1};
  const int place = device < 0 ? nb::device::cpu::value : nb::device::cuda::value;
  return nb::cast(nb::ndarray<>(reinterpret_cast<void*>(address), dims.size(), dims.data(), {}, strides.data(), type,
                                place, std::max(device, 0)),
                  nb::rv_policy::reference);
}

}  // namespace

std::vector<Tensor> add_custom(Graph& graph, Arguments& arguments, SourceLocation where) {
  const auto op = nb::cast<CustomOp>(arguments.get<nb::object>("op").attr("_native"));
  const auto inputs = arguments.get<std::vector<Tensor>>("inputs");
  CustomOptions options;
  arguments.read("name", options.name);
  arguments.finish();
  const auto& state = detail::Access::state(graph);
  if (const CustomOp* known = detail::find_custom_op(state->custom_ops(), op.name());
      known != nullptr && *known != op) {
    detail::fail(ErrorCode::invalid_graph, where, ": custom: the graph has another op named \"", op.name(), '"');
  }
  std::vector<Tensor> results = detail::add_node(state, detail::Custom{op.name(), op}, {inputs.begin(), inputs.end()},
                                                 options.name, {}, {}, where);
  state->add_custom_op(op);
  return results;
}

void bind_custom_ops(nb::module_& module) {
  nb::class_<CustomOp>(module, "CustomOp").def_static("create", new_custom_op);
  module.def("capsule_of_memory", capsule_of_memory);
}

}  // namespace weft::python
