// What all forms of a recurrent network share, and the one that every GPU can run: a layer's walk through time.
#pragma once

#include <cstdint>
#include <string_view>

#include "weft/ir/op.hpp"

namespace weft {

enum class RecurrentDirection {
  forward,
  reverse,        ///< From each sequence's own end to its start.
  bidirectional,  ///< Both, each with its own weights. A layer's result holds the forward half first.
};

constexpr std::string_view to_string(RecurrentDirection direction) {
  using enum RecurrentDirection;
  return direction == forward ? "forward" : direction == reverse ? "reverse" : "bidirectional";
}

namespace detail {

enum class RecurrentCell { rnn_tanh, rnn_relu, lstm, gru };

constexpr std::string_view to_string(RecurrentCell cell) {
  using enum RecurrentCell;
  return cell == rnn_tanh ? "rnn_tanh" : cell == rnn_relu ? "rnn_relu" : cell == lstm ? "lstm" : "gru";
}

struct RecurrentForm {
  enum Output { y, final_hidden, final_cell };

  RecurrentCell cell = RecurrentCell::lstm;
  RecurrentDirection direction = RecurrentDirection::forward;

  static void fields(auto& self, auto&& each) {
    auto& [cell, direction] = self;
    each("cell", cell);
    each("direction", direction);
  }

  bool is_lstm() const { return cell == RecurrentCell::lstm; }
  int gates() const { return is_lstm() ? 4 : cell == RecurrentCell::gru ? 3 : 1; }
  int directions() const { return direction == RecurrentDirection::bidirectional ? 2 : 1; }

  /// Whether direction `way`, which is 0 or 1, starts at a sequence's end.
  bool runs_backwards(int way) const { return way == 1 || direction == RecurrentDirection::reverse; }

  /// The results for an input `x` [steps, batch, features], and final states of dims `state`.
  Inference results(const Operands& in, const Value& x, const Dims& state) const {
    const DataType type = in.float_result(x.type);
    const Result sequence{{x.dim(0), x.dim(1), directions() * state[2]}, type};
    return {{sequence, {state, type}, {.dims = state, .type = type, .exists = is_lstm()}}, in.float_compute()};
  }
};

/// One layer, after the product of its input and input weights. Only canonical forms use it. `sums`, `weight` and y
/// have one type, to which the hidden state is rounded where it is a factor. Lengths are clamped to the steps.
struct Recurrence : RecurrentForm {
  static constexpr Role role = Role::contraction;

  /// sums: [steps, batch, gates * hidden]. weight: [gates * hidden, hidden]. bias: [gates * hidden], or none.
  /// The first three come again for a second direction. The states are [directions, batch, hidden].
  enum Input { sums, weight, bias, direction_ports, initial_hidden = 2 * direction_ports, initial_cell, seq_len };

  static int port(int way, Input first) { return way * direction_ports + first; }
  static Signature signature() { return {"recurrence", {}, {"Y", "hidden", "cell"}}; }

  Inference infer(const Operands& in) const {
    return results(in, in[sums], {directions(), in[sums].dim(1), in[weight].dim(1)});
  }
};

}  // namespace detail
}  // namespace weft
