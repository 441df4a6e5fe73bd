// LSTM, GRU and the plain RNN, with PyTorch's formulas and gate orders.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/ops/matmul.hpp"
#include "weft/ops/recurrent_form.hpp"

namespace weft {

/// Those of one layer in one direction. The gates' rows follow each other: i, f, g, o for an LSTM; r, z, n for a GRU.
struct RecurrentWeights {
  Tensor input_weight = {};   ///< [gates * hidden, the layer's input features]
  Tensor hidden_weight = {};  ///< [gates * hidden, hidden]
  Tensor input_bias = {};     ///< [gates * hidden], or left out
  Tensor hidden_bias = {};    ///< Likewise.
};

struct LstmOptions {
  RecurrentDirection direction = RecurrentDirection::forward;
  /// The input and y are [batch, steps, features] and not [steps, batch, features]. The states stay as they are.
  bool batch_first = false;
  /// Integers [batch], clamped to the steps. Later inputs do not count, and y is 0 there.
  Tensor seq_len = {};
  /// [layers * directions, batch, hidden]; zeros unless given.
  Tensor initial_hidden = {};
  Tensor initial_cell = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

/// The fields mean what those of `LstmOptions` do.
struct GruOptions {
  RecurrentDirection direction = RecurrentDirection::forward;
  bool batch_first = false;
  Tensor seq_len = {};
  Tensor initial_hidden = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

enum class RnnActivation { tanh, relu };

/// After the first, the fields mean what those of `LstmOptions` do.
struct RnnOptions {
  RnnActivation activation = RnnActivation::tanh;
  RecurrentDirection direction = RecurrentDirection::forward;
  bool batch_first = false;
  Tensor seq_len = {};
  Tensor initial_hidden = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct LstmResult {
  Tensor y;       ///< [steps, batch, directions * hidden]: the last layer's hidden state at every step
  Tensor hidden;  ///< [layers * directions, batch, hidden]: the state after each sequence's last step
  Tensor cell;    ///< Likewise.
};

/// As `LstmResult`.
struct RecurrentResult {
  Tensor y;
  Tensor hidden;
};

namespace detail {

/// All layers of a network. Each becomes a matmul over all steps for each direction, and a `Recurrence`.
struct Recurrent {
  static constexpr Role role = Role::shorthand;

  /// A set of weights for each layer and direction follows the shared ports.
  enum Input { input, initial_hidden, initial_cell, seq_len, shared_ports };
  enum Weight { input_weight, hidden_weight, input_bias, hidden_bias, set_ports };

  RecurrentCell cell = RecurrentCell::lstm;
  RecurrentDirection direction = RecurrentDirection::forward;
  bool batch_first = false;

  static void fields(auto& self, auto&& each) {
    auto& [cell, direction, batch_first] = self;  // the cell is the op's name
    each("direction", direction);
    each("batch_first", batch_first);
  }

  static int port(int set, Weight weight) { return shared_ports + set * set_ports + weight; }
  static int sets_among(std::int64_t operands) { return static_cast<int>((operands - shared_ports) / set_ports); }

  RecurrentForm form() const { return {cell, direction}; }

  Signature signature() const {
    return {to_string(cell), {"input", "initial_hidden", "initial_cell", "seq_len"}, {"Y", "hidden", "cell"}};
  }

  Inference infer(const Operands& in) const {
    const int sets = sets_among(in.size());
    const int directions = form().directions();
    in.require(sets > 0 && sets % directions == 0 && in.size() == port(sets, input_weight), "it needs ",
               directions == 1 ? "a set" : "two sets", " of weights for each layer, and has ", sets);
    const Value& x = in.floats(input);
    in.require(x.rank() == 3, "the input must be ", batch_first ? "[batch, steps" : "[steps, batch", ", features]");
    const auto require_dims = [&in](int index, const Dims& dims) {
      if (in.has(index)) in.require(in.floats(index).dims == dims, in[index].name, " must have the dims ", dims);
    };

    std::int64_t hidden = 0;
    for (int set = 0; set < sets; ++set) {
      for (const Weight matrix : {input_weight, hidden_weight}) {
        in.require(in.has(port(set, matrix)) && in[port(set, matrix)].rank() == 2, "set ", set,
                   " needs a matrix as its ", matrix == input_weight ? "input_weight" : "hidden_weight");
      }
      if (set == 0) hidden = in[port(0, hidden_weight)].dim(1);
      const std::int64_t rows = form().gates() * hidden;
      require_dims(port(set, hidden_weight), {rows, hidden});
      require_dims(port(set, input_weight), {rows, set < directions ? x.dim(2) : directions * hidden});
      for (const Weight bias : {input_bias, hidden_bias}) require_dims(port(set, bias), {rows});
    }

    const Dims state = {sets, x.dim(batch_first ? 0 : 1), hidden};
    in.require(form().is_lstm() || !in.has(initial_cell), "only an LSTM has a cell state");
    for (const int initial : {initial_hidden, initial_cell}) require_dims(initial, state);
    in.require(!in.has(seq_len) || (is_integer(in[seq_len].type) && in[seq_len].dims == Dims{state[1]}),
               "seq_len must be integers [", state[1], ']');
    return form().results(in, x, state);
  }

  bool canonicalize(Emitter& e) const {
    const int sets = sets_among(std::ssize(e.node().inputs));
    ValueId x = emit_cast(e, e.input(input), data_type(e));
    std::vector<ValueId> hiddens;
    std::vector<ValueId> cells;
    for (int set = 0; set < sets; set += form().directions()) {
      const std::vector<ValueId> layer = emit_layer(e, x, set);
      hiddens.push_back(layer[RecurrentForm::final_hidden]);
      cells.push_back(layer[RecurrentForm::final_cell]);
      x = set + form().directions() == sets ? e.output() : e.declare(e[x].type, e[e.output()].dims);
      e.define({x}, reordering(), {layer[RecurrentForm::y]});
    }
    e.define({e.output(RecurrentForm::final_hidden)}, Concat{0}, hiddens);
    if (form().is_lstm()) e.define({e.output(RecurrentForm::final_cell)}, Concat{0}, cells);
    return true;
  }

