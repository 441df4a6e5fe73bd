// A custom op as a node. Weft knows nothing of its effects, so each runs once in every run, alone, and in the order of
// description: it is never pruned, merged with its equal, or computed ahead.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/builder.hpp"
#include "weft/ops/update.hpp"

namespace weft {

struct CustomOptions {
  std::string name = {};
};

namespace detail {

/// Its outputs are the updated inputs, and then the declared results.
struct Custom {
  static constexpr Role role = Role::custom;
  static constexpr std::array<std::string_view, 16> output_ports = {
      "Y0", "Y1", "Y2", "Y3", "Y4", "Y5", "Y6", "Y7", "Y8", "Y9", "Y10", "Y11", "Y12", "Y13", "Y14", "Y15"};

  std::string name = {};
  std::optional<CustomOp> op = {};          ///< A file has only the name, by which its reader finds this.
  std::optional<std::size_t> outputs = {};  ///< How many the caller expects, or `infer` has found.
  std::vector<DataType> result_types = {};  ///< These two are settled by `infer`.
  std::int64_t workspace_size = 0;

  static void fields(auto& self, auto&& each) { each("op", self.name); }
  static void ranged(auto& self, auto&& each) { each("workspace_size", self.workspace_size); }

  Signature signature() const {
    const std::size_t count = std::min(outputs.value_or(output_ports.size()), output_ports.size());
    return {"custom", {}, {output_ports.begin(), output_ports.begin() + count}};
  }

  const CustomOpDefinition& definition() const { return op->definition(); }
  std::size_t update_count() const { return definition().updates.size(); }

  Inference infer(const Operands& in) {
    in.require(in.size() > 0, name, " needs an input");
    Inference inference{{}, in.float_compute()};
    for (const int port : definition().updates) inference.results.push_back(updated_input(in, port));
    const CustomResults declared = ask(in);
    result_types.clear();
    for (const auto& [type, dims] : declared.results) {
      check_type(type, in.where());
      inference.results.push_back({dims, type});
      result_types.push_back(type);
    }
    const std::size_t count = inference.results.size();
    in.require(count >= 1 && count <= output_ports.size(), name, " must have 1 to ", output_ports.size(),
               " results, with the inputs that it updates, not ", count);
    in.require(count == outputs.value_or(count), name, " has ", count, " results: call custom<", count, '>');
    in.require(declared.workspace_size <= static_cast<std::size_t>(max_elements), name, "'s workspace is too large");
    workspace_size = static_cast<std::int64_t>(declared.workspace_size);
    outputs = count;
    return inference;
  }

  /// The kernel writes the types that it declared, whatever the caller has made of them since.
  bool canonicalize(Emitter& e) const {
    std::vector<ValueId> written = e.node().outputs;
    for (std::size_t index = 0; index < result_types.size(); ++index) {
      ValueId& id = written[update_count() + index];
      if (e[id].type != result_types[index]) id = e.declare(result_types[index], e[id].dims);
    }
    if (written == e.node().outputs) return false;
    e.define(written, *this, e.node().inputs);
    for (int port = 0; port < std::ssize(written); ++port) {
      if (written[port] != e.output(port)) emit_into(e, e.output(port), PointwiseMode::identity, {written[port]});
    }
    return true;
  }

 private:
  Result updated_input(const Operands& in, int port) const {
    in.require(port >= 0 && port < in.size(), name, " updates input ", port, ", but is given ", in.size());
    auto uses = std::count(definition().updates.begin(), definition().updates.end(), port);
    for (int other = 0; other < in.size(); ++other) uses += other != port && in.id(other) == in.id(port) ? 1 : 0;
    in.require(uses == 1, name, " updates ", in[port].name, ", so it may take it only once");
    return updated(in, port);
  }

  CustomResults ask(const Operands& in) const {
    std::vector<TensorType> types;
    types.reserve(in.size());
    for (int port = 0; port < in.size(); ++port) types.push_back({in[port].type, in[port].dims});
    try {
      if (definition().infer) return definition().infer(types);
    } catch (const std::exception& error) {
      in.require(false, name, ": ", error.what());
    }
    return {};
  }
};

/// What a picture calls the node's op.
inline std::string title_of(const Node& node) {
  const auto* custom = node.op.as<Custom>();
  return custom != nullptr ? "custom " + custom->name : std::string(node.op.name());
}

/// Calls a definition's `enqueue` or `host`.
inline void call_custom(const CustomOp& op, const std::function<void(const CustomCall&)>& function,
                        const CustomCall& call) {
  try {
    function(call);
  } catch (const std::exception& error) {
    fail(ErrorCode::backend, "custom op \"", op.name(), "\": ", error.what());
  }
}

template <class Graph>
class CustomOps {
 public:
  /// Returns the inputs that `op` updates, as they then are, and after them its results: `Count` in all.
  template <std::size_t Count = 1>
  std::array<Tensor, Count> custom(const CustomOp& op, const std::vector<Tensor>& inputs,
                                   const CustomOptions& options = {},
                                   SourceLocation where = SourceLocation::current()) {
    GraphState& state = *Access::state(static_cast<Graph&>(*this));
    if (const CustomOp* known = find_custom_op(state.custom_ops(), op.name()); known != nullptr && *known != op) {
      fail(ErrorCode::invalid_graph, where, ": custom: the graph has another op named \"", op.name(), '"');
    }
    const std::vector<Tensor> results =
        build(*this, Custom{op.name(), op, Count}, std::vector<Operand>(inputs.begin(), inputs.end()), options, where);
    state.add_custom_op(op);
    std::array<Tensor, Count> all;
    std::copy(results.begin(), results.end(), all.begin());
    return all;
  }
};

}  // namespace detail
}  // namespace weft
