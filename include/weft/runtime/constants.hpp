// The memory that a plan owns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/pack/interface.hpp"
#include "weft/passes/cancellation.hpp"
#include "weft/planner/program.hpp"
#include "weft/runtime/device.hpp"
#include "weft/runtime/launch.hpp"

namespace weft::detail {

/// Computes programs' constants. Those that would compute the same share them, as most sizes of one graph do.
class Constants {
 public:
  /// `given` has the address of each slot that is a constant, and null for the others.
  Constants(const Interface& interface, std::vector<void*> given, Allocator allocator)
      : slots_(interface.slots()), given_(std::move(given)), allocator_(std::move(allocator)) {}

  const std::vector<void*>& given() const { return given_; }

  std::vector<std::string> names() const {
    std::vector<std::string> found;
    for (std::size_t slot = 0; slot < given_.size(); ++slot) {
      if (given_[slot] != nullptr) found.push_back(slots_[slot].value.name);
    }
    return found;
  }

  /// Copies the caller's memory, so that programs can be served after `compile` has returned.
  void detach(const CaptureStream& side) {
    for (std::size_t slot = 0; slot < given_.size(); ++slot) {
      if (given_[slot] != nullptr) copies_.push_back(allocate(allocator_, slots_[slot].bytes));
    }
    side.wait_for_caller();
    auto copy = copies_.begin();
    for (std::size_t slot = 0; slot < given_.size(); ++slot) {
      if (given_[slot] == nullptr) continue;
      copy_to(copy->get(), slot, side);
      given_[slot] = (copy++)->get();
    }
    side.finish("copy the constants");
  }

  /// The layers of `graph` that these constants would make less accurate if folded, each with the op that scales it.
  std::map<std::string, std::string> cancelling_in(const Ir& graph, const CaptureStream& side) const {
    std::vector<ValueId> ids;
    std::unordered_map<ValueId, int> slot_of;
    for (std::size_t slot = 0; slot < given_.size(); ++slot) {
      if (given_[slot] != nullptr) slot_of[ids.emplace_back(slots_[slot].id)] = static_cast<int>(slot);
    }
    if (!ids.empty()) side.wait_for_caller();
    return cancelling_layers(graph, ids, [&](ValueId id) {
      std::vector<std::byte> bytes(slots_[slot_of.at(id)].bytes);
      copy_to(bytes.data(), slot_of.at(id), side);
      side.finish("read a layer's scales and shifts");
      return bytes;
    });
  }

  /// What the runs of `program` will read.
  DeviceMemory computed_for(const Program& program, const CaptureStream& side) {
    std::erase_if(computed_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<void>& shared = computed_[setup_of(program)];
    DeviceMemory constants = shared.lock();
    if (!constants) shared = constants = compute(program, side);
    return constants;
  }

 private:
  static std::string setup_of(const Program& program) {
    const auto spelt = [](const Address& at) { return text(' ', static_cast<int>(at.space), '+', at.offset.most()); };
    std::string out = text(program.memory.constants);
    for (const auto& [slot, address] : program.given) out += text(';', slot, spelt(address));
    for (const Call& call : program.setup) {
      out += text(';', call.step);
      for (const Address& operand : call.operands) out += spelt(operand);
    }
    return out;
  }

  void copy_to(void* address, std::size_t slot, const CaptureStream& side) const {
    check(cudaMemcpyAsync(address, given_[slot], slots_[slot].bytes, cudaMemcpyDefault, side.stream()),
          text("copy the constant \"", slots_[slot].value.name, '"'));
  }

  /// Copies the given constants, and runs the steps that depend on them alone.
  DeviceMemory compute(const Program& program, const CaptureStream& side) const {
    DeviceMemory constants = allocate(allocator_, program.memory.constants);
    const DeviceMemory setup = side.borrow(allocator_, program.setup_bytes);
    const Bases bases{.constants = constants.get(), .setup = setup.get()};
    if (!program.given.empty()) side.wait_for_caller();
    if (constants) {
      check(cudaMemsetAsync(constants.get(), 0, program.memory.constants, side.stream()), "clear the constants");
    }
    for (const auto& [slot, address] : program.given) copy_to(bases[address], slot, side);
    for (const Call& call : program.setup) launch_call(call, bases, side.handle(), side.stream());
    side.finish("compute the constants");
    return constants;
  }

  std::vector<Slot> slots_;
  std::vector<void*> given_;
  Allocator allocator_;
  std::vector<DeviceMemory> copies_;
  std::map<std::string, std::weak_ptr<void>> computed_;  // by their setup
};

/// Whether a step of each run computes the op, which is not so for one that was folded.
inline bool runs_op(const Program& program, const std::string& op) {
  return std::any_of(program.steps.begin(), program.steps.end(), [&](const StepInfo& step) {
    return std::find(step.ops.begin(), step.ops.end(), op) != step.ops.end();
  });
}

/// The layers whose scaled weights have left f16's range.
inline std::vector<std::string> badly_scaled(const Program& program, void* constants, const CaptureStream& side) {
  const Bases bases{.constants = constants};
  std::vector<std::string> layers;
  std::vector<std::uint16_t> weights;
  for (const auto& [layer, address, elements] : program.scaled) {
    weights.resize(elements);
    check(cudaMemcpyAsync(weights.data(), bases[address], elements * sizeof(std::uint16_t), cudaMemcpyDefault,
                          side.stream()),
          "read scaled weights");
    side.finish("read scaled weights");
    if (!ScaledWeights::are_in_range(weights)) layers.push_back(layer);
  }
  return layers;
}

}  // namespace weft::detail
