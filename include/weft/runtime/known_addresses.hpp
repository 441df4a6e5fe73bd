#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace weft::detail {

/// Addresses that were found in one GPU's memory, so that CUDA need not be asked again. A new one may displace another.
/// Threads may share it.
class KnownAddresses {
 public:
  bool contains(const void* address) const { return places_[place_of(address)].load(order) == address; }
  void add(const void* address) { places_[place_of(address)].store(address, order); }

 private:
  static constexpr int bits = 9;
  static constexpr std::memory_order order = std::memory_order_relaxed;

  /// Fibonacci hashing, since allocations agree in their low bits.
  static std::size_t place_of(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) * std::uint64_t{0x9e3779b97f4a7c15} >> (64 - bits);
  }

  std::array<std::atomic<const void*>, std::size_t{1} << bits> places_ = {};
};

}  // namespace weft::detail
