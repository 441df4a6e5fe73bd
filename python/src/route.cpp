#include "route.hpp"

#include <memory>
#include <utility>

#include "arguments.hpp"
#include "interruptible.hpp"
#include "weft/core/log.hpp"
#include "weft/reference.hpp"

namespace weft::python {
namespace {

/// Runs host arrays on the reference.
struct ReferenceRoute {
  std::shared_ptr<const Graph> graph;  ///< It is no longer changed.
  Wiring wiring;
  Sizes sizes;

  nb::tuple run(const nb::tuple& arrays, nb::handle /*handle*/) const {
    const CallMemory memory = wiring.gather(arrays);
    const VariantPack pack = wiring.pack(memory.tensors);
    if (detail::logging()) detail::log_listing("running host arrays on the CPU reference:\n", to_string(*graph));
    interruptibly([&] { reference::execute(*graph, pack, sizes); });
    return memory.outputs;
  }
};

}  // namespace

Wiring::Wiring(const Graph& graph, const std::vector<int>& ids, std::vector<nb::object> allocators, nb::object view_of)
    : allocators_(std::move(allocators)), view_of_(std::move(view_of)) {
  for (const int id : ids) keys_.push_back(tensor_at(graph, id));
}

CallMemory Wiring::gather(const nb::tuple& arrays) const {
  if (arrays.size() + allocators_.size() != keys_.size()) throw nb::type_error("the route is for other arrays");
  nb::list outputs;
  for (const nb::object& allocate : allocators_) outputs.append(allocate());
  CallMemory memory{{}, nb::tuple(outputs), {}};
  memory.tensors.reserve(keys_.size());
  for (const nb::handle array : arrays) memory.tensors.push_back(must_borrow(array));
  for (const nb::handle output : memory.outputs) memory.tensors.push_back(borrow_new(output, memory));
  return memory;
}

Borrowed Wiring::borrow_new(nb::handle array, CallMemory& memory) const {
  const std::optional<Borrowed> borrowed = borrow(array);
  return {(borrowed ? *borrowed : must_borrow(memory.views.emplace_back(view_of_(array)))).tensor};
}

VariantPack Wiring::pack(const std::vector<Borrowed>& tensors) const {
  VariantPack pack;
  for (std::size_t index = 0; index < keys_.size(); ++index) pack.set(keys_[index], data_of(tensors[index]));
  return pack;
}

void bind_routes(nb::module_& module) {
  nb::class_<Wiring>(module, "Wiring")
      .def(nb::init<const Graph&, const std::vector<int>&, std::vector<nb::object>, nb::object>());
  nb::class_<ReferenceRoute>(module, "ReferenceRoute")
      .def(nb::init<std::shared_ptr<const Graph>, Wiring, Sizes>())
      .def("run", &ReferenceRoute::run, nb::arg(), nb::arg().none());
}

}  // namespace weft::python
