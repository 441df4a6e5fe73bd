// Building and running a graph.
#pragma once

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <ostream>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cudnn_frontend/device.h"
#include "cudnn_frontend/recorder.h"

namespace weft {
class Graph;
namespace frontend {
struct Description;
class Program;
}  // namespace frontend
}  // namespace weft

namespace cudnn_frontend {

namespace detail {

/// Either kind of variant pack. It refers to the caller's map.
struct Pack {
  using ByUid = std::unordered_map<std::int64_t, void*>;
  using ByTensor = std::unordered_map<Tensor, void*>;

  Pack(const ByUid& pointers) : by_uid(&pointers) {}
  Pack(const ByTensor& pointers) : by_tensor(&pointers) {}

  const ByUid* by_uid = nullptr;
  const ByTensor* by_tensor = nullptr;

  /// The uids of `BOOLEAN` tensors whose memory is `BYTE_BOOLEAN`, and the reverse. Only Python's arrays tell.
  Integers other_booleans = {};
};

}  // namespace detail

namespace graph {

/// Its list of plans has Weft's two efforts: the plan "quick", and then "tuned".
class Graph : public detail::Recorder {
  using Modes = std::vector<HeurMode_t>;
  using Policy = BuildPlanPolicy_t;
  using Index = std::int64_t;
  using Shapes = std::vector<detail::Integers>;

 public:
  using uid_t = Tensor_attributes::uid_t;

  Graph() = default;
  Graph(const Graph&) = default;
  Graph(Graph&&) = default;
  Graph& operator=(const Graph&) = default;
  Graph& operator=(Graph&&) = default;
  virtual ~Graph() = default;

  Graph& set_name(std::string name) { return name_ = std::move(name), *this; }
  Graph& set_io_data_type(DataType_t type) { return recording_.io_type = type, *this; }
  Graph& set_intermediate_data_type(DataType_t type) { return recording_.intermediate_type = type, *this; }
  Graph& set_compute_data_type(DataType_t type) { return recording_.compute_type = type, *this; }

  /// A program that builds a graph for each new shape gets a quick plan that times nothing.
  Graph& set_dynamic_shape_enabled(bool is_set) { return required().builds_often = is_set, *this; }

  /// What these two ask for holds for every graph.
  Graph& set_kernel_cache(const std::shared_ptr<KernelCache>& /*cache*/) { return *this; }
  Graph& set_override_shape_enabled(bool /*takes_overrides*/) { return *this; }

  Graph& set_sm_count(std::int32_t count) { return required().multiprocessors = count, *this; }
  Graph& set_sm_version(std::int32_t version) { return required().architecture = version, *this; }
  Graph& set_device_properties(const std::shared_ptr<const DeviceProperties>& device) {
    return required().gpu_name = device ? device->gpu_name() : "", *this;
  }

  Graph& select_numeric_notes(const std::vector<NumericalNote_t>& notes) {
    return extend(required().with_numerics, notes);
  }
  Graph& deselect_numeric_notes(const std::vector<NumericalNote_t>& notes) {
    return extend(required().without_numerics, notes);
  }
  Graph& select_behavior_notes(const std::vector<BehaviorNote_t>& notes) {
    return extend(required().with_behaviors, notes);
  }
  Graph& deselect_behavior_notes(const std::vector<BehaviorNote_t>& notes) {
    return extend(required().without_behaviors, notes);
  }
  Graph& deselect_engines(const std::vector<std::string>& names) { return extend(required().without_engines, names); }
  Graph& deselect_workspace_greater_than(std::int64_t bytes) { return required().workspace_limit = bytes, *this; }
  Graph& deselect_shared_mem_greater_than(std::int64_t bytes) { return required().shared_memory_limit = bytes, *this; }

  /// Gives each tensor its uid, dims, strides and type. It needs no GPU.
  WEFT_ENTRY error_t validate();
  WEFT_ENTRY error_t build_operation_graph(cudnnHandle_t handle = nullptr);
  WEFT_ENTRY error_t create_execution_plans(const Modes& modes);
  WEFT_ENTRY error_t create_execution_plan(Index engine, const std::unordered_map<KnobType_t, std::int64_t>& knobs);

  /// Refuses a graph that would be far slower than a fused kernel. `build_plans` builds even that.
  WEFT_ENTRY error_t check_support(cudnnHandle_t handle = nullptr);
  WEFT_ENTRY error_t build_plans(Policy policy = Policy::HEURISTICS_CHOICE, bool in_parallel = false);
  WEFT_ENTRY error_t build_plan_at_index(Index index);
  WEFT_ENTRY error_t build(const Modes& modes, Policy policy = Policy::HEURISTICS_CHOICE, bool in_parallel = false);

  // Plans are built on handles of Weft's own, so that the caller's stream may be capturing.
  error_t build_plans(cudnnHandle_t, Policy policy = Policy::HEURISTICS_CHOICE, bool = false) {
    return build_plans(policy);
  }
  error_t build_plan_at_index(cudnnHandle_t, Index index) { return build_plan_at_index(index); }
  error_t build(cudnnHandle_t, const Modes& modes, Policy policy = Policy::HEURISTICS_CHOICE, bool = false) {
    return build(modes, policy);
  }

