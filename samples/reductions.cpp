// Pooling, a softmax, and a reduction over chosen axes.
#include <algorithm>
#include <cmath>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int batch = 3, channels = 10, size = 8;

  weft::Graph g;
  auto x = g.tensor("x", {batch, channels, size, size}, {.layout = weft::channels_last});
  auto pooled = g.max_pool(x, {.window = {2, 2}}).set_output(true);  // the stride is the window unless given
  auto probabilities = g.softmax(g.flatten(g.global_avg_pool(x))).set_output(true);
  auto norms = g.reduce(weft::ReductionMode::norm2, x, {.axes = {1, 2, 3}, .keep_dims = false}).set_output(true);

  sample::Data data(g);
  sample::run(g, data);

  sample::Check check;
  for (const auto& [n, c, p, q] : sample::indices(batch, channels, size / 2, size / 2)) {
    double largest = data[x](n, c, 2 * p, 2 * q);
    for (const auto& [r, s] : sample::indices(2, 2)) largest = std::max(largest, data[x](n, c, 2 * p + r, 2 * q + s));
    check(data[pooled](n, c, p, q), largest);
  }
  for (int n = 0; n < batch; ++n) {
    double means[channels] = {};
    double squares = 0;
    for (const auto& [c, h, w] : sample::indices(channels, size, size)) {
      means[c] += data[x](n, c, h, w) / (size * size);
      squares += std::pow(data[x](n, c, h, w), 2);
    }
    double total = 0;
    for (const double mean : means) total += std::exp(mean);
    for (int c = 0; c < channels; ++c) check(data[probabilities](n, c), std::exp(means[c]) / total);
    check(data[norms](n), std::sqrt(squares));
  }
  return check.report();
}
