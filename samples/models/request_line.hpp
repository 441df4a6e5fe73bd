// A request, as a line of JSON. A setting that holds null counts as absent.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "files.hpp"
#include "request.hpp"
#include "tokenizer.hpp"

namespace models {

class RequestLine {
 public:
  explicit RequestLine(std::string_view text) : json_(parse(text)) {}

  /// If it has one.
  Json id() const {
    const Json& value = json_["id"];
    if (!value.is_string() && !integer_within(value, Integers::min(), Integers::max()))
      reject("id", "a string or an integer");
    return value;
  }

  bool streams() const { return flag("stream"); }
  bool has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }

  /// The other arguments stand in for absent settings.
  Request request(const Tokenizer& tokenizer, std::int64_t max_tokens, std::int64_t seed) const {
    require_known_keys();
    constexpr std::int64_t most = std::numeric_limits<std::int32_t>::max();
    const bool samples = has("top_k") || has("top_p") || has("min_p") || has("seed");
    const Sampling sampling = {.temperature = real("temperature", 1000).value_or(samples ? 1 : 0),
                               .top_k = static_cast<std::int32_t>(integer("top_k", -1, most).value_or(0)),
                               .top_p = real("top_p", 1).value_or(1),
                               .min_p = real("min_p", 1).value_or(0),
                               .seed = integer("seed", 0, Integers::max()).value_or(seed)};
    return {prompt(tokenizer), integer("max_tokens", 1, most).value_or(max_tokens), sampling, flag("ignore_eos")};
  }

 private:
  using Integers = std::numeric_limits<std::int64_t>;

  static Json parse(std::string_view text) {
    constexpr std::size_t longest = 16 << 20;
    if (text.size() > longest) fail("it has ", text.size(), " bytes, but a request may have ", longest);
    std::set<std::string> keys;
    std::string key;
    const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
      using Kind = Json::parse_event_t;
      if (depth == 0 && (event == Kind::array_start || event == Kind::value)) fail("it is no JSON object");
      if (depth > 0 && event == Kind::object_start) fail('"', key, "\" holds an object, which no setting does");
      if (depth > 1 && event == Kind::array_start) fail('"', key, "\" holds nested arrays, which no setting does");
      if (event == Kind::key && !keys.insert(key = value.get<std::string>()).second)
        fail('"', key, "\" is given twice");
      return true;
    };
    try {
      return Json::parse(text, check);
    } catch (const Json::parse_error& error) {
      const std::string_view message = error.what();  // it starts with a place in which every line is the first
      fail("it is not valid JSON at byte ", error.byte, ": ", brief(message.substr(message.find(": ") + 2)));
    }
  }

  /// For quoting in an error.
  static std::string brief(std::string_view text) {
    constexpr std::size_t longest = 160;
    return text.size() <= longest ? std::string(text) : Utf8Stream().push(text.substr(0, longest)) + "...";
  }

  void require_known_keys() const {
    constexpr std::array<std::string_view, 10> known = {"prompt", "id",    "max_tokens", "temperature", "top_k",
                                                        "top_p",  "min_p", "seed",       "ignore_eos",  "stream"};
    for (const auto& item : json_.items()) {
      if (std::ranges::find(known, item.key()) != known.end()) continue;
      std::string list;
      for (const std::string_view key : known) list.append(list.empty() ? "" : ", ").append(key);
      fail("there is no setting \"", brief(item.key()), "\", only ", list);
    }
  }

  Tokens prompt(const Tokenizer& tokenizer) const {
    if (!has("prompt")) fail("\"prompt\" is missing");
    const Json& value = json_["prompt"];
    if (value.is_string()) return tokenizer.encode(value.get<std::string>());
    if (!value.is_array()) reject("prompt", "a string or an array of tokens");
    Tokens tokens;
    for (const Json& item : value) {
      const std::optional<std::int64_t> token = integer_within(item, 0, std::numeric_limits<std::int32_t>::max());
      if (!token) fail("\"prompt\" holds ", brief(item.dump()), ", which is no token");
      tokens.push_back(*token);
    }
    return tokens;
  }

  /// Tables with empty cells write 5 as 5.0, which counts for as long as a double is exact.
  static std::optional<std::int64_t> integer_within(const Json& value, std::int64_t least, std::int64_t most) {
    if (!value.is_number()) return std::nullopt;
    const auto number = value.get<double>();
    if (value.is_number_float() && (number != std::trunc(number) || std::abs(number) >= 0x1p53)) return std::nullopt;
    if (value.is_number_unsigned() && value.get<std::uint64_t>() > static_cast<std::uint64_t>(most))
      return std::nullopt;
    const auto whole = value.get<std::int64_t>();
    return least <= whole && whole <= most ? std::optional(whole) : std::nullopt;
  }

  std::optional<std::int64_t> integer(const char* key, std::int64_t least, std::int64_t most) const {
    if (!has(key)) return std::nullopt;
    const std::optional<std::int64_t> whole = integer_within(json_[key], least, most);
    if (!whole) reject(key, "an integer from ", least, " to ", most);
    return whole;
  }

  std::optional<float> real(const char* key, double most) const {
    if (!has(key)) return std::nullopt;
    const double number = json_[key].is_number() ? json_[key].get<double>() : -1;
    if (number < 0 || number > most) reject(key, "a number from 0 to ", most);
    return static_cast<float>(number);
  }

  bool flag(const char* key) const {
    if (has(key) && !json_[key].is_boolean()) reject(key, "true or false");
    return has(key) && json_[key].get<bool>();
  }

  template <class... Parts>
  [[noreturn]] void reject(const char* key, const Parts&... wanted) const {
    fail('"', key, "\" is ", brief(json_[key].dump()), ", but must be ", wanted...);
  }

  Json json_;
};

}  // namespace models
