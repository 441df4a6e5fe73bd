// The definitions of what cudnn_frontend/graph.h and cudnn_frontend/device.h declare.
#pragma once

#include <mutex>
#include <unordered_map>
#include <variant>

#include "cudnn_frontend/graph.h"
#include "cudnn_frontend_utils.h"
#include "weft/core/archive.hpp"
#include "weft/core/digest.hpp"
#include "weft/core/element.hpp"
#include "weft/frontend/failure.hpp"
#include "weft/frontend/handles.hpp"
#include "weft/runtime/capture.hpp"
#include "weft/runtime/known_addresses.hpp"
#include "weft/saved_plan.hpp"

WEFT_BEGIN_COLD
#include "weft/frontend/serialized.hpp"
#include "weft/frontend/variant.hpp"
WEFT_END_COLD

#include "weft/frontend/cuda_graph.hpp"

// NOLINTBEGIN(misc-definitions-in-headers): they are inline unless a single source file includes this header.
namespace cudnn_frontend {

WEFT_ENTRY error_t DeviceProperties::build() {
  return weft::frontend::status_of(error_code_t::INVALID_CUDA_DEVICE, [&] {
    const weft::detail::DeviceScope scope(ordinal_);
    name_ = weft::detail::current_gpu().name;
  });
}

namespace graph {

namespace impl = weft::frontend;

WEFT_ENTRY const impl::Description& Graph::description() const {
  impl::require(description_ != nullptr, error_code_t::ATTRIBUTE_NOT_SET, "the graph is not validated");
  return *description_;
}

WEFT_ENTRY const Graph::Candidate& Graph::candidate(Index index) const {
  impl::require(index >= 0 && index < get_execution_plan_count(), error_code_t::GRAPH_EXECUTION_FAILED,
                index == -1 ? "no plan is built" : "there is no such plan: call create_execution_plans");
  return plans_[index];
}

WEFT_ENTRY const impl::Program& Graph::program(Index index) const {
  impl::require(candidate(index).program != nullptr, error_code_t::GRAPH_EXECUTION_FAILED, "plan ", index,
                " is not built");
  return *plans_[index].program;
}

WEFT_ENTRY error_t Graph::validate() {
  return impl::status_of(error_code_t::INVALID_VALUE, [&] {
    impl::Snapshot snapshot(recording_);
    snapshot.description.assign_uids();
    snapshot.description =
        impl::lower(snapshot.description, impl::Assumptions::own_to(snapshot.description)).description;
    snapshot.write_back();
    description_ = std::make_shared<impl::Description>(std::move(snapshot.description));
    checked_.reset();
  });
}

WEFT_ENTRY error_t Graph::build_operation_graph(cudnnHandle_t /*handle*/) {
  plans_.clear();
  chosen_ = -1;
  return validate();
}

WEFT_ENTRY error_t Graph::create_execution_plans(const Modes& modes) {
  return impl::status_of(error_code_t::HEURISTIC_QUERY_FAILED, [&] {
    description();
    impl::require(!modes.empty(), error_code_t::HEURISTIC_QUERY_FAILED, "there is no heuristic mode to ask");
    required().modes = modes;
    for (Index engine = 0; engine < std::ssize(impl::efforts); ++engine) plans_.push_back({engine});
  });
}

WEFT_ENTRY error_t Graph::get_engine_count(Index& count) const { return count = std::size(impl::efforts), error_t(); }

WEFT_ENTRY error_t Graph::get_knobs_for_engine(Index engine, std::vector<Knob>& knobs) const {
  knobs.clear();
  if (engine >= 0 && engine < std::ssize(impl::efforts)) return {};
  return {error_code_t::INVALID_VALUE, impl::text("there is no engine ", engine)};
}

WEFT_ENTRY error_t Graph::create_execution_plan(Index engine,
                                                const std::unordered_map<KnobType_t, std::int64_t>& knobs) {
  return impl::status_of(error_code_t::INVALID_VALUE, [&] {
    description();
    impl::require_support(engine >= 0 && engine < std::ssize(impl::efforts) && knobs.empty(),
                          "the engines are 0 and 1, and have no knobs");
    plans_.push_back({engine});
  });
}

WEFT_ENTRY error_t Graph::check_support(cudnnHandle_t /*handle*/) {
  return impl::status_of(error_code_t::GRAPH_NOT_SUPPORTED, [&] {
    const Index engine = candidate(impl::first_selected(plans_, requirements_)).engine;
    if (!checked_) checked_ = std::make_shared<impl::Program>(description_, requirements_, engine);
    const std::string& slowness = checked_->usual().slowness;
    impl::require_support(slowness.empty(), slowness, ", so it would be far slower than a fused kernel");
  });
}

WEFT_ENTRY error_t Graph::build_plan_at_index(Index index) {
  return impl::status_of(error_code_t::GRAPH_EXECUTION_PLAN_CREATION_FAILED, [&] {
    const Index engine = candidate(index).engine;
    std::shared_ptr<const impl::Program>& built = plans_[index].program;
    if (!built && index == impl::first_selected(plans_, requirements_)) built = checked_;
    if (!built) built = std::make_shared<impl::Program>(description_, requirements_, engine);
    static std::mutex choosing;  // threads may build a graph's plans side by side
    const std::lock_guard lock(choosing);
    chosen_ = index;
  });
}

WEFT_ENTRY error_t Graph::build_plans(Policy policy, bool /*in_parallel*/) {
  Index index = impl::first_selected(plans_, requirements_);
  error_t status = build_plan_at_index(index);
  const Index first = chosen_;
  while (policy == Policy::ALL && status.is_good() && ++index < get_execution_plan_count()) {
    if (!impl::is_deselected(requirements_, plans_[index].engine)) status = build_plan_at_index(index);
  }
  chosen_ = first;
  return status;
}

WEFT_ENTRY error_t Graph::build(const Modes& modes, Policy policy, bool in_parallel) {
  error_t status = build_operation_graph();
  if (status.is_good()) status = create_execution_plans(modes);
  if (status.is_good()) status = check_support();
  return status.is_good() ? build_plans(policy, in_parallel) : status;
}

WEFT_ENTRY error_t Graph::autotune(cudnnHandle_t handle, detail::Pack /*pack*/, void* /*workspace*/, void* /*user*/) {
  for (Index index = 0; index < get_execution_plan_count(); ++index) {
    if (plans_[index].program && impl::efforts[plans_[index].engine].second == weft::Effort::tuned) chosen_ = index;
  }
  return warmup(handle);
}

WEFT_ENTRY error_t Graph::get_plan_name_at_index(Index index, std::string& name) const {
  return impl::status_of(error_code_t::INVALID_VALUE, [&] { name = impl::efforts[candidate(index).engine].first; });
}

WEFT_ENTRY error_t Graph::get_behavior_notes_for_plan_at_index(Index index, std::vector<BehaviorNote_t>& notes) const {
  return impl::status_of(error_code_t::INVALID_VALUE, [&] {
    const auto& built = candidate(index).program;
    const detail::Requirements& required = built ? built->requirements() : requirements_;
    notes = {BehaviorNote_t::RUNTIME_COMPILATION, BehaviorNote_t::SUPPORTS_CUDA_GRAPH_NATIVE_API};
    if (!impl::has(required.without_behaviors, BehaviorNote_t::CUBLASLT_DEPENDENCY))
      notes.push_back(BehaviorNote_t::CUBLASLT_DEPENDENCY);
  });
}

WEFT_ENTRY error_t Graph::get_workspace_size_plan_at_index(Index index, std::int64_t& bytes) const {
  return impl::status_of(error_code_t::INVALID_VALUE,
                         [&] { bytes = static_cast<std::int64_t>(program(index).workspace_size()); });
}

WEFT_ENTRY std::int64_t Graph::get_autotune_workspace_size() const {
  std::int64_t most = 0;
  for (Index index = 0; index < get_execution_plan_count(); ++index)
    most = std::max(most, get_workspace_size_plan_at_index(index));
  return most;
}

WEFT_ENTRY error_t Graph::execute_plan_at_index(cudnnHandle_t handle, detail::Pack pack, void* workspace, Index index,
                                                const detail::Integers& uids, const Shapes& dims,
                                                const Shapes& strides) const {
  return impl::status_of(error_code_t::GRAPH_EXECUTION_FAILED, [&] {
    const impl::Program& built = program(index);
    const impl::Program::Addresses addresses = built.addresses_in(pack);
    built.execute(built.variant_for(addresses, {uids, dims, strides, pack.other_booleans}), handle, addresses,
                  workspace);
  });
}

WEFT_ENTRY detail::Integers Graph::get_variant_pack_uids_sorted() const {
  detail::Integers uids;
  for (impl::Id id = 0; description_ && id < description_->size(); ++id) {
    const impl::TensorRecord& tensor = description_->tensors[id];
    if (!tensor.is_virtual && !tensor.value) uids.push_back(tensor.uid.value_or(0));
  }
  std::sort(uids.begin(), uids.end());
  return uids;
}

WEFT_ENTRY error_t Graph::execute_plan_at_index(cudnnHandle_t handle, void** pointers, int count, void* workspace,
                                                Index index, const detail::Integers& uids, const Shapes& dims,
                                                const Shapes& strides) const {
  const detail::Integers keys = get_variant_pack_uids_sorted();
  if (count != std::ssize(keys))
    return {error_code_t::INVALID_VARIANT_PACK, impl::text("the graph needs ", keys.size(), " pointers, not ", count)};
  detail::Pack::ByUid pack;
  for (int at = 0; at < count; ++at) pack.emplace(keys[at], pointers[at]);
  return execute_plan_at_index(handle, pack, workspace, index, uids, dims, strides);
}

WEFT_ENTRY error_t Graph::populate_cuda_graph(cudnnHandle_t handle, detail::Pack pack, void* workspace,
                                              cudaGraph_t graph) const {
  return impl::status_of(error_code_t::GRAPH_EXECUTION_FAILED,
                         [&] { impl::RecordedRun(program(chosen_), handle, pack, workspace).populate(graph); });
}

WEFT_ENTRY error_t Graph::update_cuda_graph(cudnnHandle_t handle, detail::Pack pack, void* workspace,
                                            cudaGraph_t graph) const {
  return impl::status_of(error_code_t::GRAPH_EXECUTION_FAILED,
                         [&] { impl::RecordedRun(program(chosen_), handle, pack, workspace).update(graph); });
}

WEFT_ENTRY error_t Graph::serialize(std::vector<std::uint8_t>& bytes) const {
  return impl::status_of(error_code_t::UNSUPPORTED_GRAPH_FORMAT, [&] {
    const impl::Program& built = program(chosen_);
    const std::string data =
        impl::Serialized{description(), built.requirements(), plans_[chosen_].engine, to_json(built.usual().plan)}
            .bytes();
    bytes.assign(data.begin(), data.end());
  });
}

WEFT_ENTRY error_t Graph::deserialize(cudnnHandle_t /*handle*/, const std::vector<std::uint8_t>& bytes) {
  return impl::status_of(error_code_t::GRAPH_EXECUTION_PLAN_CREATION_FAILED, [&] {
    const auto saved = impl::Serialized::from({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    auto described = std::make_shared<impl::Description>(saved.description);
    plans_ = {{saved.engine, std::make_shared<impl::Program>(described, saved.required, saved.engine, saved.plan)}};
    chosen_ = 0;
    description_ = std::move(described);
    required() = saved.required;
    recording_ = {};
  });
}

WEFT_ENTRY error_t Graph::query_tensor_attributes_of_uid(uid_t uid, Tensor_attributes& tensor) const {
  for (const detail::Tensor& made : recording_.tensors) {
    if (made->has_uid() && made->get_uid() == uid) return tensor = *made, error_t();
  }
  return impl::status_of(error_code_t::INVALID_VALUE, [&] {
    const impl::Description all = description_ ? *description_ : impl::Snapshot(recording_).description;
    impl::Snapshot::fill_in(tensor, all.tensors[all.with_uid(uid)]);
  });
}

WEFT_ENTRY std::size_t Graph::key() const {
  const bool was_deserialized = description_ && recording_.nodes.empty();
  impl::Description described = was_deserialized ? *description_ : impl::Snapshot(recording_).description;
  if (requirements_.builds_often) {
    for (impl::TensorRecord& tensor : described.tensors) tensor.dims = tensor.strides = {};
  }
  return std::hash<std::string>()(weft::detail::archived(described) +
                                  weft::detail::archived(requirements_.multiprocessors));
}

WEFT_ENTRY std::string Graph::print() const {
  std::string listing = name_.empty() ? "" : weft::detail::printable(name_, false) + '\n';
  const error_t status = impl::status_of(error_code_t::INVALID_VALUE, [&] {
    impl::Description described = description_ ? *description_ : impl::Snapshot(recording_).description;
    described.assign_uids();
    listing += to_string(impl::lower(described, impl::Assumptions::own_to(described)).graph);
    if (chosen_ >= 0) listing += to_string(program(chosen_).usual().plan);
  });
  return listing + status.err_msg;
}

WEFT_ENTRY weft::Graph Graph::to_weft() {
  if (!recording_.nodes.empty() || !description_) {
    if (const error_t status = validate(); status.is_bad()) throw impl::Failure(status.code, status.err_msg);
  }
  impl::Assumptions assumptions = impl::Assumptions::own_to(description());
  assumptions.uses_tensor_cores = impl::allows_tensor_cores(requirements_);
  return impl::lower(description(), assumptions).graph;
}

WEFT_ENTRY std::string Graph::weft_name(uid_t uid) const {
  return description().weft_names()[description().with_uid(uid)];
}

}  // namespace graph
}  // namespace cudnn_frontend
// NOLINTEND(misc-definitions-in-headers)
