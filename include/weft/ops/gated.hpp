// The activations of feed-forward layers that are made of several pointwise ops, and their gradients.
#pragma once

#include <array>
#include <string_view>

#include "weft/graph/composition.hpp"
#include "weft/ops/pointwise.hpp"

namespace weft::detail {

template <class Graph>
class GatedOps {
  using Options = SubgraphOptions;
  using Where = SourceLocation;

 public:
  /// silu(a) * b, where a and b are the halves of the last axis.
  Tensor swiglu(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    const auto [a, b] = halves("swiglu", input, nullptr, options, where);
    return g().mul(g().silu(a, {}, where), b, {.name = options.name}, where);
  }

  /// a * sigmoid(b), where a and b are the halves of the last axis.
  Tensor glu(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    const auto [a, b] = halves("glu", input, nullptr, options, where);
    return g().mul(a, g().sigmoid(b, {}, where), {.name = options.name}, where);
  }

  Tensor squared_relu(const Tensor& input, const Options& options = {}, Where where = Where::current()) {
    Composition(g(), {"squared_relu", {"input"}, {}}, {input}, options.name, where).operands().floats(0);
    const Tensor positive = g().relu(input, {}, where);
    return g().mul(positive, positive, {.name = options.name}, where);
  }

  /// These three give the gradient of the input, from that of the result.
  Tensor swiglu_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                         Where where = Where::current()) {
    const auto [a, b] = halves("swiglu_backward", input, &dy, options, where);
    const Tensor da = g().silu_backward(g().mul(dy, b, {}, where), a, {}, where);
    return g().concat({da, g().mul(dy, g().silu(a, {}, where), {}, where)}, -1, {.name = options.name}, where);
  }

  Tensor glu_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                      Where where = Where::current()) {
    const auto [a, b] = halves("glu_backward", input, &dy, options, where);
    const Tensor da = g().mul(dy, g().sigmoid(b, {}, where), {}, where);
    const Tensor db = g().sigmoid_backward(g().mul(dy, a, {}, where), b, {}, where);
    return g().concat({da, db}, -1, {.name = options.name}, where);
  }

  Tensor squared_relu_backward(const Tensor& dy, const Tensor& input, const Options& options = {},
                               Where where = Where::current()) {
    const Composition call(g(), {"squared_relu_backward", {"dy", "input"}, {}}, {dy, input}, options.name, where);
    const Operands in = call.operands();
    in.require(in.floats(0).dims == in.floats(1).dims, "dy must have the shape of the input");
    return g().mul(dy, g().mul(g().relu(input, {}, where), 2, {}, where), {.name = options.name}, where);
  }

 private:
  Graph& g() { return static_cast<Graph&>(*this); }

  /// It first checks the input of `method`, and `dy` unless that is null.
  std::array<Tensor, 2> halves(std::string_view method, const Tensor& input, const Tensor* dy, const Options& options,
                               Where where) {
    const Composition call(g(), {method, {"input", "dy"}, {}}, {input, dy != nullptr ? *dy : Tensor()}, options.name,
                           where);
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
