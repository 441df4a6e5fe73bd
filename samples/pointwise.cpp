// Chains of pointwise ops, with broadcasting, numbers, a selection, a cast and an update in place.
#include <cmath>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int rows = 33, width = 100;
  using Mode = weft::PointwiseMode;

  weft::Graph g;
  auto gate = g.tensor("gate", {rows, width});
  auto up = g.tensor("up", {rows, width});
  auto row_scale = g.tensor("row_scale", {rows, 1});  // broadcasts as in NumPy
  auto total = g.tensor("total", {rows, width});

  auto swiglu = g.mul(g.mul(g.silu(gate), up), row_scale).set_output(true);
  g.accumulate(total, swiglu);  // total += swiglu

  // `pointwise` reaches every mode, also those without a method of their own. A number is fixed in the plan.
  auto is_positive = g.pointwise(Mode::cmp_gt, gate, 0);
  auto masked = g.pointwise(Mode::binary_select, up, -1.0, is_positive).set_output(true);
  auto steps = g.cast(g.mul(up, 8), weft::i32).set_output(true);  // truncates

  sample::Data data(g);
  sample::Array old_total = data[total];
  sample::run(g, data);

  sample::Check check;
  for (const auto& [i, j] : sample::indices(rows, width)) {
    const double a = data[gate](i, j), b = data[up](i, j);
    const double expected = a / (1 + std::exp(-a)) * b * data[row_scale](i, 0);
    check(data[swiglu](i, j), expected);
    check(data[total](i, j), old_total(i, j) + expected);
    check(data[masked](i, j), a > 0 ? b : -1);
    check(data[steps](i, j), std::trunc(b * 8));
  }
  return check.report();
}
