// What plans compute ahead from a `Weights`. Equal computations are shared, and an update repeats those that it
// changes. So does a refresh, for borrowed weights.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "weft/weights/memory.hpp"

namespace weft::detail {

/// What the derivations of one graph read.
struct DerivationSources {
  std::vector<void*> stacks;
  std::map<int, HostBytes> given;  ///< By slot.
};

/// The chunks that cover what `derivation` reads of borrowed weights, with no place for their fingerprints yet. Whole
/// vectors take in a few bytes of a neighbour at most, which lie in the same page.
inline std::vector<BorrowedChunk> chunks_of(const Derivation& derivation, const DerivationSources& sources) {
  std::vector<BorrowedChunk> chunks;
  for (const auto& [stack, offset, bytes] : derivation.borrowed) {
    const std::int64_t end = ceil_div(offset + bytes, BorrowedChunk::vector_bytes);
    for (std::int64_t first = offset / BorrowedChunk::vector_bytes; first < end; first += BorrowedChunk::most_vectors) {
      const auto* start = static_cast<const std::byte*>(sources.stacks[stack]) + first * BorrowedChunk::vector_bytes;
      chunks.push_back({start, std::min(end - first, BorrowedChunk::most_vectors), nullptr});
    }
  }
  return chunks;
}

class Derived {
 public:
  /// Its results, and after them its fingerprints.
  static std::int64_t bytes_for(const Derivation& derivation, const DerivationSources& sources) {
    const std::size_t bytes =
        derivation.bytes + chunks_of(derivation, sources).size() * BorrowedChunk::fingerprint_bytes;
    return aligned_bytes(static_cast<std::int64_t>(bytes));
  }

  Derived(Derivation derivation, std::shared_ptr<const DerivationSources> sources, std::shared_ptr<void> memory,
          std::shared_ptr<WeightDevice> device)
      : derivation_(std::move(derivation)),
        sources_(std::move(sources)),
        memory_(std::move(memory)),
        device_(std::move(device)),
        chunks_(chunks_of(derivation_, *sources_)) {
    for (std::size_t index = 0; index < chunks_.size(); ++index)
      chunks_[index].fingerprints =
          static_cast<std::byte*>(address()) + derivation_.bytes + index * BorrowedChunk::fingerprint_bytes;
  }
  Derived(const Derived&) = delete;
  Derived& operator=(const Derived&) = delete;
  ~Derived() { device_->drain(); }  // an update may still be running its kernels

  void* address() const { return memory_.get(); }
  std::size_t setup_bytes() const { return derivation_.setup_bytes; }

  /// Those that it reads and that an update can change.
  std::set<const void*> stacks() const {
    std::set<const void*> read;
    for (const Call& call : derivation_.calls) {
      for (const Address& operand : call.operands) {
        if (operand.space == Space::shared) read.insert(sources_->stacks[operand.slot]);
      }
    }
    for (const Derivation::Extent& extent : derivation_.borrowed) read.erase(sources_->stacks[extent.stack]);
    return read;
  }

  bool reads_borrowed() const { return !chunks_.empty(); }
  Follower follower() const { return {derivation_.calls, bases_with(nullptr), setup_bytes(), chunks_}; }

  /// Within `WeightDevice::in_order`. It takes no fingerprints, so the next refresh computes it again.
  void compute(void* setup, CUstream_st* stream) const {
    const Bases bases = bases_with(setup);
    if (reads_borrowed())
      device_->clear(chunks_.front().fingerprints, chunks_.size() * BorrowedChunk::fingerprint_bytes, stream);
    for (const auto& [slot, target] : derivation_.given) {
      const std::vector<std::byte>& bytes = *sources_->given.at(slot);
      device_->copy(bases[target], bytes.data(), bytes.size(), stream);
    }
    for (const Call& call : derivation_.calls) device_->launch(call, bases, stream);
  }

