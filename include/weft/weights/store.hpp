// What a `Weights` holds.
//
// A tensor is loose until a graph that reads it is compiled. It then settles in the layout that this graph wants, and
// never moves again. A frozen store parks on the host what runs do not read, such as a filter that is folded.
// A borrowed tensor is settled from the start, in the caller's memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "weft/planner/layout/stacks.hpp"
#include "weft/weights/derived.hpp"

namespace weft::detail {

template <class... Parts>
[[noreturn]] void reject_weight(const std::string& name, const Parts&... cause) {
  fail(ErrorCode::invalid_argument, "weight \"", name, "\": ", cause...);
}

/// Puts the name into the message of what `change` throws.
inline void naming_weight(const std::string& name, const std::function<void()>& change) {
  try {
    change();
  } catch (const Error& error) {
    fail(error.code(), "weight \"", name, "\": ", error.what());
  }
}

/// A tensor in someone else's memory.
struct WeightSource {
  Value value;  ///< Its name, type, dims and strides.
  const void* data;
};

/// Whoever calls it holds its `lock`, except for `is_frozen` and `bytes`.
class WeightStore {
 public:
  struct Weight {
    Value value;         ///< With the strides that it has now.
    Dims given_strides;  ///< Those that it came with.
    std::size_t number;  ///< In the order of loading.
    std::shared_ptr<void> memory = {};
    HostBytes parked = {};  ///< In place of `memory`.
    void* stack = nullptr;  ///< Set once it has settled.
    std::int64_t stack_bytes = 0;
    bool is_borrowed = false;

    WeightSource source() const { return {value, parked ? static_cast<const void*>(parked->data()) : memory.get()}; }
    std::int64_t offset() const { return static_cast<std::byte*>(memory.get()) - static_cast<std::byte*>(stack); }
  };

  WeightStore(std::shared_ptr<WeightDevice> device, bool is_frozen)
      : device_(std::move(device)), memory_(device_), is_frozen_(is_frozen) {}

  std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }
  bool is_frozen() const { return is_frozen_; }
  std::size_t bytes() const { return memory_.bytes(); }
  const std::map<std::string, Weight>& weights() const { return weights_; }

  const Weight* find(const std::string& name) const {
    const auto found = weights_.find(name);
    return found != weights_.end() ? &found->second : nullptr;
  }

  /// It waits for the copy.
  void add(const WeightSource& source, CUstream_st* stream) {
    const Value& given = source.value;
    if (weights_.contains(given.name)) reject_weight(given.name, "it is set already");
    require_data(source);
    Weight weight{{.name = given.name, .type = given.type, .dims = given.dims}, given.strides, weights_.size()};
    // Elements that share memory stay so, unless an update could give them different values.
    const bool stays_broadcast = is_frozen_ && span_of(given.dims, given.strides) < given.elements();
    weight.value.strides =
        stays_broadcast ? given.strides : dense_strides(given.dims, order_of(given.dims, given.strides));
    naming_weight(given.name, [&] {
      weight.memory = memory_.allocate_loose(span_bytes(weight.value));
      device_->in_order(stream, [&] { copy(weight.memory.get(), weight.value.strides, source, stream); });
      device_->finish();
    });
    weights_.emplace(given.name, std::move(weight));
  }