  Index get_execution_plan_count() const { return static_cast<Index>(plans_.size()); }
  WEFT_ENTRY error_t get_engine_count(Index& count) const;
  WEFT_ENTRY error_t get_knobs_for_engine(Index engine, std::vector<Knob>& knobs) const;
  WEFT_ENTRY error_t get_plan_name_at_index(Index index, std::string& name) const;
  WEFT_ENTRY error_t get_behavior_notes_for_plan_at_index(Index index, std::vector<BehaviorNote_t>& notes) const;
  WEFT_ENTRY error_t get_workspace_size_plan_at_index(Index index, std::int64_t& bytes) const;
  WEFT_ENTRY std::int64_t get_autotune_workspace_size() const;

  error_t get_plan_name(std::string& name) const { return get_plan_name_at_index(chosen_, name); }
  error_t get_behavior_notes(std::vector<BehaviorNote_t>& notes) const {
    return get_behavior_notes_for_plan_at_index(chosen_, notes);
  }
  error_t get_workspace_size(std::int64_t& bytes) const { return get_workspace_size_plan_at_index(chosen_, bytes); }
  std::int64_t get_workspace_size() const { return get_workspace_size_plan_at_index(chosen_); }

  /// 0 for a plan that is not built.
  std::int64_t get_workspace_size_plan_at_index(Index index) const {
    std::int64_t bytes = 0;
    return get_workspace_size_plan_at_index(index, bytes).is_good() ? bytes : 0;
  }

  WEFT_ENTRY error_t execute_plan_at_index(cudnnHandle_t handle, detail::Pack pack, void* workspace, Index index,
                                           const detail::Integers& uids = {}, const Shapes& dims = {},
                                           const Shapes& strides = {}) const;

  error_t execute(cudnnHandle_t handle, detail::Pack pack, void* workspace, const detail::Integers& uids = {},
                  const Shapes& dims = {}, const Shapes& strides = {}) const {
    return execute_plan_at_index(handle, pack, workspace, chosen_, uids, dims, strides);
  }

  /// `pointers` are in the order of `get_variant_pack_uids_sorted`.
  WEFT_ENTRY error_t execute_plan_at_index(cudnnHandle_t handle, void** pointers, int count, void* workspace,
                                           Index index, const detail::Integers& uids = {}, const Shapes& dims = {},
                                           const Shapes& strides = {}) const;

  error_t execute(cudnnHandle_t handle, void** pointers, int count, void* workspace) const {
    return execute_plan_at_index(handle, pointers, count, workspace, chosen_);
  }

  WEFT_ENTRY detail::Integers get_variant_pack_uids_sorted() const;

  WEFT_ENTRY error_t populate_cuda_graph(cudnnHandle_t handle, detail::Pack pack, void* workspace,
                                         cudaGraph_t graph) const;
  WEFT_ENTRY error_t update_cuda_graph(cudnnHandle_t handle, detail::Pack pack, void* workspace,
                                       cudaGraph_t graph) const;

  /// Chooses the tuned plan if it is built: its kernels were timed against the quick plan's.
  WEFT_ENTRY error_t autotune(cudnnHandle_t handle, detail::Pack pack, void* workspace, void* user = nullptr);

  /// Building has already loaded every kernel, so this only says whether a plan is ready.
  error_t warmup(cudnnHandle_t) const {
    std::int64_t bytes = 0;
    return get_workspace_size(bytes);
  }

  /// The bytes hold machine code, so read only those that you trust.
  WEFT_ENTRY error_t serialize(std::vector<std::uint8_t>& bytes) const;
  WEFT_ENTRY error_t deserialize(cudnnHandle_t handle, const std::vector<std::uint8_t>& bytes);
  WEFT_ENTRY error_t query_tensor_attributes_of_uid(uid_t uid, Tensor_attributes& tensor) const;

  /// With dynamic shapes enabled, dims and strides do not count.
  WEFT_ENTRY std::size_t key() const;

  /// The Weft graph, and the chosen plan if there is one.
  WEFT_ENTRY std::string print() const;
  friend std::ostream& operator<<(std::ostream& stream, const Graph& graph) { return stream << graph.print(); }

  /// The same computation as a Weft graph, which needs <weft/graph.hpp>. It validates, and throws `weft::Error`.
  WEFT_ENTRY weft::Graph to_weft();

  /// The name in that graph of the tensor with this uid: its own, unless that is empty, shared or not allowed.
  WEFT_ENTRY std::string weft_name(uid_t uid) const;

 private:
  struct Candidate {
    Index engine = 0;
    std::shared_ptr<const weft::frontend::Program> program = {};
  };

  detail::Requirements& required() { return checked_.reset(), requirements_; }

  template <class Item>
  Graph& extend(std::vector<Item>& items, const std::vector<Item>& more) {
    return items.insert(items.end(), more.begin(), more.end()), *this;
  }

  WEFT_ENTRY const weft::frontend::Description& description() const;
  WEFT_ENTRY const Candidate& candidate(Index index) const;
  WEFT_ENTRY const weft::frontend::Program& program(Index index) const;

  std::string name_;
  detail::Requirements requirements_;
  std::shared_ptr<const weft::frontend::Description> description_;  // as of the last `validate`
  std::shared_ptr<const weft::frontend::Program> checked_;          // the first plan, from `check_support`
  std::vector<Candidate> plans_;
  Index chosen_ = -1;
};

}  // namespace graph

inline std::shared_ptr<graph::Graph> detail::Recorder::borrowed() {
  return {std::shared_ptr<void>(), static_cast<graph::Graph*>(this)};
}

}  // namespace cudnn_frontend
