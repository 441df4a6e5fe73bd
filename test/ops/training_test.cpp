// The training ops: their rules, dropout's mask, and the reference's gradients against finite differences.
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "core/check_error.hpp"
#include "ops/inputs.hpp"
#include "support/harness.hpp"
#include "weft/core/philox.hpp"

namespace weft::test {
namespace {

using Mode = PointwiseMode;

double* elements(const Memory& memory, const Tensor& tensor) {
  return static_cast<double*>(memory[tensor.name()].data());
}

/// A graph in f64 whose loss is the sum of `y * dy`.
struct Gradients {
  Tensor in(const Shape& shape) { return g.input(shape, {}, {-2, 2}); }

  /// Declares the gradient of `y`.
  Tensor seed(const Tensor& y) {
    Tensor dy = in(y.dims());
    loss = g.reduce(ReductionMode::sum, g.mul(y, dy)).set_output();
    return dy;
  }

  /// `gradient` must be the loss's slope along each element of `input`.
  void check(const Tensor& input, const Tensor& gradient) const {
    constexpr double step = 1e-6;
    REQUIRE(gradient.dims() == input.dims());
    gradient.set_output();
    const Memory memory(g, 1);
    const auto loss_after = [&](double& element, double change) {
      const double original = std::exchange(element, element + change);
      run_reference(g, memory);
      element = original;
      return *elements(memory, loss);
    };
    INFO(g);
    for (std::int64_t i = 0; i < detail::element_count(input.dims()); ++i) {
      double& element = elements(memory, input)[i];
      const double slope = (loss_after(element, step) - loss_after(element, -step)) / (2 * step);
      loss_after(element, 0);
      CAPTURE(gradient.name(), i, slope);
      REQUIRE(std::abs(elements(memory, gradient)[i] - slope) <= 1e-7);
    }
  }

  void check(const Tensor& x, const Tensor& scale, const Tensor& bias, const NormBackwardResult& gradients) const {
    check(x, gradients.dx);
    check(scale, gradients.dscale);
    check(bias, gradients.dbias);
  }

