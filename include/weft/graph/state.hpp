// What a `Graph` and its `Tensor`s share, and the rules for changing it.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/core/error.hpp"
#include "weft/graph/ir.hpp"

namespace weft {

struct GraphOptions {
  /// The type of inputs that name none, and of float results. Without it inputs are f32 and results follow their data.
  std::optional<DataType> io_data_type = {};
  /// The least precision of float arithmetic. It is never below f32, and is f64 wherever an operand is.
  DataType compute_data_type = f32;
  /// Whether matmuls and convolutions on f32 may cut their factors to TF32's 11 bits, to run on tensor cores.
  bool allow_tf32 = false;
};

namespace detail {

inline void check_type(DataType type, SourceLocation where) {
  if (static_cast<std::size_t>(type) >= std::size(type_table)) {
    fail(ErrorCode::invalid_graph, where, ": there is no data type ", static_cast<int>(type));
  }
}

class GraphState {
 public:
  GraphState(const GraphOptions& options, SourceLocation where) : options_(options) {
    check_type(options.io_data_type.value_or(f32), where);
    check_type(options.compute_data_type, where);
    ir_.allows_tf32 = options.allow_tf32;
  }

  const Ir& ir() const { return ir_; }
  const GraphOptions& options() const { return options_; }

  /// Tells this graph's tensors from those of every other.
  std::uint64_t serial() const { return serial_; }

  /// Whether an in-place update has taken the memory of `id`.
  bool is_overwritten(ValueId id) const { return overwritten_.contains(id); }

  ValueId add_literal(Number number) { return ir_.add_literal(number); }

  ValueId add_input(Value input, SourceLocation where) {
    check_type(input.type, where);
    check_name(input, input.name, where);
    check_dims(input, input.dims, where);
    check_alignment(input, input.alignment, where);
    if (!input.strides.empty()) assign_strides(input, input.strides, where);
    tensor_names_.insert(input.name);
    return ir_.add_value(std::move(input));
  }

  /// An unnamed node is called as in "relu#3".
  std::vector<ValueId> add_node(const Op& op, std::vector<ValueId> inputs, const std::string& name,
                                std::optional<DataType> compute, SourceLocation where) {
    if (!name.empty() && (op_names_.contains(name) || !is_plain(name))) {
      fail(ErrorCode::invalid_graph, where, ": ", op.name(), " \"", name,
           "\": ", is_plain(name) ? "another op has this name" : plain_name_rule);
    }
    check_type(compute.value_or(f32), where);
    const Site site{.name = name.empty() ? text(op.name(), '#', ir_.node_count()) : name,
                    .io_type = io_float_type(),
                    .least_compute = promote(compute.value_or(options_.compute_data_type), f32),
                    .where = where};
    const Node& node = ir_.add_node(op, std::move(inputs), site);
    op_names_.insert(name);
    for_each_present(node.inputs, [this](ValueId id) { consumed_.insert(id); });
    for_each_present(node.outputs, [this](ValueId id) {
      if (ir_[id].overwrites != none) overwritten_.insert(ir_[id].overwrites);
    });
    return node.outputs;
  }

  /// The result at `port`, which is named as in "attention::dBias".
  ValueId result_at(const std::string& port, SourceLocation where) const {
    std::vector<std::string> of_op;
    for (const Node& node : ir_.nodes) {
      if (!port.starts_with(node.name + "::")) continue;
      for (std::size_t index = 0; index < node.outputs.size(); ++index) {
        if (node.outputs[index] == none) continue;
        of_op.push_back(text(node.name, "::", node.op.signature().outputs[index]));
        if (of_op.back() == port) return node.outputs[index];
      }
    }
    fail(ErrorCode::invalid_graph, where, ": no result is at port \"", port,
         "\": ", of_op.empty() ? "no op has that name" : "the op has " + joined(of_op, ", "));
  }

  void set_output(ValueId id, bool is_output, SourceLocation where) {
    require(!is_output || !ir_[id].is_input(), ir_[id], where, "an input cannot be an output: copy it with identity");
    ir_[id].is_output = is_output;
  }

  void set_name(ValueId id, const std::string& name, SourceLocation where) {
    if (name == ir_[id].name) return;
    check_name(ir_[id], name, where);
    tensor_names_.erase(ir_[id].name);
    tensor_names_.insert(name);
    ir_[id].name = name;
  }

