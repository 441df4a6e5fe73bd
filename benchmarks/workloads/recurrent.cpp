// The graphs of recurrent.py. The weights have the names that torch.nn's modules give them.
#include <string>
#include <vector>

#include "model.hpp"

namespace workloads {
namespace {

weft::RecurrentDirection direction_of(const Model& g) {
  return g.has_input("weight_ih_l0_reverse") ? weft::RecurrentDirection::bidirectional
                                             : weft::RecurrentDirection::forward;
}

std::vector<weft::RecurrentWeights> weights_of(Model& g) {
  std::vector<weft::RecurrentWeights> sets;
  for (int layer = 0; g.has_input("weight_ih_l" + std::to_string(layer)); ++layer) {
    for (const char* way : {"", "_reverse"}) {
      const std::string set = "_l" + std::to_string(layer) + way;
      if (!g.has_input("weight_ih" + set)) continue;
      sets.push_back(
          {g.input("weight_ih" + set), g.input("weight_hh" + set), g.input("bias_ih" + set), g.input("bias_hh" + set)});
    }
  }
  return sets;
}

void lstm(Model& g) {
  const auto [y, hidden, cell] = g.lstm(g.input("x"), weights_of(g), {.direction = direction_of(g)});
  for (const Tensor& result : {y, hidden, cell}) g.output(result);
}

void gru(Model& g) {
  const auto [y, hidden] = g.gru(g.input("x"), weights_of(g), {.direction = direction_of(g)});
  for (const Tensor& result : {y, hidden}) g.output(result);
}

}  // namespace

Definitions recurrent_workloads() { return {{"lstm", lstm}, {"gru", gru}}; }

}  // namespace workloads
