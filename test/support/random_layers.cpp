#include <algorithm>

#include "support/random_moves.hpp"

namespace weft::test {

using namespace detail;

namespace {

void convolution(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, s.is_friendly ? 4 : 3, 5);
  const std::int64_t channels = x.tensor.dim(1);
  if (channels > 256) return;
  const std::int64_t groups = s.random.chance(0.8) ? 1
                              : channels % 2 == 0  ? s.random.pick<std::int64_t>({2, channels})
                                                   : channels;
  const std::int64_t filters = round_up(s.size(std::max(elements(x.tensor) / channels, 3 * channels)), groups);
  ConvolutionOptions options = {.groups = groups};
  Dims weight = {filters, channels / groups};
  for (const std::int64_t size : spatial_dims(x.tensor.dims())) {
    const std::int64_t taps = size == 1 ? 1 : s.random.pick({1, 3, 3, s.is_friendly ? 3 : 2});
    const std::int64_t dilation = size > 4 && s.random.chance(0.15) ? 2 : 1;
    const std::int64_t padding = size > 4 && s.random.chance(0.3) ? 0 : taps / 2;
    weight.push_back(taps);
    options.dilation.push_back(dilation);
    options.stride.push_back(size > 2 && s.random.chance(0.2) ? 2 : 1);
    options.padding.push_back(padding);
    options.post_padding.push_back(padding + (taps > 1 && s.random.chance(0.08) ? 1 : 0));
  }
  const Tensor w = s.weights(weight, element_count(weight) / filters);
  const Tensor y = s.g.conv_fprop(x.tensor, w, options);
  if (s.random.chance(0.75)) return s.keep({y, 1.4 * x.bound});
  if (s.random.chance(0.6)) return s.keep({s.g.conv_dgrad(y, w, options).set_dim(x.tensor.dims()), 2 * x.bound});
  const Tensor loss = s.g.tanh(y);
  s.keep({s.g.conv_wgrad(x.tensor, loss, options).set_dim(weight), 2 * x.bound * root(elements(y) / filters)});
}

void multiplication(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 1, max_rank);
  const std::int64_t inner = x.tensor.dim(-1);
  const std::int64_t width = width_after(s, x.tensor);
  if (s.random.chance(0.45)) {
    const Tensor w = s.weights({width, inner}, inner);
    return s.keep({s.g.linear(x.tensor, w, s.random.chance(0.6) ? s.parameter({width}) : Tensor()), 1.4 * x.bound});
  }
  if (x.tensor.rank() > 1 && x.tensor.dim(-2) <= 2 * inner && s.random.chance(0.2)) {
    const Tensor turned = s.g.transpose(s.g.tanh(x.tensor), Transpose::of_matrices(x.tensor.rank()).permutation);
    return s.keep({s.g.matmul(x.tensor, turned), x.bound * static_cast<double>(inner) / 2});
  }
  Dims dims = s.random.chance(0.3) ? batch_dims(x.tensor.dims()) : Dims{};
  for (std::int64_t& size : dims) size = s.random.chance(0.3) ? 1 : size;
  dims = dims.empty() && s.random.chance(0.08) ? Dims{inner} : with_matrix(dims, inner, width);
  s.keep({s.g.matmul(x.tensor, s.weights(dims, inner)), 1.4 * x.bound});
}

void attention(Sketch& s, const Item& given) {
  const Item q = s.with_rank(given, s.is_friendly ? 4 : 2, 5);
  Dims dims = q.tensor.dims();
  const std::int64_t rows = elements(q.tensor) / dims.back();
  const bool is_self = rows * q.tensor.dim(-2) <= Sketch::most_elements && s.random.chance(0.3);
  if (rank(dims) > 2 && q.tensor.dim(-3) % 2 == 0 && s.random.chance(0.4)) dims.end()[-3] /= 2;
  dims.end()[-2] = keys_for(s, q.tensor);
  const Tensor k = is_self ? s.g.tanh(q.tensor) : s.input(dims).tensor;
  const Tensor v = is_self ? q.tensor : s.input(dims).tensor;
  SdpaOptions options = {.causal = s.random.chance(0.5)};
  if (s.random.chance(0.3)) options.attn_scale = s.scalar(1.5 / root(dims.back()));
  const auto [o, stats] = s.g.sdpa(q.tensor, k, v, options);
  stats.set_output(s.random.chance(0.3));
  s.keep({o, is_self ? q.bound : 1});
}