  void set_data_type(ValueId id, DataType type, SourceLocation where) {
    check_type(type, where);
    Value& value = ir_[id];
    if (type != value.type) {
      require(!consumed_.contains(id), value, where, "its type cannot change once an op reads it");
      require_own_memory(value, where);
    }
    value.type = type;
    value.rounds = true;
  }

  void set_dim(ValueId id, const Dims& dims, SourceLocation where) {
    Value& value = ir_[id];
    if (dims == value.dims) return;
    require(!consumed_.contains(id), value, where, "its dims cannot change once an op reads it");
    require(value.strides.empty(), value, where, "set its dims before its strides");
    check_dims(value, dims, where);
    if (value.producer != none) {
      const Node& node = ir_.nodes[value.producer];
      const Site site{.name = node.name, .where = where, .requested_dims = dims};
      const bool fits =
          id == node.outputs.front() && ir_.infer(node.op, node.inputs, site).second.results[0].dims == dims;
      require(fits, value, where, text("dims ", dims, " contradict ", node.op.name(), " \"", node.name, '"'));
    }
    if (rank(dims) != value.rank()) value.order = order_of(row_major, rank(dims));
    value.dims = dims;
  }

  void set_stride(ValueId id, const Dims& strides, SourceLocation where) {
    require_own_memory(ir_[id], where);
    assign_strides(ir_[id], strides, where);
    for (ValueId later = id + 1; later < ir_.value_count(); ++later) {
      Value& result = ir_[later];
      if (result.follows != none && result.strides.empty()) result.order = ir_[result.follows].order;
    }
  }

  void set_alignment(ValueId id, int bytes, SourceLocation where) {
    require_own_memory(ir_[id], where);
    check_alignment(ir_[id], bytes, where);
    ir_[id].alignment = bytes;
  }

 private:
  static constexpr std::string_view plain_name_rule =
      R"(a name may not hold "::" or "#", which mark ports and unnamed ops)";

  static bool is_plain(const std::string& name) {
    return name.find("::") == std::string::npos && name.find('#') == std::string::npos;
  }

  static std::uint64_t next_serial() {
    static std::atomic<std::uint64_t> last = 0;
    return ++last;
  }

  static void require(bool holds, const Value& value, SourceLocation where, std::string_view rule) {
    if (!holds)
      fail(ErrorCode::invalid_graph, where, ": tensor \"", value.name, "\" ", type_and_dims(value), ": ", rule);
  }

  static void require_own_memory(const Value& value, SourceLocation where) {
    require(value.overwrites == none, value, where, "an in-place result has the type and layout of what it updates");
  }

  static void check_dims(const Value& value, const Dims& dims, SourceLocation where) {
    require(rank(dims) <= max_rank, value, where, "the rank is at most 8");
    require(within_limits(dims), value, where, "sizes must not be negative, nor multiply to more than 2^48");
  }

  static void assign_strides(Value& value, Dims strides, SourceLocation where) {
    require(rank(strides) == value.rank(), value, where, "it needs one stride for each dim");
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (within_limits({value.dims[axis], strides[axis]})) continue;
      require(value.dims[axis] <= 1, value, where, "strides must not be negative, nor span more than 2^48 elements");
      strides[axis] = 0;  // it means nothing, and must not overflow when it is scaled
    }
    value.order = order_of(value.dims, strides);
    value.strides = std::move(strides);
  }

  static void check_alignment(const Value& value, int bytes, SourceLocation where) {
    require(bytes > 0 && std::has_single_bit(static_cast<unsigned>(bytes)), value, where,
            "its alignment must be a power of two");
  }

  void check_name(const Value& value, const std::string& name, SourceLocation where) const {
    require(!name.empty(), value, where, "a name may not be empty");
    require(is_plain(name), value, where, plain_name_rule);
    require(!tensor_names_.contains(name), value, where, text("another tensor is named \"", name, '"'));
  }

  std::optional<DataType> io_float_type() const {
    return options_.io_data_type && is_wide_float(*options_.io_data_type) ? options_.io_data_type : std::nullopt;
  }

  GraphOptions options_;
  std::uint64_t serial_ = next_serial();
  Ir ir_;
  std::unordered_set<std::string> tensor_names_;
  std::unordered_set<std::string> op_names_;
  std::unordered_set<ValueId> consumed_;
  std::unordered_set<ValueId> overwritten_;
};

}  // namespace detail
}  // namespace weft
