// What every saved JSON format shares: bounded parsing, strict reading, a name and a version, and the layout of the
// text. Whatever is wrong with a document is an `ErrorCode::format` that gives the path to it, as in "$.nodes[3].op".
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/error.hpp"
#include "weft/core/limits.hpp"

namespace weft::detail {

using Json = nlohmann::json;

/// A value in a document, which must outlive it. Each method throws unless the value is of the kind that it asks for.
class JsonReader {
 public:
  explicit JsonReader(const Json& json, std::string path = "$") : json_(&json), path_(std::move(path)) {}
  explicit JsonReader(Json&&) = delete;

  const Json& json() const { return *json_; }
  const std::string& path() const { return path_; }

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... cause) const {
    fail(ErrorCode::format, path_, ": ", cause...);
  }

  std::optional<JsonReader> find(std::string_view key) const {
    const auto found = members().find(std::string(key));
    if (found == members().end()) return std::nullopt;
    return JsonReader(found->second, text(path_, '.', key));
  }

  JsonReader operator[](std::string_view key) const {
    std::optional<JsonReader> found = find(key);
    if (!found) reject("the key \"", key, "\" is missing");
    return std::move(*found);
  }

  std::vector<std::string> keys() const {
    std::vector<std::string> found;
    for (const auto& member : members()) found.push_back(member.first);
    return found;
  }

  /// Throws if the object has any other key.
  void allow_only(const std::vector<std::string_view>& known) const {
    for (const auto& member : members()) {
      if (std::find(known.begin(), known.end(), member.first) != known.end()) continue;
      reject("the key \"", excerpt(member.first), "\" is unknown");
    }
  }

  std::vector<JsonReader> items(std::size_t most = std::size_t{1} << 20) const {
    const auto& array = as<Json::array_t>("an array");
    if (array.size() > most) reject("it has ", array.size(), " entries, and the limit is ", most);
    std::vector<JsonReader> found;
    found.reserve(array.size());
    for (const Json& item : array) found.emplace_back(item, text(path_, '[', found.size(), ']'));
    return found;
  }

  bool boolean() const { return as<bool>("true or false"); }
  const std::string& string() const { return as<std::string>("a string"); }

  /// Exact in all 64 bits.
  std::int64_t integer(std::int64_t lowest = std::numeric_limits<std::int64_t>::min(),
                       std::int64_t highest = std::numeric_limits<std::int64_t>::max()) const {
    const bool is_unsigned = json_->is_number_unsigned();
    const auto number = is_unsigned ? static_cast<std::int64_t>(as<std::uint64_t>("")) : as<std::int64_t>("an integer");
    if ((is_unsigned && number < 0) || number < lowest || number > highest) {
      reject("it must be from ", lowest, " to ", highest);
    }
    return number;
  }

  /// Any number, or what `real_to_json` writes for one that is not finite.
  double real() const {
    if (json_->is_number_integer()) return static_cast<double>(integer());
    if (!json_->is_object()) return as<double>("a number");
    allow_only({"real"});
    const JsonReader word = (*this)["real"];
    constexpr double infinity = std::numeric_limits<double>::infinity();
    constexpr double nan = std::numeric_limits<double>::quiet_NaN();
    for (const double number : {infinity, -infinity, nan, -nan}) {
      if (word.string() == text(number)) return number;
    }
    word.reject(R"(it must be "inf", "-inf", "nan" or "-nan")");
  }

  /// The version of a document that `new_document` began, which must be from 1 to `newest`.
  int version(std::string_view format, int newest) const {
    const JsonReader name = (*this)["format"];
    if (name.string() != format) name.reject("it must be \"", format, "\", not \"", excerpt(name.string()), '"');
    const JsonReader number = (*this)["version"];
    if (number.integer(1) > newest) {
      number.reject("version ", number.integer(), " needs a later release of Weft: this one reads up to ", newest);
    }
    return static_cast<int>(number.integer());
  }

  /// As much of a text from a document as suits a message.
  static std::string excerpt(std::string_view words, std::size_t longest = 80) {
    return text(words.substr(0, longest), words.size() > longest ? "..." : "");
  }

 private:
  template <class T>
  const T& as(std::string_view kind) const {
    const T* held = json_->get_ptr<const T*>();
    if (held == nullptr) {
      reject("it must be ", kind, ", not ",
             json_->is_primitive() ? excerpt(json_->dump()) : text("an ", json_->type_name()));
    }
    return *held;
  }

