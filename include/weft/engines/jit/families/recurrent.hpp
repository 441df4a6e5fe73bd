// One layer of an LSTM, a GRU or a plain RNN, with every option and in every type.
// The kernels are in device/recurrent.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/recurrent_shape.hpp"
#include "weft/ops/recurrent_packed.hpp"

namespace weft::detail::jit {

/// Writes the program for a step that is one `Recurrence`.
class RecurrenceWriter {
 public:
  RecurrenceWriter(const Dataflow& flow, const RecurrentShape& shape)
      : flow_(flow), node_(flow.step().ir.nodes.front()), shape_(shape) {}

  Program program() const {
    constexpr int start_threads = 256;
    Program program = start_program(flow_, {"recurrent/persistent.cuh"});
    program.source += sigmoid().definition();
    program.define(config());
    program.define(operands());
    program.workspace_bytes = groups() * group_bytes();
    const SymInt elements = groups() * (shape_.state_bytes() / element_bytes(shape_.element));
    program.add_kernel({"weft_recurrence_start", ceil_div(elements, start_threads), start_threads},
                       text("initialize_rnn<Config, Operands, ", start_threads, '>'));
    if (steps().most() == 0) return program;
    program.add_kernel({.name = "weft_recurrence",
                        .blocks = groups() * shape_.peers,
                        .threads = shape_.threads(),
                        .resident_threads = shape_.threads(),
                        .is_cooperative = shape_.peers > 1},
                       "persistent_rnn<Config, Operands>");
    return program;
  }

 private:
  using Op = Recurrence;
  using Indices = std::vector<std::string_view>;

  static constexpr int counter_bytes = 128;  // a cache line of its own

  SymInt steps() const { return flow_.symbols()(flow_[node_.inputs[Op::sums]].dim(0)); }
  SymInt batch() const { return flow_.symbols()(flow_[node_.inputs[Op::sums]].dim(1)); }
  SymInt tiles() const { return ceil_div(batch(), shape_.rows); }
  SymInt groups() const { return shape_.form.directions() * tiles(); }
  Function sigmoid() const { return {PointwiseMode::sigmoid, shape_.compute, is_half(shape_.element)}; }

  /// Of the workspace, as `RecurrentGroup` lays it out.
  std::int64_t group_bytes() const {
    const std::int64_t carried_bytes = shape_.rows * shape_.hidden * element_bytes(shape_.compute);
    return round_up(counter_bytes + 2 * shape_.state_bytes() + carried_bytes, counter_bytes);
  }

  Struct config() const {
    return Struct("Config")
        .type("T", shape_.compute)
        .type("Element", shape_.element)
        .constant("RecurrentCell", "cell", text("RecurrentCell::", shape_.form.cell))
        .constant("gates", shape_.form.gates())
        .constant("is_reverse", shape_.form.runs_backwards(0))
        .extent("steps", steps())
        .extent("batch", batch())
        .constant("hidden", shape_.hidden)
        .constant("rows", shape_.rows)
        .extent("tiles", tiles())
        .extent("groups", groups())
        .constant("peers", shape_.peers)
        .constant("passes", shape_.passes())
        .constant("teams", shape_.teams)
        .constant("splits", shape_.splits)
        .constant("share", static_cast<int>(shape_.share()))
        .constant("depth", static_cast<int>(shape_.depth()))
        .constant("has_tensor_cores", shape_.has_tensor_cores)
        .constant("is_resident", shape_.is_resident())
        .constant("counter_bytes", counter_bytes)
        .constant("u64", "group_bytes", text(group_bytes()))
        .function("T sigmoid(T x)", text("return ", sigmoid().name(), "(x);"));
  }