  TestGraph g{{f64}};
  Tensor loss;
};

TEST_CASE_METHOD(Gradients, "the gradients of activations, softmax and dropout match finite differences") {
  const Tensor x = in({2, 5});
  for (const Mode mode : {Mode::relu, Mode::tanh, Mode::sigmoid, Mode::elu, Mode::gelu, Mode::gelu_approx_tanh,
                          Mode::softplus, Mode::silu}) {
    check(x, g.activation_backward(mode, seed(g.pointwise(mode, x)), x));
    if (detail::info(mode).alpha) check(x, g.activation_backward(mode, seed(g.pointwise(mode, x, {0.3})), x, {0.3}));
  }
  const Tensor y = g.softmax(x, {.axis = 0});
  check(x, g.softmax_backward(seed(y), y, {.axis = 0}));
  check(x, g.dropout(seed(g.dropout(x, 1, 2, {0.4})), 1, 2, {0.4}));
}

TEST_CASE_METHOD(Gradients, "the gradients of the norms match finite differences") {
  const Tensor x = in({2, 4, 3});
  const Tensor scale = in({4});
  const Tensor bias = in({4});
  SECTION("layer") {
    const auto [y, mean, inv_variance] = g.layernorm(x, scale, bias, {.axes = {1}});
    check(x, scale, bias, g.layernorm_backward(seed(y), x, scale, mean, inv_variance, {.axes = {1}}));
  }
  SECTION("RMS") {
    const Tensor gain = in({4, 3});
    const auto [y, inv_rms] = g.rmsnorm(x, gain);
    const auto [dx, dscale] = g.rmsnorm_backward(seed(y), x, gain, inv_rms);
    check(x, dx);
    check(gain, dscale);
  }
  SECTION("batch") {
    const BatchnormResult out = g.batchnorm(x, scale, bias, {}, {});
    check(x, scale, bias, g.batchnorm_backward(seed(out.y), x, scale, out.saved_mean, out.saved_inv_variance));
  }
  SECTION("instance") {
    const auto [y, mean, inv_variance] = g.instancenorm(x, scale, bias, {.epsilon = 0.1});
    check(x, scale, bias, g.instancenorm_backward(seed(y), x, scale, mean, inv_variance));
  }
  SECTION("group") {
    const auto [y, mean, inv_variance] = g.groupnorm(x, scale, bias, {.groups = 2});
    check(x, scale, bias, g.groupnorm_backward(seed(y), x, scale, mean, inv_variance));
  }
}

TEST_CASE_METHOD(Gradients, "the gradients of pooling match finite differences") {
  const Tensor x = in({1, 2, 5, 4});
  for (const bool count_padding : {false, true}) {
    const PoolingOptions options{{3, 2}, {2, 1}, {1}, {2, 0}, {1, 2}, count_padding};
    check(x, g.max_pool_backward(seed(g.max_pool(x, options)), x, options));
    check(x, g.avg_pool_backward(seed(g.avg_pool(x, options)), x, options));
  }
  check(x, g.global_max_pool_backward(seed(g.global_max_pool(x)), x));
  check(x, g.global_avg_pool_backward(seed(g.global_avg_pool(x)), x));
}

TEST_CASE_METHOD(Inputs, "each named activation's backward has that mode") {
  const Tensor x = in({3});
  const auto mode = [&](const Tensor& dx) {
    return g.ir().nodes[g.ir()[detail::Access::id(dx)].producer].op.as<detail::ActivationBackward>()->mode;
  };
  CHECK(mode(g.relu_backward(x, x)) == Mode::relu);
  CHECK(mode(g.gelu_backward(x, x)) == Mode::gelu);
  CHECK(mode(g.gelu_approx_tanh_backward(x, x)) == Mode::gelu_approx_tanh);
  CHECK(mode(g.silu_backward(x, x)) == Mode::silu);
  CHECK(mode(g.tanh_backward(x, x)) == Mode::tanh);
  CHECK(mode(g.sigmoid_backward(x, x)) == Mode::sigmoid);
  CHECK(mode(g.elu_backward(x, x)) == Mode::elu);
  CHECK(mode(g.softplus_backward(x, x)) == Mode::softplus);
}

TEST_CASE("Philox gives its published answers") {
  using detail::philox;
  using Words = std::array<std::uint32_t, 4>;
  constexpr std::uint64_t ones = ~std::uint64_t{0};
  CHECK(philox(0, 0, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox(ones, ones, ones) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
  CHECK(detail::random_bits(0, 0, 0) == 0xe8d5);
  CHECK(detail::random_bits(0, 0, 7) == 0x9b00);
}

TEST_CASE("dropout keeps the mean, and another seed or offset gives an independent mask") {
  constexpr double probability = 0.25;
  TestGraph g({f64});
  const Tensor ones = g.input({40'000}, {}, {.values = {1}});
  const auto mean = [&](const Tensor& x) { return g.reduce(ReductionMode::mean, x).set_output(); };
  const Tensor y = g.dropout(ones, 1, 1, {probability});
  const Tensor once = mean(y);
  const Tensor same_mask = mean(g.dropout(y, 1, 1, {probability}));
  const Tensor other_seed = mean(g.dropout(y, 2, 1, {probability}));
  const Tensor other_offset = mean(g.dropout(y, 1, 2, {probability}));
  const Memory memory(g, 0);
  run_reference(g, memory);
  // The bound is over four standard deviations.
  for (const Tensor& each : {once, other_seed, other_offset}) CHECK(std::abs(*elements(memory, each) - 1) < 0.02);
  CHECK(std::abs(*elements(memory, same_mask) * (1 - probability) - *elements(memory, once)) < 1e-9);
}

TEST_CASE_METHOD(Inputs, "training ops refuse what breaks their rules") {
  const Tensor x = in({2, 6, 4});
  const Tensor rows = in({2, 6, 1});
  CHECK_INVALID_GRAPH("must be from 0 to 1, not 1.5", g.dropout(x, 1, 2, {1.5}));
  CHECK_INVALID_GRAPH("must be from 0 to 1", g.dropout(x, 1, 2, {std::nan("")}));
  CHECK_INVALID_GRAPH("the seed and the offset must be i32 or i64", g.dropout(x, 0.5, 2));
  CHECK_INVALID_GRAPH("the offset must be a number or a tensor of one element", g.dropout(x, 1, in({2}, i64)));
  CHECK_INVALID_GRAPH("seed is missing", g.dropout(x, {}, 2));
  CHECK_INVALID_GRAPH("the mode must be relu", g.activation_backward(Mode::exp, x, x));
  CHECK_INVALID_GRAPH("gelu has no parameter alpha", g.gelu_backward(x, x, {.alpha = 2}));
  CHECK_INVALID_GRAPH("alpha must not be 0", g.softplus_backward(x, x, {.alpha = 0}));
  CHECK_INVALID_GRAPH("must have the forward result's dims [2,6,4]", g.relu_backward(rows, x));
  CHECK_INVALID_GRAPH("axis 3 is out of range", g.softmax_backward(x, x, {.axis = 3}));
  CHECK_INVALID_GRAPH("must have the forward result's dims [2,6,2]", g.max_pool_backward(x, x, {.window = {2}}));
  CHECK_INVALID_GRAPH("must have the forward result's dims [2,6,1]", g.global_avg_pool_backward(x, x));
  CHECK_INVALID_GRAPH("positive divisor of the 6 channels, not 4", g.groupnorm(x, {}, {}, {.groups = 4}));
  CHECK_INVALID_GRAPH("the call must give .groups", g.groupnorm(x, {}, {}, {}));
  CHECK_INVALID_GRAPH("must be [6] or [1,6,1]", g.instancenorm(x, in({4}), {}));
  CHECK_INVALID_GRAPH("at least one spatial dim", g.instancenorm(in({2, 6}), {}, {}));
  CHECK_INVALID_GRAPH("the forward op saves, [2,1,4]", g.layernorm_backward(x, x, {}, rows, rows, {.axes = {1}}));
  CHECK_INVALID_GRAPH("the forward op saves, [1,6,1]", g.batchnorm_backward(x, x, {}, rows, rows));
  CHECK_INVALID_GRAPH("inv_rms is missing", g.rmsnorm_backward(x, x, {}, {}));
  CHECK_INVALID_GRAPH("the groups divide the channels", g.groupnorm_backward(x, x, {}, in({2, 4, 1}), rows));
  CHECK_INVALID_GRAPH("the value does not broadcast to the target", g.assign(rows, x));
  CHECK_INVALID_GRAPH("must be an input", g.assign(g.relu(x), x));
}

}  // namespace
}  // namespace weft::test
