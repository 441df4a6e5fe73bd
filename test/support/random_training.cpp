#include "support/random_moves.hpp"

namespace weft::test {

using namespace detail;

namespace {

/// Gradients of parameters are sums over many elements, and too large for later ops to read.
void show_some(Sketch& s, std::initializer_list<Tensor> results) {
  for (const Tensor& result : results) {
    if (result) result.set_output(s.random.chance(0.5));
  }
}

/// The gradient of a softmax or a norm can cancel to nothing but its rounding errors, and so meets a skip connection.
void keep_with_residual(Sketch& s, const Tensor& gradient, const Item& dy, double gain) {
  s.keep({s.g.add(gradient, dy.tensor), (gain + 1) * dy.bound});
}

void dropout(Sketch& s, const Item& x) {
  const Operand seed = s.scalar(s.random.below(1000), i64);
  const Operand offset = s.scalar(s.random.below(1000), i64);
  s.keep({s.g.dropout(x.tensor, seed, offset, {s.random.pick({0.1, 0.5})}), 2 * x.bound});
}

void activation_gradient(Sketch& s, const Item& dy) {
  using enum PointwiseMode;
  const PointwiseMode mode = s.random.pick({relu, relu, tanh, sigmoid, gelu, gelu_approx_tanh, softplus, silu});
  const Item x = s.peer(dy);
  s.keep({s.g.activation_backward(mode, dy.tensor, (mode == relu ? s.exact_like(x) : x).tensor), 1.2 * dy.bound});
}

void softmax_gradient(Sketch& s, const Item& x) {
  const Axes axes = s.long_axes(x.tensor);
  if (axes.empty()) return;
  const Item dy = s.peer(x);
  const Tensor y = s.g.softmax(x.tensor, {.axis = axes.back()});
  keep_with_residual(s, s.g.softmax_backward(dy.tensor, y, {axes.back()}), dy, 1);
}

void row_norm_gradient(Sketch& s, const Item& x) {
  const Axes axes = s.long_axes(x.tensor);
  if (axes.empty()) return;
  const Item dy = s.peer(x);
  const Dims dims = dims_on(axes, select(x.tensor.dims(), axes), x.tensor.rank());
  const Tensor scale = s.random.chance(0.85) ? s.positive_parameter(dims) : Tensor();
  const NormOptions options = {s.epsilon(), axes};
  if (s.random.chance(0.5)) {
    const Tensor inv_rms = s.g.rmsnorm(x.tensor, scale, options).inv_rms;
    const auto [dx, dscale] = s.g.rmsnorm_backward(dy.tensor, x.tensor, scale, inv_rms, {axes});
    show_some(s, {dscale});
    return keep_with_residual(s, dx, dy, 3);
  }
  const auto [y, mean, inv_variance] = s.g.layernorm(x.tensor, scale, {}, options);
  const auto [dx, dscale, dbias] = s.g.layernorm_backward(dy.tensor, x.tensor, scale, mean, inv_variance, {axes});
  show_some(s, {y, dscale, dbias});
  keep_with_residual(s, dx, dy, 3);
}

void batchnorm_gradient(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 2, 5);
  if (elements(x.tensor) < 4 * x.tensor.dim(1)) return;
  const Item dy = s.peer(x);
  const Tensor scale = s.positive_parameter({x.tensor.dim(1)});
  const BatchnormResult saved = s.g.batchnorm(x.tensor, scale, {}, {}, {}, {s.epsilon()});
  const auto [dx, dscale, dbias] =
      s.g.batchnorm_backward(dy.tensor, x.tensor, scale, saved.saved_mean, saved.saved_inv_variance);
  show_some(s, {saved.y, dscale, dbias});
  keep_with_residual(s, dx, dy, 3);
}

void groupnorm(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 3, 5);
  const std::int64_t channels = x.tensor.dim(1);
  const auto groups = s.random.pick<std::int64_t>({1, channels % 2 == 0 ? 2 : 1, channels});
  if (elements(x.tensor) < 4 * x.tensor.dim(0) * groups) return;
  const Tensor scale = s.positive_parameter({channels});
  const Tensor bias = s.random.chance(0.8) ? s.parameter({channels}) : Tensor();
  const Operand epsilon = s.epsilon();
  const auto [y, mean, inv_variance] = groups == channels ? s.g.instancenorm(x.tensor, scale, bias, {epsilon})
                                                          : s.g.groupnorm(x.tensor, scale, bias, {groups, epsilon});
  if (s.random.chance(0.6)) return s.keep({y, 3});
  const Item dy = s.peer(x);
  const auto [dx, dscale, dbias] = groups == channels
                                       ? s.g.instancenorm_backward(dy.tensor, x.tensor, scale, mean, inv_variance)
                                       : s.g.groupnorm_backward(dy.tensor, x.tensor, scale, mean, inv_variance);
  show_some(s, {y, dscale, dbias});
  keep_with_residual(s, dx, dy, 3);
}

void pooling_gradient(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 3, 5);
  const bool is_max = s.random.chance(0.5);
  const Tensor pooled = (is_max ? s.exact_like(x) : x).tensor;
  if (s.random.chance(0.2)) {
    const Tensor dy = s.g.global_max_pool(x.tensor);
    const Tensor dx = is_max ? s.g.global_max_pool_backward(dy, pooled) : s.g.global_avg_pool_backward(dy, pooled);
    return s.keep({s.g.add(dx, x.tensor), 2 * x.bound});
  }
  const PoolingOptions options = s.pooling_of(x.tensor);
  const Tensor dy = s.g.avg_pool(x.tensor, options);
  s.keep(
      {is_max ? s.g.max_pool_backward(dy, pooled, options) : s.g.avg_pool_backward(dy, pooled, options), 4 * x.bound});
}

void attention_gradient(Sketch& s, const Item& given) {
  const Item q = s.with_rank(given, 4, 4);
  Dims dims = q.tensor.dims();
  dims[2] = keys_for(s, q.tensor);
  if (dims[2] < 3 || q.tensor.dim(2) < 3) return;  // a query that sees one key has no gradient
  const Tensor k = s.input(dims).tensor;
  const Tensor v = s.input(dims).tensor;
  const Item d_o = s.peer(q);
  const SdpaOptions options = {.causal = s.random.chance(0.5)};
  const auto [o, stats] = s.g.sdpa(q.tensor, k, v, options);
  const auto [dq, dk, dv] = s.g.sdpa_backward(q.tensor, k, v, o, d_o.tensor, stats, options);
  show_some(s, {o, dk, dv});
  keep_with_residual(s, dq, d_o, 1);
}

}  // namespace

std::vector<Move> training_moves() {
  return {{dropout, 2},   {activation_gradient, 2}, {softmax_gradient, 1}, {row_norm_gradient, 2},
          {groupnorm, 2}, {batchnorm_gradient, 1},  {pooling_gradient, 2}, {attention_gradient, 1}};
}

}  // namespace weft::test
