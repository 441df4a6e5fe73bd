// Splitting text by a Unicode regular expression, with PCRE2.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "files.hpp"

namespace models {

class Regex {
 public:
  explicit Regex(std::string_view pattern) {
    const std::string source = with_unicode_spaces(pattern);
    int status = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(units(source), source.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &status,
                              &offset, nullptr));
    if (!code_) fail("the pattern ", pattern, " is not valid: ", message(status));
  }

  /// Appends the matches in `text`, which is valid UTF-8, and the stretches between them.
  void split(std::string_view text, std::vector<std::string_view>& pieces) const {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
        pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
    for (std::size_t done = 0; done < text.size();) {
      const int status = pcre2_match(code_.get(), units(text), text.size(), done, PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK,
                                     match.get(), nullptr);
      if (status == PCRE2_ERROR_NOMATCH) return pieces.push_back(text.substr(done));
      if (status < 0) fail("the text cannot be split: ", message(status));
      const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
      if (span[0] > done) pieces.push_back(text.substr(done, span[0] - done));
      pieces.push_back(text.substr(span[0], span[1] - span[0]));
      done = span[1];
    }
  }

 private:
  static PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  static std::string message(int status) {
    char text[256] = {};
    pcre2_get_error_message(status, reinterpret_cast<PCRE2_UCHAR*>(text), sizeof(text));
    return text;
  }

  /// PCRE2's \s also takes U+180E, which the engine that the patterns were written for does not.
  static std::string with_unicode_spaces(std::string_view pattern) {
    std::string result;
    while (!pattern.empty()) {
      const std::string_view item = pattern.substr(0, pattern.front() == '\\' ? 2 : 1);
      result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
      pattern.remove_prefix(item.size());
    }
    return result;
  }

  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
};

}  // namespace models