  const Json::object_t& members() const { return as<Json::object_t>("an object"); }

  const Json* json_;
  std::string path_;
};

/// JSON has no infinity and no NaN, so those become objects, as in {"real": "-inf"}.
inline Json real_to_json(double number) {
  if (std::isfinite(number)) return number;
  Json word;
  word["real"] = text(number);
  return word;
}

inline Json new_document(std::string_view format, int version) {
  Json document;
  document["format"] = std::string(format);
  document["version"] = std::int64_t{version};
  return document;
}

/// Checks the limits before anything is allocated, and returns the number of keys.
inline std::size_t scan_document(std::string_view source) {
  if (source.size() > max_file_bytes) fail(ErrorCode::format, "$: the text is over ", max_file_bytes, " bytes long");
  std::size_t keys = 0;
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < source.size(); ++at) {
    const char letter = source[at];
    if (letter == '\0') fail(ErrorCode::format, "$: byte ", at, " is 0, so this is not JSON in UTF-8");
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      if (letter == '\\') ++at;
      continue;
    }
    if (letter == ':') ++keys;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > max_nesting) {
      fail(ErrorCode::format, "$: at byte ", at, " the text is nested more than ", max_nesting, " levels deep");
    }
  }
  return keys;
}

inline std::size_t count_keys(const Json& json) {
  if (json.is_primitive()) return 0;
  std::size_t keys = json.is_object() ? json.size() : 0;
  for (const Json& item : json) keys += count_keys(item);
  return keys;
}

/// A byte order mark, CRLF and the order of keys change nothing. The result is at most `max_nesting` levels deep.
inline Json parse_document(std::string_view source) {
  const std::size_t keys = scan_document(source);
  Json document;
  try {
    document = Json::parse(source.data(), source.data() + source.size());
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();  // after the library's own tag, as in "[json.exception.x.101] "
    fail(ErrorCode::format, "$: ", JsonReader::excerpt(cause.substr(cause.find("] ") + 2), 240));
  }
  if (count_keys(document) != keys) fail(ErrorCode::format, "$: an object has the same key twice");
  return document;
}

/// The members of an object as a reader looks for them: what names it, then its other plain values, then the rest.
inline std::vector<const Json::object_t::value_type*> in_reading_order(const Json::object_t& members) {
  constexpr std::string_view leading[] = {"format", "version", "options", "ranges", "op", "input",
                                          "name",   "type",    "dims",    "tensor", "min"};
  std::vector<const Json::object_t::value_type*> ordered;
  for (const std::string_view key : leading) {
    for (const auto& member : members) {
      if (member.first == key) ordered.push_back(&member);
    }
  }
  for (const bool plain_ones : {true, false}) {
    for (const auto& member : members) {
      const bool leads = std::find(std::begin(leading), std::end(leading), member.first) != std::end(leading);
      if (!leads && member.second.is_primitive() == plain_ones) ordered.push_back(&member);
    }
  }
  return ordered;
}

inline constexpr int no_indent = -1;

/// With an `indent`, the members of an object and the objects of an array start a line each. What lies inside an
/// array's entry stays on its line.
inline void append_json(std::string& out, const Json& json, int indent) {
  if (json.is_primitive() || json.empty()) {
    out += json.dump();
    return;
  }
  if (json.is_array() && json.front().is_primitive()) indent = no_indent;
  const bool breaks = indent != no_indent;
  const std::string line = breaks ? '\n' + std::string(indent, ' ') : "";
  const char* separator = json.is_object() ? "{" : "[";
  const auto begin_entry = [&] {
    out += std::exchange(separator, breaks ? "," : ", ");
    if (breaks) out.append(line).append("  ");
  };
  if (json.is_object()) {
    for (const auto* member : in_reading_order(json.get_ref<const Json::object_t&>())) {
      begin_entry();
      out += Json(member->first).dump() + ": ";
      append_json(out, member->second, breaks ? indent + 2 : no_indent);
    }
  } else {
    for (const Json& item : json) {
      begin_entry();
      append_json(out, item, no_indent);
    }
  }
  out.append(line).append(json.is_object() ? "}" : "]");
}

/// Throws rather than write what `parse_document` would refuse.
inline std::string print_document(const Json& document) {
  std::string out;
  try {
    append_json(out, document, 0);
  } catch (const Json::type_error&) {
    fail(ErrorCode::format, "a name cannot be saved, since it is not UTF-8");
  }
  out += '\n';
  scan_document(out);
  return out;
}

}  // namespace weft::detail
