// For the methods of `Graph` that add a subgraph of other ops, and no op of their own.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/graph/builder.hpp"

namespace weft {

struct SubgraphOptions {
  /// That of the op which yields the result.
  std::string name = {};
};

namespace detail {

/// The operands of such a method. It checks them and the name before it adds anything, so that an error speaks of the
/// caller's tensors and leaves the graph as it was.
class Composition {
 public:
  template <class Graph>
  Composition(const Graph& graph, Signature signature, const std::vector<Tensor>& operands, const std::string& name,
              SourceLocation where)
      : state_(*Access::state(graph)),
        signature_(std::move(signature)),
        site_{.name = name.empty() ? text(signature_.name, '#', state_.ir().node_count()) : name, .where = where} {
    state_.check_op_name(signature_.name, name, where);
    for (const Tensor& operand : operands) ids_.push_back(Access::resolve(state_, operand, signature_.name, where));
  }

  Operands operands() const { return {state_.ir().values, ids_, signature_, site_}; }

 private:
  GraphState& state_;
  Signature signature_;
  Site site_;
  std::vector<ValueId> ids_;
};

}  // namespace detail
}  // namespace weft
