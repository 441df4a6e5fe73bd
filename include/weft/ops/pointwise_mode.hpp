// The pointwise ops. A new one needs a value and a row here, and its definition in reference/pointwise.hpp.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace weft {

/// What `Graph::pointwise` computes.
enum class PointwiseMode : std::uint8_t {
  identity,          ///< A copy, which lets an input be an output.
  add,               ///< a + b
  add_square,        ///< a + b * b
  sub,               ///< a - b
  mul,               ///< a * b
  div,               ///< a / b. On integers it truncates, and gives 0 where b is 0.
  mod,               ///< The remainder, with the sign of a. On integers it gives 0 where b is 0.
  max,               ///< The larger, or NaN if either is NaN.
  min,               ///< The smaller, or NaN if either is NaN.
  abs,               ///< The magnitude.
  neg,               ///< -x
  ceil,              ///< Rounds up.
  floor,             ///< Rounds down.
  round,             ///< Rounds to the nearest integer, and ties to even.
  relu,              ///< x if x > 0, else alpha * x
  pow,               ///< a ** b, as a float.
  atan2,             ///< The angle of the point (b, a).
  exp,               ///< e ** x
  log,               ///< The natural logarithm.
  sqrt,              ///< The square root.
  rsqrt,             ///< 1 / sqrt(x)
  reciprocal,        ///< 1 / x
  sin,               ///< The sine.
  cos,               ///< The cosine.
  tan,               ///< The tangent.
  erf,               ///< The error function.
  tanh,              ///< The hyperbolic tangent.
  sigmoid,           ///< 1 / (1 + exp(-x))
  elu,               ///< x if x > 0, else alpha * (exp(x) - 1)
  gelu,              ///< x / 2 * (1 + erf(x / sqrt(2)))
  gelu_approx_tanh,  ///< x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))
  softplus,          ///< log(1 + exp(alpha * x)) / alpha
  silu,              ///< x * sigmoid(alpha * x), which cuDNN calls swish.
  cmp_eq,            ///< a == b
  cmp_neq,           ///< a != b
  cmp_gt,            ///< a > b
  cmp_ge,            ///< a >= b
  cmp_lt,            ///< a < b
  cmp_le,            ///< a <= b
  logical_and,       ///< a and b, on bools.
  logical_or,        ///< a or b, on bools.
  logical_not,       ///< not x, on bools.
  gen_index,         ///< Each element's index along `axis`. Only the input's shape counts.
  binary_select,     ///< a where the mask is true, and b elsewhere.
};

