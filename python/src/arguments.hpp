// Reading the keyword arguments of a Python call as C++ values.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "generated/types.hpp"
#include "module.hpp"
#include "weft/graph.hpp"

namespace weft::python {

// Python spells each enum as a string. These lists are in the order of the values.
inline std::vector<std::string> names_of(Layout) { return {"row_major", "channels_last"}; }
inline std::vector<std::string> names_of(DataType) {
  std::vector<std::string> names;
  for (std::size_t index = 0; index < std::size(detail::type_table); ++index) {
    names.emplace_back(to_string(static_cast<DataType>(index)));
  }
  return names;
}

/// The tensor of `graph` with this id. Equal descriptions give equal ids, whatever the sizes.
Tensor tensor_at(const Graph& graph, int id);

/// Tensors and ranged dims come as tuples, which python/weft/_tensor.py makes. Sequences come as lists.
class Arguments {
 public:
  /// `call` starts each message, and `code` is that of each error.
  Arguments(Graph& graph, nb::dict values, std::string call, ErrorCode code,
            SourceLocation where = SourceLocation::current())
      : graph_(graph), values_(std::move(values)), call_(std::move(call)), code_(code), where_(where) {}

  /// An argument that is None or missing leaves `target` as it is.
  template <class T>
  void read(const char* key, T& target) {
    asked_.emplace_back(key);
    if (!values_.contains(key)) return;
    if (const nb::object value = values_[key]; !value.is_none()) convert(value, target);
  }

  /// Only a tensor may be None, since the op says whether it can do without.
  template <class T>
  T get(const char* key) {
    if constexpr (std::same_as<T, Tensor> || std::same_as<T, Operand>) {
      T value;
      read(key, value);
      return value;
    } else {
      std::optional<T> value;
      read(key, value);
      if (!value) reject("must be given");
      return *std::move(value);
    }
  }

  /// Throws if an argument was given that nothing has asked for.
  void finish() const;

  template <class... Parts>
  [[noreturn]] void reject(const Parts&... cause) const {
    detail::fail(code_, call_, ": ", asked_.back(), ' ', cause...);
  }

  /// The position of `value` among `names`.
  std::size_t choose(nb::handle value, const std::vector<std::string>& names) const;

 private:
  [[noreturn]] void expected(std::string_view what, nb::handle value) const;

  static void convert(nb::handle value, nb::object& target) { target = nb::borrow(value); }
  void convert(nb::handle value, bool& target) const;
  void convert(nb::handle value, double& target) const;
  void convert(nb::handle value, std::string& target) const;
  void convert(nb::handle value, Tensor& target) const;
  void convert(nb::handle value, Operand& target) const;
  void convert(nb::handle value, RecurrentWeights& target) const;
  void convert(nb::handle value, ScoreMod& target) const;
  void convert(nb::handle value, Dim& target) const;
  void convert(nb::handle value, Shape& target) const;

  template <std::integral T>
  void convert(nb::handle value, T& target) const {
    Dim dim = 0;
    convert(value, dim);
    if (dim.is_ranged()) reject("cannot be ranged");
    if (!std::in_range<T>(dim.size())) reject("is out of range: ", dim.size());
    target = static_cast<T>(dim.size());
  }

  template <class Enum>
  requires std::is_enum_v<Enum>
  void convert(nb::handle value, Enum& target) const { target = static_cast<Enum>(choose(value, names_of(target))); }

  template <class T>
  void convert(nb::handle value, std::optional<T>& target) const {
    convert(value, target.emplace(blank<T>()));
  }

  /// One item stands for a list of it.
  template <class T>
  void convert(nb::handle value, std::vector<T>& target) const {
    target.clear();
    if (!nb::isinstance<nb::list>(value)) return convert(value, target.emplace_back(blank<T>()));
    for (const nb::handle item : value) convert(item, target.emplace_back(blank<T>()));
  }

  template <class T>
  static T blank() {
    if constexpr (std::same_as<T, Dim>) {
      return 0;
    } else {
      return {};
    }
  }

  Graph& graph_;
  nb::dict values_;
  std::string call_;
  ErrorCode code_;
  SourceLocation where_;
  std::vector<std::string_view> asked_;
};

}  // namespace weft::python
