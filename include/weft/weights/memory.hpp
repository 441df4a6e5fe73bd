// The device memory of a `Weights`. cudaMalloc rounds to whole pages, which would add a fifth to a small model.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "weft/weights/device.hpp"

namespace weft::detail {

inline constexpr std::int64_t device_page_bytes = std::int64_t{2} << 20;

/// What `bytes` take beside other tensors.
inline std::int64_t aligned_bytes(std::int64_t bytes) { return round_up(bytes, workspace_alignment); }

/// Whether rounding adds little to an allocation, as it does to any from 64 MiB on.
inline bool fills_pages(std::int64_t bytes) { return round_up(bytes, device_page_bytes) - bytes <= bytes / 32; }

/// A part that keeps all of `block` alive.
inline std::shared_ptr<void> part_of(const std::shared_ptr<void>& block, std::int64_t offset) {
  return {block, static_cast<std::byte*>(block.get()) + offset};
}

class WeightMemory {
 public:
  explicit WeightMemory(std::shared_ptr<WeightDevice> device) : device_(std::move(device)) {}

  /// Of all that is alive.
  std::size_t bytes() const { return *held_; }

  /// It goes back only after the device's work has ended. Null for no bytes.
  std::shared_ptr<void> allocate(std::size_t bytes) {
    if (bytes == 0) return nullptr;
    std::shared_ptr<void> memory = device_->allocate(bytes);
    void* address = memory.get();
    *held_ += bytes;
    return {address, [memory = std::move(memory), device = device_, held = held_, bytes](void*) mutable {
              device->drain();
              memory.reset();  // a weak pointer would keep this function, and with it the memory
              *held -= bytes;
            }};
  }

  /// For a tensor that has yet to settle. Those of one size share blocks, unless each fills its pages or is small.
  std::shared_ptr<void> allocate_loose(std::int64_t bytes) {
    bytes = aligned_bytes(bytes);
    if (bytes < device_page_bytes / 8 || fills_pages(bytes)) return allocate(bytes);
    const auto [entry, is_first] = open_.try_emplace(bytes);
    if (is_first) return allocate(bytes);
    OpenBlock& open = entry->second;
    std::shared_ptr<void> block = open.places > 0 ? open.block.lock() : nullptr;
    if (!block) {
      std::int64_t places = 2;
      while (!fills_pages(places * bytes)) ++places;
      block = allocate(places * bytes);
      open = {block, places};
    }
    return part_of(block, --open.places * bytes);
  }

 private:
  struct OpenBlock {
    std::weak_ptr<void> block;
    std::int64_t places;  ///< That are left.
  };

  std::shared_ptr<WeightDevice> device_;
  std::shared_ptr<std::atomic<std::size_t>> held_ = std::make_shared<std::atomic<std::size_t>>(0);
  std::map<std::int64_t, OpenBlock> open_;  // by the size of its tensors
};

}  // namespace weft::detail
