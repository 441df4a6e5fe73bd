// For the methods of `Graph` that add a subgraph of other ops, and no op of their own.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/ir/builder.hpp"

namespace weft::detail {

/// While it lives, the error for a refused op also names the outermost such method, which is the one that was called.
class MethodScope {
 public:
  MethodScope(GraphState& state, std::string_view method) : state_(state), outer_(state.method()) {
    if (outer_.empty()) state_.set_method(method);
  }

  MethodScope(const MethodScope&) = delete;
  MethodScope& operator=(const MethodScope&) = delete;
  ~MethodScope() { state_.set_method(outer_); }

 private:
  GraphState& state_;
  std::string_view outer_;
};

/// A call of such a method. Its operands and name are checked before anything is added, so that an error speaks of the
/// caller's tensors. If the call throws later all the same, all that was added meanwhile is taken back, so it must run
/// none of the caller's functions.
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

  Composition(const Composition&) = delete;
  Composition& operator=(const Composition&) = delete;

  ~Composition() {
    if (std::uncaught_exceptions() > exceptions_) state_.take_back_subgraph(first_);
  }

  Operands operands() const { return {state_.ir().values, ids_, signature_, site_}; }

  /// Whether the operand at `port` has these dims at all sizes. `operands` shows only the largest.
  bool has_shape(int port, const Shape& shape) const { return state_.has_shape(ids_[port], shape); }

 private:
  GraphState& state_;
  Signature signature_;
  Site site_;
  std::vector<ValueId> ids_;
  ValueId first_ = state_.ir().value_count();
  MethodScope scope_{state_, signature_.name};
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace weft::detail
