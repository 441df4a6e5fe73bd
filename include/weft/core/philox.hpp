// The random numbers of dropout and sampling. device/philox.cuh has the same functions for the GPU.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

namespace weft::detail {

/// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).
/// The key is `key`, and the counter is `low` followed by `high`, each with its less significant word first.
constexpr std::array<std::uint32_t, 4> philox(std::uint64_t key, std::uint64_t low, std::uint64_t high) {
  const auto lower = [](std::uint64_t pair) { return static_cast<std::uint32_t>(pair); };
  const auto upper = [](std::uint64_t pair) { return static_cast<std::uint32_t>(pair >> 32); };
  std::array<std::uint32_t, 4> words{lower(low), upper(low), lower(high), upper(high)};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * words[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * words[2];
    words = {upper(second) ^ words[1] ^ (lower(key) + round * 0x9E3779B9U), lower(second),
             upper(first) ^ words[3] ^ (upper(key) + round * 0xBB67AE85U), lower(first)};
  }
  return words;
}

/// The 16 random bits of the element at `index`. Eight neighbours, which fill a 16-byte vector of f16, share
/// `philox(seed, index / 8, offset)`: element `index % 8` of that takes half of a word, the lower half first.
constexpr int random_bits(std::uint64_t seed, std::uint64_t offset, std::uint64_t index) {
  return static_cast<int>(philox(seed, index / 8, offset)[index % 8 / 2] >> (index % 2 * 16) & 0xFFFF);
}

/// An element is dropped if its random bits are below this.
inline int drop_threshold(double probability) { return static_cast<int>(std::lround(probability * 65536)); }

/// Whether dropout keeps the element at `index`, when it drops with `probability`.
inline bool keeps(std::uint64_t seed, std::uint64_t offset, std::uint64_t index, double probability) {
  return random_bits(seed, offset, index) >= drop_threshold(probability);
}

}  // namespace weft::detail
