// The regular expressions with which a config picks layers. They are written for Python, and run as POSIX's.
#pragma once

#include <regex.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "weft/core/error.hpp"

namespace weft::detail {

class NamePattern {
 public:
  explicit NamePattern(std::string_view python) {
    const std::string posix = "^(" + translated(python) + ')';
    auto compiled = std::make_unique<regex_t>();
    if (regcomp(compiled.get(), posix.c_str(), REG_EXTENDED | REG_NOSUB) != 0) {
      fail(ErrorCode::format, "it is no regular expression");
    }
    compiled_.reset(compiled.release(), [](regex_t* held) {
      regfree(held);
      delete held;
    });
  }

  /// Whether the name starts with a match.
  bool matches(const std::string& name) const { return regexec(compiled_.get(), name.c_str(), 0, nullptr, 0) == 0; }

 private:
  static constexpr std::size_t max_length = 4096;
  static constexpr int max_copies = 4;  ///< `regcomp` copies what a count or a "+" repeats, so nested ones multiply.

  static bool is_among(char letter, std::string_view letters) { return letters.find(letter) != letters.npos; }

  static std::string translated(std::string_view python) {
    if (python.size() > max_length) fail(ErrorCode::unsupported, "a pattern may have ", max_length, " characters");
    std::string posix;
    bool is_in_set = false;
    bool follows_repeat = false;
    int copies = 0;
    for (std::size_t at = 0; at < python.size(); ++at) {
      const std::string_view rest = python.substr(at);
      const char letter = rest.front();
      const auto refuse = [&] {
        fail(ErrorCode::unsupported, "the pattern is not supported from \"", rest.substr(0, 16), "\" on");
      };
      const bool repeats = !is_in_set && is_among(letter, "*+?{");
      if (repeats && follows_repeat && letter != '?') refuse();
      if (repeats && letter == '{' && rest.find('}') > 4) refuse();
      if (repeats && (letter == '{' || (letter == '+' && posix.ends_with(')'))) && ++copies > max_copies) refuse();
      if (letter == '\0') refuse();
      if (rest.starts_with("\\d") || rest.starts_with("\\w")) {
        const std::string members = python[++at] == 'd' ? "[:digit:]" : "[:alnum:]_";
        posix += is_in_set ? members : '[' + members + ']';
      } else if (letter == '\\') {
        if (rest.size() < 2 || !is_among(rest[1], is_in_set ? "._/" : "._/-\\^$|()[]{}*+?")) refuse();
        if (!is_in_set && !is_among(rest[1], "_/-")) posix += letter;
        posix += python[++at];
      } else if (!is_in_set && rest.starts_with("(?")) {
        if (!rest.starts_with("(?:")) refuse();
        posix += letter;
        at += 2;
      } else if (!(repeats && follows_repeat)) {  // a lazy repeat matches the same names
        posix += letter;
        is_in_set = is_in_set ? letter != ']' : letter == '[';
      }
      follows_repeat = (repeats && letter != '{') || (!is_in_set && letter == '}');
    }
    return posix;
  }

  std::shared_ptr<regex_t> compiled_;
};

}  // namespace weft::detail
