// Pointwise ops, reductions and random masks.
#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <vector>

#include "weft/frontend/call.hpp"

namespace weft::frontend {

struct PointwiseForm {
  Mode mode;
  bool is_backward = false;
};

inline PointwiseForm pointwise_form(Call& call) {
  using enum PointwiseMode;
  using Given = fe::PointwiseMode_t;
  // In the order of `Given`. Its backward activations follow in the order of the forward ones.
  constexpr Mode modes[] = {
      identity,  add,           add_square, sub,    mul,     div,         mod,        max,
      min,       abs,           neg,        ceil,   floor,   pow,         exp,        log,
      sqrt,      rsqrt,         reciprocal, sin,    cos,     tan,         erf,        cmp_eq,
      cmp_neq,   cmp_gt,        cmp_ge,     cmp_lt, cmp_le,  logical_and, logical_or, logical_not,
      gen_index, binary_select, relu,       tanh,   sigmoid, elu,         gelu,       gelu_approx_tanh,
      softplus,  silu};
  constexpr int activations = static_cast<int>(Given::RELU_BWD) - static_cast<int>(Given::RELU_FWD);
  static_assert(std::size(modes) == static_cast<int>(Given::SWISH_FWD));
  const auto given = call.integer<Given>("mode");
  require(given > Given::NOT_SET && given <= Given::SWISH_BWD, Code::ATTRIBUTE_NOT_SET, "mode is not set");
  // As in the frontend, the parameters of other modes mean nothing, so that a program can reuse its attributes.
  for (const char* name : {"axis", "relu_lower_clip", "relu_upper_clip", "relu_lower_clip_slope", "elu_alpha",
                           "softplus_beta", "swish_beta"}) {
    call.accept(name);
  }
  const bool is_backward = given >= Given::RELU_BWD;
  return {modes[static_cast<int>(given) - 1 - (is_backward ? activations : 0)], is_backward};
}

inline std::optional<double> alpha_of(Call& call, Mode mode) {
  if (mode == Mode::relu) return call.real("relu_lower_clip_slope");
  if (mode == Mode::elu) return call.real("elu_alpha");
  if (mode == Mode::softplus) return call.real("softplus_beta");
  return mode == Mode::silu ? call.real("swish_beta") : std::nullopt;
}

/// Gives the tensor at a port, in the graph at hand.
using TensorSource = std::function<Tensor(const char*)>;

/// A forward mode, in a `Graph` or a `ScoreGraph`.
template <class Builder>
Tensor apply_pointwise(Builder& g, Call& call, Mode mode, const TensorSource& tensor_at) {
  const auto [name, arity, domain, default_alpha, formula] = detail::info(mode);
  const std::optional<DataType> compute = weft_type(call.node.compute_type);
  const auto holds_integers = [&](const char* port) {
    const bool is_number = bool(call.lowering.number(call.id(port)));
    return !detail::is_float(is_number ? weft_type(call.record(port).type).value_or(f32) : tensor_at(port).data_type());
  };
  // Weft computes on integers if both operands are, which would truncate a quotient and could wrap a product.
  const bool needs_reals = (mode == Mode::div || mode == Mode::mul || mode == Mode::add_square) &&
                           detail::is_float(compute.value_or(f32)) && holds_integers("a") && holds_integers("b");
  const auto tensor = [&, takes_bools = domain == detail::Domain::logic](const char* port) {
    const Tensor x = tensor_at(port);
    const bool is_real = detail::is_float(x.data_type());
    if (takes_bools || port == std::string_view("mask")) return x.data_type() == boolean ? x : g.cast(x, boolean);
    if (compute && detail::is_integer(*compute) && is_real && mode != Mode::gen_index) return g.cast(x, *compute);
    return needs_reals ? g.cast(x, compute == f64 ? f64 : f32) : x;
  };
  const auto operand = [&, takes_bools = domain == detail::Domain::logic](const char* port, bool may_be_number) {
    const Operand number = call.lowering.number(call.id(port));
    return number && may_be_number && !takes_bools ? number : tensor(port);
  };
  if (arity == 3) return g.pointwise(mode, operand("a", true), operand("b", true), tensor("mask"));
  if (arity == 2) return g.pointwise(mode, operand("a", !call.lowering.number(call.id("b"))), operand("b", true));
  call.accept("b");  // a unary mode has no use for it, but the frontend lets it be given
  const Tensor x = tensor("a");
  if (mode == Mode::gen_index) return g.pointwise(mode, x, {.axis = call.axis("axis", x.rank())});
  const std::optional<double> alpha = alpha_of(call, mode);
  if (mode != Mode::relu) return g.pointwise(mode, x, {.alpha = alpha});
  const double lower = call.real("relu_lower_clip").value_or(0);
  const std::optional<double> upper = call.real("relu_upper_clip");
  const Tensor y = lower == 0               ? g.relu(x, {.alpha = alpha})
                   : alpha.value_or(0) == 0 ? g.max(x, lower)
                                            : g.add(g.relu(g.sub(x, lower), {.alpha = alpha}), lower);
  return upper ? g.min(y, *upper) : y;
}

inline Tensor apply_backward(Call& call, Mode mode) {
  Graph& g = call.g;
  const Dims dims = detail::broadcast(call.tensor("a").dims(), call.tensor("b").dims()).value_or(Dims());
  require(!dims.empty(), Code::SHAPE_DEDUCTION_FAILED, "the operands do not broadcast");
  const Tensor dy = stretched(g, call.floats("a"), dims);
  const Tensor x = stretched(g, call.floats("b"), dims);
  const double lower = mode == Mode::relu ? call.real("relu_lower_clip").value_or(0) : 0;
  const std::optional<double> upper = mode == Mode::relu ? call.real("relu_upper_clip") : std::nullopt;
  const Tensor dx = g.activation_backward(mode, dy, lower != 0 ? g.sub(x, lower) : x, {.alpha = alpha_of(call, mode)});
  return upper ? select(g, less(g, x, *upper), dx, 0) : dx;
}

inline void lower_pointwise(Call& call) {
  const auto [mode, is_backward] = pointwise_form(call);
  const Tensor y = is_backward
                       ? apply_backward(call, mode)
                       : apply_pointwise(call.g, call, mode, [&](const char* port) { return call.tensor(port); });
  const char* model = "a";  // the last operand with the result's dims gives it its strides
  for (const char* port : {"b", "mask"}) {
    if (!call.has(port)) continue;
    const TensorRecord& operand = call.record(port);
    const bool is_whole = operand.dims == y.dims() && operand.strides.size() == operand.dims.size();
    if (is_whole && !detail::overlaps_itself(operand.dims, operand.strides)) model = port;
  }
  call.yield_like("OUT_0", y, model);
}

/// The dims of a reduction's result. If a call overrides those of `x`, it reduces the axes that it was built to.
inline Dims reduced_dims(Call& call, const Tensor& x) {
  Dims dims = call.record("Y").dims;
  if (dims.empty()) return x.dims();
  require(std::ssize(dims) == x.rank(), Code::SHAPE_DEDUCTION_FAILED, "the result ", dims,
          " must have the rank of the input");
  if (call.lowering.has_dims(call.record("Y"))) return dims;
  const Dims& built = call.lowering.assumptions.overridden->tensors[call.id("x")].dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == built[axis]) continue;
    require_support(built[axis] != 1 && (dims[axis] == 1 || dims[axis] == built[axis]), "it was built to reduce ",
                    built, " to ", dims, ", which leaves open what becomes of axis ", axis, " in ", x.dims());
    if (dims[axis] != 1) dims[axis] = x.dim(axis);
  }
  return dims;
}

