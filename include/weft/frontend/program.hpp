// One of the frontend's execution plans.
//
// The frontend settles some things only in `execute` that Weft settles in `compile`: the dims, the values of scalars,
// and whether an output lies on an input. So this has a plan for the usual call, and builds others when they are met.
#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cudnn_frontend/graph.h"
#include "weft/core/archive.hpp"
#include "weft/frontend/variant.hpp"

namespace weft::frontend {

using fe::detail::Overrides;

class Program {
 public:
  /// By id, and null where there is none.
  using Addresses = std::vector<void*>;

  Program(std::shared_ptr<const Description> description, Requirements required, std::int64_t engine,
          const std::string& saved = {})
      : description_(std::move(description)),
        required_(std::move(required)),
        engine_(engine),
        expected_(expected_values(*description_)),
        usual_(Variant::build(*description_, {expected_}, required_, engine, saved)),
        workspace_size_(usual_.plan.workspace_size()),
        own_addresses_(description_->size()) {
    for (Id id = 0; id < description_->size(); ++id) {
      const TensorRecord& tensor = description_->tensors[id];
      if (!tensor.is_virtual) ids_.emplace(tensor.uid.value_or(0), id);
      if (tensor.value) own_addresses_[id] = const_cast<Bits*>(&*tensor.value);
    }
    find_possible_aliases();
  }

  const Requirements& requirements() const { return required_; }
  const Variant& usual() const { return usual_; }
  std::size_t workspace_size() const { return workspace_size_; }

  /// As in the frontend, an entry for a tensor that the graph does not need is no error.
  Addresses addresses_in(fe::detail::Pack pack) const {
    Addresses addresses = own_addresses_;
    const auto enter = [&](std::int64_t uid, void* address) {
      if (const auto found = ids_.find(uid); found != ids_.end()) addresses[found->second] = address;
    };
    if (pack.by_uid != nullptr) {
      for (const auto& [uid, address] : *pack.by_uid) enter(uid, address);
    } else {
      for (const auto& [tensor, address] : *pack.by_tensor) {
        if (tensor && tensor->has_uid()) enter(tensor->get_uid(), address);
      }
    }
    return addresses;
  }

  const Variant& variant_for(const Addresses& addresses, const Overrides& overrides) const {
    Assumptions actual;
    for (const Assumptions::Alias& pair : possible_aliases_) {
      if (addresses[pair.output] != nullptr && addresses[pair.output] == addresses[pair.input])
        actual.aliases.push_back(pair);
    }
    const auto holds = [&](const Assumptions::Value& value) { return bits_at(addresses, value.tensor) == value.bits; };
    const bool has_expected_values = std::ranges::all_of(expected_, holds);
    const bool has_overrides = !overrides.uids.empty() || !overrides.other_booleans.empty();
    if (has_expected_values && actual.aliases.empty() && !has_overrides) return usual_;

    for (const auto& [id, bits] : expected_) actual.values.push_back({id, bits_at(addresses, id)});
    const std::lock_guard lock(mutex_);
    if (!has_expected_values && !admits(actual.values)) {
      actual.values = expected_;
      std::erase_if(actual.values, [&](const Assumptions::Value& value) {
        return addresses[value.tensor] != own_addresses_[value.tensor];
      });
    }
    return other_variant(actual, overrides);
  }

  void execute(const Variant& variant, cudnnHandle_t handle, const Addresses& addresses, void* workspace) const {
    thread_local VariantPack pack;  // so that filling it allocates nothing
    detail::DataAccess::restart(pack, !variant.has_ragged_data, *variant.known_addresses);
    for (const auto& [id, key] : variant.keys) {
      if (addresses[id] != nullptr) detail::DataAccess::append(pack, key, addresses[id]);
    }
    if (&variant == &usual_ || variant.plan.workspace_size() <= workspace_size_)
      return variant.plan.execute(handle, pack, workspace);
    // The caller's workspace is for the usual call.
    cudaStream_t stream = detail::stream_of(handle);
    detail::check(cudaMallocAsync(&workspace, variant.plan.workspace_size(), stream), "allocate a workspace");
    const std::shared_ptr<void> larger(workspace, [stream](void* memory) { cudaFreeAsync(memory, stream); });
    variant.plan.execute(handle, pack, workspace);
  }