  /// The source is in the device's memory. Its stack starts at the aligned address before it.
  void borrow(const WeightSource& source) {
    const Value& given = source.value;
    if (weights_.contains(given.name)) reject_weight(given.name, "it is set already");
    if (is_frozen_) reject_weight(given.name, "the weights are frozen, so they borrow none");
    require_data(source);
    const auto offset = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(source.data) % default_alignment);
    if (offset % element_bytes(given.type) != 0) reject_weight(given.name, "its address is not aligned to an element");
    auto* data = static_cast<std::byte*>(const_cast<void*>(source.data));
    Weight weight{{.name = given.name, .type = given.type, .dims = given.dims, .strides = given.strides},
                  given.strides,
                  weights_.size()};
    weight.memory = {std::shared_ptr<void>(), data};  // it owns nothing
    weight.stack = data - offset;
    weight.stack_bytes = offset + span_bytes(weight.value);
    weight.is_borrowed = true;
    weights_.emplace(given.name, std::move(weight));
  }

  const Weight& updatable(const std::string& name) const {
    const Weight* weight = find(name);
    if (weight == nullptr) reject_weight(name, "there is none of that name");
    if (is_frozen_) reject_weight(name, "the weights are frozen");
    if (weight->is_borrowed) reject_weight(name, "it is borrowed, so write to its memory");
    return *weight;
  }

  /// It only enqueues.
  void update(const WeightSource& source, CUstream_st* stream) {
    const Weight& weight = updatable(source.value.name);
    if (source.value.type != weight.value.type || source.value.dims != weight.value.dims) {
      reject_weight(weight.value.name, "it is ", type_and_dims(weight.value), ", not ", type_and_dims(source.value));
    }
    require_data(source);
    const DerivedList readers = derived_.readers_of(weight.stack);
    const auto change = [&] {
      copy(weight.memory.get(), weight.value.strides, source, stream);
      for (const auto& reader : readers)
        reader->compute(device_->temporary(reader->setup_bytes(), stream).get(), stream);
    };
    naming_weight(weight.value.name, [&] { device_->in_order(stream, change); });
  }

  /// Moves them into slabs that fill their pages. In the order of loading, so that the old blocks empty as it goes.
  void settle(std::vector<Stack> stacks, CUstream_st* stream) {
    sort_by(stacks, [&](const Stack& stack) {
      std::size_t first = weights_.size();
      for (const Stack::Member& member : stack.members) first = std::min(first, weights_.at(member.name).number);
      return first;
    });
    std::vector<Stack> slab;
    std::int64_t slab_bytes = 0;
    for (Stack& stack : stacks) {
      if (settle_in_place(stack)) continue;
      slab_bytes += aligned_bytes(stack.bytes);
      slab.push_back(std::move(stack));
      if (fills_pages(slab_bytes)) move_into_slab(std::exchange(slab, {}), std::exchange(slab_bytes, 0), stream);
    }
    if (!slab.empty()) move_into_slab(slab, slab_bytes, stream);
  }

  /// For a weight that has not settled.
  void park(const std::string& name, CUstream_st* stream) {
    Weight& weight = weights_.at(name);
    if (weight.parked) return;
    weight.parked = host_copy(weight.source(), stream);
    weight.memory.reset();
  }

  /// With the source's strides.
  HostBytes host_copy(const WeightSource& source, CUstream_st* stream) const {
    auto bytes = std::make_shared<std::vector<std::byte>>(span_bytes(source.value));
    device_->in_order(stream, [&] { device_->copy(bytes->data(), source.data, bytes->size(), stream); });
    device_->finish();
    return bytes;
  }

  DerivedList derive(const std::vector<Derivation>& wanted, const std::shared_ptr<const DerivationSources>& sources,
                     CUstream_st* stream) {
    return derived_.find_or_compute(wanted, sources, memory_, device_, stream);
  }

  std::shared_ptr<Refresh> refresh_for(const DerivedList& derived) const {
    std::vector<Follower> followers;
    for (const auto& each : derived) {
      if (each->reads_borrowed()) followers.push_back(each->follower());
    }
    return device_->refresh_for(std::move(followers));
  }

 private:
  static void require_data(const WeightSource& source) {
    if (source.data == nullptr && source.value.elements() > 0) reject_weight(source.value.name, "its address is null");
  }

  void copy(void* target, const Dims& strides, const WeightSource& source, CUstream_st* stream) const {
    const Value& value = source.value;
    const auto bytes = static_cast<std::size_t>(span_bytes(value));
    if (bytes == 0) return;
    // The gaps of a weight may hold others.
    if (same_strides(value.dims, strides, value.strides) && span_of(value.dims, strides) <= value.elements()) {
      return device_->copy(target, source.data, bytes, stream);
    }
    LoopNest loops = coalesce(value.dims, {strides, value.strides}, order_of(value.dims, strides));
    device_->copy({target, source.data, bytes, element_bytes(value.type), std::move(loops)}, stream);
  }

  /// A weight that fills its pages has them to itself.
  bool settle_in_place(const Stack& stack) {
    Weight& weight = weights_.at(stack.members.front().name);
    if (stack.members.size() > 1 || weight.parked || !fills_pages(aligned_bytes(stack.bytes)) ||
        !same_strides(weight.value.dims, weight.value.strides, stack.members.front().strides)) {
      return false;
    }
    weight.stack = weight.memory.get();
    weight.stack_bytes = stack.bytes;
    return true;
  }

  void move_into_slab(const std::vector<Stack>& stacks, std::int64_t bytes, CUstream_st* stream) {
    const std::shared_ptr<void> slab = memory_.allocate(bytes);
    const auto for_each_member = [&](const auto& visit) {
      std::int64_t start = 0;
      for (const Stack& stack : stacks) {
        for (const Stack::Member& member : stack.members) visit(weights_.at(member.name), member, stack, start);
        start += aligned_bytes(stack.bytes);
      }
    };
    device_->in_order(stream, [&] {
      for_each_member([&](const Weight& weight, const Stack::Member& member, const Stack&, std::int64_t start) {
        copy(part_of(slab, start + member.offset).get(), member.strides, weight.source(), stream);
      });
    });
    device_->finish();
    for_each_member([&](Weight& weight, const Stack::Member& member, const Stack& stack, std::int64_t start) {
      weight.value.strides = member.strides;
      weight.memory = part_of(slab, start + member.offset);
      weight.parked.reset();
      weight.stack = part_of(slab, start).get();
      weight.stack_bytes = stack.bytes;
    });
  }

  std::shared_ptr<WeightDevice> device_;
  WeightMemory memory_;
  bool is_frozen_;
  mutable std::mutex mutex_;
  std::map<std::string, Weight> weights_;
  DerivedIndex derived_;
};

}  // namespace weft::detail
