// The bridge between the public `Graph` and `Tensor` and what lies behind them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/ir/tensor.hpp"

namespace weft::detail {

struct Access {
  template <class Graph>
  static const std::shared_ptr<GraphState>& state(const Graph& graph) {
    if (!graph.state_) fail(ErrorCode::invalid_graph, "the Graph has been moved from");
    return graph.state_;
  }

  static const GraphState* state(const Tensor& tensor) { return tensor.state_.get(); }
  static ValueId id(const Tensor& tensor) { return tensor.id_; }

  /// Empty if `operand` is a number.
  static const Tensor& tensor(const Operand& operand) { return operand.tensor_; }

  static Tensor tensor(const std::shared_ptr<GraphState>& state, ValueId id) {
    return id == none ? Tensor() : Tensor(state, id);
  }

  /// The id under which `op` reads `operand`.
  static ValueId resolve(GraphState& state, const Operand& operand, std::string_view op, SourceLocation where) {
    if (operand.number_) return state.add_literal(*operand.number_);
    const Tensor& given = operand.tensor_;
    if (!given) return none;
    const bool is_foreign = given.state_.get() != &state;
    if (is_foreign || state.is_overwritten(given.id_)) {
      fail(ErrorCode::invalid_graph, where, ": ", op, ": tensor \"", given.name(), "\" ",
           is_foreign ? "belongs to another graph" : "has been updated in place: use the update's result");
    }
    return given.id_;
  }
};

inline std::vector<Tensor> add_node(const std::shared_ptr<GraphState>& state, const Op& op,
                                    const std::vector<Operand>& operands, const std::string& name,
                                    std::optional<DataType> compute, const Shape& sizes, SourceLocation where) {
  const ValueId first = state->ir().value_count();
  std::vector<ValueId> ids;
  try {
    const std::string_view op_name = op.name();
    const auto add = [&] {
      for (const Operand& operand : operands) ids.push_back(Access::resolve(*state, operand, op_name, where));
      ids = state->add_node(op, ids, name, compute, sizes, where);
    };
    within_memory(add, "adding ", op_name, " at ", where);
  } catch (const Error& error) {
    state->take_back(first);
    if (state->method().empty()) throw;
    fail(error.code(), error.what(), " (within ", state->method(), ')');
  }
  std::vector<Tensor> results;
  results.reserve(ids.size());
  for (const ValueId id : ids) results.push_back(Access::tensor(state, id));
  return results;
}

/// Adds a node on behalf of an op family's builder, which `Graph` mixes in.
/// For an op that takes sizes, `sizes` are its 64-bit fields in their order.
template <template <class> class Family, class Graph, class Options>
std::vector<Tensor> build(Family<Graph>& family, const Op& op, const std::vector<Operand>& operands,
                          const Options& options, SourceLocation where, const Shape& sizes = {}) {
  std::optional<DataType> compute;
  if constexpr (requires { options.compute_data_type; }) compute = options.compute_data_type;
  return add_node(Access::state(static_cast<Graph&>(family)), op, operands, options.name, compute, sizes, where);
}

}  // namespace weft::detail
