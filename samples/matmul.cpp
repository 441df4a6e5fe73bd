// A linear layer with a residual, and a batched product in which one side is shared.
#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int batch = 4, rows = 24, width = 64, columns = 40;

  weft::Graph g;  // f32 throughout, and never TF32
  auto x = g.tensor("x", {batch, rows, width});
  auto weight = g.tensor("weight", {width, width});  // [out, in]
  auto bias = g.tensor("bias", {width});
  auto y = g.add(g.linear(x, weight, bias), x).set_output(true);

  // Batch dims broadcast as in NumPy, and a matrix may have any strides: this one is column-major.
  auto shared = g.tensor("shared", {columns, rows}, {.stride = {1, columns}});
  auto z = g.mul(g.matmul(shared, x), 0.5).set_output(true);

  sample::Data data(g);
  sample::run(g, data);

  sample::Check check;
  for (const auto& [b, i, j] : sample::indices(batch, rows, width)) {
    double sum = data[bias](j) + data[x](b, i, j);
    for (int k = 0; k < width; ++k) sum += data[x](b, i, k) * data[weight](j, k);
    check(data[y](b, i, j), sum);
  }
  for (const auto& [b, i, j] : sample::indices(batch, columns, width)) {
    double sum = 0;
    for (int k = 0; k < rows; ++k) sum += data[shared](i, k) * data[x](b, k, j);
    check(data[z](b, i, j), sum / 2);
  }
  return check.report();
}
