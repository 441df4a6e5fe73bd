// Collectives among the ranks of a `Communicator`. This header needs neither CUDA nor NCCL: see weft/nccl.hpp.
#pragma once

#include <string>
#include <utility>

#include "weft/collectives/communicator.hpp"
#include "weft/collectives/host.hpp"

namespace weft {

struct CollectiveOptions {
  /// The axis that is divided or joined. Any but the first costs a copy on each side.
  int axis = 0;
  std::string name = {};
};

namespace detail {

inline Tensor add_collective(Graph& graph, Collective collective, const Tensor& input, const Communicator& communicator,
                             const CollectiveOptions& options, SourceLocation where) {
  const auto add = [&](const Tensor& operand) {
    return graph.custom(communicator.op(collective), {operand}, {options.name}, where).front();
  };
  if (options.axis == 0) return add(input);
  const Composition call(graph, {to_string(collective), {"input"}, {}}, {input}, options.name, where);
  const Operands in = call.operands();
  Axes swap = axis_range(0, in[0].rank());
  const int axis = in.axis(options.axis, in[0].rank());
  std::swap(swap[0], swap[axis]);
  return graph.transpose(add(graph.transpose(input, swap, {}, where)), swap, {}, where);
}

}  // namespace detail

/// The sum of all ranks' inputs.
inline Tensor all_reduce(Graph& graph, const Tensor& input, const Communicator& communicator,
                         const CustomOptions& options = {}, SourceLocation where = SourceLocation::current()) {
  return detail::add_collective(graph, Collective::all_reduce, input, communicator, {.name = options.name}, where);
}

/// All ranks' inputs, joined in the order of the ranks.
inline Tensor all_gather(Graph& graph, const Tensor& input, const Communicator& communicator,
                         const CollectiveOptions& options = {}, SourceLocation where = SourceLocation::current()) {
  return detail::add_collective(graph, Collective::all_gather, input, communicator, options, where);
}

/// On rank r, part r of the sum of all ranks' inputs.
inline Tensor reduce_scatter(Graph& graph, const Tensor& input, const Communicator& communicator,
                             const CollectiveOptions& options = {}, SourceLocation where = SourceLocation::current()) {
  return detail::add_collective(graph, Collective::reduce_scatter, input, communicator, options, where);
}

/// On rank r, part r of each rank's input, joined in the order of the ranks.
inline Tensor all_to_all(Graph& graph, const Tensor& input, const Communicator& communicator,
                         const CollectiveOptions& options = {}, SourceLocation where = SourceLocation::current()) {
  return detail::add_collective(graph, Collective::all_to_all, input, communicator, options, where);
}

}  // namespace weft
