#include "view.hpp"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "arguments.hpp"
#include "weft/pack/dlpack.hpp"

namespace weft::python {
namespace {

const DLPackExchangeAPI* look_up_exchange(nb::handle type) {
  constexpr const char* name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* header = static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api != nullptr && api->dltensor_from_py_object_no_sync != nullptr ? api : nullptr;
}

/// What a type of array offers. Each is null or None if it does not.
struct ArrayType {
  const DLPackExchangeAPI* exchange;
  nb::handle is_neg;  ///< PyTorch may keep a tensor's negation as a flag, of which DLPack knows nothing.
  bool has_autograd;
};

/// The GIL guards the table, which keeps its types so that no other takes their address.
const ArrayType& array_type(nb::handle type) {
  static std::unordered_map<PyObject*, ArrayType> known;
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  const ArrayType offered{look_up_exchange(type), nb::getattr(type, "is_neg", nb::none()).release(),
                          nb::hasattr(type, "requires_grad")};
  return known[type.inc_ref().ptr()] = offered;
}

const DLPackExchangeAPI* exchange_of(nb::handle type) { return array_type(type).exchange; }

bool is_negated(nb::handle array) {
  const nb::handle is_neg = array_type(array.type()).is_neg;
  return !is_neg.is_none() && is_neg(array).ptr() == Py_True;
}

bool requires_grad(nb::handle array) {
  static const nb::handle name = PyUnicode_InternFromString("requires_grad");
  return array_type(array.type()).has_autograd && nb::getattr(array, name).ptr() == Py_True;
}

/// The largest power of two, up to the most that a kernel can use, that divides the address.
int alignment_of(const DLTensor& tensor) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(tensor.data) | detail::default_alignment;
  return static_cast<int>(bits & -bits);
}

void add_layout(const DLTensor& tensor, std::vector<std::int64_t>& words) {
  words.insert(words.end(), tensor.shape, tensor.shape + tensor.ndim);
  words.insert(words.end(), tensor.strides, tensor.strides + tensor.ndim);
}

void add_kind_of_layout(const DLTensor& tensor, std::vector<std::int64_t>& words) {
  const Dims dims = dims_of(tensor);
  const bool is_row_major = detail::same_strides(dims, strides_of(tensor), detail::dense_strides(dims));
  words.push_back(static_cast<int>(is_row_major) << 1 | static_cast<int>(detail::element_count(dims) == 1));
}

/// All about the arrays but their addresses, and of their layouts what `Add` gives.
/// None if one of them cannot be borrowed as it is.
template <auto Add>
nb::object signature_of(const nb::tuple& arrays) {
  std::vector<std::int64_t> words;
  words.reserve(16 * arrays.size());
  for (const nb::handle array : arrays) {
    const std::optional<Borrowed> borrowed = borrow(array);
    if (!borrowed || is_negated(array)) return nb::none();
    const DLTensor& tensor = borrowed->tensor;
    const auto [code, bits, lanes] = tensor.dtype;
    words.insert(words.end(),
                 {reinterpret_cast<std::intptr_t>(array.type().ptr()),
                  std::int64_t{tensor.device.device_type} << 32 | tensor.device.device_id,
                  std::int64_t{lanes} << 32 | code << 24 | bits << 16 | alignment_of(tensor) << 8 |
                      static_cast<int>(requires_grad(array)) << 1 | static_cast<int>(borrowed->is_read_only),
                  tensor.ndim});
    Add(tensor, words);
  }
  return nb::bytes(words.data(), words.size() * sizeof(std::int64_t));
}

/// The address, type and layout of each array. None if one of them cannot be borrowed.
nb::object places_of(const nb::tuple& arrays) {
  std::vector<std::int64_t> words;
  words.reserve(10 * arrays.size());
  for (const nb::handle array : arrays) {
    const std::optional<Borrowed> borrowed = borrow(array);
    if (!borrowed) return nb::none();
    const DLTensor& tensor = borrowed->tensor;
    words.push_back(reinterpret_cast<std::intptr_t>(tensor.data));
    words.push_back(tensor.ndim << 16 | tensor.dtype.code << 8 | tensor.dtype.bits);
    add_layout(tensor, words);
  }
  return nb::bytes(words.data(), words.size() * sizeof(std::int64_t));
}

/// The capsule stays unconsumed, so it frees the tensor when the view lets go of it.
View view_of_capsule(const nb::object& capsule, bool is_read_only) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") == 0) {
    detail::fail(ErrorCode::invalid_argument, "__dlpack__ did not return a DLPack capsule");
  }
  const auto* managed = static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  return {managed->dl_tensor, is_read_only, capsule};
}

