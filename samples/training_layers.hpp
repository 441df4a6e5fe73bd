// Layers that describe a whole training step: each adds its forward ops at once, and its backward ops and its update
// later, in reverse order.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <weft/weft.hpp>

namespace sample {

using weft::Tensor;

class Network {
 public:
  /// A tensor that lives from step to step. Its elements start evenly spread within `spread` of `center`.
  struct State {
    Tensor tensor;
    double center;
    double spread;
  };

  explicit Network(double learning_rate) : learning_rate_(learning_rate) {}

  /// 3 x 3, without a bias.
  Tensor convolution(const Tensor& x, int channels) {
    const Tensor w = weight({channels, x.dim(1), 3, 3}, x.dim(1) * 9);
    tape_.emplace_back([=, this](const Tensor& dy) {
      Tensor dx = g.conv_dgrad(dy, w, {.padding = {1}});
      descend(w, g.conv_wgrad(x, dy, {.padding = {1}}));
      return dx;
    });
    return g.conv_fprop(x, w, {.padding = {1}});
  }

  /// On [rows, width].
  Tensor linear(const Tensor& x, std::int64_t width) {
    const Tensor w = weight({width, x.dim(1)}, x.dim(1));
    const Tensor bias = keep({width}, 0);
    tape_.emplace_back([=, this](const Tensor& dy) {
      Tensor dx = g.matmul(dy, w);
      descend(w, g.matmul(g.transpose(dy, {1, 0}), x));
      descend(bias, g.reduce(weft::ReductionMode::sum, dy, {.axes = {0}, .keep_dims = false}));
      return dx;
    });
    return g.linear(x, w, bias);
  }

  Tensor batchnorm(const Tensor& x) {
    const Tensor scale = keep({x.dim(1)}, 1);
    const Tensor bias = keep({x.dim(1)}, 0);
    const Tensor mean = keep({x.dim(1)}, 0);
    const Tensor variance = keep({x.dim(1)}, 1);
    const weft::BatchnormResult out = g.batchnorm(x, scale, bias, mean, variance);
    tape_.emplace_back([=, this](const Tensor& dy) {
      g.assign(mean, out.running_mean);
      g.assign(variance, out.running_var);
      return descend(scale, bias, g.batchnorm_backward(dy, x, scale, out.saved_mean, out.saved_inv_variance));
    });
    return out.y;
  }

  Tensor layernorm(const Tensor& x) {
    const Tensor scale = keep({x.dim(-1)}, 1);
    const Tensor bias = keep({x.dim(-1)}, 0);
    const weft::LayernormResult out = g.layernorm(x, scale, bias);
    tape_.emplace_back([=, this](const Tensor& dy) {
      return descend(scale, bias, g.layernorm_backward(dy, x, scale, out.mean, out.inv_variance));
    });
    return out.y;
  }

  Tensor activation(weft::PointwiseMode mode, const Tensor& x) {
    tape_.emplace_back([=, this](const Tensor& dy) { return g.activation_backward(mode, dy, x); });
    return g.pointwise(mode, x);
  }

  Tensor max_pool(const Tensor& x) {
    tape_.emplace_back([=, this](const Tensor& dy) { return g.max_pool_backward(dy, x, {.window = {2}}); });
    return g.max_pool(x, {.window = {2}});
  }

  Tensor flatten(const Tensor& x) {
    tape_.emplace_back([=, this](const Tensor& dy) { return g.reshape(dy, x.dims()); });
    return g.flatten(x);
  }

  /// From the rows [batch * length, 3 * width] of q, k and v side by side, to [batch * length, width].
  Tensor causal_attention(const Tensor& qkv, std::int64_t batch, std::int64_t heads) {
    const std::int64_t rows = qkv.dim(0);
    const std::int64_t head = qkv.dim(1) / (3 * heads);
    const auto split = [=, this](const Tensor& x) {
      return g.transpose(g.reshape(x, {batch, rows / batch, -1, head}), {0, 2, 1, 3});
    };
    const auto merge = [=, this](const Tensor& x) { return g.reshape(g.transpose(x, {0, 2, 1, 3}), {rows, -1}); };
    const Tensor all = split(qkv);
    const Tensor q = g.slice(all, 1, 0, heads);
    const Tensor k = g.slice(all, 1, heads, 2 * heads);
    const Tensor v = g.slice(all, 1, 2 * heads, 3 * heads);
    const weft::SdpaResult out = g.sdpa(q, k, v, {.causal = true});
    tape_.emplace_back([=, this](const Tensor& dy) {
      const auto [dq, dk, dv] = g.sdpa_backward(q, k, v, out.o, split(dy), out.stats, {.causal = true});
      return merge(g.concat({dq, dk, dv}, 1));
    });
    return merge(out.o);
  }

  /// x + branch(x)
  Tensor residual(const Tensor& x, const std::function<Tensor(const Tensor&)>& branch) {
    Tape outer = std::exchange(tape_, {});
    const Tensor y = branch(x);
    const Tape inner = std::exchange(tape_, std::move(outer));
    tape_.emplace_back([=, this](const Tensor& dy) { return g.add(unwind(inner, dy), dy); });
    return g.add(x, y);
  }

  /// Ends the step: it returns the mean cross-entropy against one-hot rows, and adds every gradient and update.
  Tensor minimize_cross_entropy(const Tensor& logits, const Tensor& targets) {
    const Tensor probabilities = g.softmax(logits);
    const Tensor likelihoods = g.reduce(weft::ReductionMode::sum, g.mul(probabilities, targets), {.axes = {1}});
    Tensor loss = g.mul(g.reduce(weft::ReductionMode::mean, g.pointwise(weft::PointwiseMode::log, likelihoods)), -1);
    // Nothing reads the gradient of the network's input, so it is never computed.
    unwind(tape_, g.div(g.sub(probabilities, targets), logits.dim(0)));
    return loss.set_output(true);
  }

  weft::Graph g;
  std::vector<State> state;

 private:
  /// For each layer, what takes the gradient of its result to that of its input.
  using Tape = std::vector<std::function<Tensor(const Tensor&)>>;

  static Tensor unwind(const Tape& tape, Tensor gradient) {
    for (auto layer = tape.rbegin(); layer != tape.rend(); ++layer) gradient = (*layer)(gradient);
    return gradient;
  }

  Tensor keep(const weft::Shape& shape, double center, double spread = 0) {
    state.push_back({g.tensor("state" + std::to_string(state.size()), shape), center, spread});
    return state.back().tensor;
  }

  Tensor weight(const weft::Shape& shape, std::int64_t fan_in) {
    return keep(shape, 0, 1 / std::sqrt(static_cast<double>(fan_in)));
  }

  /// Gradient descent, in place. Ops that were added before it see the old values.
  void descend(const Tensor& parameter, const Tensor& gradient) {
    g.accumulate(parameter, g.mul(gradient, -learning_rate_));
  }

  Tensor descend(const Tensor& scale, const Tensor& bias, const weft::NormBackwardResult& gradients) {
    descend(scale, gradients.dscale);
    descend(bias, gradients.dbias);
    return gradients.dx;
  }

  double learning_rate_;
  Tape tape_;
};

}  // namespace sample
