// Giving an address to every buffer that a step touches.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "weft/core/disjoint_sets.hpp"
#include "weft/pack/interface.hpp"
#include "weft/planner/memory/arena.hpp"
#include "weft/planner/partition/flow.hpp"
#include "weft/planner/program.hpp"

namespace weft::detail {

/// First it is told of every step, in order: its uses, then its scratch. Then `settle` fixes the addresses.
class MemoryPlan {
 public:
  MemoryPlan(const Flow& flow, const Interface& interface) : flow_(flow), interface_(interface) {}

  /// `wave` is `none` for a step that runs once, at compile time.
  void use(ValueId id, int wave) {
    if (flow_.ir()[id].elements() == 0) return;
    const auto [owner, offset] = flow_.place(id);
    const std::size_t step = scratch_.size();
    const Value& value = flow_.ir()[owner];
    if (const SharedWeights::Home* home = home_of(owner)) {
      if (wave != none) stacks_read_.insert(home->stack);
      if (wave == none && home->is_borrowed)
        borrowed_.push_back({step, {home->stack, home->offset + offset.most(), span_bytes(flow_.ir()[id])}});
      return;
    }
    const auto [entry, is_new] =
        buffers_.try_emplace(owner, Space::setup, span_bytes(symbols_of(flow_.ir()), value), wave, step);
    Buffer& buffer = entry->second;
    if (is_new && value.is_constant) constants_.push_back(owner);
    if (wave == none) connected_.join(step, buffer.first_step);
    buffer.last_step = step;
    if (value.is_constant) {
      // A refresh copies nothing from the host, so what is given stays.
      const bool stays = value.is_input() && flow_.ir().weights && flow_.ir().weights->has_borrowed;
      if (wave != none || stays) buffer.space = Space::constants;
    } else {
      buffer.space = interface_.slot_of(owner) != none ? Space::caller : Space::workspace;
      buffer.block.last = wave;
    }
  }

  /// Reserves the next step's scratch. `scratch_address` takes the number of the reservation.
  void reserve(const SymInt& bytes, int wave) {
    const Space space = wave == none ? Space::setup : Space::workspace;
    scratch_.emplace_back(bytes.most() > 0 ? space : Space::nowhere, bytes, wave, scratch_.size());
  }

  /// Fills in the program's sizes, and where the given constants go.
  void settle(Program& program) {
    Arena workspace(static_cast<int>(scratch_.size()));  // each wave has a step
    workspace.place(tensors_in(Space::workspace));
    program.memory.intermediates = workspace.size();
    program.memory.peak_live = peak_live();
    workspace.place(scratch_in(Space::workspace));
    program.memory.workspace = workspace.size();
    if (flow_.ir().symbols) stack(program);
    if (flow_.ir().weights) return divide_setup(program);

    program.memory.constants = line_up(tensors_in(Space::constants));
    const std::int64_t tensors = line_up(tensors_in(Space::setup));
    program.setup_bytes = tensors;
    for (Block* block : scratch_in(Space::setup)) {  // these steps run one after the other
      block->offset = tensors;
      program.setup_bytes = std::max<std::size_t>(program.setup_bytes, tensors + block->bytes);
    }
    for (const auto& [owner, buffer] : buffers_) {
      const int slot = interface_.slot_of(owner);
      if (slot != none && buffer.space != Space::caller)
        program.given.emplace_back(slot, Address{buffer.space, buffer.block.offset});
    }
  }

  Address address(ValueId id, int wave) const {
    if (flow_.ir()[id].elements() == 0) return {};
    const auto [owner, offset] = flow_.place(id);
    if (const SharedWeights::Home* home = home_of(owner)) return {Space::shared, home->offset + offset, home->stack};
    const Buffer& buffer = buffers_.at(owner);
    if (buffer.derivation != none && wave != none) {
      const auto stacks = static_cast<int>(flow_.ir().weights->stack_bytes.size());
      return {Space::shared, buffer.block.offset + offset, stacks + buffer.derivation};
    }
    return {buffer.space, buffer.block.offset + offset, interface_.slot_of(owner), buffer.stacked};
  }

  Address scratch_address(std::size_t index) const {
    return {scratch_[index].space, scratch_[index].block.offset, none, scratch_[index].stacked};
  }

  /// Where the setup's step with this number belongs.
  std::vector<Call>& setup_for(std::size_t index, Program& program) const {
    return program.derivations ? (*program.derivations)[scratch_[index].derivation].calls : program.setup;
  }

 private:
  struct Buffer {
    Buffer(Space where, const SymInt& size, int wave, std::size_t step)
        : space(where), bytes(size), block{size.most(), wave, wave}, first_step(step) {}

    Space space;
    SymInt bytes;
    Block block;  ///< With the most bytes.
    std::size_t first_step;
    std::size_t last_step = 0;
    int stacked = none;
    int derivation = none;
  };

  /// Null unless `owner` is read where a `Weights` has it.
  const SharedWeights::Home* home_of(ValueId owner) const {
    if (!flow_.ir().weights) return nullptr;
    const auto& homes = flow_.ir().weights->homes;
    const auto found = homes.find(owner);
    return found != homes.end() && found->second.stack != none ? &found->second : nullptr;
  }