  Struct operands() const {
    const auto sum = [&](ValueId id) { return element(id, {"step", "sequence", "row"}); };
    const auto weights = [&](ValueId id) { return weight_vector(id); };
    const auto bias = [&](ValueId id) { return read(id, {"row"}); };
    const auto returning = [](const std::string& expression) { return text("return ", expression, ';'); };
    const Indices state = {"direction", "sequence", "unit"};
    const ValueId lengths = node_.inputs[Op::seq_len];
    return Struct("Operands")
        .type("T", shape_.compute)
        .type("Chunk", "RecurrentChunk<Config>")
        .function(
            "Config::Element input_sum(const Arguments& at, int direction, Index step, Index sequence, Index row)",
            returning(by_direction(Op::sums, sum)))
        .function("Chunk::Vector weight_vector(const Arguments& at, int direction, Index row, Index column)",
                  returning(by_direction(Op::weight, weights)))
        .function("T hidden_bias(const Arguments& at, int direction, Index row)",
                  returning(by_direction(Op::bias, bias)))
        .function("T initial_hidden(const Arguments& at, int direction, Index sequence, Index unit)",
                  returning(read(node_.inputs[Op::initial_hidden], state)))
        .function("T initial_cell(const Arguments& at, int direction, Index sequence, Index unit)",
                  returning(read(node_.inputs[Op::initial_cell], state)))
        .function("i64 length(const Arguments& at, Index sequence)",
                  returning(lengths != none ? element(lengths, {"sequence"}) : "Config::steps(at)"))
        .function("void set_result(const Arguments& at, Index step, Index sequence, Index unit, T value)",
                  write(node_.outputs[Op::y], {"step", "sequence", "unit"}))
        .function("void set_final_hidden(const Arguments& at, int direction, Index sequence, Index unit, T value)",
                  write(node_.outputs[Op::final_hidden], state))
        .function("void set_final_cell(const Arguments& at, int direction, Index sequence, Index unit, T value)",
                  write(node_.outputs[Op::final_cell], state));
  }

  /// An expression that picks between the two directions' operands.
  template <class Expression>
  std::string by_direction(Op::Input port, Expression expression) const {
    std::string first = expression(node_.inputs[port]);
    if (shape_.form.directions() == 1) return first;
    return text("direction == 0 ? ", first, " : ", expression(node_.inputs[Op::port(1, port)]));
  }

  /// The element at `indices`, which are those of the first axes.
  std::string element(ValueId id, const Indices& indices) const {
    const Dims strides = broadcast_strides(flow_[id], flow_[id].rank());
    std::string offset = "0";
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      if (strides[axis] != 0) offset += text(" + Index(", indices[axis], ") * ", spell(flow_.symbols()(strides[axis])));
    }
    return text("at.p", id, '[', offset, ']');
  }

  /// An operand that is left out is 0.
  std::string read(ValueId id, const Indices& indices) const {
    return cast(shape_.compute, id != none ? element(id, indices) : "0");
  }

  /// Nothing for a result that is not wanted.
  std::string write(ValueId id, const Indices& indices) const {
    if (!contains(flow_.outputs(), id)) return "";
    return text(element(id, indices), " = ", cast(flow_[id].type, "value"), ';');
  }

  std::string weight_vector(ValueId id) const {
    const Value& weight = flow_[id];
    const Dims strides = broadcast_strides(weight, 2);
    const bool is_packed = strides[1] == 1 && strides[0] * element_bytes(weight.type) % widest_access == 0 &&
                           alignment_of(weight) >= widest_access;
    return text("Chunk::read<", strides[1], ", ", is_packed, ">(&", element(id, {"row"}), ", column)");
  }

  const Dataflow& flow_;
  const Node& node_;
  const RecurrentShape& shape_;
};

inline Offer offer_recurrence(Variants variants) {
  // A library's matmul for each step makes better use of weights that have to be read again anyway.
  constexpr double resident_factor = 2, streaming_factor = 7;
  constexpr std::size_t most_variants = 4;
  const Ir& ir = variants.flow().step().ir;
  if (ir.nodes.front().op.as<Recurrence>() == nullptr) return decline("it runs a recurrent network layer by layer");
  if (ir.node_count() > 1) return decline("a recurrence fuses with nothing");
  for (int direction = 0; direction < ir.nodes.front().op.as<Recurrence>()->directions(); ++direction) {
    const Value& weight = ir[ir.nodes.front().inputs[Recurrence::port(direction, Recurrence::weight)]];
    if (symbols_of(ir).is_ranged(weight)) return decline("the hidden size must be fixed");
  }
  const std::vector<RecurrentShape> shapes = recurrent_shapes(ir, ir.nodes.front(), variants.target().gpu);
  const auto add = [](Variants& list, const RecurrentShape& shape, double roofline_factor) {
    list.add(shape.label(), roofline_factor,
             [shape](const Dataflow& flow) { return RecurrenceWriter(flow, shape).program(); });
  };
  Variants spare = variants;
  for (std::size_t index = 0; index < std::min(shapes.size(), most_variants); ++index) {
    add(variants, shapes[index], shapes.front().is_resident() ? resident_factor : streaming_factor);
  }
  Offer offer = variants.offer();
  // A GPU that is shared may refuse a cooperative launch.
  const auto alone = std::find_if(shapes.begin(), shapes.end(), [](const auto& shape) { return shape.peers == 1; });
  if (alone - shapes.begin() >= std::ssize(offer.candidates)) {
    add(spare, *alone, 4 * last_resort);
    offer.candidates.push_back(spare.offer().candidates.front());
  }
  return offer;
}

}  // namespace weft::detail::jit
