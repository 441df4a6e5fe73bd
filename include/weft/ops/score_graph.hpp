// How a caller describes a function of one attention score.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/ops/score_function.hpp"

namespace weft {

class ScoreGraph;

/// Describes a function in the graph that it is given, and returns the result. It is called once, by the method whose
/// options hold it.
using ScoreMod = std::function<Tensor(ScoreGraph&)>;

namespace detail {
class ScoreRecorder;
}

/// A graph of single elements, which has the pointwise ops of `Graph` and `load`. Its floats have the attention's
/// compute type.
class ScoreGraph : public detail::PointwiseOps<ScoreGraph> {
  std::shared_ptr<detail::GraphState> state_;  // first, since the arguments come from it

 public:
  const Tensor score = argument(f32);
  /// These four are i32. With several batch dims, `batch` counts through them all. `head` is q's. `query` and `key`
  /// count from the start of their sequences.
  const Tensor batch = argument(i32);
  const Tensor head = argument(i32);
  const Tensor query = argument(i32);
  const Tensor key = argument(i32);

  ScoreGraph(const ScoreGraph&) = delete;
  ScoreGraph& operator=(const ScoreGraph&) = delete;

  /// An element of `tensor`, which belongs to the attention's graph. Each axis takes an integer, and clamps it.
  Tensor load(const Tensor& tensor, const std::vector<Operand>& indices = {},
              SourceLocation where = SourceLocation::current()) {
    if (tensor.rank() != std::ssize(indices)) {
      detail::fail(ErrorCode::invalid_graph, where, ": load: tensor \"", tensor.name(), "\" needs ", tensor.rank(),
                   " indices, not ", indices.size());
    }
    loaded_.push_back(tensor);
    const detail::ElementLoad op{static_cast<int>(loaded_.size()) - 1, tensor.data_type()};
    return detail::add_node(state_, op, indices, "", {}, {}, where).front();
  }

 private:
  friend struct detail::Access;
  friend class detail::ScoreRecorder;

  explicit ScoreGraph(SourceLocation where) : state_(std::make_shared<detail::GraphState>(GraphOptions{f32}, where)) {}

  Tensor argument(DataType type) {
    const std::string name(detail::ScoreFunction::argument_names[state_->ir().value_count()]);
    return detail::Access::tensor(state_,
                                  state_->add_input({.name = name, .type = type}, {}, {}, SourceLocation::current()));
  }

  std::vector<Tensor> loaded_;  // by `ElementLoad::table`
};

namespace detail {

/// Turns the functions of one attention into text, and lists the tensors that they load.
class ScoreRecorder {
 public:
  std::vector<Tensor> tables;

  /// Empty if `describe` is. It leaves out what the result does not need.
  std::string record(const ScoreMod& describe, std::string_view option, SourceLocation where) {
    if (!describe) return {};
    ScoreGraph graph(where);
    Tensor result = describe(graph);
    if (Access::state(result) != graph.state_.get()) {
      fail(ErrorCode::invalid_graph, where, ": ", option, " must return a tensor of its ScoreGraph");
    }
    if (Access::id(result) < ScoreFunction::argument_count) result = graph.identity(result, {}, where);
    Ir ir = graph.state_->ir();
    for (ValueId id = 0; id < ScoreFunction::argument_count; ++id) {
      if (!ir[id].rounds) continue;
      fail(ErrorCode::invalid_graph, where, ": ", option, ": the type of ", ir[id].name, " cannot be set: use cast");
    }
    for (ValueId id = 0; id < ir.value_count(); ++id) ir[id].is_output = id == Access::id(result);
    prune(ir);

    std::vector<std::string> statements;
    for (const Node& node : ir.nodes) {
      std::string& out = statements.emplace_back(text('%', ir[node.outputs[0]].producer, " = ", node.op.name()));
      if (const auto* load = node.op.as<ElementLoad>()) out += text(' ', place_of(graph.loaded_[load->table]));
      bool is_wide = false;
      for (const ValueId id : node.inputs) {
        out += ' ' + operand(ir[id], id);
        is_wide = is_wide || (ir[id].type == f64 && !ir[id].literal);
      }
      const auto* pointwise = node.op.as<Pointwise>();
      if (pointwise != nullptr && node.compute == f64 && !is_wide) {
        fail(ErrorCode::invalid_graph, where, ": ", option, ": give compute_data_type to the attention, not to ",
             node.name);
      }
      if (pointwise != nullptr && info(pointwise->mode).alpha) out += text(' ', pointwise->alpha);
      if (const Value& value = ir[node.outputs[0]]; value.rounds) out += text(" as ", value.type);
    }
    return joined(statements, "; ");
  }

 private:
  static std::string operand(const Value& value, ValueId id) {
    if (id < ScoreFunction::argument_count) return std::string(ScoreFunction::argument_names[id]);
    if (!value.literal) return text('%', value.producer);
    const std::string digits = to_string(*value.literal);
    const bool looks_whole = digits.find_first_not_of("-0123456789") == std::string::npos;
    return looks_whole && !value.literal->is_integer ? digits + ".0" : digits;
  }

  int place_of(const Tensor& table) {
    int place = 0;
    while (place < std::ssize(tables) && tables[place] != table) ++place;
    if (place == std::ssize(tables)) tables.push_back(table);
    return place;
  }
};

}  // namespace detail
}  // namespace weft