  /// The type in which kernels see the input and the matrices, and pass on each layer's result.
  static DataType data_type(Emitter& e) {
    const DataType result = e[e.output()].type;
    DataType type = is_wide_float(result) && e.node().compute != f64 ? result : e.node().compute;
    for (int set = 0; set < sets_among(std::ssize(e.node().inputs)); ++set) {
      for (const Weight matrix : {input_weight, hidden_weight})
        type = promote(type, e[e.input(port(set, matrix))].type);
    }
    return promote(type, e[e.input(input)].type);
  }

  /// The view between the caller's order of axes and [steps, batch, features], either way.
  Transpose reordering() const { return {batch_first ? Axes{1, 0, 2} : Axes{0, 1, 2}}; }

 private:
  /// Emits the layer whose weights start at set `first`. Returns its results, with y as [steps, batch, features].
  std::vector<ValueId> emit_layer(Emitter& e, ValueId x, int first) const {
    const DataType type = e[x].type;
    const int directions = form().directions();
    const std::int64_t hidden = e[e.output(RecurrentForm::final_hidden)].dim(2);
    std::vector<ValueId> inputs(Recurrence::seq_len + 1, none);
    for (int way = 0; way < directions; ++way) {
      const auto own = [&](Weight weight) { return e.input(port(first + way, weight)); };
      ValueId outer = own(input_bias);
      ValueId inner = own(hidden_bias);
      if (cell != RecurrentCell::gru && inner != none) {  // only a GRU does more with its hidden sums than add them
        outer = outer == none ? inner : emit(e, PointwiseMode::add, {outer, inner});
        inner = none;
      }
      const ValueId sums = e.declare(type, {e[x].dim(0), e[x].dim(1), form().gates() * hidden});
      e.define({sums}, Linear{},
               {x, emit_cast(e, own(input_weight), type), outer == none ? none : emit_cast(e, outer, type)});
      inputs[Recurrence::port(way, Recurrence::sums)] = e.add(reordering(), {sums});
      inputs[Recurrence::port(way, Recurrence::weight)] = emit_cast(e, own(hidden_weight), type);
      inputs[Recurrence::port(way, Recurrence::bias)] = inner;
    }
    const auto share = [&](ValueId state) {
      return state == none ? none : e.add(Slice{0, first, first + directions}, {state});
    };
    inputs[Recurrence::initial_hidden] = share(e.input(initial_hidden));
    inputs[Recurrence::initial_cell] = share(e.input(initial_cell));
    inputs[Recurrence::seq_len] = e.input(seq_len);

    const Dims& steps = e[inputs[Recurrence::sums]].dims;
    const auto declare_final = [&](ValueId all) {
      return all == none ? none : e.declare(e[all].type, {directions, steps[1], hidden});
    };
    std::vector<ValueId> outputs = {e.declare(type, {steps[0], steps[1], directions * hidden}),
                                    declare_final(e.output(RecurrentForm::final_hidden)),
                                    declare_final(e.output(RecurrentForm::final_cell))};
    e.define(outputs, Recurrence{form()}, inputs);
    return outputs;
  }
};

template <class Graph>
class RecurrentOps {
  using Where = SourceLocation;
  using Weights = std::vector<RecurrentWeights>;

 public:
  /// A long short-term memory network. `input` is [steps, batch, features]. `weights` has a set for each layer, or two
  /// if it is bidirectional: the forward one, then the reverse one.
  LstmResult lstm(const Tensor& input, const Weights& weights, const LstmOptions& options = {},
                  Where where = Where::current()) {
    const auto results = add_network(RecurrentCell::lstm, input, weights, options.initial_cell, options, where);
    return {results[RecurrentForm::y], results[RecurrentForm::final_hidden], results[RecurrentForm::final_cell]};
  }

  /// As `lstm`. The reset gate scales the hidden state's product and bias, and not the state itself.
  RecurrentResult gru(const Tensor& input, const Weights& weights, const GruOptions& options = {},
                      Where where = Where::current()) {
    const auto results = add_network(RecurrentCell::gru, input, weights, {}, options, where);
    return {results[RecurrentForm::y], results[RecurrentForm::final_hidden]};
  }

  /// As `lstm`, with one gate: the activation of the sums is the next state.
  RecurrentResult rnn(const Tensor& input, const Weights& weights, const RnnOptions& options = {},
                      Where where = Where::current()) {
    const auto cell = options.activation == RnnActivation::relu ? RecurrentCell::rnn_relu : RecurrentCell::rnn_tanh;
    const auto results = add_network(cell, input, weights, {}, options, where);
    return {results[RecurrentForm::y], results[RecurrentForm::final_hidden]};
  }

 private:
  template <class Options>
  std::vector<Tensor> add_network(RecurrentCell cell, const Tensor& input, const Weights& weights,
                                  const Tensor& initial_cell, const Options& options, Where where) {
    std::vector<Operand> operands = {input, options.initial_hidden, initial_cell, options.seq_len};
    for (const RecurrentWeights& set : weights) {
      operands.insert(operands.end(), {set.input_weight, set.hidden_weight, set.input_bias, set.hidden_bias});
    }
    return build(*this, Recurrent{cell, options.direction, options.batch_first}, operands, options, where);
  }
};

}  // namespace detail
}  // namespace weft
