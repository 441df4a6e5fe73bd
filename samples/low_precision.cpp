// A linear layer on FP8 with an amax, and one on INT8 with a scale for each output channel.
#include <algorithm>
#include <cmath>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int rows = 32, width = 64, columns = 48;
  constexpr double input_scale = 1.0 / 16, output_scale = 1.0 / 64;

  weft::Graph g;
  auto x = g.tensor("x", {rows, width});
  auto bias = g.tensor("bias", {columns});

  // A real value is the quantized one times the scale. The matmul reads the 8-bit data, and scales its sums.
  auto x8 = g.quantize(x, input_scale, weft::f8_e4m3, {.name = "to_fp8"}).set_output(true);
  auto amax = g.port("to_fp8::amax").set_output(true);  // from which to choose the next scale
  auto w8 = g.tensor("w8", {columns, width}, {.data_type = weft::f8_e4m3});
  auto y = g.linear(g.dequantize(x8, input_scale), g.dequantize(w8, 0.5), bias).set_output(true);

  // From 8 bits to 8 bits, in one step.
  auto a = g.tensor("a", {rows, width}, {.data_type = weft::i8});
  auto b = g.tensor("b", {columns, width}, {.data_type = weft::i8});
  auto scales = g.tensor("scales", {columns});
  auto layer = g.linear(g.dequantize(a, input_scale), g.dequantize(b, scales, {.axis = 0}), bias);
  auto z = g.quantize(g.relu(layer), output_scale, weft::i8).set_output(true);

  sample::Data data(g);
  for (double& value : data[w8].values) value = std::round(value * 8) / 8;  // what its type can hold
  for (double& value : data[a].values) value = std::round(value * 20);
  for (double& value : data[b].values) value = std::round(value * 127);
  for (double& value : data[scales].values) value = (value + 2) / 2000;
  sample::run(g, data);

  sample::Check check(0.02);
  double largest = 0;
  for (const auto& [i, k] : sample::indices(rows, width)) largest = std::max(largest, std::abs(data[x](i, k)));
  check(data[amax].values.front(), largest);
  for (const auto& [i, j] : sample::indices(rows, columns)) {
    double floats = 0;
    double integers = 0;
    for (int k = 0; k < width; ++k) {
      floats += data[x8](i, k) * data[w8](j, k);
      integers += data[a](i, k) * data[b](j, k);
    }
    check(data[y](i, j), floats * input_scale * 0.5 + data[bias](j));
    const double real = integers * input_scale * data[scales](j) + data[bias](j);
    check(data[z](i, j) * output_scale, std::clamp(real, 0.0, 127 * output_scale));
  }
  return check.report();
}
