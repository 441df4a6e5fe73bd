#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::detail {

/// The 64-bit FNV-1a hash, in 16 hex digits. It shows accidents, not forgeries. Stored formats depend on it.
inline std::string digest_of(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  std::string digits(16, '0');
  for (auto digit = digits.rbegin(); hash != 0; ++digit, hash >>= 4) *digit = "0123456789abcdef"[hash & 15];
  return digits;
}

}  // namespace weft::detail
