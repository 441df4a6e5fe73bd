// The graph of experts.py.
#include "model.hpp"

namespace workloads {
namespace {

void experts(Model& g) {
  const Tensor x = g.input("x");
  const Tensor scores = g.linear(x, g.input("router"));
  g.output(g.mixture_of_experts(x, scores, g.input("up"), g.input("down"), {.top_k = 8}));
}

}  // namespace

Definitions expert_workloads() { return {{"experts", experts}}; }

}  // namespace workloads
