// weft._native._cudnn, on which weft.cudnn is built. Python keeps the tensors and nodes, and records them here anew
// whenever they are to be read. Enums are their numbers, and handles and addresses are integers.
#include <cudnn_frontend.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "../module.hpp"
#include "weft/json.hpp"

namespace weft::python {
namespace {

namespace fe = cudnn_frontend;

using Integers = fe::detail::Integers;
using TensorAttributes = fe::graph::Tensor_attributes;

void raise_if_bad(const fe::error_t& status) {
  if (status.is_good()) return;
  const nb::gil_scoped_acquire lock;
  nb::module_::import_("weft.cudnn._errors").attr("fail")(static_cast<int>(status.code), status.err_msg);
}

void raise_if_bad(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) raise_if_bad({fe::error_code_t::HANDLE_ERROR, cudnnGetErrorString(status)});
}

template <class Pointer>
Pointer at_address(std::uintptr_t address) {
  return reinterpret_cast<Pointer>(address);
}

template <class Enum>
std::vector<Enum> enums_of(const Integers& numbers) {
  std::vector<Enum> values;
  for (const std::int64_t number : numbers) values.push_back(static_cast<Enum>(number));
  return values;
}

template <class Value>
Value attribute(nb::handle object, const char* name) {
  return nb::cast<Value>(object.attr(name));
}

fe::DataType_t type_at(nb::handle object, const char* name) {
  return static_cast<fe::DataType_t>(attribute<int>(object, name));
}

class FrontendGraph : public fe::graph::Graph {
 public:
  /// `source` is a weft.cudnn.pygraph.
  void record(nb::handle source) {
    tensors_.clear();
    recording_ = {
        type_at(source, "_io_type"), type_at(source, "_intermediate_type"), type_at(source, "_compute_type"), {}};
    for (const nb::handle node : source.attr("_nodes")) {
      recording_.nodes.push_back({attribute<std::string>(node, "op"), attribute<std::string>(node, "name"),
                                  type_at(node, "compute_type"), ports(node.attr("inputs")),
                                  ports(node.attr("outputs")),
                                  attribute<std::map<std::string, Integers>>(node, "integers"),
                                  attribute<std::map<std::string, double>>(node, "reals")});
    }
  }

  /// Gives the tensors of the last `record` what validation has inferred.
  void write_back() const {
    for (const auto& [object, tensor] : tensors_) describe(*tensor, object);
  }

  static void describe(const TensorAttributes& tensor, nb::handle object) {
    object.attr("_learn")(tensor.get_uid(), tensor.get_name(), static_cast<int>(tensor.get_data_type()),
                          tensor.get_dim(), tensor.get_stride(), tensor.get_is_virtual(),
                          tensor.get_is_pass_by_value());
  }

 private:
  std::map<std::string, fe::detail::Tensor> ports(nb::handle tensors) {
    std::map<std::string, fe::detail::Tensor> found;
    for (const auto& [port, object] : nb::cast<nb::dict>(tensors))
      found[nb::cast<std::string>(port)] = tensor_of(object);
    return found;
  }

  fe::detail::Tensor tensor_of(nb::handle object) {
    if (object.is_none()) return nullptr;
    fe::detail::Tensor& known = tensors_[object.ptr()];
    if (known) return known;
    const nb::object value = object.attr("_value");
    known = value.is_none()                   ? tensor({})
            : nb::isinstance<nb::int_>(value) ? tensor(nb::cast<std::int64_t>(value))
                                              : tensor(nb::cast<double>(value));
    if (const auto uid = attribute<std::int64_t>(object, "_uid"); uid >= 0) known->set_uid(uid);
    const auto [vector_count, vector_axis] = attribute<std::pair<std::int64_t, std::int64_t>>(object, "_vector");
    known->set_name(attribute<std::string>(object, "_name"))
        .set_data_type(type_at(object, "_type"))
        .set_dim(attribute<Integers>(object, "_dim"))
        .set_stride(attribute<Integers>(object, "_stride"))
        .set_alignment(attribute<std::int64_t>(object, "_alignment"))
        .set_is_virtual(attribute<bool>(object, "_is_virtual"))
        .set_is_pass_by_value(attribute<bool>(object, "_is_on_host"))
        .set_reordering_type(static_cast<fe::TensorReordering_t>(attribute<int>(object, "_reordering")))
        .set_vector_count_and_dimension(vector_count, vector_axis)
        .set_ragged_offset_multiplier(attribute<std::int64_t>(object, "_offset_factor"))
        .set_ragged_offset(tensor_of(object.attr("_offsets")));
    return known;
  }

