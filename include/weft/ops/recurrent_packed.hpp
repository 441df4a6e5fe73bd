// A recurrent network as a library runs it whole: all layers in one call, with all weights in one array.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/ops/recurrent.hpp"

namespace weft::detail {

/// Only the planner makes it, as a rival to the canonical form. All its operands and results have one type.
struct PackedRecurrent {
  static constexpr Role role = Role::contraction;

  /// input: [steps, batch, features]. weights: each set's two matrices, and after all of them each set's two biases.
  enum Input { input, weights, initial_hidden, initial_cell };

  RecurrentForm form = {};
  int layers = 1;
  std::int64_t hidden = 0;
  bool has_biases = false;

  static void fields(auto& self, auto&& each) {
    auto& [form, layers, hidden, has_biases] = self;
    RecurrentForm::fields(form, each);
    each("layers", layers);
    each("hidden", hidden);
    each("has_biases", has_biases);
  }

  static Signature signature() { return {"packed_recurrent", {}, {"Y", "hidden", "cell"}}; }

  int sets() const { return layers * form.directions(); }

  Inference infer(const Operands& in) const { return form.results(in, in[input], {sets(), in[input].dim(1), hidden}); }

  /// Where a matrix or bias lies among the weights. It has a row for each unit of each gate.
  struct Part {
    std::int64_t offset;
    std::int64_t columns;
  };

  /// For a network whose input has `features`. Without biases, only the matrices have parts.
  Part part(std::int64_t features, int set, Recurrent::Weight weight) const {
    const std::int64_t rows = form.gates() * hidden;
    const auto inputs = [&](int of) { return of < form.directions() ? features : form.directions() * hidden; };
    const bool is_bias = weight >= Recurrent::input_bias;
    std::int64_t offset = 0;
    for (int before = 0; before < (is_bias ? sets() : set); ++before) offset += rows * (inputs(before) + hidden);
    if (is_bias) return {offset + rows * (2 * set + weight - Recurrent::input_bias), 1};
    return weight == Recurrent::input_weight ? Part{offset, inputs(set)} : Part{offset + rows * inputs(set), hidden};
  }
};

/// Emits a `Recurrent` node in packed form. Returns false for any other node, and for a network with lengths, with
/// only a reverse direction, with only some of its biases, or with nothing to do.
inline bool emit_packed(Emitter& e) {
  const auto* op = e.node().op.as<Recurrent>();
  if (op == nullptr || e.input(Recurrent::seq_len) != none || op->direction == RecurrentDirection::reverse)
    return false;
  const int sets = Recurrent::sets_among(std::ssize(e.node().inputs));
  std::vector<ValueId> parts;
  for (const Recurrent::Weight first : {Recurrent::input_weight, Recurrent::input_bias}) {
    for (int set = 0; set < sets; ++set) {
      for (const int second : {0, 1}) parts.push_back(e.input(Recurrent::port(set, first) + second));
    }
  }
  const auto missing = static_cast<int>(std::erase(parts, none));
  const bool is_empty = e[e.input(Recurrent::input)].elements() == 0 || e[e.output()].elements() == 0;
  if (is_empty || (missing != 0 && missing != 2 * sets)) return false;

  const DataType type = Recurrent::data_type(e);
  const auto converted = [&](ValueId id) { return id == none ? none : emit_cast(e, id, type); };
  for (ValueId& part : parts) part = emit_reshape(e, converted(part), {e[part].elements()});
  const ValueId x = e.add(op->reordering(), {converted(e.input(Recurrent::input))});
  const std::vector<ValueId> inputs = {x, e.add(Concat{0}, parts), converted(e.input(Recurrent::initial_hidden)),
                                       converted(e.input(Recurrent::initial_cell))};

  const Dims& state = e[e.output(RecurrentForm::final_hidden)].dims;
  std::vector<ValueId> outputs = {e.declare(type, select(e[e.output()].dims, op->reordering().permutation)),
                                  e.declare(type, state), op->form().is_lstm() ? e.declare(type, state) : none};
  e.define(outputs, PackedRecurrent{op->form(), sets / op->form().directions(), state[2], missing == 0}, inputs);
  e.define({e.output()}, op->reordering(), {outputs[RecurrentForm::y]});
  for (const int port : {RecurrentForm::final_hidden, RecurrentForm::final_cell}) {
    if (outputs[port] != none) e.define({e.output(port)}, Reshape{state}, {outputs[port]});
  }
  return true;
}

/// Whether `op` is one of the two forms in which engines see a recurrent network.
inline bool is_recurrent(const Op& op) { return op.as<Recurrence>() != nullptr || op.as<PackedRecurrent>() != nullptr; }

}  // namespace weft::detail