void norm(Sketch& s, const Item& x) {
  const Axes axes = s.long_axes(x.tensor);
  if (axes.empty()) return;
  const Dims dims = dims_on(axes, select(x.tensor.dims(), axes), x.tensor.rank());
  const Tensor scale = s.random.chance(0.85) ? s.positive_parameter(dims) : Tensor();
  const NormOptions options = {s.epsilon(), axes};
  const bool shows_statistics = s.random.chance(0.2);
  if (s.random.chance(0.5)) {
    const auto [y, inv_rms] = s.g.rmsnorm(x.tensor, scale, options);
    inv_rms.set_output(shows_statistics);
    return s.keep({y, 3});
  }
  const Tensor bias = s.random.chance(0.85) ? s.parameter(dims) : Tensor();
  const auto [y, mean, inv_variance] = s.g.layernorm(x.tensor, scale, bias, options);
  if (shows_statistics) set_outputs({mean, inv_variance});
  s.keep({y, 3});
}

void batchnorm(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 2, 5);
  const Dims dims = s.random.chance(0.7) ? Dims{x.tensor.dim(1)} : channel_dims(x.tensor.dims());
  const Tensor scale = s.positive_parameter(dims);
  const Tensor bias = s.parameter(dims);
  const Tensor mean = s.parameter(dims, 0.5);
  const Tensor spread = s.positive_parameter(dims);
  if (elements(x.tensor) < 4 * x.tensor.dim(1) || s.random.chance(0.5)) {
    return s.keep({s.g.batchnorm_inference(x.tensor, scale, bias, mean, spread), x.bound + 1});
  }
  const BatchnormResult result = s.g.batchnorm(x.tensor, scale, bias, mean, spread, {s.epsilon(), s.scalar(0.3)});
  for (const Tensor& statistic :
       {result.running_mean, result.running_var, result.saved_mean, result.saved_inv_variance}) {
    statistic.set_output(s.random.chance(0.3));
  }
  s.keep({result.y, 3});
}

void softmax(Sketch& s, const Item& x) {
  const Axes axes = s.long_axes(x.tensor);
  if (axes.empty()) return;
  const Tensor y = s.g.softmax(x.tensor, {.axis = axes.back()});
  // Small values would drown in the next sum.
  const auto length = static_cast<double>(x.tensor.dim(axes.back()));
  s.keep(length > 8 && s.random.chance(0.7) ? Item{s.g.mul(y, length / 2), 4} : Item{y, 1});
}

void reduction(Sketch& s, const Item& x) {
  using enum ReductionMode;
  const Axes axes = s.long_axes(x.tensor);
  if (axes.empty()) return;
  const std::int64_t count = element_count(select(x.tensor.dims(), axes));
  const ReductionMode mode =
      s.random.pick({sum, sum, mean, mean, min, max, amax, norm1, norm2, count <= 6 ? product : max});
  const bool keeps_dims = s.random.chance(0.7);
  const Tensor y = s.g.reduce(mode, mode == product ? s.made_positive(x.tensor) : x.tensor, {axes, keeps_dims});
  const double growth = mode == sum || mode == norm1 ? 1 + static_cast<double>(count) / 4
                        : mode == norm2              ? root(count)
                                                     : 1;
  const double bound = mode == product ? 4 : x.bound * growth;
  if (!keeps_dims || s.random.chance(0.5)) return s.keep({y, bound});
  s.keep({s.g.sub(x.tensor, s.g.mul(y, x.bound / bound / 2)), 1.5 * x.bound});
}

void pooling(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 3, 5);
  const bool is_max = s.random.chance(0.5);
  if (s.random.chance(0.2))
    return s.keep({is_max ? s.g.global_max_pool(x.tensor) : s.g.global_avg_pool(x.tensor), x.bound});
  const PoolingOptions options = s.pooling_of(x.tensor);
  s.keep({is_max ? s.g.max_pool(x.tensor, options) : s.g.avg_pool(x.tensor, options), x.bound});
}

}  // namespace

std::vector<Move> layer_moves() {
  return {{convolution, 10}, {multiplication, 10}, {attention, 4}, {norm, 5},
          {batchnorm, 3},    {softmax, 3},         {reduction, 4}, {pooling, 3}};
}

}  // namespace weft::test
