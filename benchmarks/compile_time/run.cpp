// What a file pays to describe a graph, compile it and run the plan.
#include <iostream>

#include <weft/weft.hpp>

void conv_relu(cudnnHandle_t handle, void* dev_x, void* dev_w, void* dev_y, void* workspace) {
  weft::Graph g({.io_data_type = weft::f16});
  auto x = g.tensor("x", {16, 64, 56, 56}, {.layout = weft::channels_last});
  auto w = g.tensor("w", {128, 64, 3, 3}, {.layout = weft::channels_last});
  auto y = g.relu(g.conv_fprop(x, w, {.padding = {1, 1}, .name = "conv1"}));
  y.set_output(true).set_name("y");

  weft::Plan plan = weft::compile(g, handle, {.effort = weft::Effort::tuned});
  std::cout << plan;
  plan.execute(handle, {{x, dev_x}, {"conv1::weight", dev_w}, {y, dev_y}}, workspace);
}
