// What a file pays to describe a graph.
#include <weft/graph.hpp>

weft::Graph conv_relu() {
  weft::Graph g({.io_data_type = weft::f16});
  auto x = g.tensor("x", {16, 64, 56, 56}, {.layout = weft::channels_last});
  auto w = g.tensor("w", {128, 64, 3, 3}, {.layout = weft::channels_last});
  auto y = g.relu(g.conv_fprop(x, w, {.padding = {1, 1}, .name = "conv1"}));
  y.set_output(true).set_name("y");
  return g;
}
