// The largest or smallest elements along an axis, and their positions.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/ops/view.hpp"

namespace weft {

struct ArgmaxOptions {
  int axis = -1;
  /// Whether the axis stays, with size 1.
  bool keep_dims = false;
  std::string name = {};
};

using ArgminOptions = ArgmaxOptions;

struct TopKOptions {
  int axis = -1;
  /// Whether it takes the largest elements in falling order, or the smallest in rising order.
  bool largest = true;
  std::string name = {};
};

struct TopKResult {
  Tensor values;
  Tensor indices;
};

namespace detail {

/// The first `k` elements of a stable sort.
struct TopK {
  static constexpr Role role = Role::selection;
  static constexpr bool takes_sizes = true;

  enum Output { values, indices };

  std::int64_t k = 1;
  int axis = -1;
  bool largest = true;
  bool nan_first = true;  ///< Else a NaN comes after every number.

  static void fields(auto& self, auto&& each) {
    auto& [k, axis, largest, nan_first] = self;
    each("k", k);
    each("axis", axis);
    each("largest", largest);
    each("nan_first", nan_first);
  }

  static Signature signature() { return {"top_k", {"input"}, {"values", "indices"}}; }

  Inference infer(const Operands& in) {
    const Value& x = in[0];
    axis = in.axis(axis, x.rank());
    in.require(k >= 0 && k <= x.dims[axis], "it cannot take ", k, " of the ", x.dims[axis], " elements on axis ", axis);
    in.require(x.dims[axis] < (std::int64_t{1} << 31), "axis ", axis, " must have fewer than 2^31 elements");
    in.require(!in.is_from_caller() || nan_first == largest, "nan_first must equal largest");
    Dims dims = x.dims;
    dims[axis] = k;
    return {{{dims, x.type}, {dims, i32}}, arithmetic_type(x.type)};
  }
};

struct Argmax {
  static constexpr Role role = Role::shorthand;

  int axis = -1;
  bool keep_dims = false;
  bool largest = true;

  static void fields(auto& self, auto&& each) {
    auto& [axis, keep_dims, largest] = self;  // the signature carries the direction
    each("axis", axis);
    each("keep_dims", keep_dims);
  }

  Signature signature() const { return {largest ? "argmax" : "argmin", {"input"}, {"Y"}}; }

  TopK top() const { return {1, axis, largest, true}; }

  Inference infer(const Operands& in) {
    axis = in.axis(axis, in[0].rank());
    const Inference both = TopK{1, axis}.infer(in);  // the direction changes no result's dims or type
    Dims dims = both.results[TopK::indices].dims;
    if (!keep_dims) dims.erase(dims.begin() + axis);
    return {{{dims, i32}}, both.compute};
  }

  bool canonicalize(Emitter& e) const {
    const Value& x = e[e.input(0)];
    const Dims kept = reduced_dims(x.dims, {axis});
    const ValueId unread = e.declare(x.type, kept);
    const ValueId position = keep_dims ? e.output() : e.declare(e[e.output()].type, kept);
    e.define({unread, position}, top(), {e.input(0)});
    if (!keep_dims) e.define({e.output()}, Reshape{e[e.output()].dims}, {position});
    return true;
  }
};

template <class Graph>
class TopKOps {
  using Where = SourceLocation;

 public:
  /// The position of the first NaN, or else of the first largest or smallest element.
  /// Python: (..., axis)
  Tensor argmax(const Tensor& input, const ArgmaxOptions& options = {}, Where where = Where::current()) {
    return build(*this, Argmax{options.axis, options.keep_dims, true}, {input}, options, where).front();
  }
  /// The position of the first NaN, or else of the first smallest element, as i32.
  /// Python: (..., axis)
  Tensor argmin(const Tensor& input, const ArgminOptions& options = {}, Where where = Where::current()) {
    return build(*this, Argmax{options.axis, options.keep_dims, false}, {input}, options, where).front();
  }

  /// The `k` largest or smallest elements, sorted. Of equals the earlier comes first, and a NaN is above every number.
  TopKResult top_k(const Tensor& input, const Dim& k, const TopKOptions& options = {}, Where where = Where::current()) {
    const std::vector<Tensor> results =
        build(*this, TopK{k.size(), options.axis, options.largest, options.largest}, {input}, options, where, {k});
    return {results[TopK::values], results[TopK::indices]};
  }
};

}  // namespace detail
}  // namespace weft
