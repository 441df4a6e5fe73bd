// One file of the cache: a header line with the format's version and the digest of the rest, then an archive.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "weft/core/archive.hpp"
#include "weft/core/digest.hpp"

namespace weft::detail {

struct Record {
  std::string key;  ///< In full, since the file's name is only its digest.
  std::string subject;
  std::string value;

  static void fields(auto& self, auto&& each) {
    auto& [key, subject, value] = self;
    each("key", key);
    each("subject", subject);
    each("value", value);
  }

  static std::string header_for(std::string_view body) { return text("weft-cache 1 ", digest_of(body), '\n'); }

  std::string encode() const {
    const std::string body = archived(*this);
    return header_for(body) + body;
  }

  /// Nothing if it is damaged, or of another version.
  static std::optional<Record> decode(std::string_view file) {
    const std::string_view body = file.substr(file.find('\n') + 1);
    if (file.substr(0, file.size() - body.size()) != header_for(body)) return std::nullopt;
    try {
      return unarchived<Record>(body);
    } catch (const Error&) {
      return std::nullopt;
    }
  }
};

}  // namespace weft::detail
