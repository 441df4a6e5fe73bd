// Layer norm after a residual add, RMS norm, and batch norm in training.
#include <cmath>

#include <weft/weft.hpp>

#include "device.hpp"

namespace {

struct Moments {
  double mean = 0;
  double mean_square = 0;

  double variance() const { return mean_square - mean * mean; }
};

/// Of `element(0)` to `element(count - 1)`.
Moments moments(int count, const auto& element) {
  Moments result;
  for (int i = 0; i < count; ++i) {
    result.mean += element(i) / count;
    result.mean_square += element(i) * element(i) / count;
  }
  return result;
}

}  // namespace

int main() {
  constexpr int rows = 48, width = 128;
  constexpr double epsilon = 1e-5;

  weft::Graph g;
  auto x = g.tensor("x", {rows, width});
  auto skip = g.tensor("skip", {rows, width});
  auto gamma = g.tensor("gamma", {width});
  auto beta = g.tensor("beta", {width});

  // Of an op's several results, only those that are outputs reach memory.
  auto [layer, mean, inv_variance] = g.layernorm(g.add(x, skip), gamma, beta, {.epsilon = epsilon});
  layer.set_output(true);
  mean.set_output(true);
  auto rms = g.rmsnorm(x, gamma, {.epsilon = epsilon}).y.set_output(true);
  // Per channel, which is axis 1. `{}` leaves out the running statistics.
  auto batch = g.batchnorm(x, gamma, beta, {}, {}, {.epsilon = epsilon}).y.set_output(true);

  sample::Data data(g);
  sample::run(g, data);

  sample::Check check;
  for (int i = 0; i < rows; ++i) {
    const auto sum = [&](int j) { return data[x](i, j) + data[skip](i, j); };
    const Moments of_sum = moments(width, sum);
    const Moments of_x = moments(width, [&](int j) { return data[x](i, j); });
    check(data[mean](i, 0), of_sum.mean);
    for (int j = 0; j < width; ++j) {
      const double normal = (sum(j) - of_sum.mean) / std::sqrt(of_sum.variance() + epsilon);
      check(data[layer](i, j), normal * data[gamma](j) + data[beta](j));
      check(data[rms](i, j), data[x](i, j) / std::sqrt(of_x.mean_square + epsilon) * data[gamma](j));
    }
  }
  for (int j = 0; j < width; ++j) {
    const Moments of_channel = moments(rows, [&](int i) { return data[x](i, j); });
    for (int i = 0; i < rows; ++i) {
      const double normal = (data[x](i, j) - of_channel.mean) / std::sqrt(of_channel.variance() + epsilon);
      check(data[batch](i, j), normal * data[gamma](j) + data[beta](j));
    }
  }
  return check.report();
}