/// The dims of the result say what is reduced: whole axes, or groups of neighbours.
inline void lower_reduction(Call& call) {
  using enum ReductionMode;
  using Given = fe::ReductionMode_t;
  constexpr ReductionMode modes[] = {sum, mean, product, min, max, amax, norm1, norm2, product};  // as in `Given`
  Graph& g = call.g;
  const auto given = call.integer<Given>("mode");
  require(given > Given::NOT_SET && given <= Given::MUL_NO_ZEROS, Code::ATTRIBUTE_NOT_SET, "mode is not set");
  call.lowering.is_deterministic |= call.flag("deterministic");
  Tensor x = call.tensor("x");
  if (given == Given::MUL_NO_ZEROS) x = select(g, g.pointwise(Mode::cmp_eq, x, 0), 1, x);
  const Dims dims = reduced_dims(call, x);
  Dims kept = dims;
  const int rank = x.rank();
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!forms_groups(x.dim(axis), kept[axis])) continue;
    x = in_groups(g, x, axis, kept[axis]);
    kept.insert(kept.begin() + axis + 1, 1);
  }
  const Axes axes = broadcast_axes(x, kept);
  const ReductionMode mode = modes[static_cast<int>(given) - 1];
  const bool takes_magnitudes = mode == amax || mode == norm1 || mode == norm2;
  const Tensor y =
      axes.empty() ? g.pointwise(takes_magnitudes ? Mode::abs : Mode::identity, x) : g.reduce(mode, x, {.axes = axes});
  call.yield("Y", y.rank() == rank ? y : g.reshape(y, dims), channels_last);
}

/// The dims that an op's setting or its result gives.
inline Dims requested_dims(Call& call, const char* port) {
  const Dims setting = call.integers("dim");
  const Dims& own = call.record(port).dims;
  require(!setting.empty() || !own.empty(), Code::ATTRIBUTE_NOT_SET, call.record(port), " needs dims");
  return own.empty() ? setting : own;
}

inline Dims requested_strides(Call& call, const char* port) {
  const Dims setting = call.integers("stride");
  const Dims& own = call.record(port).strides;
  return !own.empty()       ? own
         : !setting.empty() ? setting
                            : detail::dense_strides(requested_dims(call, port), channels_last);
}

/// The draws are those of Weft's dropout.
inline void lower_rng(Call& call) {
  Graph& g = call.g;
  require_support(call.integer<fe::RngDistribution_t>("distribution") == fe::RngDistribution_t::BERNOULLI,
                  "only the Bernoulli distribution is supported");
  const std::optional<double> probability = call.real("probability");
  require(probability.has_value(), Code::ATTRIBUTE_NOT_SET, "the probability is not set");
  const Tensor offset = call.tensor("offset");
  const Operand seed = call.has("seed") ? call.operand("seed") : call.integer("fixed_seed");
  const Tensor zeros = g.mul(shaped_from(g, offset, requested_dims(call, "Y")), 0.0);
  const Tensor kept = g.dropout(g.add(zeros, 1), seed, offset, {.probability = 1 - probability.value_or(0)});
  call.yield("Y", g.min(kept, 1), requested_strides(call, "Y"));
}

}  // namespace weft::frontend
