#include "example.hpp"

weft::Graph describe() {
  weft::Graph g;
  const weft::Tensor x = g.tensor("x", {2, 2}, {.alignment = alignof(Values)});
  g.relu(g.matmul(x, x)).set_output().set_name("y").set_alignment(alignof(Values));
  return g;
}

Values run_on_host(const weft::Graph& graph, const Values& x) {
  Values y = {};
  weft::reference::execute(graph, {{"x", x.data()}, {"y", y.data()}});
  return y;
}
