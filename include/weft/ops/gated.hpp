// The activations of feed-forward layers that are made of several pointwise ops, and their gradients.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "weft/ir/composition.hpp"
#include "weft/ops/pointwise.hpp"

namespace weft {

struct GatedActivationOptions {
  /// That of the op which yields the result.
  std::string name = {};
};

struct SquaredReluOptions {
  /// That of the op which yields the result.
  std::string name = {};
};

namespace detail {

template <class Graph>
class GatedOps {
  using Options = GatedActivationOptions;
  using Where = SourceLocation;

 public:
  /// silu(a) * b, where a and b are the halves of the last axis.
  Tensor swiglu(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    const Composition call(g(), {"swiglu", {"input"}, {}}, {input}, options.name, where);
    const auto [a, b] = halves(call, input, where);
    return g().mul(g().silu(a, {}, where), b, {.name = options.name}, where);
  }

  /// a * sigmoid(b), where a and b are the halves of the last axis.
  Tensor glu(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    const Composition call(g(), {"glu", {"input"}, {}}, {input}, options.name, where);
    const auto [a, b] = halves(call, input, where);
    return g().mul(a, g().sigmoid(b, {}, where), {.name = options.name}, where);
  }

  /// The square of the positive part.
  Tensor squared_relu(const Tensor& input, const SquaredReluOptions& options = {}, Where where = Where::current()) {
    const Composition call(g(), {"squared_relu", {"input"}, {}}, {input}, options.name, where);
    call.operands().floats(0);
    const Tensor positive = g().relu(input, {}, where);
    return g().mul(positive, positive, {.name = options.name}, where);
  }

  /// The gradient of `swiglu`'s input.
  Tensor swiglu_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                         Where where = Where::current()) {
    const Composition call(g(), {"swiglu_backward", {"input", "dy"}, {}}, {input, dy}, options.name, where);
    const auto [a, b] = halves(call, input, where);
    check_gradient(call, a);
    const Tensor da = g().silu_backward(g().mul(dy, b, {}, where), a, {}, where);
    return g().concat({da, g().mul(dy, g().silu(a, {}, where), {}, where)}, -1, {.name = options.name}, where);
  }

  /// The gradient of `glu`'s input.
  Tensor glu_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                      Where where = Where::current()) {
    const Composition call(g(), {"glu_backward", {"input", "dy"}, {}}, {input, dy}, options.name, where);
    const auto [a, b] = halves(call, input, where);
    check_gradient(call, a);
    const Tensor da = g().mul(dy, g().sigmoid(b, {}, where), {}, where);
    const Tensor db = g().sigmoid_backward(g().mul(dy, a, {}, where), b, {}, where);
    return g().concat({da, db}, -1, {.name = options.name}, where);
  }

  /// The gradient of `squared_relu`'s input.
  Tensor squared_relu_backward(const Tensor& dy, const Tensor& input, const SquaredReluOptions& options = {},
                               Where where = Where::current()) {
    const Composition call(g(), {"squared_relu_backward", {"input", "dy"}, {}}, {input, dy}, options.name, where);
    call.operands().floats(0);
    check_gradient(call, input);
    return g().mul(dy, g().mul(g().relu(input, {}, where), 2, {}, where), {.name = options.name}, where);
  }

 private:
  Graph& g() { return static_cast<Graph&>(*this); }

  std::array<Tensor, 2> halves(const Composition& call, const Tensor& input, Where where) {
    const Operands in = call.operands();
    in.require(in.floats(0).rank() > 0 && in[0].dim(-1) % 2 == 0, "the last dim of the input must be even");
    const Dim whole = input.shape()[-1];
    const Dim half = whole / 2;
    in.require(call.has_shape(0, with_last(input.shape(), half * 2)), "the last dim must be even at all sizes");
    return {g().slice(input, -1, 0, half, {}, where), g().slice(input, -1, half, whole, {}, where)};
  }

  static Shape with_last(const Shape& shape, const Dim& last) {
    std::vector<Dim> dims(shape.begin(), shape.end());
    dims.back() = last;
    return dims;
  }

  static void check_gradient(const Composition& call, const Tensor& result) {
    const Operands in = call.operands();
    in.floats(1);
    in.require(call.has_shape(1, result.shape()), "dy must be ", result.dims());
  }
};

}  // namespace detail
}  // namespace weft
