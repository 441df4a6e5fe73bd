// Constants that plans share.
#include <nanobind/stl/function.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "../arguments.hpp"
#include "../interruptible.hpp"
#include "../route.hpp"
#include "compile_options.hpp"
#include "held_weights.hpp"
#include "weft/safetensors.hpp"

namespace weft::python {
namespace {

/// Without the GIL, since a thread that holds the weights' lock may need that for an allocator.
template <class Work>
auto on_weights(const HeldWeights& held, const Work& work) {
  return interruptibly([&] {
    const OnDevice scope(held.device());
    const BesideCapture guard;
    return work(held.weights());
  });
}

/// `values` are compile options, of which it takes the allocator and the cache.
std::shared_ptr<HeldWeights> new_weights(int device, bool is_frozen, const nb::dict& values) {
  Graph blank;
  const CompileOptions options = read_compile_options(blank, values, {});
  const OnDevice scope(device);
  const BesideCapture guard;
  const Weights weights({.frozen = is_frozen, .allocator = options.allocator, .cache = options.cache});
  return std::make_shared<HeldWeights>(weights, device);
}

void set_weight(const HeldWeights& held, const std::string& name, const View& view, std::uintptr_t stream) {
  on_weights(held, [&](Weights weights) { weights.set(name, data_of(view.borrowed()), stream_numbered(stream)); });
}

void borrow_weight(const HeldWeights& held, const std::string& name, const View& view) {
  on_weights(held, [&](Weights weights) { weights.borrow(name, data_of(view.borrowed())); });
}

void update_weight(const HeldWeights& held, const std::string& name, const View& view, std::uintptr_t stream) {
  on_weights(held, [&](Weights weights) { weights.update(name, data_of(view.borrowed()), stream_numbered(stream)); });
}

/// `values` may have a "data_type".
void load_weights(const HeldWeights& held, const std::string& path, const nb::dict& values,
                  std::function<std::string(const std::string&)> rename) {
  Graph blank;
  LoadOptions options{.rename = std::move(rename)};
  Arguments(blank, values, "load", ErrorCode::invalid_argument).read("data_type", options.data_type);
  on_weights(held, [&](Weights weights) { weights.load(Safetensors(path), options); });
}

}  // namespace

void bind_weights(nb::module_& module) {
  nb::class_<HeldWeights>(module, "Weights")
      .def_static("create", new_weights)
      .def("set", set_weight)
      .def("borrow", borrow_weight)
      .def("update", update_weight)
      .def("load", load_weights)
      .def("names",
           [](const HeldWeights& held) { return on_weights(held, [](const Weights& all) { return all.names(); }); })
      .def("size_in_bytes", [](const HeldWeights& held) { return held.weights().size_in_bytes(); });
}

}  // namespace weft::python
