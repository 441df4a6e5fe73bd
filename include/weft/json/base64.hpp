// Bytes inside JSON, in RFC 4648's base64.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft::detail {

inline constexpr std::string_view base64_digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

inline std::string to_base64(std::string_view bytes) {
  std::string digits;
  std::uint32_t held = 0;
  int bits = 0;
  for (const char byte : bytes) {
    held = held << 8 | static_cast<unsigned char>(byte);
    for (bits += 8; bits >= 6; bits -= 6) digits += base64_digits[held >> (bits - 6) & 63];
  }
  if (bits > 0) digits += base64_digits[held << (6 - bits) & 63];
  return digits.append(-digits.size() % 4, '=');
}

inline std::optional<std::string> from_base64(std::string_view digits) {
  static constexpr auto values = [] {
    std::array<int, 256> table{};
    table.fill(-1);
    for (int value = 0; value < 64; ++value) table[base64_digits[value]] = value;
    return table;
  }();
  std::string bytes;
  std::uint32_t held = 0;
  int bits = 0;
  for (const char digit : digits.substr(0, digits.find_last_not_of('=') + 1)) {
    const int value = values[static_cast<unsigned char>(digit)];
    if (value < 0) return std::nullopt;
    held = held << 6 | value;
    for (bits += 6; bits >= 8; bits -= 8) bytes += static_cast<char>(held >> (bits - 8));
  }
  return bytes;
}

}  // namespace weft::detail
