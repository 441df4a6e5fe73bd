// An LSTM over a batch of sequences whose lengths are known only on the device.
#include <cmath>
#include <vector>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int steps = 6, batch = 3, features = 8, hidden = 16;

  weft::Graph g;
  auto x = g.tensor("x", {steps, batch, features});
  auto lengths = g.tensor("lengths", {batch}, {.data_type = weft::i32});
  // A set of weights for each layer, as torch.nn.LSTM has them: the rows of the gates i, f, g and o follow each other.
  const weft::RecurrentWeights layer = {.input_weight = g.tensor("weight_ih", {4 * hidden, features}),
                                        .hidden_weight = g.tensor("weight_hh", {4 * hidden, hidden}),
                                        .input_bias = g.tensor("bias", {4 * hidden})};
  auto [y, last_hidden, last_cell] = g.lstm(x, {layer}, {.seq_len = lengths});
  y.set_output(true);
  last_cell.set_output(true);

  sample::Data data(g);
  data[lengths].values = {6, 2, 4};
  sample::run(g, data);

  sample::Check check;
  const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
  for (int b = 0; b < batch; ++b) {
    std::vector<double> h(hidden);
    std::vector<double> c(hidden);
    for (int t = 0; t < steps; ++t) {
      const bool has_ended = t >= data[lengths](b);
      std::vector<double> sums = data[layer.input_bias].values;
      for (int row = 0; row < 4 * hidden; ++row) {
        for (int k = 0; k < features; ++k) sums[row] += data[layer.input_weight](row, k) * data[x](t, b, k);
        for (int k = 0; k < hidden; ++k) sums[row] += data[layer.hidden_weight](row, k) * h[k];
      }
      for (int unit = 0; unit < hidden; ++unit) {
        const auto gate = [&](int index) { return sums[index * hidden + unit]; };
        if (!has_ended) c[unit] = sigmoid(gate(1)) * c[unit] + sigmoid(gate(0)) * std::tanh(gate(2));
        h[unit] = has_ended ? 0 : sigmoid(gate(3)) * std::tanh(c[unit]);
        check(data[y](t, b, unit), h[unit]);
      }
    }
    for (int unit = 0; unit < hidden; ++unit) check(data[last_cell](0, b, unit), c[unit]);
  }
  return check.report();
}
