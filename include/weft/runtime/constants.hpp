// The constants of a graph: in memory that one plan owns, or in a `Weights`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/engines/beside_capture.hpp"
#include "weft/pack/interface.hpp"
#include "weft/passes/cancellation.hpp"
#include "weft/planner/program.hpp"
#include "weft/runtime/device.hpp"
#include "weft/runtime/launch.hpp"
#include "weft/weights/graph_weights.hpp"

namespace weft::detail {

class Constants {
 public:
  /// Checks the options, and finds the constants among the graph's inputs. It copies nothing yet.
  Constants(std::shared_ptr<const GraphState> graph, const CompileOptions& options)
      : graph_(std::move(graph)), allocator_(options.allocator) {
    require_whole(allocator_);
    const Interface interface(*graph_);
    slots_ = interface.slots();
    given_ = packed_ = interface.constants_in(options.constants);
    const std::optional<Weights>& weights = options.constants.weights();
    if (!weights) return;
    if (const int device = current_device(); device != weights->device_) {
      fail(ErrorCode::invalid_argument, "the weights are on GPU ", weights->device_, ", but GPU ", device,
           " is current");
    }
    given_ = mark_weights(interface, *weights->store_, packed_);
    if (given_ != packed_) store_ = weights->store_;
  }

  /// Null for each slot that is no constant.
  const std::vector<void*>& given() const { return given_; }

  std::vector<std::string> names() const {
    std::vector<std::string> found;
    for (std::size_t slot = 0; slot < given_.size(); ++slot) {
      if (given_[slot] != nullptr) found.push_back(slots_[slot].value.name);
    }
    return found;
  }

  /// Comes before any planning. If they `must_be_shared`, a plain pack becomes a frozen `Weights`. Programs then share
  /// one copy, and can be made after the caller's memory is gone.
  void settle(cudnnHandle_t handle, const Cache& cache, bool must_be_shared) {
    const bool has_pack = std::ranges::any_of(packed_, [](const void* address) { return address != nullptr; });
    if (!store_ && !(has_pack && must_be_shared)) return;
    const BesideCapture guard;
    const CaptureStream side(handle);
    if (has_pack) side.wait_for_caller();
    if (!store_) {
      store_ = Weights({.frozen = true, .allocator = allocator_, .cache = cache}).store_;
      const auto lock = store_->lock();
      for (std::size_t slot = 0; slot < packed_.size(); ++slot) {
        if (packed_[slot] != nullptr)
          store_->add({slots_[slot].value, std::exchange(packed_[slot], nullptr)}, side.stream());
      }
    }
    shared_.emplace(store_, *graph_, given_, packed_, side.stream());
  }

  /// Null unless they are in a `Weights`.
  std::shared_ptr<const SharedWeights> layout() const { return shared_ ? shared_->layout() : nullptr; }

  /// The layers of `graph` that these constants would make less accurate if folded, each with the op that scales it.
  std::map<std::string, std::string> cancelling_in(const Ir& graph, const CaptureStream& side) const {
    if (shared_) return shared_->cancelling();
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
  ConstantMemory computed_for(const Program& program, const CaptureStream& side) const {
    return shared_ ? shared_->memory_for(program, side.stream()) : ConstantMemory{compute(program, side)};
  }

 private:
  void copy_to(void* address, std::size_t slot, const CaptureStream& side) const {
    check(cudaMemcpyAsync(address, given_[slot], slots_[slot].bytes, cudaMemcpyDefault, side.stream()),
          text("copy the constant \"", slots_[slot].value.name, '"'));
  }

  /// Copies the given constants, and runs the steps that depend on them alone.
  DeviceMemory compute(const Program& program, const CaptureStream& side) const {
    DeviceMemory constants = allocate(allocator_, program.memory.constants);
    const DeviceMemory setup = side.borrow(allocator_, program.setup_bytes);
    const Bases bases{.constants = constants.get(), .setup = setup.get()};
    if (!program.given.empty() || (constants && allocator_.allocate)) side.wait_for_caller();
    if (constants) {
      check(cudaMemsetAsync(constants.get(), 0, program.memory.constants, side.stream()), "clear the constants");
    }
    for (const auto& [slot, address] : program.given) copy_to(bases[address], slot, side);
    for (const Call& call : program.setup) launch_call(call, bases, side.handle(), side.stream());
    side.finish("compute the constants");
    return constants;
  }

  std::shared_ptr<const GraphState> graph_;
  Allocator allocator_;
  std::vector<Slot> slots_;
  std::vector<void*> packed_;  // by slot: the addresses in the options' pack
  std::vector<void*> given_;   // the same, and a mark for each weight
  std::shared_ptr<WeightStore> store_;
  std::optional<GraphWeights> shared_;
};

/// Whether a step of each run computes the op, which is not so for one that was folded.
inline bool runs_op(const Program& program, const std::string& op) {
  return std::any_of(program.steps.begin(), program.steps.end(), [&](const StepInfo& step) {
    return std::find(step.ops.begin(), step.ops.end(), op) != step.ops.end();
  });
}

/// The layers whose scaled weights have left f16's range.
inline std::vector<std::string> badly_scaled(const Program& program, const ConstantMemory& memory,
                                             const CaptureStream& side) {
  const Bases bases = memory.bases();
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
