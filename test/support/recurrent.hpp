// A recurrent network with drawn weights, from a list of sizes and options.
#pragma once

#include <cstdint>
#include <vector>

#include "support/case.hpp"
#include "weft/engines/step.hpp"

namespace weft::test {

struct Network {
  detail::RecurrentCell cell = detail::RecurrentCell::lstm;
  std::int64_t steps = 3;
  std::int64_t batch = 3;
  std::int64_t features = 5;
  std::int64_t hidden = 7;
  int layers = 1;
  RecurrentDirection direction = RecurrentDirection::forward;
  bool batch_first = false;
  bool has_input_bias = true;
  bool has_hidden_bias = true;
  bool has_states = false;
  bool is_constant = false;          ///< The weights and biases are.
  std::vector<double> lengths = {};  ///< A short list repeats.
  TensorOptions parameters = {};     ///< Of the weights and biases.

  /// Adds the inputs and the op. Only an LSTM's result has a cell state.
  LstmResult add_to(TestGraph& g) const;

  /// The same, with every result as an output.
  void operator()(TestGraph& g) const;
};

/// The rule of a `ReferenceEngine` that leaves the planner only the packed form.
inline double declines_layers(const detail::Step& step) {
  return step.ir.nodes.front().op.as<detail::Recurrence>() != nullptr ? 0 : 1;
}

}  // namespace weft::test