 private:
  /// After so many sets of values, the scalars are taken to keep changing, and one plan reads them at run time.
  static constexpr std::size_t most_value_sets = 4;

  bool admits(const std::vector<Assumptions::Value>& values) const {
    const std::string key = detail::archived(values);
    if (value_sets_.size() < most_value_sets) value_sets_.insert(key);
    return value_sets_.contains(key);
  }

  Bits bits_at(const Addresses& addresses, Id id) const {
    const TensorRecord& tensor = description_->tensors[id];
    require(addresses[id] != nullptr, Code::INVALID_VARIANT_PACK, tensor, " is missing from the variant pack");
    Bits bits = 0;
    std::memcpy(&bits, addresses[id], bits_in(tensor.type) / 8);
    return bits;
  }

  const Variant& other_variant(Assumptions assumptions, const Overrides& overrides) const {
    using detail::archived;
    const std::string key = archived(assumptions.values) + archived(assumptions.aliases) + archived(overrides.uids) +
                            archived(overrides.dims) + archived(overrides.strides) + archived(overrides.other_booleans);
    if (const auto found = others_.find(key); found != others_.end()) return found->second;
    require(overrides.dims.size() == overrides.uids.size() && overrides.strides.size() == overrides.uids.size(),
            Code::INVALID_VALUE, "each uid to override needs dims and strides");
    Description changed = *description_;
    for (std::size_t index = 0; index < overrides.uids.size(); ++index) {
      TensorRecord& tensor = changed.tensors[changed.with_uid(overrides.uids[index])];
      tensor.dims = overrides.dims[index];
      tensor.strides = overrides.strides[index];
    }
    for (const std::int64_t uid : overrides.other_booleans) {
      Type& type = changed.tensors[changed.with_uid(uid)].type;
      type = type == Type::BOOLEAN ? Type::BYTE_BOOLEAN : Type::BOOLEAN;
    }
    // Tensors that now differ are left to Weft's check for shared memory.
    std::erase_if(assumptions.aliases, [&](const Assumptions::Alias& pair) {
      return !coincide(changed.tensors[pair.output], changed.tensors[pair.input]);
    });
    if (!overrides.uids.empty()) assumptions.overridden = description_;
    Requirements required = required_;
    required.builds_often |= !overrides.uids.empty();
    return others_.emplace(key, Variant::build(changed, std::move(assumptions), required, engine_)).first->second;
  }

  static bool coincide(const TensorRecord& a, const TensorRecord& b) {
    const auto is_plain = [](const TensorRecord& tensor) {
      return !tensor.is_on_host && !tensor.is_ragged() && tensor.reordering == fe::TensorReordering_t::NONE &&
             tensor.strides.size() == tensor.dims.size();
    };
    const std::optional<DataType> type = weft_type(a.type);
    return is_plain(a) && is_plain(b) && type && type != boolean && a.type == b.type && a.dims == b.dims &&
           detail::same_strides(a.dims, a.strides, b.strides);
  }

  void find_possible_aliases() {
    std::vector<Id> inputs;
    std::vector<Id> outputs;
    for (Id id = 0; id < description_->size(); ++id) {
      if (const Tensor& memory = usual_.memory[id]) (memory.is_output() ? outputs : inputs).push_back(id);
    }
    for (const Id output : outputs) {
      for (const Id input : inputs) {
        if (coincide(description_->tensors[output], description_->tensors[input]))
          possible_aliases_.push_back({output, input});
      }
    }
  }

  std::shared_ptr<const Description> description_;
  Requirements required_;
  std::int64_t engine_;
  std::vector<Assumptions::Value> expected_;
  Variant usual_;
  std::size_t workspace_size_;
  Addresses own_addresses_;                   // of the scalars that carry their values
  std::unordered_map<std::int64_t, Id> ids_;  // by uid
  std::vector<Assumptions::Alias> possible_aliases_;

  mutable std::mutex mutex_;  // for the two below
  mutable std::set<std::string> value_sets_;
  mutable std::map<std::string, Variant> others_;  // a plan must outlive the CUDA graphs that captured it, so none goes
};

}  // namespace weft::frontend