namespace detail {

/// What a mode takes and yields.
enum class Domain {
  any,         ///< Yields the type of its data, bool included.
  number,      ///< Floats or integers; bools count as i32.
  real,        ///< Yields a float.
  comparison,  ///< Yields a bool.
  logic,       ///< Takes and yields bools.
  index,       ///< Yields an integer.
};

/// Device expressions in the operands `a`, `b` and `mask` and the parameter `alpha`, which have the compute type `T`.
struct Formula {
  int cost;  ///< Roughly, in instructions.
  std::string_view exact;
  std::string_view integer = {};  ///< For integers, if it differs. `U` is the unsigned type, whose overflow wraps.
  std::string_view coarse = {};   ///< For f32, if a cheaper one is good enough for a 16-bit result.
  std::string_view strict = {};   ///< For floats, if the compiler could contract the exact one into an FMA.
};

struct ModeInfo {
  std::string_view name;
  int arity;
  Domain domain;
  std::optional<double> alpha;  ///< The default, for the modes that have a parameter.
  Formula formula;
};

// clang-format off

/// Indexed by `PointwiseMode`.
inline constexpr ModeInfo mode_table[] = {
    {"identity",         1, Domain::any,        {},  { 0, "a"}},
    {"add",              2, Domain::number,     {},  { 1, "a + b", "U(a) + U(b)", {}, "add_rn(a, b)"}},
    {"add_square",       2, Domain::number,     {},  { 1, "fma(b, b, a)", "U(a) + U(b) * U(b)"}},
    {"sub",              2, Domain::number,     {},  { 1, "a - b", "U(a) - U(b)", {}, "add_rn(a, -b)"}},
    {"mul",              2, Domain::number,     {},  { 1, "a * b", "U(a) * U(b)", {}, "mul_rn(a, b)"}},
    {"div",              2, Domain::number,     {},  { 8,
        "a / b", "b == 0 || b == -1 ? T(U(a) * U(b)) : a / b", "approximate_quotient(a, b)"}},
    {"mod",              2, Domain::number,     {},  {30, "fmod(a, b)", "b == 0 || b == -1 ? 0 : a % b"}},
    {"max",              2, Domain::number,     {},  { 1, "maximum(a, b)"}},
    {"min",              2, Domain::number,     {},  { 1, "minimum(a, b)"}},
    {"abs",              1, Domain::number,     {},  { 1, "fabs(a)", "a < 0 ? -U(a) : U(a)"}},
    {"neg",              1, Domain::number,     {},  { 1, "-a", "-U(a)"}},
    {"ceil",             1, Domain::number,     {},  { 4, "ceil(a)", "a"}},
    {"floor",            1, Domain::number,     {},  { 4, "floor(a)", "a"}},
    {"round",            1, Domain::number,     {},  { 4, "rint(a)", "a"}},
    {"relu",             1, Domain::number,     0.0, { 1,
        "alpha == 0 ? maximum(a, T(0)) : a > 0 ? a : alpha * a", "maximum(a, T(0))"}},
    {"pow",              2, Domain::real,       {},  {60, "pow(a, b)"}},
    {"atan2",            2, Domain::real,       {},  {40, "atan2(a, b)"}},
    {"exp",              1, Domain::real,       {},  { 6, "exp(a)", {}, "approximate_exp(a)"}},
    {"log",              1, Domain::real,       {},  {20, "log(a)"}},
    {"sqrt",             1, Domain::real,       {},  { 8, "sqrt(a)"}},
    {"rsqrt",            1, Domain::real,       {},  { 4, "rsqrt(a)"}},
    {"reciprocal",       1, Domain::real,       {},  { 8, "1 / a", {}, "approximate_quotient(1, a)"}},
    {"sin",              1, Domain::real,       {},  {25, "sin(a)"}},
    {"cos",              1, Domain::real,       {},  {25, "cos(a)"}},
    {"tan",              1, Domain::real,       {},  {30, "tan(a)"}},
    {"erf",              1, Domain::real,       {},  {20, "erf(a)"}},
    {"tanh",             1, Domain::real,       {},  {15, "tanh(a)"}},
    {"sigmoid",          1, Domain::real,       {},  {10, "1 / (1 + exp(-a))", {}, "approximate_sigmoid(a)"}},
    {"elu",              1, Domain::real,       1.0, {20, "a > 0 ? a : alpha * expm1(a)"}},
    {"gelu",             1, Domain::real,       {},  {15,
        "a / 2 * erfc(a * T(-0.70710678118654752))", {}, "a * approximate_normal_cdf(a)"}},
    // (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel.
    {"gelu_approx_tanh", 1, Domain::real,       {},  {12,
        "a / (1 + exp(a * (T(-1.5957691216057308) - T(0.071354816272600249) * a * a)))", {},
        "a * approximate_sigmoid(a * (1.59576912f + 0.0713548163f * a * a))"}},
    {"softplus",         1, Domain::real,       1.0, {40,
        "(maximum(alpha * a, T(0)) + log1p(exp(-fabs(alpha * a)))) / alpha"}},
    {"silu",             1, Domain::real,       1.0, {10,
        "a / (1 + exp(-alpha * a))", {}, "a * approximate_sigmoid(alpha * a)"}},
    {"cmp_eq",           2, Domain::comparison, {},  { 1, "a == b"}},
    {"cmp_neq",          2, Domain::comparison, {},  { 1, "a != b"}},
    {"cmp_gt",           2, Domain::comparison, {},  { 1, "a > b"}},
    {"cmp_ge",           2, Domain::comparison, {},  { 1, "a >= b"}},
    {"cmp_lt",           2, Domain::comparison, {},  { 1, "a < b"}},
    {"cmp_le",           2, Domain::comparison, {},  { 1, "a <= b"}},
    {"logical_and",      2, Domain::logic,      {},  { 1, "a != 0 && b != 0"}},
    {"logical_or",       2, Domain::logic,      {},  { 1, "a != 0 || b != 0"}},
    {"logical_not",      1, Domain::logic,      {},  { 1, "a == 0"}},
    {"gen_index",        1, Domain::index,      {},  { 2, "a"}},  // its operand is the index
    {"binary_select",    3, Domain::any,        {},  { 1, "mask != 0 ? a : b"}},
};

// clang-format on

inline constexpr int mode_count = std::size(mode_table);

constexpr const ModeInfo& info(PointwiseMode mode) { return mode_table[static_cast<int>(mode)]; }

}  // namespace detail

constexpr std::string_view to_string(PointwiseMode mode) { return detail::info(mode).name; }

}  // namespace weft
