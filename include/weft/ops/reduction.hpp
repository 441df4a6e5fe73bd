// Reductions over whole axes, and softmax.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "weft/ops/pointwise.hpp"
#include "weft/ops/view.hpp"

namespace weft {

/// Over no elements each gives its neutral value: for min and max the type's extreme, and for mean NaN.
enum class ReductionMode : std::uint8_t {
  sum,
  mean,
  product,
  min,
  max,
  amax,   ///< The largest magnitude.
  norm1,  ///< The sum of magnitudes.
  norm2,  ///< The root of the sum of squares.
};

constexpr std::string_view to_string(ReductionMode mode) {
  constexpr std::string_view names[] = {"sum", "mean", "product", "min", "max", "amax", "norm1", "norm2"};
  return names[static_cast<int>(mode)];
}

struct ReductionOptions {
  /// All of them unless given.
  Axes axes = {};
  /// Whether the reduced axes stay, with size 1.
  bool keep_dims = true;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct SoftmaxOptions {
  int axis = -1;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

/// In canonical form it keeps its dims.
struct Reduce {
  static constexpr Role role = Role::reduction;

  ReductionMode mode = ReductionMode::sum;
  Axes axes = {};
  bool keep_dims = true;

  static void fields(auto& self, auto&& each) {
    auto& [mode, axes, keep_dims] = self;
    each("mode", mode);
    each("axes", axes);
    each("keep_dims", keep_dims);
  }

  static Signature signature() { return {"reduce", {"input"}, {"Y"}}; }

  Inference infer(const Operands& in) {
    const Value& x = in[0];
    in.require(mode <= ReductionMode::norm2, "there is no mode ", static_cast<int>(mode));
    axes = axes.empty() ? axis_range(0, x.rank()) : in.axes(axes, x.rank());
    Dims dims;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (keep_dims || !contains(axes, axis)) dims.push_back(contains(axes, axis) ? 1 : x.dims[axis]);
    }
    if (is_float(x.type) || mode == ReductionMode::mean || mode == ReductionMode::norm2) {
      return {{{dims, in.float_result(x.type)}}, in.float_compute()};
    }
    const bool picks = mode == ReductionMode::min || mode == ReductionMode::max;
    return {{{dims, picks ? x.type : arithmetic_type(x.type)}}, arithmetic_type(x.type)};
  }

  bool canonicalize(Emitter& e) const {
    if (keep_dims) return false;
    emit_reshaped(e, Reduce{mode, axes}, {e.input(0)}, {reduced_dims(e[e.input(0)].dims, axes)});
    return true;
  }
};

struct Softmax {
  static constexpr Role role = Role::reduction;

  int axis = -1;

  static void fields(auto& self, auto&& each) {
    auto& [axis] = self;
    each("axis", axis);
  }

  static Signature signature() { return {"softmax", {"input"}, {"Y"}}; }

  Inference infer(const Operands& in) {
    const Value& x = in.floats(0);
    axis = in.axis(axis, x.rank());
    return {{{x.dims, in.float_result(x.type), in.id(0)}}, in.float_compute()};
  }

  void expand(Emitter& e) const {
    using enum PointwiseMode;
    const ValueId peak = e.add(Reduce{ReductionMode::max, {axis}}, {e.input(0)});
    const ValueId weights = emit(e, exp, {emit(e, sub, {e.input(0), peak})});
    const ValueId total = e.add(Reduce{ReductionMode::sum, {axis}}, {weights});
    emit_into(e, e.output(), mul, {weights, emit(e, reciprocal, {total})});
  }
};

template <class Graph>
class ReductionOps {
  using Where = SourceLocation;

 public:
  /// Reduces `axes`, or all axes. They stay with size 1 if `keep_dims`.
  /// Python: (input, mode)
  Tensor reduce(ReductionMode mode, const Tensor& input, const ReductionOptions& options = {},
                Where where = Where::current()) {
    return build(*this, Reduce{mode, options.axes, options.keep_dims}, {input}, options, where).front();
  }

  /// exp(x) / sum(exp(x)) along `axis`. Large scores do not overflow.
  /// Python: (..., axis)
  Tensor softmax(const Tensor& input, const SoftmaxOptions& options = {}, Where where = Where::current()) {
    return build(*this, Softmax{options.axis}, {input}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
