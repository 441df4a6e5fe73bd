#include <algorithm>
#include <utility>

#include "support/random_moves.hpp"

namespace weft::test {

using namespace detail;

namespace {

using Mode = PointwiseMode;

void activation(Sketch& s, const Item& x) {
  using enum PointwiseMode;
  const Mode mode = s.random.pick({relu, relu, relu, gelu, gelu, gelu_approx_tanh, silu, silu, elu, softplus, tanh,
                                   sigmoid, erf, sin, cos, abs, neg, identity});
  PointwiseOptions options;
  if (info(mode).alpha && s.random.chance(0.25)) options.alpha = s.random.pick({0.5, 1.5});
  const Tensor y = s.g.pointwise(mode, x.tensor, options);
  const bool is_bounded = mode == tanh || mode == sigmoid || mode == erf || mode == sin || mode == cos;
  const bool only_picks = !options.alpha && (mode == relu || mode == abs || mode == neg || mode == identity);
  s.keep({y, is_bounded ? 1 : x.bound, x.is_exact && only_picks && y.data_type() == x.tensor.data_type()});
}

void partial_function(Sketch& s, const Item& x) {
  using enum PointwiseMode;
  const Mode mode = s.random.pick({exp, tan, log, sqrt, rsqrt, reciprocal, pow, div, atan2});
  if (mode == exp || mode == tan) return s.keep({s.g.pointwise(mode, s.g.tanh(x.tensor)), 2});
  const Tensor safe = s.made_positive(x.tensor, mode == log ? 1.5 : 0.5);  // near 1, log loses its digits
  if (mode == pow) return s.keep({s.g.pointwise(mode, safe, s.scalar(s.random.pick({-1.5, 0.5, 2.0, 3.0}))), 3});
  if (info(mode).arity == 1) return s.keep({s.g.pointwise(mode, safe), 2});
  const Item other = s.partner(x);
  s.keep({s.g.pointwise(mode, other.tensor, safe), 2 * other.bound});
}

void arithmetic(Sketch& s, const Item& x) {
  using enum PointwiseMode;
  const Mode mode = s.random.pick({add, add, add, sub, mul, mul, max, min, add_square});
  const bool picks = mode == max || mode == min;
  if (s.random.chance(0.2)) {
    const double number = picks ? (mode == max ? -0.25 : 0.75) : s.random.pick({-1.25, -0.3, 0.6, 1.5});
    return s.keep({s.g.pointwise(mode, x.tensor, s.scalar(number)), x.bound + 1});
  }
  const ValueId first_new = s.g.ir().value_count();
  Item a = x;
  Item b = s.partner(x);
  // An older item may be a copy of x, and would cancel it.
  const bool is_older = Access::id(b.tensor) < first_new;
  if (mode == sub && is_older) b.tensor = s.g.mul(b.tensor, 0.4);
  if (s.random.chance(0.3)) std::swap(a, b);
  const double term = mode == add_square ? b.bound * b.bound : b.bound;
  const double bound = picks ? std::max(a.bound, b.bound) : mode == mul ? a.bound * b.bound : 0.8 * (a.bound + term);
  s.keep({s.g.pointwise(mode, a.tensor, b.tensor), bound});
}

void channelwise(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 1, max_rank);
  const int axis = x.tensor.rank() > 3 ? 1 : -1;
  const Dims size = {x.tensor.dim(axis)};
  if (s.random.chance(0.6)) return s.keep({s.g.bias(x.tensor, s.parameter(size), {.axis = axis}), x.bound + 0.5});
  s.keep({s.g.scale(x.tensor, s.positive_parameter(size), {.axis = axis}), x.bound});
}

void cast(Sketch& s, const Item& x) {
  const DataType type = s.random.pick({f16, f16, bf16, f32, f32, f64});
  s.keep({s.g.cast(x.tensor, type), x.bound, x.is_exact && promote(type, x.tensor.data_type()) == type});
}

void stepped(Sketch& s, const Item& x) {
  const Mode mode = s.random.pick({Mode::floor, Mode::ceil, Mode::round, Mode::mod});
  const Tensor exact = s.exact_like(x).tensor;
  const Tensor y = mode == Mode::mod ? s.g.pointwise(mode, exact, 0.375) : s.g.pointwise(mode, exact);
  s.keep({s.g.add(x.tensor, y), x.bound + 1});
}

void selection(Sketch& s, const Item& x) {
  using enum PointwiseMode;
  const Item exact = s.exact_like(x);
  const Tensor other = s.partner(exact, true).tensor;
  Tensor mask = s.g.pointwise(s.random.pick({cmp_gt, cmp_ge, cmp_lt, cmp_le, cmp_eq, cmp_neq}), exact.tensor, other);
  if (s.random.chance(0.4)) {
    const Tensor given = s.g.input(mask.dims(), {boolean});
    mask = s.g.pointwise(s.random.pick({logical_and, logical_or}), mask, given);
  }
  if (s.random.chance(0.2)) mask = s.g.pointwise(logical_not, mask);
  mask.set_output(s.random.chance(0.2));
  const Item otherwise = s.partner(x);
  s.keep({s.g.pointwise(binary_select, x.tensor, otherwise.tensor, mask), std::max(x.bound, otherwise.bound)});
}

/// Works on integers, and adds the remainder of what comes out to `x`.
void integers(Sketch& s, const Item& given) {
  using enum PointwiseMode;
  const Item x = s.with_rank(given, 1, max_rank);
  const DataType type = s.random.pick({i32, i64});
  const int axis = s.random.below(x.tensor.rank());
  const Tensor first = s.random.chance(0.5) ? s.g.pointwise(gen_index, x.tensor, {.axis = axis})
                                            : s.g.cast(s.input(x.tensor.dims(), {-9, 9}).tensor, type);
  const Tensor second = s.g.input({x.tensor.dim(-1)}, {type});
  Tensor y = s.g.pointwise(s.random.pick({add, sub, mul, div, max, min}), first, second);
  if (s.random.chance(0.3))
    y = s.g.reduce(s.random.pick({ReductionMode::sum, ReductionMode::amax}), y, {.axes = {axis}});
  y.set_output(s.random.chance(0.3));
  s.keep({s.g.add(x.tensor, s.g.pointwise(mod, y, 3)), x.bound + 2});
}

void rotary(Sketch& s, const Item& x) {
  if (x.tensor.rank() < 2 || x.tensor.dim(-1) % 2 != 0) return;
  const Dims table = {x.tensor.dim(-2), x.tensor.dim(-1) / s.random.pick({1, 2})};
  const Tensor cos = s.parameter(table);
  const Tensor sin = s.parameter(table);
  s.keep({s.g.rotary_embedding(x.tensor, cos, sin, {.interleaved = s.random.chance(0.4)}), x.bound});
}

}  // namespace

std::vector<Move> pointwise_moves() {
  return {{activation, 15}, {partial_function, 3}, {arithmetic, 15}, {channelwise, 6}, {cast, 3},
          {stepped, 1},     {selection, 2},        {integers, 1},    {rotary, 2}};
}

}  // namespace weft::test
