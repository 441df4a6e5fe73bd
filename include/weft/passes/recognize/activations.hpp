// GELU and SiLU: x times a gate on a polynomial in x, with the factors in any order.
#pragma once

#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "weft/passes/matcher.hpp"

namespace weft::detail {

/// The coefficients, from the constant term up.
using Cubic = std::array<double, 4>;

inline std::optional<Cubic> product_of(const Cubic& a, const Cubic& b) {
  Cubic product = {};
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j > 3) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

/// `id` as a polynomial in `x`, whose nodes are absorbed.
inline std::optional<Cubic> cubic_in(Matcher& m, ValueId x, ValueId id, int depth = 6) {
  using enum PointwiseMode;
  id = m.uncast(id);
  if (id == x) return Cubic{0, 1};
  if (const auto& number = m.ir()[id].literal) return Cubic{number->real};
  const Node* node = depth > 0 ? m.inner(id) : nullptr;
  const PointwiseMode mode = node != nullptr ? mode_of(*node).value_or(identity) : identity;
  if (mode != add && mode != mul && mode != div && mode != pow) return std::nullopt;
  m.absorb(id);
  const std::optional<Cubic> a = cubic_in(m, x, node->inputs[0], depth - 1);
  const std::optional<Cubic> b = a ? cubic_in(m, x, node->inputs[1], depth - 1) : a;
  if (!a || !b) return std::nullopt;
  if (mode == add) return Cubic{(*a)[0] + (*b)[0], (*a)[1] + (*b)[1], (*a)[2] + (*b)[2], (*a)[3] + (*b)[3]};
  if (mode == mul) return product_of(*a, *b);
  if (!m.ir()[node->inputs[1]].literal) return std::nullopt;
  if (mode == div) return product_of(*a, {1 / (*b)[0]});
  const std::optional<Cubic> square = product_of(*a, *a);
  if ((*b)[0] == 2) return square;
  return square && (*b)[0] == 3 ? product_of(*square, *a) : std::nullopt;
}

struct GeluRule final : Rule {
  Pattern x = pattern::tensor();
  Pattern argument = pattern::tensor();
  Pattern exact = pattern::op(PointwiseMode::erf, {argument});
  Pattern curve = pattern::scaled(pattern::either({exact, pattern::op(PointwiseMode::tanh, {argument})}));
  Pattern offset = pattern::anything();
  Pattern gate = pattern::scaled(curve + offset);
  Pattern input = pattern::scaled(x);
  Pattern y = pattern::scaled(gate * input);

  Pattern pattern() const override { return y; }

  bool replace(Matcher& m, Emitter& e) const override {
    const std::optional<Number>& shift = m.value(offset).literal;
    if (!shift || shift->real != m.factor(curve)) return false;
    if (m.factor(y) * m.factor(input) * m.factor(gate) * shift->real != 0.5) return false;
    constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const bool is_exact = m[exact] != none;
    const Cubic wanted = is_exact ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, slope, 0, 0.044715 * slope};
    const std::optional<Cubic> found = cubic_in(m, m[x], m[argument]);
    for (int power = 0; power < 4; ++power) {
      if (!found || !m.is_near((*found)[power], wanted[power])) return false;
    }
    emit_into(e, e.output(), is_exact ? PointwiseMode::gelu : PointwiseMode::gelu_approx_tanh, {m[x]});
    return true;
  }
};

/// x * sigmoid(alpha * x), or x / (1 + exp(-alpha * x)).
struct SiluRule final : Rule {
  Pattern x = pattern::tensor();
  Pattern negated = pattern::op(PointwiseMode::neg, {x});
  Pattern argument = pattern::scaled(pattern::either({negated, x}));
  Pattern gate = pattern::op(PointwiseMode::sigmoid, {argument});

  Pattern pattern() const override {
    return pattern::either({gate * x, x / (1 + pattern::op(PointwiseMode::exp, {argument}))});
  }

  bool replace(Matcher& m, Emitter& e) const override {
    const double alpha = m.factor(argument) * ((m[gate] != none) == (m[negated] != none) ? -1 : 1);
    if (!std::isfinite(alpha)) return false;
    e.define({e.output()}, Pointwise{PointwiseMode::silu, alpha}, {m[x]});
    return true;
  }
};

}  // namespace weft::detail
