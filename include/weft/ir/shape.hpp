// The sizes that a caller gives: numbers, ranges, and arithmetic on them.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/dims.hpp"
#include "weft/core/error.hpp"

namespace weft {

/// A size that is left open until a graph runs. Both bounds belong to it.
struct Range {
  std::string name;
  std::int64_t min = 0;
  std::int64_t max = 0;
};

/// A size for each range of a graph, as in `{{"batch", 8}}`.
using Sizes = std::map<std::string, std::int64_t>;

namespace detail {
struct DimFormula;
}

/// The size of one axis: a number, a range from `Graph::range`, an axis of `Tensor::shape`, or arithmetic on those.
class Dim {
 public:
  template <std::integral T>
  Dim(T size) : size_(static_cast<std::int64_t>(size)) {}

  /// With each range at its largest.
  std::int64_t size() const { return size_; }
  bool is_ranged() const { return formula_ != nullptr; }

  friend Dim operator+(const Dim& a, const Dim& b) { return combine('+', a, b); }
  friend Dim operator-(const Dim& a, const Dim& b) { return combine('-', a, b); }
  friend Dim operator*(const Dim& a, const Dim& b) { return combine('*', a, b); }
  /// It truncates, and `b` must be positive.
  friend Dim operator/(const Dim& a, const Dim& b) { return combine('/', a, b); }
  friend Dim operator-(const Dim& a) { return combine('-', 0, a); }

 private:
  friend struct detail::DimFormula;

  static Dim combine(char operation, const Dim& a, const Dim& b);

  std::int64_t size_;
  std::shared_ptr<const detail::DimFormula> formula_;
};

/// The sizes or strides of a tensor: `{batch, heads, 128}`, or another tensor's `shape()`.
class Shape {
 public:
  Shape() = default;
  Shape(const Dims& dims) : dims_(dims.begin(), dims.end()) {}
  Shape(std::vector<Dim> dims) : dims_(std::move(dims)) {}
  Shape(std::initializer_list<Dim> dims) : dims_(dims) {}

  int rank() const { return static_cast<int>(dims_.size()); }
  auto begin() const { return dims_.begin(); }
  auto end() const { return dims_.end(); }

  /// A negative axis counts from the end.
  Dim operator[](int axis) const {
    if (axis < -rank() || axis >= rank()) {
      detail::fail(ErrorCode::invalid_graph, "the shape ", dims(), " has no axis ", axis);
    }
    return dims_[axis < 0 ? axis + rank() : axis];
  }

  /// With each range at its largest.
  Dims dims() const {
    Dims sizes;
    for (const Dim& dim : dims_) sizes.push_back(dim.size());
    return sizes;
  }

  bool is_ranged() const {
    for (const Dim& dim : dims_) {
      if (dim.is_ranged()) return true;
    }
    return false;
  }

 private:
  std::vector<Dim> dims_;
};

namespace detail {

/// How a ranged `Dim` follows from the ranges. `max_dim_terms` bounds the depth of every walk through one.
struct DimFormula {
  enum class Kind { range, axis, arithmetic };

  Kind kind = Kind::range;
  std::uint64_t graph = 0;  ///< The serial of the graph that has the range or the value.
  int index = 0;            ///< Of the range, or of the value.
  int axis = 0;
  char operation = '+';
  Dim left = 0;
  Dim right = 0;
  int terms = 1;

  /// Null for a number.
  static const DimFormula* of(const Dim& dim) { return dim.formula_.get(); }

  static Dim combine(char operation, const Dim& a, const Dim& b) { return Dim::combine(operation, a, b); }

  Dim as_dim(std::int64_t largest) const {
    Dim dim = largest;
    dim.formula_ = std::make_shared<const DimFormula>(*this);
    return dim;
  }
};

/// The ranges and axes from which `shape` is worked out.
inline std::vector<Dim> sources_of(const Shape& shape) {
  std::vector<Dim> sources;
  if (!shape.is_ranged()) return sources;
  for (std::vector<Dim> open(shape.begin(), shape.end()); !open.empty();) {
    const Dim dim = open.back();
    open.pop_back();
    const DimFormula* formula = DimFormula::of(dim);
    if (formula == nullptr) continue;
    if (formula->kind == DimFormula::Kind::arithmetic) {
      open.push_back(formula->left);
      open.push_back(formula->right);
    } else {
      sources.push_back(dim);
    }
  }
  return sources;
}

/// The values whose axes are among those.
inline std::vector<int> measured_values(const Shape& shape) {
  std::vector<int> ids;
  for (const Dim& source : sources_of(shape)) {
    if (DimFormula::of(source)->kind == DimFormula::Kind::axis) ids.push_back(DimFormula::of(source)->index);
  }
  return ids;
}

inline std::int64_t calculate(char operation, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (operation == '/') {
    if (b <= 0) fail(ErrorCode::invalid_graph, "the size ", a, " cannot be divided by ", b);
    return a / b;
  }
  const bool overflows = operation == '+'   ? __builtin_add_overflow(a, b, &result)
                         : operation == '-' ? __builtin_sub_overflow(a, b, &result)
                                            : __builtin_mul_overflow(a, b, &result);
  if (overflows) fail(ErrorCode::invalid_graph, "the size ", a, ' ', operation, ' ', b, " is too large");
  return result;
}

}  // namespace detail

inline Dim Dim::combine(char operation, const Dim& a, const Dim& b) {
  using detail::DimFormula;
  const std::int64_t largest = detail::calculate(operation, a.size_, b.size_);
  if (!a.formula_ && !b.formula_) return largest;
  const int terms = (a.formula_ ? a.formula_->terms : 1) + (b.formula_ ? b.formula_->terms : 1);
  if (terms > max_dim_terms) detail::fail(ErrorCode::invalid_graph, "a Dim has at most ", max_dim_terms, " terms");
  return DimFormula{.kind = DimFormula::Kind::arithmetic, .operation = operation, .left = a, .right = b, .terms = terms}
      .as_dim(largest);
}

}  // namespace weft