  std::map<PyObject*, fe::detail::Tensor> tensors_;  // the nodes keep those objects alive
};

fe::detail::Pack::ByUid pointers_in(const nb::dict& addresses) {
  fe::detail::Pack::ByUid pack;
  for (const auto& [uid, address] : addresses)
    pack[nb::cast<std::int64_t>(uid)] = at_address<void*>(nb::cast<std::uintptr_t>(address));
  return pack;
}

fe::detail::Pack pack_of(const fe::detail::Pack::ByUid& pointers, const Integers& other_booleans) {
  fe::detail::Pack pack = pointers;
  pack.other_booleans = other_booleans;
  return pack;
}

/// From the pool of the handle's stream, to which it returns after the work that is enqueued meanwhile.
std::shared_ptr<void> pooled_memory(cudnnHandle_t handle, std::int64_t bytes) {
  cudaStream_t stream = nullptr;
  raise_if_bad(cudnnGetStream(handle, &stream));
  void* memory = nullptr;
  if (const cudaError_t status = cudaMallocAsync(&memory, bytes, stream); status != cudaSuccess)
    raise_if_bad({fe::error_code_t::CUDA_API_FAILED, std::string("no workspace: ") + cudaGetErrorString(status)});
  return {memory, [stream](void* used) { cudaFreeAsync(used, stream); }};
}

/// Other threads may run meanwhile.
template <class Call>
void unlocked(const Call& call) {
  const nb::gil_scoped_release release;
  raise_if_bad(call());
}

void bind_building(nb::class_<FrontendGraph>& graph) {
  using G = FrontendGraph;
  graph.def(nb::init<>())
      .def("record", &G::record)
      .def("validate", [](G& g) { raise_if_bad(g.validate()), g.write_back(); })
      .def("build_operation_graph", [](G& g) { raise_if_bad(g.build_operation_graph()), g.write_back(); })
      .def("create_execution_plans",
           [](G& g, const Integers& modes) { raise_if_bad(g.create_execution_plans(enums_of<fe::HeurMode_t>(modes))); })
      .def("create_execution_plan",
           [](G& g, std::int64_t engine) { raise_if_bad(g.create_execution_plan(engine, {})); })
      .def("check_support", [](G& g) { unlocked([&] { return g.check_support(); }); })
      .def(
          "build_plans",
          [](G& g, int policy) { unlocked([&] { return g.build_plans(static_cast<fe::BuildPlanPolicy_t>(policy)); }); })
      .def("build_plan_at_index",
           [](G& g, std::int64_t index) { unlocked([&] { return g.build_plan_at_index(index); }); })
      .def("filter_notes",
           [](G& g, const Integers& numerics, const Integers& behaviors, bool selects) {
             const auto numerical = enums_of<fe::NumericalNote_t>(numerics);
             const auto behavioral = enums_of<fe::BehaviorNote_t>(behaviors);
             selects ? g.select_numeric_notes(numerical).select_behavior_notes(behavioral)
                     : g.deselect_numeric_notes(numerical).deselect_behavior_notes(behavioral);
           })
      .def("deselect_engines", [](G& g, const std::vector<std::string>& names) { g.deselect_engines(names); })
      .def("build_often", [](G& g, bool is_set) { g.set_dynamic_shape_enabled(is_set); })
      .def("limit_workspace", [](G& g, std::int64_t bytes) { g.deselect_workspace_greater_than(bytes); })
      .def("require_gpu", [](G& g, int multiprocessors, int architecture, const std::string& name) {
        auto device = std::make_shared<fe::DeviceProperties>();
        raise_if_bad(device->deserialize({name.begin(), name.end()}));
        g.set_sm_count(multiprocessors).set_sm_version(architecture).set_device_properties(device);
      });
}

void bind_queries(nb::class_<FrontendGraph>& graph) {
  using G = FrontendGraph;
  using Index = std::optional<std::int64_t>;  // the chosen plan unless given
  graph.def("plan_count", [](const G& g) { return g.get_execution_plan_count(); })
      .def("engine_count",
           [](const G& g) {
             std::int64_t count = 0;
             return raise_if_bad(g.get_engine_count(count)), count;
           })
      .def("plan_name",
           [](const G& g, std::int64_t index) {
             std::string name;
             return raise_if_bad(g.get_plan_name_at_index(index, name)), name;
           })
      .def(
          "workspace_size",
          [](const G& g, Index index) {
            std::int64_t bytes = 0;
            return raise_if_bad(index ? g.get_workspace_size_plan_at_index(*index, bytes)
                                      : g.get_workspace_size(bytes)),
                   bytes;
          },
          nb::arg().none())
      .def(
          "behavior_notes",
          [](const G& g, Index index) {
            std::vector<fe::BehaviorNote_t> notes;
            raise_if_bad(index ? g.get_behavior_notes_for_plan_at_index(*index, notes) : g.get_behavior_notes(notes));
            Integers numbers;
            for (const fe::BehaviorNote_t note : notes) numbers.push_back(static_cast<int>(note));
            return numbers;
          },
          nb::arg().none())
      .def("describe_tensor",
           [](const G& g, std::int64_t uid, nb::handle object) {
             TensorAttributes tensor;
             raise_if_bad(g.query_tensor_attributes_of_uid(uid, tensor));
             G::describe(tensor, object);
           })
      .def("needed_uids", [](const G& g) { return g.get_variant_pack_uids_sorted(); })
      .def("key", [](const G& g) { return g.key(); })
      .def("describe", [](const G& g) { return g.print(); })
      .def("to_weft", [](G& g) { return to_json(g.to_weft()); })
      .def("weft_name", [](const G& g, std::int64_t uid) { return g.weft_name(uid); })
      .def("serialize",
           [](const G& g) {
             std::vector<std::uint8_t> bytes;
             return raise_if_bad(g.serialize(bytes)), nb::bytes(bytes.data(), bytes.size());
           })
      .def("deserialize", [](G& g, const nb::bytes& data) {
        const std::vector<std::uint8_t> bytes(data.c_str(), data.c_str() + data.size());
        unlocked([&] { return g.deserialize(nullptr, bytes); });
      });
}

void bind_running(nb::class_<FrontendGraph>& graph) {
  using G = FrontendGraph;
  using Address = std::uintptr_t;
  using Shapes = std::vector<Integers>;
  graph.def("execute", [](const G& g, Address handle, const nb::dict& addresses, const Integers& other_booleans,
                          Address workspace, std::int64_t room, std::int64_t index, const Integers& uids,
                          const Shapes& dims, const Shapes& strides) {
    const auto pointers = pointers_in(addresses);
    const fe::detail::Pack pack = pack_of(pointers, other_booleans);
    const auto on = at_address<cudnnHandle_t>(handle);
    unlocked([&] {
      const std::int64_t needed = index < 0 ? g.get_workspace_size() : g.get_workspace_size_plan_at_index(index);
      const std::shared_ptr<void> larger = needed > room ? pooled_memory(on, needed) : nullptr;
      void* const scratch = larger ? larger.get() : at_address<void*>(workspace);
      return index < 0 ? g.execute(on, pack, scratch, uids, dims, strides)
                       : g.execute_plan_at_index(on, pack, scratch, index, uids, dims, strides);
    });
  });
  graph.def("fill_cuda_graph", [](const G& g, Address handle, const nb::dict& addresses, const Integers& other_booleans,
                                  Address workspace, Address target, bool is_new) {
    const auto pointers = pointers_in(addresses);
    const fe::detail::Pack pack = pack_of(pointers, other_booleans);
    const auto fill = is_new ? &G::populate_cuda_graph : &G::update_cuda_graph;
    unlocked([&] {
      return (g.*fill)(at_address<cudnnHandle_t>(handle), pack, at_address<void*>(workspace),
                       at_address<cudaGraph_t>(target));
    });
  });
}

}  // namespace

