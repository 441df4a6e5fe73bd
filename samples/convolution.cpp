// A strided, padded convolution with its bias and ReLU, and the gradient of its weight.
#include <algorithm>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int channels = 8, filters = 16, size = 12, stride = 2, padding = 1;
  const weft::ConvolutionOptions geometry = {.padding = {padding}, .stride = {stride}};

  // Dims are always listed as [N, C, H, W]. The layout says how they lie in memory.
  weft::Graph g;
  auto x = g.tensor("x", {2, channels, size, size}, {.layout = weft::channels_last});
  auto w = g.tensor("w", {filters, channels, 3, 3}, {.layout = weft::channels_last});
  auto b = g.tensor("b", {filters});
  auto y = g.relu(g.bias(g.conv_fprop(x, w, geometry), b)).set_output(true);

  // With a stride, several window sizes fit the same image and loss: `set_dim` picks one.
  auto loss = g.tensor("loss", y.dims(), {.layout = weft::channels_last});
  auto dw = g.conv_wgrad(x, loss, geometry).set_dim(w.dims()).set_output(true);

  sample::Data data(g);
  sample::run(g, data);

  // What tap (r, s) sees from output position (p, q).
  const auto pixel = [&](int n, int c, int p, int q, int r, int s) {
    const int row = p * stride - padding + r, column = q * stride - padding + s;
    return row >= 0 && row < size && column >= 0 && column < size ? data[x](n, c, row, column) : 0;
  };
  sample::Check check;
  for (const auto& [n, k, p, q] : sample::indices(2, filters, size / stride, size / stride)) {
    double sum = data[b](k);
    for (const auto& [c, r, s] : sample::indices(channels, 3, 3)) sum += pixel(n, c, p, q, r, s) * data[w](k, c, r, s);
    check(data[y](n, k, p, q), std::max(sum, 0.0));
  }
  for (const auto& [k, c, r, s] : sample::indices(filters, channels, 3, 3)) {
    double sum = 0;
    for (const auto& [n, p, q] : sample::indices(2, size / stride, size / stride)) {
      sum += pixel(n, c, p, q, r, s) * data[loss](n, k, p, q);
    }
    check(data[dw](k, c, r, s), sum);
  }
  return check.report();
}
