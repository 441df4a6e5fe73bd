// From the frontend's heuristic modes, notes and limits to Weft's compile options.
#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>
#include <vector>

#include "weft/frontend/description.hpp"
#include "weft/runtime/device.hpp"
#include "weft/runtime/options.hpp"

namespace weft::frontend {

using fe::detail::Requirements;

/// The frontend's engines, in its list of plans.
inline constexpr std::pair<std::string_view, Effort> efforts[] = {{"quick", Effort::quick}, {"tuned", Effort::tuned}};

template <class Item>
bool has(const std::vector<Item>& items, const Item& item) {
  return std::ranges::find(items, item) != items.end();
}

inline bool allows_tensor_cores(const Requirements& required) {
  return !has(required.without_numerics, fe::NumericalNote_t::TENSOR_CORE);
}

/// Mode A and then the fallback list are Weft's default. The open-source engines are its own kernels.
inline void add_modes(CompileOptions& options, const std::vector<fe::HeurMode_t>& modes) {
  using enum fe::HeurMode_t;
  if (modes == std::vector{OPENSOURCE}) options.allowed_engines = {"generated"};
  if (has(modes, A) && !has(modes, B)) return;
  for (const fe::HeurMode_t mode : modes) {
    if (mode == OPENSOURCE) continue;
    options.cudnn.heuristic_modes.push_back(mode == A   ? CUDNN_HEUR_MODE_A
                                            : mode == B ? CUDNN_HEUR_MODE_B
                                                        : CUDNN_HEUR_MODE_FALLBACK);
  }
}

inline void add_notes(CompileOptions& options, const Requirements& required) {
  using Numerical = fe::NumericalNote_t;
  using Behavior = fe::BehaviorNote_t;
  for (const Numerical note : required.with_numerics) {
    require_support(note == Numerical::TENSOR_CORE && allows_tensor_cores(required),
                    "of the numerical notes, only TENSOR_CORE can be selected, and not while it is deselected");
  }
  // Unless they are allowed, Weft takes no kernel with most of the other notes. Its own kernels have none of them.
  for (const Numerical note : required.without_numerics) {
    require_support(note != Numerical::STRICT_NAN_PROP, "STRICT_NAN_PROP cannot be deselected: every plan keeps NaN");
    if (note == Numerical::NONDETERMINISTIC) options.deterministic = true;
    if (note == Numerical::TENSOR_CORE) options.cudnn.excluded_notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    if (note == Numerical::REDUCED_PRECISION_REDUCTION)
      options.cudnn.excluded_notes.push_back(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
  }
  const auto is_of_every_plan = [](Behavior note) {
    return note == Behavior::RUNTIME_COMPILATION || note == Behavior::SUPPORTS_CUDA_GRAPH_NATIVE_API;
  };
  require_support(
      std::ranges::all_of(required.with_behaviors, is_of_every_plan) &&
          std::ranges::none_of(required.without_behaviors, is_of_every_plan),
      "a plan has the behavior notes RUNTIME_COMPILATION and SUPPORTS_CUDA_GRAPH_NATIVE_API, and can promise no other");
  if (has(required.without_behaviors, Behavior::CUBLASLT_DEPENDENCY)) options.excluded_engines.emplace_back("cublaslt");
}

/// `engine` is a position in `efforts`.
inline bool is_deselected(const Requirements& required, std::int64_t engine) {
  const std::string_view plan = efforts[engine].first;
  return std::ranges::any_of(required.without_engines, [&](const auto& name) { return plan.find(name) != plan.npos; });
}

/// The position of the first of the `plans` that is not deselected. If all are, building the first says so.
std::int64_t first_selected(const auto& plans, const Requirements& required) {
  const auto found =
      std::ranges::find_if(plans, [&](const auto& plan) { return !is_deselected(required, plan.engine); });
  return found != plans.end() ? found - plans.begin() : 0;
}

/// A name is one of Weft's engines, or a part of a plan's name. Those of cuDNN's plans start as in "eng41_".
inline void exclude_engine(CompileOptions& options, std::string_view name, std::string_view plan) {
  require_support(plan.find(name) == plan.npos, "the plan \"", plan, "\" is deselected");
  if (name == "cudnn" || name == "cublaslt" || name == "generated") {
    options.excluded_engines.emplace_back(name);
    return;
  }
  if (std::ranges::any_of(efforts, [&](const auto& effort) { return effort.first.find(name) != name.npos; })) return;
  std::uint16_t index = 0;
  const char* const end = name.data() + name.size();
  const auto [rest, error] = std::from_chars(name.starts_with("eng") ? name.data() + 3 : end, end, index);
  require_support(error == std::errc(), "no engine is named \"", name, '"');
  options.cudnn.excluded_engines.push_back(index);
  if (rest != end || index == 0) return;  // else the name is also the start of ten more
  for (int digit = 0; digit < 10; ++digit) options.cudnn.excluded_engines.push_back(10 * index + digit);
}

inline void require_gpu(const Requirements& required) {
  const detail::Gpu gpu = detail::current_gpu();
  const std::int64_t multiprocessors = required.multiprocessors.value_or(0);
  const std::int64_t architecture = required.architecture.value_or(0);
  require_support(required.gpu_name.empty() || required.gpu_name == gpu.name, "plans are built for the current GPU, ",
                  gpu.name, ", not for ", required.gpu_name);
  require_support(architecture <= 0 || architecture == gpu.architecture, "plans are built for the current GPU, sm_",
                  gpu.architecture, ", not for sm_", architecture);
  require_support(multiprocessors <= 0 || multiprocessors >= gpu.multiprocessors, "a plan may use all ",
                  gpu.multiprocessors, " multiprocessors, and cannot be kept to ", multiprocessors);
  require_support(!required.shared_memory_limit ||
                      std::cmp_greater_equal(*required.shared_memory_limit, gpu.shared_memory_per_block),
                  "a kernel may use ", gpu.shared_memory_per_block,
                  " bytes of shared memory, and cannot be kept to fewer");
}

/// `engine` is a position in `efforts`.
inline CompileOptions compile_options(const Requirements& required, std::int64_t engine) {
  CompileOptions options = {.effort = efforts[engine].second};
  if (required.builds_often && options.effort == Effort::quick) options.time_budget = {};
  add_modes(options, required.modes);
  add_notes(options, required);
  for (const std::string& name : required.without_engines) exclude_engine(options, name, efforts[engine].first);
  if (required.workspace_limit) options.workspace_limit = std::max<std::int64_t>(*required.workspace_limit, 0);
  return options;
}

}  // namespace weft::frontend