void bind_frontend(nb::module_& parent) {
  using Address = std::uintptr_t;
  nb::module_ module = parent.def_submodule("_cudnn");
  nb::class_<FrontendGraph> graph(module, "Graph");
  bind_building(graph);
  bind_queries(graph);
  bind_running(graph);
  module.def("backend_version", cudnnGetVersion)
      .def("last_error",
           [] {
             char message[1024] = {};
             cudnnGetLastErrorString(message, sizeof message);
             return std::string(message);
           })
      .def("create_handle",
           [] {
             cudnnHandle_t handle = nullptr;
             return raise_if_bad(cudnnCreate(&handle)), reinterpret_cast<Address>(handle);
           })
      .def("destroy_handle", [](Address handle) { raise_if_bad(cudnnDestroy(at_address<cudnnHandle_t>(handle))); })
      .def("set_stream",
           [](Address handle, Address stream) {
             raise_if_bad(cudnnSetStream(at_address<cudnnHandle_t>(handle), at_address<cudaStream_t>(stream)));
           })
      .def("get_stream",
           [](Address handle) {
             cudaStream_t stream = nullptr;
             return raise_if_bad(cudnnGetStream(at_address<cudnnHandle_t>(handle), &stream)),
                    reinterpret_cast<Address>(stream);
           })
      .def("gpu_name", [](int ordinal) {
        fe::DeviceProperties device;
        return raise_if_bad(device.set_device_id(ordinal).build()), device.gpu_name();
      });
}

}  // namespace weft::python
