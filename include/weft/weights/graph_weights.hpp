// The constants of one graph, at any of its sizes, when they come from a `Weights`.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/pack/interface.hpp"
#include "weft/passes/cancellation.hpp"
#include "weft/weights/store.hpp"

namespace weft::detail {

/// `given` has an address for each slot that is a constant. Adds a mark for each other input whose name the store has.
/// As in a pack, one without elements is no constant.
inline std::vector<void*> mark_weights(const Interface& interface, WeightStore& store, std::vector<void*> given) {
  const auto lock = store.lock();
  for (std::size_t index = 0; index < given.size(); ++index) {
    const Slot& slot = interface.slots()[index];
    const WeightStore::Weight* weight = slot.value.is_input() ? store.find(slot.value.name) : nullptr;
    if (weight == nullptr || given[index] != nullptr) continue;
    slot.require_constant();
    if (weight->value.type != slot.value.type || weight->value.dims != slot.value.dims) {
      slot.reject("the weight of that name is ", type_and_dims(weight->value));
    }
    if (slot.elements > 0) given[index] = &store;
  }
  return given;
}

class GraphWeights {
 public:
  /// Settles the weights that the graph reads. By slot, `given` is null for what is no constant, and `packed` has
  /// the addresses of those that are not in the store, which it copies.
  GraphWeights(std::shared_ptr<WeightStore> store, const GraphState& graph, const std::vector<void*>& given,
               const std::vector<void*>& packed, CUstream_st* stream)
      : store_(std::move(store)) {
    const Interface interface(graph);
    const auto lock = store_->lock();
    std::map<int, const WeightStore::Weight*> weights;
    std::map<int, HostBytes> copies;
    for (int slot = 0; slot < std::ssize(packed); ++slot) {
      const Value& value = interface.slots()[slot].value;
      if (packed[slot] != nullptr) {
        copies[slot] = store_->host_copy({value, packed[slot]}, stream);
      } else if (given[slot] != nullptr) {
        weights[slot] = store_->find(value.name);
      }
    }
    locate(interface, weights, copies);
    Ir ir = with_weights(graph.ir(), layout_);
    if (store_->is_frozen()) {
      cancelling_ = cancelling_layers(ir, interface.ids_with(given), [&](ValueId id) {
        const int slot = interface.slot_of(id);
        return *(copies.contains(slot) ? copies.at(slot) : store_->host_copy(weights.at(slot)->source(), stream));
      });
    }
    std::unordered_set<ValueId> movable;
    for (const auto& [slot, weight] : weights) {
      if (weight->stack == nullptr && interface.slots()[slot].is_needed) movable.insert(interface.slots()[slot].id);
    }
    if (movable.empty()) return;
    settle(ir, std::move(movable), stream);
    locate(interface, weights, copies);
  }

  const std::shared_ptr<const SharedWeights>& layout() const { return layout_; }

  /// The layers that these values would make less accurate if folded, each with the op that scales it.
  const std::map<std::string, std::string>& cancelling() const { return cancelling_; }

  /// What the runs of `program` will read.
  ConstantMemory memory_for(const Program& program, CUstream_st* stream) const {
    ConstantMemory memory{.shared = sources_->stacks, .owners = {store_}};
    const auto lock = store_->lock();
    const DerivedList derived = store_->derive(*program.derivations, sources_, stream);
    for (const auto& each : derived) {
      memory.shared.push_back(each->address());
      memory.owners.push_back(each);
    }
    if (layout_->has_borrowed) memory.refresh = store_->refresh_for(derived);
    return memory;
  }

 private:
  /// Notes where the constants are now.
  void locate(const Interface& interface, const std::map<int, const WeightStore::Weight*>& weights,
              const std::map<int, HostBytes>& copies) {
    SharedWeights layout{.homes = {}, .is_updatable = !store_->is_frozen()};
    DerivationSources sources{{}, copies};
    for (const auto& [slot, bytes] : copies)
      layout.homes[interface.slots()[slot].id] = {interface.slots()[slot].value.strides};
    std::map<void*, int> numbers;  // of the stacks
    for (const auto& [slot, weight] : weights) {
      SharedWeights::Home& home = layout.homes[interface.slots()[slot].id] = {weight->value.strides};
      if (weight->parked) sources.given[slot] = weight->parked;
      if (weight->stack == nullptr) continue;
      const auto [entry, is_new] = numbers.try_emplace(weight->stack, static_cast<int>(numbers.size()));
      if (is_new) {
        sources.stacks.push_back(weight->stack);
        layout.stack_bytes.push_back(weight->stack_bytes);
      }
      home.stack = entry->second;
      home.offset = weight->offset();
      home.is_borrowed = weight->is_borrowed;
      layout.has_borrowed = layout.has_borrowed || weight->is_borrowed;
    }
    layout_ = std::make_shared<const SharedWeights>(std::move(layout));
    sources_ = std::make_shared<const DerivationSources>(std::move(sources));
  }

  void settle(const Ir& ir, std::unordered_set<ValueId> movable, CUstream_st* stream) const {
    Names unscaled;
    for (const auto& [layer, scale] : cancelling_) unscaled.insert(layer);
    std::vector<Stack> stacks = StackFinder::find(ir, unscaled, movable);
    for (const ValueId id : movable) {
      if (store_->is_frozen()) {
        store_->park(ir[id].name, stream);
      } else {
        stacks.push_back(Stack::of(ir[id]));
      }
    }
    store_->settle(std::move(stacks), stream);
  }

  std::shared_ptr<WeightStore> store_;
  std::shared_ptr<const SharedWeights> layout_;
  std::shared_ptr<const DerivationSources> sources_;
  std::map<std::string, std::string> cancelling_;
};

}  // namespace weft::detail
