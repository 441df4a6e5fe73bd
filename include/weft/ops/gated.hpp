// The activations of feed-forward layers that are made of several pointwise ops, and their gradients.
#pragma once

#include <array>
#include <string_view>

#include "weft/graph/composition.hpp"
#include "weft/ops/pointwise.hpp"

namespace weft::detail {

template <class Graph>
class GatedOps {
  using Where = SourceLocation;

 public:
  /// silu(a) * b, where a and b are the halves of the last axis.
  Tensor swiglu(const Tensor& input, Where where = Where::current()) {
    const auto [a, b] = halves("swiglu", input, nullptr, where);
    return g().mul(g().silu(a, {}, where), b, {}, where);
  }

  /// a * sigmoid(b), where a and b are the halves of the last axis.
  Tensor glu(const Tensor& input, Where where = Where::current()) {
    const auto [a, b] = halves("glu", input, nullptr, where);
    return g().mul(a, g().sigmoid(b, {}, where), {}, where);
  }

  Tensor squared_relu(const Tensor& input, Where where = Where::current()) {
    Composition(g(), {"squared_relu", {"input"}, {}}, {input}, where).operands().floats(0);
    const Tensor positive = g().relu(input, {}, where);
    return g().mul(positive, positive, {}, where);
  }

  /// These three give the gradient of the input, from that of the result.
  Tensor swiglu_backward(const Tensor& dy, const Tensor& input, Where where = Where::current()) {
    const auto [a, b] = halves("swiglu_backward", input, &dy, where);
    const Tensor da = g().silu_backward(g().mul(dy, b, {}, where), a, {}, where);
    return g().concat({da, g().mul(dy, g().silu(a, {}, where), {}, where)}, -1, {}, where);
  }

  Tensor glu_backward(const Tensor& dy, const Tensor& input, Where where = Where::current()) {
    const auto [a, b] = halves("glu_backward", input, &dy, where);
    const Tensor da = g().mul(dy, g().sigmoid(b, {}, where), {}, where);
    return g().concat({da, g().sigmoid_backward(g().mul(dy, a, {}, where), b, {}, where)}, -1, {}, where);
  }

  Tensor squared_relu_backward(const Tensor& dy, const Tensor& input, Where where = Where::current()) {
    const Composition call(g(), {"squared_relu_backward", {"dy", "input"}, {}}, {dy, input}, where);
    const Operands in = call.operands();
    in.require(in.floats(0).dims == in.floats(1).dims, "dy must have the shape of the input");
    return g().mul(dy, g().mul(g().relu(input, {}, where), 2, {}, where), {}, where);
  }

 private:
  Graph& g() { return static_cast<Graph&>(*this); }

  /// It first checks the input of `method`, and `dy` unless that is null.
  std::array<Tensor, 2> halves(std::string_view method, const Tensor& input, const Tensor* dy, Where where) {
    const Composition call(g(), {method, {"input", "dy"}, {}}, {input, dy != nullptr ? *dy : Tensor()}, where);
    const Operands in = call.operands();
    Dims dims = in.floats(0).dims;
    in.require(!dims.empty() && dims.back() % 2 == 0, "the last dim of the input must be even");
    dims.back() /= 2;
    in.require(dy == nullptr || in.floats(1).dims == dims, "dy must be ", dims);
    const Dim whole = input.shape()[-1];
    return {g().slice(input, -1, 0, whole / 2, {}, where), g().slice(input, -1, whole / 2, whole, {}, where)};
  }
};

}  // namespace weft::detail
