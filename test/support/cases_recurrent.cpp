// LSTM, GRU and the plain RNN.
#include "support/corpus.hpp"
#include "support/recurrent.hpp"

namespace weft::test {

using detail::RecurrentCell;

LstmResult Network::add_to(TestGraph& g) const {
  const detail::RecurrentForm form{cell, direction};
  const std::int64_t rows = form.gates() * hidden;
  const Tensor x = batch_first ? g.input({batch, steps, features}) : g.input({steps, batch, features});
  Hint biases = {.low = -0.5, .high = 0.5, .is_constant = is_constant};
  if (x.data_type() == bf16) {  // it has too few digits for sums that cancel
    biases.low = 0.2;
    g.set_hint(x, {-0.25, 0.25});
  }
  const auto bias = [&](bool exists) { return exists ? g.input({rows}, parameters, biases) : Tensor(); };
  std::vector<RecurrentWeights> sets;
  for (int set = 0; set < layers * form.directions(); ++set) {
    const std::int64_t inputs = set < form.directions() ? features : form.directions() * hidden;
    sets.push_back({weights(g, {rows, inputs}, parameters, is_constant),
                    weights(g, {rows, hidden}, parameters, is_constant), bias(has_input_bias), bias(has_hidden_bias)});
  }
  const auto state = [&] { return has_states ? g.input({sets.size(), batch, hidden}) : Tensor(); };
  const Tensor seq_len = lengths.empty() ? Tensor() : g.input({batch}, {i32}, {.values = lengths});
  if (form.is_lstm()) return g.lstm(x, sets, {direction, batch_first, seq_len, state(), state()});
  const auto activation = cell == RecurrentCell::rnn_relu ? RnnActivation::relu : RnnActivation::tanh;
  const auto [y, last] = cell == RecurrentCell::gru
                             ? g.gru(x, sets, {direction, batch_first, seq_len, state()})
                             : g.rnn(x, sets, {activation, direction, batch_first, seq_len, state()});
  return {y, last, {}};
}

void Network::operator()(TestGraph& g) const {
  const auto [y, last_hidden, last_cell] = add_to(g);
  set_outputs({y, last_hidden});
  if (last_cell) last_cell.set_output();
}

namespace {

void add_recurrent_options(Corpus& corpus, RecurrentCell cell) {
  using enum RecurrentDirection;
  const auto add = [&](const std::string& name, const Types& types, const Network& network) {
    corpus.add(detail::text(cell, '/', name), types, network);
  };
  add("plain", float_types, {.cell = cell});
  add("two layers both ways", {f16, f32},
      {.cell = cell,
       .layers = 2,
       .direction = bidirectional,
       .batch_first = true,
       .has_states = true,
       .is_constant = true});
  add("lengths", {bf16, f32},
      {.cell = cell,
       .batch = 5,
       .layers = 2,
       .direction = bidirectional,
       .has_states = true,
       .lengths = {2, 0, 9, 1, -4}});
  add("reverse with a hidden bias", {f16},
      {.cell = cell, .direction = reverse, .has_input_bias = false, .lengths = {3, 2}});
  add("no biases", {f32}, {.cell = cell, .layers = 2, .has_input_bias = false, .has_hidden_bias = false});
  add("wide", {f16, f32}, {.cell = cell, .steps = 9, .batch = 40, .features = 64, .hidden = 256, .is_constant = true});
}

void add_recurrent_edges(Corpus& corpus) {
  using enum RecurrentDirection;
  corpus.add("lstm/no steps", {f32}, Network{.steps = 0, .layers = 2, .has_states = true});
  corpus.add("lstm/no sequences", {f32}, Network{.batch = 0});
  corpus.add("lstm/no features", {f32}, Network{.features = 0});
  corpus.add("lstm/no units", {f32}, Network{.hidden = 0});
  corpus.add("lstm/all ones", {f16}, Network{.steps = 1, .batch = 1, .features = 1, .hidden = 1, .has_states = true});
  corpus.add("lstm/f32 weights", {f16}, Network{.parameters = {f32}});
  corpus.add("lstm/misaligned weights", {f16}, Network{.hidden = 8, .parameters = {.alignment = 2}});
  corpus.add("lstm/1000 steps", {f32}, Network{.steps = 1000, .batch = 2, .hidden = 16});
  corpus.add("lstm/odd width and lengths", {f16, bf16},
             Network{.steps = 6, .batch = 37, .hidden = 203, .direction = bidirectional, .lengths = {6, 1, 4, 0, 5}});
  corpus.add("lstm/weights beyond the registers", {f16}, Network{.batch = 33, .hidden = 1160, .lengths = {3, 2}});
  corpus.add("lstm/only the last state", {f16, f32},
             [](TestGraph& g) { Network{.layers = 2}.add_to(g).hidden.set_output(); });
  corpus.add("lstm/a wide cell state", {f16},
             [](TestGraph& g) { Network{}.add_to(g).cell.set_data_type(f32).set_output(); });
  corpus.add("lstm/strided result", {f32}, [](TestGraph& g) {
    Network{}.add_to(g).y.set_stride({1, 48, 6}).set_output();
  });
  corpus.add("gru/classifier", {f16}, [](TestGraph& g) {
    const Tensor y = Network{.cell = RecurrentCell::gru, .hidden = 8, .is_constant = true}.add_to(g).y;
    g.softmax(g.linear(g.relu(y), weights(g, {4, 8}, {}, true))).set_output();
  });
}

}  // namespace

void add_recurrent_cases(Corpus& corpus) {
  using enum RecurrentCell;
  for (const RecurrentCell cell : {lstm, gru, rnn_tanh, rnn_relu}) add_recurrent_options(corpus, cell);
  add_recurrent_edges(corpus);
}

}  // namespace weft::test
