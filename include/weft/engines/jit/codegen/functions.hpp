// What each pointwise mode computes, as device functions.
#pragma once

#include <algorithm>
#include <iterator>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/skeleton.hpp"
#include "weft/ops/reduction.hpp"

namespace weft::detail::jit {

/// Expressions in the operands `a`, `b` and `mask` and the parameter `alpha`, which all have the compute type `T`.
struct Formula {
  PointwiseMode mode;
  int cost;  ///< Roughly, in instructions.
  std::string_view exact;
  std::string_view integer = {};  ///< For integers, if it differs. `U` is the unsigned type, whose overflow wraps.
  std::string_view coarse = {};   ///< For f32, if a cheaper one is good enough for a 16-bit result.
  std::string_view strict = {};   ///< For floats, if the compiler could contract the exact one into an FMA.
};

// clang-format off

/// Indexed by `PointwiseMode`.
inline constexpr Formula formulas[] = {
    {PointwiseMode::identity,    0, "a"},
    {PointwiseMode::add,         1, "a + b", "U(a) + U(b)", {}, "add_rn(a, b)"},
    {PointwiseMode::add_square,  1, "fma(b, b, a)", "U(a) + U(b) * U(b)"},
    {PointwiseMode::sub,         1, "a - b", "U(a) - U(b)", {}, "add_rn(a, -b)"},
    {PointwiseMode::mul,         1, "a * b", "U(a) * U(b)", {}, "mul_rn(a, b)"},
    {PointwiseMode::div,         8, "a / b", "b == 0 || b == -1 ? T(U(a) * U(b)) : a / b",
                                    "approximate_quotient(a, b)"},
    {PointwiseMode::mod,        30, "fmod(a, b)", "b == 0 || b == -1 ? 0 : a % b"},
    {PointwiseMode::max,         1, "maximum(a, b)"},
    {PointwiseMode::min,         1, "minimum(a, b)"},
    {PointwiseMode::abs,         1, "fabs(a)", "a < 0 ? -U(a) : U(a)"},
    {PointwiseMode::neg,         1, "-a", "-U(a)"},
    {PointwiseMode::ceil,        4, "ceil(a)", "a"},
    {PointwiseMode::floor,       4, "floor(a)", "a"},
    {PointwiseMode::round,       4, "rint(a)", "a"},
    {PointwiseMode::relu,        1, "alpha == 0 ? maximum(a, T(0)) : a > 0 ? a : alpha * a", "maximum(a, T(0))"},
    {PointwiseMode::pow,        60, "pow(a, b)"},
    {PointwiseMode::atan2,      40, "atan2(a, b)"},
    {PointwiseMode::exp,         6, "exp(a)", {}, "approximate_exp(a)"},
    {PointwiseMode::log,        20, "log(a)"},
    {PointwiseMode::sqrt,        8, "sqrt(a)"},
    {PointwiseMode::rsqrt,       4, "rsqrt(a)"},
    {PointwiseMode::reciprocal,  8, "1 / a", {}, "approximate_quotient(1, a)"},
    {PointwiseMode::sin,        25, "sin(a)"},
    {PointwiseMode::cos,        25, "cos(a)"},
    {PointwiseMode::tan,        30, "tan(a)"},
    {PointwiseMode::erf,        20, "erf(a)"},
    {PointwiseMode::tanh,       15, "tanh(a)"},
    {PointwiseMode::sigmoid,    10, "1 / (1 + exp(-a))", {}, "approximate_sigmoid(a)"},
    {PointwiseMode::elu,        20, "a > 0 ? a : alpha * expm1(a)"},
    {PointwiseMode::gelu,       15, "a / 2 * erfc(a * T(-0.70710678118654752))", {}, "a * approximate_normal_cdf(a)"},
    // (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel.
    {PointwiseMode::gelu_approx_tanh, 12,
                                    "a / (1 + exp(a * (T(-1.5957691216057308) - T(0.071354816272600249) * a * a)))",
                                    {}, "a * approximate_sigmoid(a * (1.59576912f + 0.0713548163f * a * a))"},
    {PointwiseMode::softplus,   40, "(maximum(alpha * a, T(0)) + log1p(exp(-fabs(alpha * a)))) / alpha"},
    {PointwiseMode::silu,       10, "a / (1 + exp(-alpha * a))", {}, "a * approximate_sigmoid(alpha * a)"},
    {PointwiseMode::cmp_eq,      1, "a == b"},
    {PointwiseMode::cmp_neq,     1, "a != b"},
    {PointwiseMode::cmp_gt,      1, "a > b"},
    {PointwiseMode::cmp_ge,      1, "a >= b"},
    {PointwiseMode::cmp_lt,      1, "a < b"},
    {PointwiseMode::cmp_le,      1, "a <= b"},
    {PointwiseMode::logical_and, 1, "a != 0 && b != 0"},
    {PointwiseMode::logical_or,  1, "a != 0 || b != 0"},
    {PointwiseMode::logical_not, 1, "a == 0"},
    {PointwiseMode::gen_index,   2, "a"},  // its operand is the index
    {PointwiseMode::binary_select, 1, "mask != 0 ? a : b"},
};

// clang-format on

constexpr bool formulas_follow_the_modes() {
  for (int mode = 0; mode < mode_count; ++mode) {
    if (static_cast<int>(formulas[mode].mode) != mode) return false;
  }
  return true;
}
static_assert(std::size(formulas) == mode_count && formulas_follow_the_modes());

constexpr const Formula& formula(PointwiseMode mode) { return formulas[static_cast<int>(mode)]; }

/// A pointwise mode in one compute type.
struct Function {
  PointwiseMode mode;
  DataType type;
  bool may_be_coarse = false;
  /// The compiler contracts a product and a sum use by use, so a node would have one value here and another there.
  /// A node's function forbids that. Those of inner loops allow it.
  bool forbids_fma = false;

  bool is_coarse() const { return may_be_coarse && type == f32 && !formula(mode).coarse.empty(); }
  bool is_strict() const { return forbids_fma && is_float(type) && !formula(mode).strict.empty(); }
  std::string name() const { return text(mode, is_coarse() ? "_coarse_" : is_strict() ? "_strict_" : "_", type); }

  std::string definition() const {
    constexpr std::string_view operands[] = {"$type a", "$type a, $type b", "$type a, $type b, $type mask"};
    const Formula& row = formula(mode);
    const bool wraps = is_integer(type) && !row.integer.empty();
    const std::string parameters = text(operands[info(mode).arity - 1], info(mode).alpha ? ", $type alpha" : "");
    return fill("DEVICE $type $name($parameters) { using T = $type; using U = $unsigned; return T($result); }\n",
                {{"type", type},
                 {"name", name()},
                 {"parameters", fill(parameters, {{"type", type}})},
                 {"unsigned", type == i64 ? "u64" : "u32"},
                 {"result", is_coarse()   ? row.coarse
                            : is_strict() ? row.strict
                            : wraps       ? row.integer
                                          : row.exact}});
  }
};

/// Whether the least error in an operand of `node` could move its `result` by a whole step.
inline bool has_steps(const Node& node, const Value& result) {
  constexpr PointwiseMode stepped[] = {PointwiseMode::floor, PointwiseMode::ceil, PointwiseMode::round,
                                       PointwiseMode::mod};
  return !is_wide_float(result.type) ||
         std::find(std::begin(stepped), std::end(stepped), mode_of(node)) != std::end(stepped);
}

}  // namespace weft::detail::jit