/// `device` is a GPU's number, or -1 for the host.
View view_of_memory(std::uintptr_t address, const std::string& type, Dims dims, Dims strides, int device,
                    bool is_read_only, nb::object owner) {
  const std::vector<std::string> types = names_of(DataType{});
  const auto found = std::find(types.begin(), types.end(), type);
  if (found == types.end() || dims.size() != strides.size()) throw nb::value_error("not a layout");
  const DLTensor tensor{.data = reinterpret_cast<void*>(address),
                        .device = {device < 0 ? kDLCPU : kDLCUDA, std::max(device, 0)},
                        .ndim = detail::rank(dims),
                        .dtype = detail::dlpack_type(static_cast<DataType>(found - types.begin())),
                        .shape = dims.data(),
                        .strides = strides.data(),
                        .byte_offset = 0};
  return {tensor, is_read_only, std::move(owner)};
}

std::optional<View> view_by_exchange(const nb::object& array) {
  const std::optional<Borrowed> borrowed = borrow(array);
  return borrowed ? std::optional(View(borrowed->tensor, false, array)) : std::nullopt;
}

/// A GPU's number, -1 for the host, and nothing for any other device.
std::optional<int> device_of(const View& view) {
  const auto [type, id] = view.borrowed().tensor.device;
  if (type == kDLCPU || type == kDLCUDAHost) return -1;
  return type == kDLCUDA || type == kDLCUDAManaged ? std::optional<int>(id) : std::nullopt;
}

std::uintptr_t current_stream_of(nb::handle type, int device) {
  const DLPackExchangeAPI* api = exchange_of(type);
  if (api == nullptr) throw nb::type_error("the type has no exchange API");
  void* stream = nullptr;
  if (api->current_work_stream(kDLCUDA, device, &stream) != 0) throw nb::python_error();
  return reinterpret_cast<std::uintptr_t>(stream);
}

}  // namespace

View::View(const DLTensor& tensor, bool is_read_only, nb::object owner)
    : borrowed_{tensor, is_read_only},
      dims_(tensor.shape, tensor.shape + tensor.ndim),
      strides_(tensor.strides != nullptr ? Dims(tensor.strides, tensor.strides + tensor.ndim)
                                         : detail::dense_strides(dims_)),
      owner_(std::move(owner)) {
  borrowed_.tensor.data = detail::first_element(tensor);
  borrowed_.tensor.byte_offset = 0;
}

Borrowed View::borrowed() const {
  Borrowed borrowed = borrowed_;
  borrowed.tensor.shape = const_cast<std::int64_t*>(dims_.data());
  borrowed.tensor.strides = const_cast<std::int64_t*>(strides_.data());
  return borrowed;
}

std::optional<Borrowed> borrow(nb::handle object) {
  const DLPackExchangeAPI* api = exchange_of(object.type());
  if (api == nullptr) {
    return nb::isinstance<View>(object) ? std::optional(nb::cast<const View&>(object).borrowed()) : std::nullopt;
  }
  DLTensor tensor{};
  if (api->dltensor_from_py_object_no_sync(object.ptr(), &tensor) != 0) {
    PyErr_Clear();  // the caller goes on to `__dlpack__`, which says why
    return std::nullopt;
  }
  if (tensor.ndim > 0 && tensor.strides == nullptr) return std::nullopt;
  tensor.data = detail::first_element(tensor);
  tensor.byte_offset = 0;
  return Borrowed{tensor};
}

Borrowed must_borrow(nb::handle array) {
  const std::optional<Borrowed> borrowed = borrow(array);
  if (!borrowed) throw nb::type_error("a route takes only arrays that it can borrow");
  return *borrowed;
}

void bind_views(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def_static("of_capsule", view_of_capsule)
      .def_static("of_memory", view_of_memory)
      .def_static("by_exchange", view_by_exchange)
      .def_prop_ro("data_type", [](const View& view) { return detail::type_name(view.borrowed().tensor); })
      .def_prop_ro("dims", &View::dims)
      .def_prop_ro("strides", &View::strides)
      .def_prop_ro("alignment", [](const View& view) { return alignment_of(view.borrowed().tensor); })
      .def_prop_ro("device", device_of);
  module.def("signature", signature_of<add_layout>);      // equal for calls that one route serves
  module.def("kinds", signature_of<add_kind_of_layout>);  // equal for calls that may differ only in their sizes
  module.def("places", places_of);
  module.def("has_exchange", [](nb::handle type) { return exchange_of(type) != nullptr; });
  module.def("current_stream", current_stream_of);
}

}  // namespace weft::python
