// The attributes of ops as JSON. There is code for each type of field, and none for any one op.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/graph.hpp"
#include "weft/json/document.hpp"

namespace weft::detail {

inline constexpr std::string_view graph_format = "weft.graph";
inline constexpr int graph_format_version = 1;

/// The keys of arithmetic on dims, as in {"add": ["length", 1]}.
inline constexpr std::pair<char, std::string_view> dim_operations[] = {
    {'+', "add"}, {'-', "sub"}, {'*', "mul"}, {'/', "div"}};

// The enums that ops hold. Their values are saved by name, so new ones may go anywhere.
constexpr DataType last_value(DataType) { return static_cast<DataType>(std::size(type_table) - 1); }
constexpr BlockFormat last_value(BlockFormat) { return BlockFormat::mxfp4; }
constexpr PointwiseMode last_value(PointwiseMode) { return static_cast<PointwiseMode>(mode_count - 1); }
constexpr ReductionMode last_value(ReductionMode) { return ReductionMode::norm2; }
constexpr PadMode last_value(PadMode) { return PadMode::wrap; }
constexpr RecurrentDirection last_value(RecurrentDirection) { return RecurrentDirection::bidirectional; }
constexpr ResizeMode last_value(ResizeMode) { return ResizeMode::linear; }
constexpr ResizeCoordinates last_value(ResizeCoordinates) { return ResizeCoordinates::asymmetric; }
constexpr ResizeRounding last_value(ResizeRounding) { return ResizeRounding::half_up; }

template <class Enum>
Enum read_enum(const JsonReader& json) {
  std::vector<std::string> names;
  for (int index = 0; index <= static_cast<int>(last_value(Enum{})); ++index) {
    names.emplace_back(to_string(static_cast<Enum>(index)));
    if (names.back() == json.string()) return static_cast<Enum>(index);
  }
  json.reject('"', JsonReader::excerpt(json.string()), "\" is none of ", joined(names, ", "));
}

inline int read_int(const JsonReader& json) {
  return static_cast<int>(json.integer(std::numeric_limits<int>::min(), std::numeric_limits<int>::max()));
}

/// What an op's `fields` calls to be saved.
class FieldWriter {
 public:
  /// `sizes` stand for the 64-bit fields in their order, if there are any.
  explicit FieldWriter(std::vector<Json> sizes) : sizes_(std::move(sizes)) {}

  Json attributes;

  template <class T>
  void operator()(std::string_view key, const T& field, bool is_said = true) {
    if (is_said) attributes[std::string(key)] = write(field);
  }

  template <class T>
  void operator()(std::string_view key, const std::optional<T>& field) {
    if (field) (*this)(key, *field);
  }

 private:
  template <class T>
  Json write(const T& field) {
    if constexpr (std::is_same_v<T, bool>) {
      return field;
    } else if constexpr (std::is_same_v<T, int>) {
      return std::int64_t{field};
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      return sizes_.empty() ? Json(field) : sizes_[next_size_++];
    } else if constexpr (std::is_same_v<T, double>) {
      return real_to_json(field);
    } else if constexpr (std::is_same_v<T, Dims> || std::is_same_v<T, Axes>) {
      Json list = Json::array();
      for (const auto entry : field) list.push_back(write(entry));
      return list;
    } else {
      return text(field);
    }
  }

  std::vector<Json> sizes_;
  std::size_t next_size_ = 0;
};

/// What an op's `fields` calls to be loaded. A field that can go unsaid may be missing.
class FieldReader {
 public:
  /// With `read_dim`, the 64-bit fields may be ranged.
  FieldReader(JsonReader attributes, std::function<Dim(const JsonReader&)> read_dim)
      : attributes_(std::move(attributes)), read_dim_(std::move(read_dim)) {}

  /// Call it last: it throws if an attribute was not asked for.
  Shape sizes() const {
    attributes_.allow_only(keys_);
    return sizes_;
  }

  template <class T>
  void operator()(std::string_view key, T& field) {
    keys_.push_back(key);
    read(attributes_[key], field);
  }

  template <class T>
  void operator()(std::string_view key, T& field, bool /*is_said*/) {
    if (attributes_.find(key)) (*this)(key, field);
  }

  template <class T>
  void operator()(std::string_view key, std::optional<T>& field) {
    if (attributes_.find(key)) (*this)(key, field.emplace());
  }

  /// Only canonical forms list a fixed text, and they are never saved.
  void operator()(std::string_view /*key*/, const std::string_view& /*text*/) {}

 private:
  template <class T>
  void read(const JsonReader& json, T& field) {
    if constexpr (std::is_same_v<T, bool>) {
      field = json.boolean();
    } else if constexpr (std::is_same_v<T, int>) {
      field = read_int(json);
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      field = read_dim_ ? sizes_.emplace_back(read_dim_(json)).size() : json.integer();
    } else if constexpr (std::is_same_v<T, double>) {
      field = json.real();
    } else if constexpr (std::is_same_v<T, std::string>) {
      field = json.string();
    } else if constexpr (std::is_enum_v<T>) {
      field = read_enum<T>(json);
    } else {
      field.clear();
      for (const JsonReader& entry : json.items(max_rank)) read(entry, field.emplace_back());
    }
  }

  JsonReader attributes_;
  std::function<Dim(const JsonReader&)> read_dim_;
  std::vector<std::string_view> keys_;
  std::vector<Dim> sizes_;
};

}  // namespace weft::detail
