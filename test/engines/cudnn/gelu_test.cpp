// Evaluates the cheap forms of GELU on the host, through the code that lowers them.
#include "weft/engines/cudnn/gelu.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>

namespace weft::detail::cudnn {
namespace {

struct HostMath {
  static float apply(cudnnPointwiseMode_t mode, float x, double operand = 0) {
    const auto b = static_cast<float>(operand);
    if (mode == CUDNN_POINTWISE_ADD) return x + b;
    if (mode == CUDNN_POINTWISE_MUL) return x * b;
    if (mode == CUDNN_POINTWISE_DIV) return x / b;
    if (mode == CUDNN_POINTWISE_MIN) return std::fmin(x, b);
    if (mode == CUDNN_POINTWISE_EXP) return std::exp(x);
    if (mode == CUDNN_POINTWISE_TANH_FWD) return std::tanh(x);
    return std::numeric_limits<float>::quiet_NaN();
  }
};

float evaluate(float x, GeluForm form) {
  HostMath math;
  return gelu(math, x, form);
}

TEST_CASE("The cheap forms of GELU keep their stated bounds", "[cudnn]") {
  int misses = 0;
  for (int step = -12 * 1024; step <= 12 * 1024; ++step) {
    const float x = static_cast<float>(step) / 1024;
    const double exact = x / 2.0 * std::erfc(-x / std::sqrt(2.0));
    misses += !(std::abs(evaluate(x, GeluForm::by_tanh) - exact) <= 2.6e-5);
    misses += !(std::abs(evaluate(x, GeluForm::by_exp) - exact) <= 2.6e-4 * std::max(std::abs(exact), 0.02));
  }
  CHECK(misses == 0);
}

TEST_CASE("The cheap forms of GELU hold at the ends of the range", "[cudnn]") {
  for (const GeluForm form : {GeluForm::by_tanh, GeluForm::by_exp}) {
    for (const float x : {100.0F, 65504.0F, std::numeric_limits<float>::max()}) {
      CHECK(evaluate(x, form) == x);
      CHECK(evaluate(-x, form) == 0);
    }
    CHECK(std::abs(evaluate(0x1p-20F, form) / 0x1p-21F - 1) < 1e-5F);
    CHECK(std::isnan(evaluate(std::numeric_limits<float>::quiet_NaN(), form)));
  }
}

}  // namespace
}  // namespace weft::detail::cudnn
