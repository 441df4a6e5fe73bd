// A score function as device code, a statement for each of its own.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/engines/jit/codegen/dataflow.hpp"
#include "weft/ops/attention_form.hpp"

namespace weft::detail::jit {

class ScoreFunctionWriter {
 public:
  /// `function` belongs to `attention`, which is a node of `flow`.
  ScoreFunctionWriter(const Dataflow& flow, const Node& attention, ScoreFunction function)
      : flow_(flow),
        attention_(attention),
        function_(std::move(function)),
        needs_precision_(function_.ir.values.size(), !is_half(flow[attention.inputs[Attention::q]].type)) {
    for (auto node = function_.ir.nodes.rbegin(); node != function_.ir.nodes.rend(); ++node) {
      const ValueId result = node->outputs.front();
      if (!needs_precision_[result] && !has_steps(*node, function_.ir[result])) continue;
      needs_precision_[result] = true;
      for (const ValueId id : node->inputs) needs_precision_[id] = true;
    }
  }

  /// Defines `name::evaluate`, which gives the result and its derivative by the score.
  std::string source(std::string_view name) const {
    constexpr std::string_view skeleton = R"cuda(
namespace $name {
$definitions
DEVICE attention::Dual<$type> evaluate(const Arguments& at, $type v0, i32 v1, i32 v2, i32 v3, i32 v4) {
  $statements
  return {$result, $slope};
}
}
)cuda";
    std::string definitions;
    std::string statements;
    for (const Node& node : function_.ir.nodes) {
      const auto* load = node.op.as<ElementLoad>();
      const std::string definition = load == nullptr ? function_of(node).definition() : "";
      if (definitions.find(definition) == std::string::npos) definitions += definition;
      const ValueId id = node.outputs.front();
      const std::string result = load != nullptr ? element(*load, node) : call(node);
      // A float stays in the compute type unless it is told to round.
      const Value& value = function_.ir[id];
      const bool converts = value.rounds || !is_float(value.type);
      statements += text("const auto v", id, " = ", converts ? cast(value.type, result) : result, ";\n");
    }
    return fill(skeleton, {{"name", name},
                           {"type", attention_.compute},
                           {"definitions", definitions},
                           {"statements", statements},
                           {"result", read(function_.result, attention_.compute)},
                           {"slope", function_.slope != none ? read(function_.slope, attention_.compute) : "0"}});
  }

 private:
  Function function_of(const Node& node) const {
    return {*mode_of(node), node.compute, !needs_precision_[node.outputs.front()], /*forbids_fma=*/true};
  }

  std::string read(ValueId id, DataType type) const {
    const Value& value = function_.ir[id];
    if (!value.literal) return cast(type, text('v', id));
    return cast(type,
                is_float(value.type) ? real_literal(value.literal->real) : integer_literal(value.literal->integer));
  }

  std::string call(const Node& node) const {
    const Function function = function_of(node);
    std::vector<std::string> arguments;
    for (const ValueId id : node.inputs) arguments.push_back(read(id, node.compute));
    if (info(function.mode).alpha) {
      arguments.push_back(cast(node.compute, real_literal(node.op.as<Pointwise>()->alpha)));
    }
    return text(function.name(), '(', joined(arguments, ", "), ')');
  }

  std::string element(const ElementLoad& load, const Node& node) const {
    const ValueId id = attention_.inputs[Attention::first_table(attention_) + load.table];
    const Value& table = flow_[id];
    const Dims strides = strides_of(table);
    std::string offset = "0";
    for (int axis = 0; axis < table.rank(); ++axis) {
      const bool is_narrow = function_.ir[node.inputs[axis]].type != i64 && table.dims[axis] <= (1 << 30);
      const DataType type = is_narrow ? i32 : i64;
      offset +=
          text(" + Index(minimum<", type, ">(maximum<", type, ">(", read(node.inputs[axis], type), ", 0), ",
               spell(flow_.symbols()(table.dims[axis]).predecessor()), ")) * ", spell(flow_.symbols()(strides[axis])));
    }
    return text("at.p", id, '[', offset, ']');
  }

  const Dataflow& flow_;
  const Node& attention_;
  ScoreFunction function_;
  std::vector<bool> needs_precision_;  // by value, as in `Dataflow`
};

}  // namespace weft::detail::jit
