// Asks cuDNN which of its engines can run an operation graph.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/cudnn/descriptor.hpp"

namespace weft::detail::cudnn {

/// One of cuDNN's engines, with its knobs set.
class Config {
 public:
  explicit Config(const Descriptor& config) : config_(config) {
    const Descriptor engine =
        config.get_descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    engine_ = engine.get<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    numerical_ =
        engine.get_list<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    behavior_ =
        engine.get_list<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  }

  const Descriptor& descriptor() const { return config_; }
  std::int64_t engine() const { return engine_; }

  bool has(cudnnBackendNumericalNote_t note) const {
    return std::count(numerical_.begin(), numerical_.end(), note) > 0;
  }
  bool has(cudnnBackendBehaviorNote_t note) const { return std::count(behavior_.begin(), behavior_.end(), note) > 0; }

  /// As in "engine 41 k2=1 k26=3": the engine's index, and each knob's type and value.
  std::string name() const {
    std::vector<std::string> parts;
    for (const Descriptor& knob : config_.get_descriptors(
             CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
      const int type = knob.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE);
      parts.push_back(text(" k", type, '=', knob.get<std::int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)));
    }
    sort_rising(parts);
    return text("engine ", engine_, joined(parts, ""));
  }

 private:
  Descriptor config_;
  std::int64_t engine_ = 0;
  std::vector<cudnnBackendNumericalNote_t> numerical_;
  std::vector<cudnnBackendBehaviorNote_t> behavior_;
};

class Heuristics {
 public:
  explicit Heuristics(cudnnHandle_t handle) : handle_(handle) {}

  /// For a GPU that need not be present, from the JSON form of its DEVICEPROP descriptor.
  explicit Heuristics(const std::string& device_json)
      : device_(Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                    .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, device_json + '\0')
                    .finalize("read the description of a device")) {}

  /// Null for a GPU that is only described.
  cudnnHandle_t handle() const { return handle_; }

  Descriptor graph(const std::vector<Descriptor>& operations) const {
    Descriptor result(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    if (!device_) result.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle_);
    return result.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations).finalize("accept the graph");
  }

  /// An execution plan from its JSON form, not yet finalized. It does without the handle, so threads may do this at
  /// once.
  Descriptor plan(const std::string& json) const {
    return Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        .set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, device_ ? *device_ : current_device())
        .set(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, json + '\0');
  }

  /// Engine configs, best first. Only building one shows for certain that it is supported.
  std::vector<Descriptor> configs(const Descriptor& graph, cudnnBackendHeurMode_t mode) const {
    static std::mutex mutex;  // mode B is not known to be thread-safe
    const std::scoped_lock lock(mutex);
    Descriptor query(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    if (device_) query.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *device_);
    query.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
        .finalize("find an engine");
    const std::size_t count = query.count(CUDNN_ATTR_ENGINEHEUR_RESULTS);
    if (count == 0) return {};
    return query.get_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count);
  }

 private:
  const Descriptor& current_device() const {
    const std::scoped_lock lock(current_mutex_);
    if (current_) return *current_;
    std::int32_t ordinal = 0;
    detail::check(cudaGetDevice(&ordinal), "find the current GPU");
    Descriptor device(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    return current_.emplace(device.set(CUDNN_ATTR_DEVICEPROP_DEVICE_ID, ordinal).finalize("describe the GPU"));
  }

  cudnnHandle_t handle_ = nullptr;
  std::optional<Descriptor> device_;
  mutable std::mutex current_mutex_;
  mutable std::optional<Descriptor> current_;  // made for the first plan
};

}  // namespace weft::detail::cudnn
