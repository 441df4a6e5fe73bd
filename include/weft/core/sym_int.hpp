// Integers that may depend on sizes which only a run knows.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "weft/core/dims.hpp"
#include "weft/core/text.hpp"

namespace weft::detail {

/// The value of each symbol in one run. See ir/symbols.hpp.
using SymbolValues = std::span<const std::int64_t>;

/// A constant, or arithmetic on symbols. Neither it nor any of its terms is ever negative.
class SymInt {
 public:
  SymInt() = default;

  template <std::integral T>
  SymInt(T constant) : hint_(static_cast<std::int64_t>(constant)) {}

  static SymInt symbol(int index, std::int64_t hint, std::int64_t least, std::int64_t most);

  bool is_constant() const { return term_ == nullptr; }

  /// Its value with each symbol at its stand-in. It is not below `most`, and only choices for speed may rest on more.
  std::int64_t hint() const { return hint_; }
  std::int64_t least() const;
  std::int64_t most() const;

  /// A number that divides each of its values.
  std::int64_t divisor() const;

  std::int64_t operator()(SymbolValues symbols) const { return is_constant() ? hint_ : evaluate(symbols); }

  /// As an expression of C++, with each symbol's index between `before` and `after`.
  std::string spell(std::string_view before, std::string_view after) const;

  friend SymInt operator+(const SymInt& a, const SymInt& b) {
    return a.is(0) ? b : b.is(0) ? a : combine(Operation::add, a, b);
  }
  friend SymInt operator*(const SymInt& a, const SymInt& b) {
    return a.is(0) || b.is(1) ? a : b.is(0) || a.is(1) ? b : combine(Operation::multiply, a, b);
  }
  friend SymInt ceil_div(const SymInt& a, std::int64_t b) {
    return b == 1 ? a : combine(Operation::divide, a + (b - 1), b);
  }
  friend SymInt round_up(const SymInt& a, std::int64_t multiple) { return ceil_div(a, multiple) * multiple; }
  friend SymInt minimum(const SymInt& a, const SymInt& b) {
    return a.most() <= b.least() ? a : b.most() <= a.least() ? b : combine(Operation::minimum, a, b);
  }
  friend SymInt maximum(const SymInt& a, const SymInt& b) {
    return a.least() >= b.most() ? a : b.least() >= a.most() ? b : combine(Operation::maximum, a, b);
  }

  /// One less, but not below 0.
  SymInt predecessor() const { return combine(Operation::subtract, maximum(*this, 1), 1); }

  SymInt& operator+=(const SymInt& other) { return *this = *this + other; }
  SymInt& operator*=(const SymInt& other) { return *this = *this * other; }

  /// Only constants are stored.
  static void fields(auto& self, auto&& each) { each("constant", self.hint_); }

 private:
  /// The right operand of `subtract` and `divide` is a constant, so each result grows with its operands.
  enum class Operation { symbol, add, subtract, multiply, divide, minimum, maximum };
  struct Term;

  static std::int64_t apply(Operation operation, std::int64_t a, std::int64_t b);
  static SymInt combine(Operation operation, const SymInt& a, const SymInt& b);

  bool is(std::int64_t constant) const { return is_constant() && hint_ == constant; }
  std::int64_t evaluate(SymbolValues symbols) const;

  std::int64_t hint_ = 0;
  std::shared_ptr<const Term> term_;
};

struct SymInt::Term {
  Operation operation;
  SymInt left;  ///< Of a symbol, its index.
  SymInt right;
  std::int64_t least, most, divisor;
};

inline SymInt SymInt::symbol(int index, std::int64_t hint, std::int64_t least, std::int64_t most) {
  SymInt made = hint;
  made.term_ = std::make_shared<const Term>(Term{Operation::symbol, index, 0, least, most, 1});
  return made;
}

inline std::int64_t SymInt::least() const { return is_constant() ? hint_ : term_->least; }
inline std::int64_t SymInt::most() const { return is_constant() ? hint_ : term_->most; }
inline std::int64_t SymInt::divisor() const { return is_constant() ? hint_ : term_->divisor; }

inline std::int64_t SymInt::apply(Operation operation, std::int64_t a, std::int64_t b) {
  switch (operation) {
    case Operation::add:
      return a + b;
    case Operation::subtract:
      return a - b;
    case Operation::multiply:
      return a * b;
    case Operation::divide:
      return a / b;
    default:
      return operation == Operation::minimum ? std::min(a, b) : std::max(a, b);
  }
}

inline SymInt SymInt::combine(Operation operation, const SymInt& a, const SymInt& b) {
  const std::int64_t least = apply(operation, a.least(), b.least());
  const std::int64_t most = apply(operation, a.most(), b.most());
  if (least == most) return most;
  const std::int64_t divisor = operation == Operation::multiply ? a.divisor() * b.divisor()
                               : operation == Operation::divide ? 1
                                                                : std::gcd(a.divisor(), b.divisor());
  SymInt made = apply(operation, a.hint_, b.hint_);
  made.term_ = std::make_shared<const Term>(Term{operation, a, b, least, most, divisor});
  return made;
}

inline std::int64_t SymInt::evaluate(SymbolValues symbols) const {
  if (term_->operation == Operation::symbol) return symbols[term_->left.hint_];
  return apply(term_->operation, term_->left(symbols), term_->right(symbols));
}

inline std::string SymInt::spell(std::string_view before, std::string_view after) const {
  if (is_constant()) return text(hint_);
  if (term_->operation == Operation::symbol) return text(before, term_->left.hint_, after);
  const std::string a = term_->left.spell(before, after);
  const std::string b = term_->right.spell(before, after);
  if (term_->operation >= Operation::minimum) {
    return text('(', a, term_->operation == Operation::minimum ? " < " : " > ", b, " ? ", a, " : ", b, ')');
  }
  return text('(', a, ' ', " +-*/"[static_cast<int>(term_->operation)], ' ', b, ')');
}

}  // namespace weft::detail
