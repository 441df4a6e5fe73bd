// Packs a weight into each block-scaled format, and multiplies a few rows by it.
#include <algorithm>
#include <cmath>
#include <vector>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int rows = 4, width = 128, columns = 24;

  weft::Graph g({.io_data_type = weft::f16});
  auto x = g.tensor("x", {rows, width});
  auto weight = g.tensor("weight", {columns, width});

  struct Layer {
    weft::Tensor rounded, y;
    double largest_step;  // between two of the format's values, in a block that reaches 1
  };
  std::vector<Layer> layers;
  for (const auto& [format, step] : {std::pair(weft::BlockFormat::mxfp8, 1.0 / 16),
                                     {weft::BlockFormat::nvfp4, 1.0 / 3},
                                     {weft::BlockFormat::int4, 1.0 / 7}}) {
    // A model does this once, and declares `data` and `scales` as inputs of the graph that it runs.
    auto [data, scales] = g.block_quantize(weight, format);
    auto rounded = g.block_dequantize(data, scales, format);
    // This reads the packed data. `rounded` reaches memory only because it is checked below.
    auto y = g.linear(x, rounded);
    layers.push_back({rounded.set_output(true), y.set_output(true), step});
  }

  sample::Data data(g);
  sample::run(g, data);

  sample::Check check(0.01);
  for (const auto& [rounded, y, largest_step] : layers) {
    for (const auto& [j, k] : sample::indices(columns, width)) {
      const double exact = data[weight](j, k);
      check(data[rounded](j, k), std::clamp(data[rounded](j, k), exact - largest_step / 2, exact + largest_step / 2));
    }
    for (const auto& [i, j] : sample::indices(rows, columns)) {
      double sum = 0;
      for (int k = 0; k < width; ++k) sum += data[x](i, k) * data[rounded](j, k);
      check(data[y](i, j), sum);
    }
  }
  return check.report();
}
