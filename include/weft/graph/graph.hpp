#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/graph/custom.hpp"
#include "weft/graph/print.hpp"
#include "weft/graph/probes.hpp"
#include "weft/graph/validate.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ops/registry.hpp"

namespace weft {

struct TensorOptions {
  /// The graph's I/O type unless given, or f32 without one.
  std::optional<DataType> data_type = {};
  Layout layout = row_major;
  /// In elements. Unless given, the tensor is dense in `layout`.
  Shape stride = {};
  /// What the caller promises of the address, in bytes.
  int alignment = detail::default_alignment;
};

/// The description of a computation. The methods that add ops are in weft/ops, a file for each family.
/// A call that breaks a rule throws `Error` and leaves the graph as it was.
class Graph : public detail::OpFamilies<Graph>, public detail::RangeOps<Graph>, public detail::CustomOps<Graph> {
 public:
  Graph() : Graph(GraphOptions{}) {}
  explicit Graph(const GraphOptions& options, SourceLocation where = SourceLocation::current())
      : state_(std::make_shared<detail::GraphState>(options, where)) {}
  Graph(Graph&&) noexcept = default;
  Graph& operator=(Graph&&) noexcept = default;

  /// Declares an input.
  Tensor tensor(const std::string& name, const Shape& shape, const TensorOptions& options = {},
                SourceLocation where = SourceLocation::current()) {
    const auto& state = detail::Access::state(*this);
    const detail::Value input{.name = name,
                              .type = options.data_type.value_or(state->options().io_data_type.value_or(f32)),
                              .order = detail::order_of(options.layout, shape.rank()),
                              .alignment = options.alignment};
    const auto add = [&] { return state->add_input(input, shape, options.stride, where); };
    return detail::Access::tensor(state, detail::within_memory(add, "adding a tensor at ", where));
  }

  /// In the order of their declaration.
  std::vector<Tensor> inputs() const {
    return tensors([](const detail::Value& value) { return value.is_input(); });
  }

  /// In the order of their ops. An input that is updated in place is not among them.
  std::vector<Tensor> outputs() const {
    return tensors([](const detail::Value& value) { return value.is_output && value.overwrites == detail::none; });
  }

  /// The tensor that has this `name()`, or else an empty one.
  Tensor find(const std::string& name) const {
    for (detail::ValueId id = 0; id < ir().value_count(); ++id) {
      if (!ir()[id].literal && ir()[id].name == name) return detail::Access::tensor(state_, id);
    }
    return {};
  }

  /// The result at a port, as in "attention::dBias". It reaches the rarer ones, which an op's method does not return.
  Tensor port(const std::string& name, SourceLocation where = SourceLocation::current()) const {
    return detail::Access::tensor(state_, detail::Access::state(*this)->result_at(name, where));
  }

  /// Throws unless the graph is complete. Running and compiling do this themselves.
  void validate() const { detail::validate(ir()); }

  friend std::string to_string(const Graph& graph) {
    return detail::describe(detail::Access::state(graph)->ranges()) + to_string(graph.ir());
  }

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Graph& graph) {
    return stream << to_string(graph);
  }

 private:
  friend struct detail::Access;

  const detail::Ir& ir() const { return detail::Access::state(*this)->ir(); }

  std::vector<Tensor> tensors(bool (*wanted)(const detail::Value&)) const {
    std::vector<Tensor> found;
    for (detail::ValueId id = 0; id < ir().value_count(); ++id) {
      if (wanted(ir()[id])) found.push_back(detail::Access::tensor(state_, id));
    }
    return found;
  }

  std::shared_ptr<detail::GraphState> state_;
};

}  // namespace weft
