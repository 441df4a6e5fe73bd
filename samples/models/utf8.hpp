// A token may end in the middle of a character, or hold bytes that are no text at all.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace models {

/// Turns a stream of bytes into valid UTF-8. Each piece that cannot be completed becomes U+FFFD.
class Utf8Stream {
 public:
  /// The text that `bytes` complete.
  std::string push(std::string_view bytes) {
    std::string text;
    for (const char byte : bytes) {
      if (!started_.empty() && !continues(byte)) text += finish();
      started_ += byte;
      const std::size_t length = length_from(started_.front());
      if (length == 0) {
        text += finish();
      } else if (started_.size() == length) {
        text += started_;
        started_.clear();
      }
    }
    return text;
  }

  /// What stands for a character that was never completed.
  std::string finish() {
    if (started_.empty()) return {};
    started_.clear();
    return "\uFFFD";
  }

 private:
  /// 0 for a byte that starts no character.
  static std::size_t length_from(unsigned char lead) {
    return lead < 0x80 ? 1 : lead < 0xC2 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : lead < 0xF5 ? 4 : 0;
  }

  /// The second byte's range rules out overlong forms, surrogates, and numbers past U+10FFFF.
  bool continues(unsigned char byte) const {
    const unsigned char lead = started_.size() == 1 ? started_.front() : 0;
    const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return least <= byte && byte <= most;
  }

  std::string started_;
};

inline bool is_utf8(std::string_view text) { return Utf8Stream().push(text) == text; }

}  // namespace models
