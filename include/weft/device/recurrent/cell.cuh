// The gates of an LSTM, a GRU or a plain RNN.
#pragma once

#include "weft/device/recurrent/product.cuh"

namespace weft::device {

// Takes one unit of one sequence through a step.
template <class Config, class Operands>
class RecurrentUnit {
 public:
  using Index = typename Config::Index;
  using Group = RecurrentGroup<Config>;
  using Sums = GateSums<Config>;

  // `index` counts through the rows and units of a block's pass.
  template <class Arguments>
  DEVICE void locate(const Arguments& at, const Group& group, int index) {
    row_ = index / Sums::units;
    column_ = index % Sums::units;
    has_row_ = row_ < Config::rows && group.first_sequence + row_ < Config::batch(at);
    if (!has_row_) return;
    length_ = minimum<i64>(maximum<i64>(Operands::length(at, group.first_sequence + row_), 0), Config::steps(at));
  }

  // Reads all that does not depend on the peers.
  template <class Arguments>
  DEVICE void load(const Arguments& at, const Group& group, Index step, Index first_unit) {
    const Index sequence = group.first_sequence + row_, unit = first_unit + column_;
    if (step >= length_ || unit >= hidden) return;
    EACH(g, gates) {
      input_sums_[g] = Operands::input_sum(at, group.direction, position(group, step), sequence, g * hidden + unit);
      biases_[g] = Operands::hidden_bias(at, group.direction, g * hidden + unit);
    }
    if (gates > 1) carried_ = group.carried_at(row_, unit);
  }

  // The state of a sequence that has ended goes stale, which only its own unused sums see.
  template <class Arguments>
  DEVICE void advance(const Arguments& at, const Group& group, Index step, Index first_unit, const Sums& sums) {
    const Index sequence = group.first_sequence + row_, unit = first_unit + column_;
    if (!has_row_ || unit >= hidden) return;
    T state = 0;
    if (step < length_) {
      state = next_state(sums);
      *group.state_before(step + 1, row_, unit) = to<Element>(state);
      if (gates > 1) group.carried_at(row_, unit) = carried_;
    }
    Operands::set_result(at, position(group, step), sequence, group.direction * hidden + unit, state);
    if (step + 1 == length_) {
      Operands::set_final_hidden(at, group.direction, sequence, unit, state);
      Operands::set_final_cell(at, group.direction, sequence, unit, carried_);
    }
  }

 private:
  using T = typename Config::T;
  using Element = typename Config::Element;

  static constexpr int gates = Config::gates;
  static constexpr Index hidden = Config::hidden;

  DEVICE Index position(const Group& group, Index step) const {
    return (group.direction == 1 || Config::is_reverse) && step < length_ ? length_ - 1 - step : step;
  }

  DEVICE T hidden_sum(const Sums& sums, int gate) const {
    T sum = biases_[gate];
    EACH(split, Config::splits) sum += sums.partial[split][row_][gate * Sums::units + column_];
    return sum;
  }

  DEVICE T total(const Sums& sums, int gate) const { return to<T>(input_sums_[gate]) + hidden_sum(sums, gate); }
  DEVICE T gate(const Sums& sums, int index) const { return Config::sigmoid(total(sums, index)); }

  DEVICE T next_state(const Sums& sums) {
    if constexpr (Config::cell == RecurrentCell::lstm) {
      enum { input, forget, candidate, output };
      carried_ = gate(sums, forget) * carried_ + gate(sums, input) * tanh(total(sums, candidate));
      return gate(sums, output) * tanh(carried_);
    } else if constexpr (Config::cell == RecurrentCell::gru) {
      enum { reset, update, candidate };
      const T kept = gate(sums, update);
      carried_ = kept * carried_ +
                 (1 - kept) * tanh(to<T>(input_sums_[candidate]) + gate(sums, reset) * hidden_sum(sums, candidate));
      return carried_;
    } else if constexpr (Config::cell == RecurrentCell::rnn_relu) {
      return maximum(total(sums, 0), T(0));
    } else {
      return tanh(total(sums, 0));
    }
  }

  int row_, column_;
  bool has_row_;
  Index length_ = 0;
  Element input_sums_[gates];
  T biases_[gates];
  T carried_;
};

}  // namespace weft::device
