// A score function, one score at a time. Its ops mean what they do on tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "weft/ops/score_function.hpp"
#include "weft/reference/pointwise.hpp"

namespace weft::detail::cpu {

class ScoreInterpreter {
 public:
  /// The tensors that it loads are the operands of `call` from `first_table` on.
  ScoreInterpreter(ScoreFunction given, const Call& call, int first_table)
      : function(std::move(given)), call_(call), first_table_(first_table) {
    for (const Node& node : function.ir.nodes) ops_.emplace_back(node.op.as<Pointwise>(), node.op.as<ElementLoad>());
  }

  ScoreFunction function;

  /// Leaves each of the function's values in `values`, by id.
  void run(std::vector<Number>& values, double score, Index batch, Index head, Index query, Index key) const {
    const Ir& ir = function.ir;
    values = {Number::of_real(score), Number::of_integer(batch), Number::of_integer(head), Number::of_integer(query),
              Number::of_integer(key)};
    values.resize(ir.values.size());
    for (NodeId index = 0; index < ir.node_count(); ++index) {
      const Node& node = ir.nodes[index];
      const auto [pointwise, load] = ops_[index];
      const Number found = load != nullptr ? element(*load, node, values) : apply(*pointwise, node, values);
      const Value& result = ir[node.outputs[0]];
      values[node.outputs[0]] = result.rounds || !is_float(result.type) ? as(result.type, found) : found;
    }
  }

 private:
  static Number as(DataType type, const Number& number) {
    std::uint64_t cell = 0;
    number.is_integer ? store(type, &cell, 0, number.integer) : store(type, &cell, 0, number.real);
    return is_float(type) ? Number::of_real(load<double>(type, &cell, 0))
                          : Number::of_integer(load<std::int64_t>(type, &cell, 0));
  }

  Number element(const ElementLoad& load, const Node& node, const std::vector<Number>& values) const {
    const int port = first_table_ + load.table;
    Index offset = 0;
    for (std::size_t axis = 0; axis < node.inputs.size(); ++axis) {
      const Index size = call_.dims(port)[axis];
      const Number index = function.ir[node.inputs[axis]].literal.value_or(values[node.inputs[axis]]);
      offset = offset * size + std::clamp<Index>(index.integer, 0, size - 1);
    }
    const Array& table = call_.unconverted(port);
    return is_float(load.type) ? Number::of_real(table.reals[offset]) : Number::of_integer(table.integers[offset]);
  }

  Number apply(const Pointwise& op, const Node& node, const std::vector<Number>& values) const {
    Number in[3];
    for (std::size_t port = 0; port < node.inputs.size(); ++port) {
      const Value& value = function.ir[node.inputs[port]];
      const Number number = value.literal.value_or(values[node.inputs[port]]);
      in[port] = is_float(value.type) && !value.literal ? number : as(node.compute, number);  // a float stays wide
    }
    if (op.mode == PointwiseMode::binary_select) return in[2].real != 0 ? in[0] : in[1];
    if (is_float(node.compute)) return Number::of_real(calculate(op, in[0].real, in[1].real));
    return as(node.compute, Number::of_integer(calculate(op, in[0].integer, in[1].integer)));
  }

  const Call& call_;
  int first_table_;
  std::vector<std::pair<const Pointwise*, const ElementLoad*>> ops_;  // by node; one of each pair is null
};

}  // namespace weft::detail::cpu
