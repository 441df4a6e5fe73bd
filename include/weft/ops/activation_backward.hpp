// The gradients of the activations and of softmax. `dy` is the gradient of the forward op's result.
#pragma once

#include <numbers>
#include <optional>
#include <string>

#include "weft/ops/reduction.hpp"

namespace weft {

struct ActivationBackwardOptions {
  /// As in the forward op.
  std::optional<double> alpha = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

/// The gradient of the float operand on port 0, where that on port `dy` is the gradient of a result of `dims`.
inline Result gradient_of_data(const Operands& in, int dy, const Dims& dims) {
  const Value& data = in.floats(0);
  in.require(in.floats(dy).dims == dims, "the gradient ", in[dy].name, " must have the forward result's dims ", dims);
  return {data.dims, in.float_result(data.type), in.id(0)};
}

struct ActivationBackward {
  static constexpr Role role = Role::shorthand;

  enum Input { input, dy };

  PointwiseMode mode = PointwiseMode::relu;
  std::optional<double> alpha = {};  ///< Once settled, set exactly if the mode has the parameter.

  static void fields(auto& self, auto&& each) {
    auto& [mode, alpha] = self;
    each("mode", mode);
    each("alpha", alpha);
  }

  static Signature signature() { return {"activation_backward", {"input", "dy"}, {"DX"}}; }

  Inference infer(const Operands& in) {
    using enum PointwiseMode;
    in.require(mode == relu || (mode >= tanh && mode <= silu),
               "the mode must be relu, tanh, sigmoid, elu, gelu, gelu_approx_tanh, softplus or silu");
    in.require(!alpha || info(mode).alpha, mode, " has no parameter alpha");
    if (!alpha) alpha = info(mode).alpha;
    in.require(mode != softplus || alpha != 0, "alpha must not be 0");
    return {{gradient_of_data(in, dy, in[input].dims)}, in.float_compute()};
  }

  bool canonicalize(Emitter& e) const {
    using enum PointwiseMode;
    const ValueId x = e.input(input);
    if (mode != relu && mode != elu) {
      emit_into(e, e.output(), mul, {e.input(dy), emit_slope(e, x)});
      return true;
    }
    // It selects, so that relu stops even a gradient that is not finite.
    const ValueId is_positive = emit(e, cmp_gt, {x, e.literal(0)});
    ValueId below = alpha == 0 ? e.literal(0) : times(e, e.input(dy), alpha.value_or(1));
    if (mode == elu) below = emit(e, mul, {below, emit(e, exp, {x})});
    emit_into(e, e.output(), binary_select, {e.input(dy), below, is_positive});
    return true;
  }

 private:
  static ValueId times(Emitter& e, ValueId x, double factor) {
    return factor == 1 ? x : emit(e, PointwiseMode::mul, {x, e.literal(factor)});
  }

  /// x * factor + term
  static ValueId line(Emitter& e, ValueId x, double factor, double term) {
    return emit(e, PointwiseMode::add, {times(e, x, factor), e.literal(term)});
  }

  /// The slope of x * sigmoid(u), where `stretch` is x times the slope of u.
  static ValueId emit_gated_slope(Emitter& e, ValueId u, ValueId stretch) {
    using enum PointwiseMode;
    const ValueId gate = emit(e, sigmoid, {u});
    return emit(e, mul, {gate, line(e, emit(e, mul, {line(e, gate, -1, 1), stretch}), 1, 1)});
  }

