#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "weft/ops/recurrent_packed.hpp"
#include "weft/reference/matmul.hpp"

namespace weft::detail::cpu {

/// The states of a network [layers * directions, batch, hidden], and their walks through the steps.
class RecurrentStates {
 public:
  /// `state` gives the dims. A port may be `none`, or hold no operand.
  RecurrentStates(RecurrentForm form, const Call& call, Index steps, const Dims& state, int hidden_port, int cell_port,
                  int lengths_port)
      : form_(form), steps_(steps), batch_(state[1]), units_(state[2]), lengths_(batch_, steps) {
    hidden_ = call.has(hidden_port) ? call.elements(hidden_port) : Reals(element_count(state));
    cell_ = call.has(cell_port) ? call.elements(cell_port) : Reals(element_count(state));
    if (lengths_port != none && call.has(lengths_port)) lengths_ = call.unconverted(lengths_port).integers;
    for (Index& length : lengths_) length = std::clamp<Index>(length, 0, steps);
  }

  /// One layer's result [steps, batch, directions * hidden], before any walk.
  Reals blank_result() const { return Reals(steps_ * batch_ * form_.directions() * units_); }

  /// Takes the states of `set` through all steps, and writes them to its direction's columns of `y`.
  /// `outer` holds the input's sums [steps, batch, gates * hidden].
  void walk(int set, const Reals& outer, const Reals& weight, const Reals& bias, Reals& y) {
    const int way = set % form_.directions();
    const Index first = set * batch_ * units_;
    const Reals columns = transposed(weight, units_);
    for (Index step = 0; step < steps_; ++step) {
      const Reals before(hidden_.begin() + first, hidden_.begin() + first + batch_ * units_);
      const Reals inner = gate_sums(before, batch_, units_, columns, bias);
      for (Index sequence = 0; sequence < batch_; ++sequence) {
        if (step >= lengths_[sequence]) continue;
        const Index token = (form_.runs_backwards(way) ? lengths_[sequence] - 1 - step : step) * batch_ + sequence;
        for (Index unit = 0; unit < units_; ++unit) {
          const Index state = first + sequence * units_ + unit;
          advance(&outer[token * rows() + unit], &inner[sequence * rows() + unit], hidden_[state], cell_[state]);
          y[(token * form_.directions() + way) * units_ + unit] = hidden_[state];
        }
      }
    }
  }

  /// A set's matrices and biases, by `Recurrent::Weight`. A bias that is left out is empty.
  using Weights = std::array<Reals, Recurrent::set_ports>;

  /// The last layer's result for `x` [steps, batch, features].
  Reals run_layers(Reals x, Index features, const std::vector<Weights>& sets) {
    for (int set = 0; set < std::ssize(sets); features = form_.directions() * units_) {
      Reals y = blank_result();
      for (int way = 0; way < form_.directions(); ++way, ++set) {
        const auto& [input_weight, hidden_weight, input_bias, hidden_bias] = sets[set];
        const Reals outer = gate_sums(x, steps_ * batch_, features, transposed(input_weight, features), input_bias);
        walk(set, outer, hidden_weight, hidden_bias, y);
      }
      x = std::move(y);
    }
    return x;
  }

  Arrays with_result(Reals y) && { return results(std::move(y), std::move(hidden_), std::move(cell_)); }

 private:
  Index rows() const { return form_.gates() * units_; }

  Reals transposed(const Reals& weight, Index depth) const { return gather(weight, {depth, rows()}, {1, depth}); }

  /// [count, depth] times [depth, gates * hidden], plus the bias.
  Reals gate_sums(const Reals& x, Index count, Index depth, const Reals& columns, const Reals& bias) const {
    Reals sums = multiply<double>(x, {count, depth}, columns, {depth, rows()});
    if (!bias.empty()) combine({PointwiseMode::add}, sums, {count, rows()}, bias, {rows()});
    return sums;
  }

