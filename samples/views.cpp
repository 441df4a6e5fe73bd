// Reshape, transpose, slice and concat. The planner turns them into strides, so they move no data themselves.
#include <algorithm>

#include <weft/weft.hpp>

#include "device.hpp"

int main() {
  constexpr int length = 6, heads = 4, head = 16, pairs = head / 2;

  weft::Graph g;
  auto x = g.tensor("x", {length, heads * head});
  auto per_head = g.transpose(g.reshape(x, {length, heads, -1}), {1, 0, 2});  // [heads, length, head]
  auto even = g.slice(per_head, -1, 0, head, {.step = 2});
  auto odd = g.slice(per_head, -1, 1, head, {.step = 2});
  auto y = g.concat({g.relu(even), g.mul(odd, 2)}, -1).set_output(true);

  // An output may have any strides. The gaps after these rows are never written.
  constexpr int row = head + 8;
  y.set_stride({length * row, row, 1});

  sample::Data data(g);
  sample::run(g, data);

  sample::Check check;
  for (const auto& [h, t, i] : sample::indices(heads, length, pairs)) {
    check(data[y](h, t, i), std::max(data[x](t, h * head + 2 * i), 0.0));
    check(data[y](h, t, pairs + i), 2 * data[x](t, h * head + 2 * i + 1));
  }
  return check.report();
}