 private:
  Bases bases_with(void* setup) const { return {.constants = address(), .setup = setup, .shared = sources_->stacks}; }

  Derivation derivation_;
  std::shared_ptr<const DerivationSources> sources_;
  std::shared_ptr<void> memory_;
  std::shared_ptr<WeightDevice> device_;
  std::vector<BorrowedChunk> chunks_;
};

using DerivedList = std::vector<std::shared_ptr<const Derived>>;

/// It keeps none of them alive: plans do.
class DerivedIndex {
 public:
  /// One for each of `wanted`, computed. Those that are new share an allocation.
  DerivedList find_or_compute(const std::vector<Derivation>& wanted,
                              const std::shared_ptr<const DerivationSources>& sources, WeightMemory& memory,
                              const std::shared_ptr<WeightDevice>& device, CUstream_st* stream) {
    const auto has_expired = [](const auto& entry) { return entry.second.expired(); };
    std::erase_if(by_key_, has_expired);
    std::erase_if(by_stack_, has_expired);

    DerivedList found(wanted.size());
    std::map<std::size_t, std::string> missing;  // their keys, by position
    std::size_t bytes = 0;
    std::size_t setup_bytes = 0;
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      std::string key = key_for(wanted[index], *sources);
      if (const auto known = by_key_.find(key); known != by_key_.end()) found[index] = known->second.lock();
      if (found[index]) continue;
      missing.emplace(index, std::move(key));
      bytes += Derived::bytes_for(wanted[index], *sources);
      setup_bytes = std::max(setup_bytes, wanted[index].setup_bytes);
    }
    if (missing.empty()) return found;

    const std::shared_ptr<void> block = memory.allocate(bytes);
    const std::shared_ptr<void> setup = memory.allocate(setup_bytes);
    device->in_order(stream, [&] {
      if (block) device->clear(block.get(), bytes, stream);  // for `ScaledWeights`
      std::int64_t offset = 0;
      for (const auto& [index, key] : missing) {
        found[index] = std::make_shared<const Derived>(wanted[index], sources, part_of(block, offset), device);
        found[index]->compute(setup.get(), stream);
        offset += Derived::bytes_for(wanted[index], *sources);
      }
    });
    device->finish();
    for (const auto& [index, key] : missing) {
      by_key_[key] = found[index];
      for (const void* stack : found[index]->stacks()) by_stack_.emplace(stack, found[index]);
    }
    return found;
  }

  DerivedList readers_of(const void* stack) const {
    DerivedList readers;
    for (auto [entry, end] = by_stack_.equal_range(stack); entry != end; ++entry) {
      if (auto reader = entry->second.lock()) readers.push_back(std::move(reader));
    }
    return readers;
  }

 private:
  /// Sources go by their addresses. Only a borrowed one can be freed while something derived from it lives, and the
  /// fingerprints then tell its successor's values.
  static std::string key_for(const Derivation& derivation, const DerivationSources& sources) {
    const auto number = [](const void* address) { return reinterpret_cast<std::intptr_t>(address); };
    const auto spelt = [&](const Address& at) {
      const std::intptr_t base = at.space == Space::shared ? number(sources.stacks[at.slot]) : 0;
      return text(' ', static_cast<int>(at.space), '+', base + at.offset.most());
    };
    std::string key = text(derivation.bytes);
    for (const auto& [stack, offset, bytes] : derivation.borrowed)
      key += text(',', bytes, spelt({Space::shared, offset, stack}));
    for (const auto& [slot, target] : derivation.given)
      key += text(';', number(sources.given.at(slot).get()), spelt(target));
    for (const Call& call : derivation.calls) {
      key += text(';', call.step);
      for (const Address& operand : call.operands) key += spelt(operand);
    }
    return key;
  }

  std::map<std::string, std::weak_ptr<const Derived>> by_key_;
  std::multimap<const void*, std::weak_ptr<const Derived>> by_stack_;  // that they read
};

}  // namespace weft::detail