  /// Makes a derivation of each set of steps that buffers connect. Its buffers lie in the order of their first use, so
  /// that it is the same in every program that has it.
  void divide_setup(Program& program) {
    std::vector<Derivation>& derivations = program.derivations.emplace();
    std::map<std::size_t, int> numbers;  // by the leading step
    for (const ValueId owner : constants_) {
      Buffer& buffer = buffers_.at(owner);
      buffer.derivation = static_cast<int>(derivations.size());
      if (buffer.block.first == none)
        buffer.derivation = numbers.try_emplace(connected_.leader(buffer.first_step), buffer.derivation).first->second;
      if (buffer.derivation == std::ssize(derivations)) derivations.emplace_back();
      Derivation& derivation = derivations[buffer.derivation];
      std::size_t& end = buffer.space == Space::constants ? derivation.bytes : derivation.setup_bytes;
      buffer.block.offset = static_cast<std::int64_t>(end);
      end += round_up(buffer.block.bytes, workspace_alignment);
      if (const int slot = interface_.slot_of(owner); slot != none)
        derivation.given.emplace_back(slot, Address{buffer.space, buffer.block.offset});
    }
    for (const auto& [step, extent] : borrowed_)
      derivations[numbers.at(connected_.leader(step))].borrowed.insert(extent);
    std::vector<std::size_t> scratch_bytes(derivations.size());
    for (Buffer& scratch : scratch_) {
      if (scratch.block.first != none) continue;
      scratch.derivation = numbers.at(connected_.leader(scratch.first_step));
      scratch.block.offset = static_cast<std::int64_t>(derivations[scratch.derivation].setup_bytes);
      scratch_bytes[scratch.derivation] = std::max<std::size_t>(scratch_bytes[scratch.derivation], scratch.block.bytes);
    }
    for (std::size_t index = 0; index < derivations.size(); ++index) {
      derivations[index].setup_bytes += scratch_bytes[index];
      program.memory.constants += derivations[index].bytes;
    }
    for (const int stack : stacks_read_) program.memory.constants += flow_.ir().weights->stack_bytes[stack];
  }

  /// Has the workspace follow the sizes, and lists the caller's tensors that do.
  void stack(Program& program) {
    RangedParts& ranged = program.ranged.emplace(RangedParts{flow_.ir().symbols});
    std::vector<Buffer*> rising;
    for (auto& [owner, buffer] : buffers_) rising.push_back(&buffer);
    for (Buffer& buffer : scratch_) rising.push_back(&buffer);
    std::erase_if(rising, [](const Buffer* buffer) { return buffer->space != Space::workspace; });
    sort_by(rising, [](const Buffer* buffer) { return buffer->block.offset; });
    for (Buffer* buffer : rising) {
      buffer->stacked = ranged.stacking.add(buffer->block, buffer->bytes);
      buffer->block.offset = 0;
    }
    program.memory.workspace = ranged.stacking.most_bytes();
    for (int slot = 0; slot < std::ssize(interface_.slots()); ++slot) {
      const Value& value = flow_.ir()[interface_.slots()[slot].id];
      if (interface_.slots()[slot].is_ranged) ranged.tensors.push_back({slot, value.dims, value.strides});
    }
  }

  /// As if the steps ran one at a time, so that what waves cost shows against it.
  std::int64_t peak_live() const {
    Dims changes(scratch_.size() + 1);
    for (const auto& [owner, buffer] : buffers_) {
      if (buffer.space != Space::workspace) continue;
      const std::int64_t bytes = round_up(buffer.block.bytes, workspace_alignment);
      changes[buffer.first_step] += bytes;
      changes[buffer.last_step + 1] -= bytes;
    }
    std::int64_t live = 0;
    std::int64_t peak = 0;
    for (const std::int64_t change : changes) peak = std::max(peak, live += change);
    return peak;
  }

  /// Puts the blocks one after the other, and returns their end.
  static std::int64_t line_up(const std::vector<Block*>& blocks) {
    std::int64_t end = 0;
    for (Block* block : blocks) block->offset = std::exchange(end, end + round_up(block->bytes, workspace_alignment));
    return end;
  }

  std::vector<Block*> tensors_in(Space space) {
    std::vector<Block*> blocks;
    for (auto& [owner, buffer] : buffers_) {
      if (buffer.space == space) blocks.push_back(&buffer.block);
    }
    return blocks;
  }

  std::vector<Block*> scratch_in(Space space) {
    std::vector<Block*> blocks;
    for (Buffer& buffer : scratch_) {
      if (buffer.space == space) blocks.push_back(&buffer.block);
    }
    return blocks;
  }

  const Flow& flow_;
  const Interface& interface_;
  std::map<ValueId, Buffer> buffers_;  // by owner
  std::vector<Buffer> scratch_;
  std::vector<ValueId> constants_;  // the owners of such buffers, in the order of their first use
  DisjointSets connected_;          // the steps of the setup
  std::set<int> stacks_read_;       // by a run
  std::vector<std::pair<std::size_t, Derivation::Extent>> borrowed_;  // with the step of the setup that reads each
};

}  // namespace weft::detail
