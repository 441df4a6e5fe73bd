// Patterns: small expressions that describe the nodes which lead to a value. matcher.hpp finds them in a graph.
#pragma once

#include <initializer_list>
#include <memory>
#include <vector>

#include "weft/ops/pointwise.hpp"

namespace weft::detail {

/// Copies of a pattern are the same pattern: wherever it recurs in a larger one, it stands for the same value.
class Pattern {
 public:
  enum class Kind {
    anything,   ///< An operand that is left out, too.
    tensor,     ///< Floats of 16 bits or more that are no literal.
    constant,   ///< A literal that equals `number`.
    pointwise,  ///< The result of `mode` on the `operands`, in either order if it commutes.
    node,       ///< The first result of a node that passes `test`, and whose first inputs are the `operands`.
    either,     ///< The first of the `operands` that leads to a rewrite.
    scaled,     ///< The operand, multiplied or divided by up to three literals.
  };

  struct Term {
    Kind kind;
    std::vector<Pattern> operands = {};
    PointwiseMode mode = PointwiseMode::identity;
    bool (*test)(const Node&) = nullptr;
    double number = 0;
    bool is_shared = false;  ///< The node may have readers outside the match, and then stays for them.
    bool may_round = false;  ///< The node may force a rounding, which the replacement has to account for.
  };

  explicit Pattern(const Term& term) : term_(std::make_shared<Term>(term)) {}
  Pattern(double number) : Pattern(Term{.kind = Kind::constant, .number = number}) {}

  const Term& term() const { return *term_; }

  Pattern shared() const { return with(&Term::is_shared); }
  Pattern rounding() const { return with(&Term::may_round); }

 private:
  Pattern with(bool Term::*flag) const {
    Term changed = *term_;
    changed.*flag = true;
    return Pattern(changed);
  }

  std::shared_ptr<const Term> term_;
};

namespace pattern {

using Operands = std::initializer_list<Pattern>;

template <class T>
bool is(const Node& node) {
  return node.op.as<T>() != nullptr;
}

inline Pattern anything() { return Pattern({Pattern::Kind::anything, {}}); }
inline Pattern tensor() { return Pattern({Pattern::Kind::tensor, {}}); }
inline Pattern scaled(const Pattern& x) { return Pattern({Pattern::Kind::scaled, {x}}); }
inline Pattern either(Operands choices) { return Pattern({Pattern::Kind::either, choices}); }
inline Pattern op(PointwiseMode mode, Operands inputs) { return Pattern({Pattern::Kind::pointwise, inputs, mode}); }

inline Pattern op(bool (*test)(const Node&), Operands inputs = {}) {
  return Pattern({.kind = Pattern::Kind::node, .operands = inputs, .test = test});
}

}  // namespace pattern

inline Pattern operator+(const Pattern& a, const Pattern& b) { return pattern::op(PointwiseMode::add, {a, b}); }
inline Pattern operator-(const Pattern& a, const Pattern& b) { return pattern::op(PointwiseMode::sub, {a, b}); }
inline Pattern operator*(const Pattern& a, const Pattern& b) { return pattern::op(PointwiseMode::mul, {a, b}); }
inline Pattern operator/(const Pattern& a, const Pattern& b) { return pattern::op(PointwiseMode::div, {a, b}); }

namespace pattern {

inline Pattern inverse(const Pattern& x) { return either({op(PointwiseMode::reciprocal, {x}), 1 / x}); }

}  // namespace pattern
}  // namespace weft::detail
