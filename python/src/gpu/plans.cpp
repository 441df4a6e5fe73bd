// Compiling, saving and restoring plans, and what they report.
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "../interruptible.hpp"
#include "compile_options.hpp"
#include "handles.hpp"
#include "held_plan.hpp"
#include "weft/core/file.hpp"
#include "weft/core/limits.hpp"
#include "weft/saved_plan.hpp"

namespace weft::python {
namespace {

/// Does slow work for `device` without the GIL, on a handle that is set to the default stream.
template <class Work>
auto with_handle(int device, const Work& work) {
  return interruptibly([&] {
    const OnDevice scope(device);
    const BesideCapture guard;
    HeldPlan::release_uncaptured();
    const HandlePool::Lease handle(HandlePool::shared(), device, nullptr);
    return work(handle.get());
  });
}

std::shared_ptr<HeldPlan> compile_on(Graph& graph, int device, const nb::dict& values, const ConstantViews& constants) {
  const CompileOptions options = read_compile_options(graph, values, constants);
  return with_handle(device, [&](cudnnHandle_t handle) {
    return std::make_shared<HeldPlan>(compile(graph, handle, options), device);
  });
}

/// `graph` is the saved plan's own.
std::shared_ptr<HeldPlan> restore_on(const SavedPlan& saved, Graph& graph, int device, const nb::dict& values,
                                     const ConstantViews& constants) {
  const CompileOptions options = read_compile_options(graph, values, constants);
  return with_handle(
      device, [&](cudnnHandle_t handle) { return std::make_shared<HeldPlan>(saved.restore(handle, options), device); });
}

/// `Fix` is `Plan::specialize`, or `Plan::at`, which compiles too if the graph has no general plan.
template <auto Fix>
std::shared_ptr<HeldPlan> with_sizes(const HeldPlan& family, const Sizes& sizes) {
  return with_handle(family.device(), [&](cudnnHandle_t /*handle*/) {
    return std::make_shared<HeldPlan>((family.plan().*Fix)(sizes), family);
  });
}

nb::tuple ask_support(Graph& graph, int device, const std::string& op, const nb::dict& values,
                      const ConstantViews& constants) {
  const CompileOptions options = read_compile_options(graph, values, constants);
  const auto [is_fused, engine, reason] =
      with_handle(device, [&](cudnnHandle_t handle) { return query_support(graph, handle, op, options); });
  return nb::make_tuple(is_fused, engine, reason);
}

/// A saved plan cannot be written again, so Python keeps the text to pickle it.
std::pair<SavedPlan, std::string> load_with_text(const std::string& path, const std::vector<CustomOp>& ops) {
  return {load_plan(path, ops), detail::read_file(path, max_file_bytes)};
}

/// Each is a tuple of the fields in their order, as in python/weft/_report.py.
nb::list list_plan_steps(const HeldPlan& held) {
  nb::list steps;
  for (const StepInfo& step : held.plan().steps()) {
    nb::list candidates;
    for (const CandidateInfo& each : step.candidates) {
      candidates.append(nb::make_tuple(each.step, each.engine, each.variant, each.microseconds, each.failure));
    }
    steps.append(nb::make_tuple(step.ops, step.summary, step.engine, step.variant, step.cut, step.wave, step.flops,
                                step.bytes, step.microseconds, candidates, step.is_last_resort));
  }
  return steps;
}

/// False for a capturing stream, whose work has not begun.
bool wait_for_stream(int device, std::uintptr_t number) {
  const nb::gil_scoped_release released;
  const OnDevice scope(device);
  const BesideCapture guard;
  cudaStream_t stream = stream_numbered(number);
  if (detail::is_capturing(stream)) return false;
  detail::check(cudaStreamSynchronize(stream), "wait for a stream");
  return true;
}

}  // namespace

void bind_plans(nb::module_& module) {
  nb::class_<HandlePool>(module, "HandlePool").def(nb::init<>());

  nb::class_<HeldPlan>(module, "Plan")
      .def_static("compile", compile_on)
      .def("specialize", with_sizes<&Plan::specialize>)
      .def("at", with_sizes<&Plan::at>)
      .def("steps", list_plan_steps)
      .def("memory",
           [](const HeldPlan& held) {
             const MemoryInfo memory = held.plan().memory();
             return nb::make_tuple(memory.workspace, memory.intermediates, memory.peak_live, memory.constants);
           })
      .def("describe", [](const HeldPlan& held) { return to_string(held.plan()); })
      .def("to_dot", [](const HeldPlan& held) { return held.plan().to_dot(); })
      .def("to_json", [](const HeldPlan& held) { return to_json(held.plan()); })
      .def("save", [](const HeldPlan& held, const std::string& path) { save_plan(held.plan(), path); });

  nb::class_<SavedPlan>(module, "SavedPlan")
      .def_static("from_json",
                  [](const std::string& json, const std::vector<CustomOp>& ops) { return plan_from_json(json, ops); })
      .def_static("load", load_with_text)
      .def("graph", &SavedPlan::graph)
      .def("constants", &SavedPlan::constants)
      .def("differences",
           [](const SavedPlan& saved, int device) {
             const OnDevice scope(device);
             return saved.differences();
           })
      .def("describe", [](const SavedPlan& saved) { return to_string(saved); })
      .def("restore", restore_on);

  module.def("check_options", [](Graph& graph, const nb::dict& values) { read_compile_options(graph, values, {}); });
  module.def("current_device", detail::current_device);
  module.def("query_support", ask_support);
  module.def("wait_for_stream", wait_for_stream);
}

}  // namespace weft::python
