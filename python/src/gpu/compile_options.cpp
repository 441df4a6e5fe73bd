#include "compile_options.hpp"

#include <nanobind/stl/function.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "../arguments.hpp"
#include "../route.hpp"
#include "held_weights.hpp"

namespace weft {

// Beside the enum, where `Arguments` looks for it.
static std::vector<std::string> names_of(Effort) { return {"quick", "tuned"}; }

namespace python {
namespace {

template <class Enum>
std::vector<Enum> read_cudnn_list(Arguments& arguments, const char* key,
                                  const std::vector<std::pair<std::string, Enum>>& table) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& row : table) names.push_back(row.first);
  std::vector<std::string> given;
  arguments.read(key, given);
  std::vector<Enum> chosen;
  chosen.reserve(given.size());
  for (const std::string& name : given) chosen.push_back(table[arguments.choose(nb::cast(name), names)].second);
  return chosen;
}

CudnnOptions read_cudnn_options(Arguments& arguments) {
  const std::vector<std::pair<std::string, cudnnBackendHeurMode_t>> modes = {
      {"a", CUDNN_HEUR_MODE_A}, {"b", CUDNN_HEUR_MODE_B}, {"fallback", CUDNN_HEUR_MODE_FALLBACK}};
  const std::vector<std::pair<std::string, cudnnBackendNumericalNote_t>> notes = {
      {"tensor_core", CUDNN_NUMERICAL_NOTE_TENSOR_CORE},
      {"down_convert_inputs", CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS},
      {"reduced_precision_reduction", CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION},
      {"fft", CUDNN_NUMERICAL_NOTE_FFT},
      {"nondeterministic", CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC},
      {"winograd", CUDNN_NUMERICAL_NOTE_WINOGRAD},
      {"winograd_tile_4x4", CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4},
      {"winograd_tile_6x6", CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6},
      {"winograd_tile_13x13", CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13},
      {"strict_nan_prop", CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP}};
  CudnnOptions options{.heuristic_modes = read_cudnn_list(arguments, "cudnn.heuristic_modes", modes),
                       .allowed_notes = read_cudnn_list(arguments, "cudnn.allowed_notes", notes),
                       .excluded_notes = read_cudnn_list(arguments, "cudnn.excluded_notes", notes)};
  arguments.read("cudnn.excluded_engines", options.excluded_engines);
  return options;
}

/// nanobind's wrappers take the GIL to call, copy and free a Python function, so any thread may have them.
void read_callbacks(const nb::dict& values, CompileOptions& options) {
  if (values.contains("progress")) {
    options.progress = [report = nb::cast<std::function<void(std::size_t, std::size_t)>>(values["progress"])](
                           const Progress& progress) { report(progress.done, progress.total); };
  }
  if (!values.contains("allocator")) return;
  const nb::object allocator = values["allocator"];
  options.allocator.allocate = [allocate = nb::cast<std::function<std::uintptr_t(std::size_t)>>(allocator[0])](
                                   std::size_t bytes) { return reinterpret_cast<void*>(allocate(bytes)); };
  options.allocator.deallocate = [deallocate = nb::cast<std::function<void(std::uintptr_t, std::size_t)>>(
                                      allocator[1])](void* address, std::size_t bytes) {
    try {
      deallocate(reinterpret_cast<std::uintptr_t>(address), bytes);
    } catch (nb::python_error& error) {  // destructors call this
      const nb::gil_scoped_acquire acquired;
      error.discard_as_unraisable("the allocator's deallocate");
    }
  };
}

}  // namespace

CompileOptions read_compile_options(Graph& graph, const nb::dict& values, const ConstantViews& constants) {
  CompileOptions options;
  Arguments arguments(graph, values, "compile", ErrorCode::invalid_argument);
  arguments.read("effort", options.effort);
  double seconds = options.time_budget.count();
  arguments.read("time_budget", seconds);
  options.time_budget = std::chrono::duration<double>(seconds);
  arguments.read("deterministic", options.deterministic);
  arguments.read("workspace_limit", options.workspace_limit);
  arguments.read("allowed_engines", options.allowed_engines);
  arguments.read("excluded_engines", options.excluded_engines);
  arguments.read("specialization_limit", options.specialization_limit);
  options.cudnn = read_cudnn_options(arguments);

  std::vector<std::vector<std::string>> forced;  // each a step, an engine and a variant
  arguments.read("forced", forced);
  for (const auto& candidate : forced) options.forced.push_back({candidate.at(0), candidate.at(1), candidate.at(2)});

  if (values.contains("cache")) options.cache = nb::cast<const Cache&>(values["cache"]);
  read_callbacks(values, options);
  if (values.contains("weights") && !values["weights"].is_none()) {
    options.constants = nb::cast<const HeldWeights&>(values["weights"]).weights();
  }
  for (const auto& [id, view] : constants) options.constants.set(tensor_at(graph, id), data_of(view->borrowed()));
  return options;
}

}  // namespace python
}  // namespace weft