  ValueId emit_slope(Emitter& e, ValueId x) const {
    using enum PointwiseMode;
    constexpr double density = std::numbers::inv_sqrtpi / std::numbers::sqrt2;  // the normal one, at 0
    if (mode == softplus || mode == silu) {
      const ValueId u = times(e, x, alpha.value_or(1));
      return mode == softplus ? emit(e, sigmoid, {u}) : emit_gated_slope(e, u, u);
    }
    if (mode == tanh || mode == sigmoid) {
      const ValueId y = emit(e, mode, {x});
      return mode == tanh ? line(e, emit(e, mul, {y, y}), -1, 1) : emit(e, mul, {y, line(e, y, -1, 1)});
    }
    const ValueId square = emit(e, mul, {x, x});
    if (mode == gelu) {
      const ValueId bell = emit(e, mul, {x, emit(e, exp, {times(e, square, -0.5)})});
      const ValueId share = line(e, emit(e, erf, {times(e, x, 1 / std::numbers::sqrt2)}), 0.5, 0.5);
      return emit(e, add, {share, times(e, bell, density)});
    }
    // (1 + tanh(v)) / 2 is sigmoid(2 * v).
    constexpr double linear = 4 * density;
    constexpr double cubic = 0.044715 * linear;
    const ValueId u = emit(e, mul, {x, line(e, square, cubic, linear)});
    return emit_gated_slope(e, u, emit(e, mul, {x, line(e, square, 3 * cubic, linear)}));
  }
};

struct SoftmaxBackward {
  static constexpr Role role = Role::shorthand;

  enum Input { y, dy };

  int axis = -1;

  static void fields(auto& self, auto&& each) {
    auto& [axis] = self;
    each("axis", axis);
  }

  static Signature signature() { return {"softmax_backward", {"y", "dy"}, {"DX"}}; }

  Inference infer(const Operands& in) {
    axis = in.axis(axis, in[y].rank());
    return {{gradient_of_data(in, dy, in[y].dims)}, in.float_compute()};
  }

  bool canonicalize(Emitter& e) const {
    using enum PointwiseMode;
    const ValueId expected = e.add(Reduce{ReductionMode::sum, {axis}}, {emit(e, mul, {e.input(y), e.input(dy)})});
    emit_into(e, e.output(), mul, {e.input(y), emit(e, sub, {e.input(dy), expected})});
    return true;
  }
};

template <class Graph>
class ActivationBackwardOps {
  using Mode = PointwiseMode;
  using Options = ActivationBackwardOptions;
  using Where = SourceLocation;

 public:
  /// The gradient of the `input` of relu, tanh, sigmoid, elu, gelu, gelu_approx_tanh, softplus or silu.
  /// Python: (dy, input, mode)
  Tensor activation_backward(Mode mode, const Tensor& dy, const Tensor& input, const Options& options = {},
                             Where where = Where::current()) {
    return build(*this, ActivationBackward{mode, options.alpha}, {input, dy}, options, where).front();
  }

  /// The gradient of the input of `relu`.
  Tensor relu_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                       Where where = Where::current()) {
    return activation_backward(Mode::relu, dy, input, options, where);
  }
  /// The gradient of the input of `gelu`.
  /// Python: (...) without alpha
  Tensor gelu_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                       Where where = Where::current()) {
    return activation_backward(Mode::gelu, dy, input, options, where);
  }
  /// The gradient of the input of `gelu_approx_tanh`.
  /// Python: (...) without alpha
  Tensor gelu_approx_tanh_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                                   Where where = Where::current()) {
    return activation_backward(Mode::gelu_approx_tanh, dy, input, options, where);
  }
  /// The gradient of the input of `silu`.
  Tensor silu_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                       Where where = Where::current()) {
    return activation_backward(Mode::silu, dy, input, options, where);
  }
  /// The gradient of the input of `tanh`.
  /// Python: (...) without alpha
  Tensor tanh_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                       Where where = Where::current()) {
    return activation_backward(Mode::tanh, dy, input, options, where);
  }
  /// The gradient of the input of `sigmoid`.
  /// Python: (...) without alpha
  Tensor sigmoid_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                          Where where = Where::current()) {
    return activation_backward(Mode::sigmoid, dy, input, options, where);
  }
  /// The gradient of the input of `elu`.
  Tensor elu_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                      Where where = Where::current()) {
    return activation_backward(Mode::elu, dy, input, options, where);
  }
  /// The gradient of the input of `softplus`.
  Tensor softplus_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                           Where where = Where::current()) {
    return activation_backward(Mode::softplus, dy, input, options, where);
  }

  /// The gradient of the input of `softmax`. Unlike the others it takes the forward op's result, `y`, and not its
  /// input.
  /// Python: (..., axis)
  Tensor softmax_backward(const Tensor& dy, const Tensor& y, const SoftmaxOptions& options = {},
                          Where where = Where::current()) {
    return build(*this, SoftmaxBackward{options.axis}, {y, dy}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
