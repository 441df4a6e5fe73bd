// For the methods of `Graph` that add a subgraph of other ops, and no op of their own.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "weft/graph/builder.hpp"

namespace weft::detail {

/// The operands of such a method. It checks them before it adds anything, so that an error speaks of the caller's
/// tensors and leaves the graph as it was.
class Composition {
 public:
  template <class Graph>
  Composition(const Graph& graph, Signature signature, const std::vector<Tensor>& operands, SourceLocation where)
      : state_(*Access::state(graph)),
        signature_(std::move(signature)),
        site_{.name = text(signature_.name, '#', state_.ir().node_count()), .where = where} {
    for (const Tensor& operand : operands) ids_.push_back(Access::resolve(state_, operand, signature_.name, where));
  }

  Operands operands() const { return {state_.ir().values, ids_, signature_, site_}; }

 private:
  GraphState& state_;
  Signature signature_;
  Site site_;
  std::vector<ValueId> ids_;
};

}  // namespace weft::detail
