// The erf form of GELU from operations that are cheaper than cuDNN's own, whose `erff` can bound a whole matmul.
//
// gelu(x) = x * (1 + tanh(u)) / 2 = x / (1 + exp(-2u)) holds exactly for u = atanh(erf(x / sqrt(2))). That is an odd
// function, which x * P(x^2) fits closely. The coefficients are minimax fits of the error in gelu itself.
#pragma once

#include <cudnn_graph.h>

#include <cstddef>
#include <span>
#include <string_view>

namespace weft::detail::cudnn {

enum class GeluForm {
  by_tanh,  ///< Within 2.6e-5 of gelu, apart from the error of the GPU's one-instruction tanh.
  by_exp,   ///< Within 2.6e-4 * max(|gelu|, 0.02), about half the unit roundoff of f16.
  by_erf,   ///< cuDNN's own.
};

constexpr std::string_view to_string(GeluForm form) {
  constexpr std::string_view names[] = {"gelu by tanh", "gelu by exp", "gelu by erf"};
  return names[static_cast<int>(form)];
}

/// factor * x * P(x^2), for coefficients from the highest power down.
template <class Math, class Real>
Real odd_polynomial(Math& math, const Real& x, std::span<const double> coefficients, double factor) {
  // Beyond |x| = 6 gelu is x or 0 in f32, and the polynomial would turn around.
  const Real square = math.apply(CUDNN_POINTWISE_MIN, math.apply(CUDNN_POINTWISE_MUL, x, x), 36.0);
  Real sum = math.apply(CUDNN_POINTWISE_MUL, square, factor * coefficients[0]);
  for (std::size_t i = 1; i < coefficients.size(); ++i) {
    if (i > 1) sum = math.apply(CUDNN_POINTWISE_MUL, sum, square);
    sum = math.apply(CUDNN_POINTWISE_ADD, sum, factor * coefficients[i]);
  }
  return math.apply(CUDNN_POINTWISE_MUL, x, sum);
}

/// `math` is a `Lowering`, or anything else with its `apply`. `x` is always the first operand, as cuDNN wants of a
/// contraction's result.
template <class Math, class Real>
Real gelu(Math& math, const Real& x, GeluForm form) {
  if (form == GeluForm::by_tanh) {
    constexpr double fit[] = {-3.51592534e-4, 3.70059939e-2, 0.797507588};
    const Real tanh = math.apply(CUDNN_POINTWISE_TANH_FWD, odd_polynomial(math, x, fit, 1));
    const Real share = math.apply(CUDNN_POINTWISE_ADD, math.apply(CUDNN_POINTWISE_MUL, tanh, 0.5), 0.5);
    return math.apply(CUDNN_POINTWISE_MUL, x, share);
  }
  if (form == GeluForm::by_exp) {
    // cuDNN's sigmoid takes a correctly rounded reciprocal, where its division is the fast one.
    constexpr double fit[] = {-3.54615805e-6, -3.33445048e-4, 3.70513367e-2, 0.797383345};
    const Real odds = math.apply(CUDNN_POINTWISE_EXP, odd_polynomial(math, x, fit, -2));
    return math.apply(CUDNN_POINTWISE_DIV, x, math.apply(CUDNN_POINTWISE_ADD, odds, 1.0));
  }
  return math.apply(CUDNN_POINTWISE_GELU_FWD, x);
}

}  // namespace weft::detail::cudnn
