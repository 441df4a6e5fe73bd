// The one representation that describing, rewriting, steps and the reference share.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/ir/op.hpp"
#include "weft/ir/value.hpp"

namespace weft::detail {

class Symbols;
struct SharedWeights;

struct Node {
  Op op;
  std::string name;
  std::vector<ValueId> inputs;   ///< By port; `none` where one is left out.
  std::vector<ValueId> outputs;  ///< Likewise.
  DataType compute = f32;        ///< Operands are converted to this type, and the arithmetic is done in it.
};

inline bool is_custom(const Node& node) { return node.op.role() == Role::custom; }

/// Of ops. A node that replaces another takes its name, so these outlast rewrites.
using Names = std::unordered_set<std::string>;

/// Calls `visit` on each id that is not `none`.
template <class Ids, class Visit>
void for_each_present(Ids& ids, Visit visit) {
  for (auto& id : ids) {
    if (id != none) visit(id);
  }
}

struct Ir {
  std::deque<Value> values;  ///< A deque, so that a reference to one outlives the adding of others.
  std::vector<Node> nodes;   ///< Each comes after those it reads from.
  bool allows_tf32 = false;
  bool allows_tf32_convolutions = false;              ///< The step of a convolution then has `allows_tf32`.
  std::shared_ptr<const Symbols> symbols = {};        ///< If some of its numbers are stand-ins. See symbols.hpp.
  std::shared_ptr<const SharedWeights> weights = {};  ///< If its constants come from a `Weights`.
  Names relaid = {};                                  ///< The convolutions that are to get their other layout.

  Value& operator[](ValueId id) { return values[id]; }
  const Value& operator[](ValueId id) const { return values[id]; }

  int value_count() const { return static_cast<int>(values.size()); }
  int node_count() const { return static_cast<int>(nodes.size()); }

  ValueId add_value(Value value) {
    if (value.order.size() != value.dims.size()) value.order = order_of(row_major, value.rank());
    values.push_back(std::move(value));
    return value_count() - 1;
  }

  ValueId add_literal(Number number) {
    return add_value({.name = to_string(number), .type = number.is_integer ? i64 : f64, .literal = number});
  }

  /// Appends a node whose results exist already.
  void append(Node node) {
    for_each_present(node.outputs, [this](ValueId id) { values[id].producer = node_count(); });
    nodes.push_back(std::move(node));
  }

  /// Checks `op` on `inputs`, and returns it settled, with what it would yield.
  std::pair<Op, Inference> infer(const Op& op, const std::vector<ValueId>& inputs, const Site& site) const {
    const Operands operands(values, inputs, op.signature(), site);
    auto inferred = op.infer(operands);
    for (const Result& result : inferred.second.results) {
      operands.require(within_limits(result.dims), "a result of dims ", result.dims, " is too large");
    }
    return inferred;
  }

  /// Appends `op` with new results. If a check throws, nothing has changed.
  const Node& add_node(const Op& op, std::vector<ValueId> inputs, const Site& site) {
    auto [settled, inference] = infer(op, inputs, site);
    const Signature ports = settled.signature();
    Node node{std::move(settled), site.name, std::move(inputs), {}, inference.compute};
    for (Result& result : inference.results) {
      std::string name = text(site.name, "::", ports.outputs[node.outputs.size()]);
      node.outputs.push_back(result.exists ? add_result(std::move(name), std::move(result)) : none);
    }
    append(std::move(node));
    return nodes.back();
  }

 private:
  ValueId add_result(std::string name, Result result) {
    return add_value({.name = std::move(name),
                      .type = result.type,
                      .dims = std::move(result.dims),
                      .order = result.follows != none ? values[result.follows].order : Axes{},
                      .follows = result.follows,
                      .overwrites = result.overwrites});
  }
};

inline std::string contradiction(const Node& node, const Dims& dims) {
  return text("dims ", dims, " contradict ", node.op.name(), " \"", node.name, '"');
}

/// Whether a caller sees `value` after a run: an output, or the result of an in-place update.
inline bool is_observed(const Value& value) { return value.is_output || value.overwrites != none; }

/// Whether `value` is only ever seen rounded to its type, so that no rewrite may skip it or keep it wider.
inline bool must_round(const Value& value) { return is_observed(value) || value.rounds; }

/// The values whose memory an in-place update takes over.
inline std::unordered_set<ValueId> updated_values(const Ir& ir) {
  std::unordered_set<ValueId> updated;
  for (const Value& value : ir.values) updated.insert(value.overwrites);
  return updated;
}

/// The input whose memory a chain of in-place updates works on; `id` itself for any other value.
inline ValueId storage_of(const Ir& ir, ValueId id) {
  while (ir[id].overwrites != none) id = ir[id].overwrites;
  return id;
}

/// For each node, whether an observed value or a custom op depends on it.
inline std::vector<bool> live_nodes(const Ir& ir) {
  std::vector<bool> live(ir.nodes.size());
  for (NodeId index = ir.node_count() - 1; index >= 0; --index) {
    const Node& node = ir.nodes[index];
    if (is_custom(node)) live[index] = true;
    for_each_present(node.outputs, [&](ValueId id) { live[index] = live[index] || is_observed(ir[id]); });
    if (!live[index]) continue;
    for_each_present(node.inputs, [&](ValueId id) {
      if (ir[id].producer != none) live[ir[id].producer] = true;
    });
  }
  return live;
}

/// For each value, the nodes that read it, in rising order and each once.
inline std::vector<std::vector<NodeId>> readers_of(const Ir& ir) {
  std::vector<std::vector<NodeId>> readers(ir.values.size());
  for (NodeId index = 0; index < ir.node_count(); ++index) {
    for_each_present(ir.nodes[index].inputs, [&](ValueId id) {
      if (readers[id].empty() || readers[id].back() != index) readers[id].push_back(index);
    });
  }
  return readers;
}

}  // namespace weft::detail