  /// One step of one unit, from the input's and the hidden state's sums for its first gate.
  void advance(const double* outer, const double* inner, double& hidden, double& cell) const {
    const auto sum = [&](Index gate) { return outer[gate * units_] + inner[gate * units_]; };
    if (form_.is_lstm()) {
      cell = logistic(sum(1)) * cell + logistic(sum(0)) * std::tanh(sum(2));
      hidden = logistic(sum(3)) * std::tanh(cell);
    } else if (form_.cell == RecurrentCell::gru) {
      const double kept = logistic(sum(1));
      hidden = kept * hidden + (1 - kept) * std::tanh(outer[2 * units_] + logistic(sum(0)) * inner[2 * units_]);
    } else {
      hidden = form_.cell == RecurrentCell::rnn_relu ? maximum(sum(0), 0) : std::tanh(sum(0));
    }
  }

  RecurrentForm form_;
  Index steps_;
  Index batch_;
  Index units_;
  Integers lengths_;
  Reals hidden_;
  Reals cell_;
};

inline Arrays evaluate(const Recurrent& op, const Call& call) {
  using Op = Recurrent;
  const Axes order = op.reordering().permutation;
  const auto reordered = [&](const Reals& elements, const Dims& dims) {
    return gather(elements, select(dims, order), select(dense_strides(dims), order));
  };
  std::vector<RecurrentStates::Weights> sets(Op::sets_among(call.operand_count()));
  for (int set = 0; set < std::ssize(sets); ++set) {
    for (const Op::Weight weight : {Op::input_weight, Op::hidden_weight, Op::input_bias, Op::hidden_bias}) {
      if (call.has(Op::port(set, weight))) sets[set][weight] = call.elements(Op::port(set, weight));
    }
  }
  const Dims x = select(call.dims(Op::input), order);
  const Dims state = {std::ssize(sets), x[1], call.dims(Op::port(0, Op::hidden_weight))[1]};
  RecurrentStates states(op.form(), call, x[0], state, Op::initial_hidden, Op::initial_cell, Op::seq_len);
  const Reals y = states.run_layers(reordered(call.elements(Op::input), call.dims(Op::input)), x[2], sets);
  return std::move(states).with_result(reordered(y, select(call.result().dims, order)));
}

inline Arrays evaluate(const PackedRecurrent& op, const Call& call) {
  using Op = PackedRecurrent;
  const Dims& x = call.dims(Op::input);
  std::vector<RecurrentStates::Weights> sets(op.sets());
  for (int set = 0; set < op.sets(); ++set) {
    for (int weight = 0; weight < (op.has_biases ? Recurrent::set_ports : Recurrent::input_bias); ++weight) {
      const auto [offset, columns] = op.part(x[2], set, static_cast<Recurrent::Weight>(weight));
      sets[set][weight] = gather(call.elements(Op::weights), {op.form.gates() * op.hidden * columns}, {1}, offset);
    }
  }
  RecurrentStates states(op.form, call, x[0], {op.sets(), x[1], op.hidden}, Op::initial_hidden, Op::initial_cell, none);
  Reals y = states.run_layers(call.elements(Op::input), x[2], sets);
  return std::move(states).with_result(std::move(y));
}

inline Arrays evaluate(const Recurrence& op, const Call& call) {
  using Op = Recurrence;
  const Dims& sums = call.dims(Op::sums);
  const Dims state = {op.directions(), sums[1], call.dims(Op::weight)[1]};
  RecurrentStates states(op, call, sums[0], state, Op::initial_hidden, Op::initial_cell, Op::seq_len);
  Reals y = states.blank_result();
  for (int way = 0; way < op.directions(); ++way) {
    const Reals bias = call.has(Op::port(way, Op::bias)) ? call.elements(Op::port(way, Op::bias)) : Reals{};
    states.walk(way, call.elements(Op::port(way, Op::sums)), call.elements(Op::port(way, Op::weight)), bias, y);
  }
  return std::move(states).with_result(std::move(y));
}

}  // namespace weft::detail::cpu
