// What an op sees, and what it answers, when it is checked.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/error.hpp"
#include "weft/ir/value.hpp"

namespace weft::detail {

/// The names of an op and of its ports.
struct Signature {
  std::string_view name;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
};

/// The circumstances in which a node is added.
struct Site {
  std::string name = {};                 ///< The node's.
  std::optional<DataType> io_type = {};  ///< The type of float results; without one, their data's.
  DataType least_compute = f32;          ///< f32 or f64.
  SourceLocation where = SourceLocation::current();
  std::optional<Dims> requested_dims = {};  ///< For the first result, from `Tensor::set_dim`.
  Dims sizes = {};                          ///< If given, they replace the sizes of an op that takes them.
  bool is_from_caller = false;              ///< Whether a method or a saved graph adds it, and not a rewrite.
};

struct Result {
  Dims dims = {};
  DataType type = f32;
  ValueId follows = none;
  ValueId overwrites = none;
  bool exists = true;  ///< False for the result that belongs to an operand which was left out.
};

struct Inference {
  std::vector<Result> results;
  DataType compute = f32;
};

class Operands {
 public:
  Operands(const std::deque<Value>& values, const std::vector<ValueId>& ids, Signature op, const Site& site)
      : values_(values), ids_(ids), op_(std::move(op)), site_(site) {}

  int size() const { return static_cast<int>(ids_.size()); }
  bool has(int index) const { return ids_[index] != none; }
  ValueId id(int index) const { return ids_[index]; }
  const std::optional<Dims>& requested_dims() const { return site_.requested_dims; }
  const Dims& sizes() const { return site_.sizes; }
  bool is_from_caller() const { return site_.is_from_caller; }
  SourceLocation where() const { return site_.where; }

  const Value& operator[](int index) const {
    if (!has(index)) reject(text(index < std::ssize(op_.inputs) ? op_.inputs[index] : "an operand", " is missing"));
    return values_[ids_[index]];
  }

  /// Throws unless `holds`, naming the caller's line, the op, the broken rule and the operands.
  template <class... Parts>
  void require(bool holds, const Parts&... rule) const {
    if (!holds) reject(text_of({rule...}));
  }

  /// The type of a float result that is computed from data of type `data`. It never has 8 bits.
  DataType float_result(DataType data) const { return site_.io_type.value_or(is_wide_float(data) ? data : f32); }

  /// f64 if it was asked for or an operand has it, else f32.
  DataType float_compute() const { return float_compute(size()); }

  /// The same, by the first `count` operands.
  DataType float_compute(int count) const {
    for (int index = 0; index < count; ++index) {
      const ValueId each = ids_[index];
      if (each != none && !values_[each].literal && values_[each].type == f64) return f64;
    }
    return site_.least_compute;
  }

  /// Operand `index`, which must hold floats.
  const Value& floats(int index) const {
    const Value& value = (*this)[index];
    require(is_float(value.type), value.name, " must have a float type");
    return value;
  }

  /// Operand `index` must be a number or have one element.
  void require_scalar(int index, std::string_view role) const {
    require((*this)[index].elements() == 1, role, " must be a number or a tensor of one element");
  }

  /// `given` as an index from the front.
  int axis(int given, int rank) const {
    require(given >= -rank && given < rank, "axis ", given, " is out of range for rank ", rank);
    return given < 0 ? given + rank : given;
  }

  /// `given` as distinct indices from the front, in rising order.
  Axes axes(const Axes& given, int rank) const {
    Axes settled;
    for (const int each : given) {
      const int index = axis(each, rank);
      require(!contains(settled, index), "axes ", given, " name axis ", index, " twice");
      settled.insert(std::lower_bound(settled.begin(), settled.end(), index), index);
    }
    return settled;
  }

 private:
  [[noreturn, gnu::cold]] void reject(const std::string& rule) const {
    std::vector<std::string> operands;
    for (const ValueId each : ids_) {
      if (each == none || values_[each].literal) continue;
      operands.push_back(text(values_[each].name, " is ", type_and_dims(values_[each])));
    }
    fail(ErrorCode::invalid_graph, site_.where, ": ", op_.name, " \"", site_.name, "\": ", rule,
         operands.empty() ? "" : ": ", joined(operands, ", "));
  }

  const std::deque<Value>& values_;
  const std::vector<ValueId>& ids_;
  Signature op_;
  const Site& site_;
};

}  // namespace weft::detail
