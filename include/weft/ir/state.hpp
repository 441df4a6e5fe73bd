// What a `Graph` and its `Tensor`s share, and the rules for changing it.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/core/error.hpp"
#include "weft/ir/custom_op.hpp"
#include "weft/ir/ranges.hpp"

namespace weft {

struct GraphOptions {
  /// The type of inputs that name none, and of float results. Without it inputs are f32 and results follow their data.
  std::optional<DataType> io_data_type = {};
  /// The least precision of float arithmetic. It is never below f32, and is f64 wherever an operand is.
  DataType compute_data_type = f32;
  /// Whether matmuls and convolutions on f32 may cut their factors to TF32's 11 bits, to run on tensor cores.
  bool allow_tf32 = false;
  /// The same for convolutions alone, as PyTorch has it by default.
  bool allow_tf32_convolutions = false;
};

namespace detail {

inline void check_type(DataType type, SourceLocation where) {
  if (static_cast<std::size_t>(type) >= std::size(type_table)) {
    fail(ErrorCode::invalid_graph, where, ": there is no data type ", static_cast<int>(type));
  }
}

/// Whether a caller could have given `name`. The others are made up for ports and unnamed ops.
inline bool is_plain_name(const std::string& name) {
  return name.find("::") == std::string::npos && name.find('#') == std::string::npos;
}

class GraphState {
 public:
  GraphState(const GraphOptions& options, SourceLocation where) : options_(options) {
    check_type(options.io_data_type.value_or(f32), where);
    check_type(options.compute_data_type, where);
    ir_.allows_tf32 = options.allow_tf32;
    ir_.allows_tf32_convolutions = options.allow_tf32_convolutions;
  }

  const Ir& ir() const { return ir_; }
  const GraphOptions& options() const { return options_; }

  /// Tells this graph's tensors from those of every other.
  std::uint64_t serial() const { return serial_; }

  /// The method of `Graph` whose subgraph is being added, if any. See `MethodScope`.
  std::string_view method() const { return method_; }
  void set_method(std::string_view method) { method_ = method; }

  bool has_tensor_named(const std::string& name) const { return tensor_names_.contains(name); }

  /// Those that its nodes use. Their names differ.
  const std::vector<CustomOp>& custom_ops() const { return custom_ops_; }

  void add_custom_op(const CustomOp& op) {
    if (find_custom_op(custom_ops_, op.name()) == nullptr) custom_ops_.push_back(op);
  }

  /// Whether an in-place update has taken the memory of `id`.
  bool is_overwritten(ValueId id) const { return overwritten_.contains(id); }

  const std::vector<Range>& ranges() const {
    static const std::vector<Range> no_ranges;
    return ranges_ ? ranges_->list() : no_ranges;
  }

  /// Null for a node that is the same at all sizes.
  const NodeDescription* node_description(NodeId id) const { return ranges_ ? ranges_->of_node(id) : nullptr; }
  ValueDescription value_description(ValueId id) const { return ranges_ ? ranges_->of_value(id) : ValueDescription{}; }

  /// Whether the dims or the strides of `id` change with the sizes.
  bool is_ranged(ValueId id) const { return !ir_[id].labels.empty() || value_description(id).strides.is_ranged(); }

  /// Whether `id` has these dims at all sizes.
  bool has_shape(ValueId id, const Shape& shape) const {
    return ir_[id].dims == shape.dims() && (!ranges_ || ranges_->has_shape(ir_, id, shape, false));
  }

  /// This graph without its ranges. `ir` is its own at some sizes.
  GraphState with_fixed_sizes(Ir ir) const {
    GraphState fixed = *this;
    fixed.ir_ = std::move(ir);
    fixed.ranges_ = {};
    return fixed;
  }

  template <class Implementation>
  Dim add_range(const Range& range, SourceLocation where) {
    if (ranges_) return ranges_->add(range, where);
    OptionalRanges first(std::make_shared<Implementation>(serial_));
    Dim dim = first->add(range, where);
    ranges_ = std::move(first);
    return dim;
  }

  Dim axis_of(ValueId id, int axis) const {
    const DimFormula formula{.kind = DimFormula::Kind::axis, .graph = serial_, .index = id, .axis = axis};
    return formula.as_dim(ir_[id].dims[axis]);
  }

  Shape shape_of(ValueId id) const {
    const Value& value = ir_[id];
    if (const std::optional<Shape> given = value_description(id).dims) return *given;
    std::vector<Dim> dims;
    dims.reserve(value.dims.size());
    for (int axis = 0; axis < value.rank(); ++axis) {
      dims.push_back(value.is_ranged(axis) ? axis_of(id, axis) : Dim(value.dims[axis]));
    }
    return dims;
  }

  ValueId add_literal(Number number) { return ir_.add_literal(number); }

  /// `input` gives the name, type, order and alignment.
  ValueId add_input(Value input, const Shape& shape, const Shape& strides, SourceLocation where) {
    const ValueId id = ir_.value_count();
    input.dims = shape.dims();
    check_room(where);
    check_type(input.type, where);
    check_name(input, input.name, where);
    check_dims(input, input.dims, where);
    check_alignment(input, input.alignment, where);
    if (strides.rank() > 0) assign_strides(input, strides.dims(), where);
    check_sources(shape, id, where);
    check_sources(strides, id, where);
    if (ranges_) ranges_->set_input(ir_, id, input, shape, strides, where);
    tensor_names_.insert(input.name);
    ++inputs_;
    return ir_.add_value(std::move(input));
  }

  /// An unnamed node is called as in "relu#3". `sizes` are those of an op that takes them.
  /// If it throws, `take_back` must follow.
  std::vector<ValueId> add_node(const Op& op, std::vector<ValueId> inputs, const std::string& name,
                                std::optional<DataType> compute, const Shape& sizes, SourceLocation where) {
    check_op_name(op.name(), name, where);
    if (std::ssize(inputs) > max_graph_nodes) {
      fail(ErrorCode::invalid_graph, where, ": ", op.name(), ": an op has at most ", max_graph_nodes, " operands");
    }
    check_room(where);
    check_type(compute.value_or(f32), where);
    check_sources(sizes, ir_.value_count(), where);
    const Site site{.name = name.empty() ? text(op.name(), '#', ir_.node_count()) : name,
                    .io_type = io_float_type(),
                    .least_compute = promote(compute.value_or(options_.compute_data_type), f32),
                    .where = where,
                    .is_from_caller = true};
    const Node& node = ir_.add_node(op, std::move(inputs), site);
    // Checked here, since canonical forms may have more dims than callers are allowed.
    for_each_present(node.outputs, [&](ValueId id) { check_dims(ir_[id], ir_[id].dims, where); });
    if (ranges_) ranges_->add_node(ir_, op, sizes, where);
    op_names_.insert(name);
    for_each_present(node.inputs, [this](ValueId id) { consumed_.insert(id); });
    for_each_present(node.outputs, [this](ValueId id) {
      if (ir_[id].overwrites != none) overwritten_.insert(ir_[id].overwrites);
    });
    return node.outputs;
  }

  void check_op_name(std::string_view op, const std::string& name, SourceLocation where) const {
    if (name.empty() || (!op_names_.contains(name) && is_plain_name(name))) return;
    fail(ErrorCode::invalid_graph, where, ": ", op, " \"", name,
         "\": ", is_plain_name(name) ? "another op has this name" : plain_name_rule);
  }

  /// Removes what a refused op has left: the values from `first` on, and the node that yields them.
  void take_back(ValueId first) {
    if (ir_.value_count() > first && ir_.values.back().producer != none) ir_.nodes.pop_back();
    while (ir_.value_count() > first) ir_.values.pop_back();
  }

  /// The same for a refused subgraph, whose earlier ops were accepted. None of them may be an in-place update.
  void take_back_subgraph(ValueId first) {
    if (ir_.value_count() == first) return;
    while (ir_.value_count() > first) ir_.values.pop_back();
    while (!ir_.nodes.empty() && ir_.nodes.back().outputs.front() >= first) {
      op_names_.erase(ir_.nodes.back().name);
      ir_.nodes.pop_back();
    }
    consumed_.clear();
    for (const Node& node : ir_.nodes) for_each_present(node.inputs, [this](ValueId id) { consumed_.insert(id); });
    if (ranges_) ranges_->take_back(ir_);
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
    require_of(ir_[id], !is_output || !ir_[id].is_input(), where,
               "an input cannot be an output: copy it with identity");
    if (is_output && ranges_) ranges_->check_output(ir_, id, where);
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
      require_of(value, !consumed_.contains(id), where, "its type cannot change once an op reads it");
      require_own_memory(value, where);
    }
    value.type = type;
    value.rounds = true;
  }

  void set_dim(ValueId id, const Shape& shape, SourceLocation where) {
    Value& value = ir_[id];
    const Dims dims = shape.dims();
    check_sources(shape, ir_.value_count(), where);
    const bool is_first = value.producer == none || id == ir_.nodes[value.producer].outputs.front();
    const bool is_read = consumed_.contains(id) || (ranges_ && ranges_->is_measured(id));
    const bool can_set = is_first && !is_read && value.strides.empty();
    if (dims == value.dims && (!ranges_ || ranges_->has_shape(ir_, id, shape, can_set))) return;
    require_of(value, !is_read, where, "its dims cannot change once an op reads it");
    require_of(value, value.strides.empty(), where, "set its dims before its strides");
    check_dims(value, dims, where);
    check_sources(shape, id, where);
    if (value.producer != none) {
      const Node& node = ir_.nodes[value.producer];
      const Site site{.name = node.name, .where = where, .requested_dims = dims};
      const bool fits = is_first && ir_.infer(node.op, node.inputs, site).second.results[0].dims == dims;
      require_of(value, fits, where, contradiction(node, dims));
    }
    resize(id, shape, where);
  }

  void set_stride(ValueId id, const Shape& strides, SourceLocation where) {
    place(id, strides, where);
    for (ValueId later = id + 1; later < ir_.value_count(); ++later) follow_order(later);
  }

  /// As `set_stride` on each value for which `choose(id)` gives strides, in rising order, but in one pass.
  template <class Choose>
  void set_strides(const Choose& choose, SourceLocation where) {
    bool has_changed = false;
    for (ValueId id = 0; id < ir_.value_count(); ++id) {
      if (has_changed) follow_order(id);
      if (const std::optional<Dims> strides = choose(id)) {
        place(id, *strides, where);
        has_changed = true;
      }
    }
  }

  void set_alignment(ValueId id, int bytes, SourceLocation where) {
    require_own_memory(ir_[id], where);
    check_alignment(ir_[id], bytes, where);
    ir_[id].alignment = bytes;
  }

  /// Gives a result that nothing reads yet the type that was inferred for it at other sizes, with no forced rounding.
  void restore_type(ValueId id, DataType type, SourceLocation where) {
    Value& value = ir_[id];
    if (type == value.type) return;
    require_own_memory(value, where);
    require_of(value, (is_wide_float(type) && is_wide_float(value.type)) || (type == i64 && value.type == i32), where,
               text("only a forced rounding can make it ", type));
    value.type = type;
  }

  /// Likewise for its dim order, in which its strides have the last word.
  void restore_order(ValueId id, const Axes& order, SourceLocation where) {
    Value& value = ir_[id];
    require_own_memory(value, where);
    bool names_each = order.size() == value.dims.size();
    for (int axis = 0; axis < value.rank(); ++axis) names_each = names_each && contains(order, axis);
    require_of(value, names_each, where, "its layout must name every axis once");
    value.order = value.strides.empty() ? order : order_of(value.dims, value.strides, order);
  }

 private:
  static constexpr std::string_view plain_name_rule =
      R"(a name may not hold "::" or "#", which mark ports and unnamed ops)";

  static std::uint64_t next_serial() {
    static std::atomic<std::uint64_t> last = 0;
    return ++last;
  }

  void place(ValueId id, const Shape& strides, SourceLocation where) {
    Value value = ir_[id];
    require_own_memory(value, where);
    assign_strides(value, strides.dims(), where);
    check_sources(strides, id + 1, where);
    if (ranges_) ranges_->set_strides(ir_, id, value, strides, where);
    ir_[id] = std::move(value);
  }

  void follow_order(ValueId id) {
    Value& result = ir_[id];
    if (result.follows != none && result.strides.empty()) result.order = ir_[result.follows].order;
  }

  void check_room(SourceLocation where) const {
    if (inputs_ + ir_.node_count() >= max_graph_nodes) {
      fail(ErrorCode::invalid_graph, where, ": a graph has at most ", max_graph_nodes, " inputs and ops");
    }
  }

  void check_sources(const Shape& shape, ValueId end, SourceLocation where) const {
    if (ranges_) return ranges_->check_sources(ir_, shape, end, where);
    if (shape.is_ranged()) fail_on_dim(where, "belongs to another graph");
  }

  /// Gives `id` dims that suit it at the largest sizes, unless a probe refuses them.
  void resize(ValueId id, const Shape& shape, SourceLocation where) {
    Value& value = ir_[id];
    const Value before = value;
    if (shape.rank() != value.rank()) value.order = order_of(row_major, shape.rank());
    value.dims = shape.dims();
    try {
      if (ranges_) ranges_->set_dims(ir_, id, shape, where);
    } catch (const Error&) {
      value = before;
      throw;
    }
  }

  static void require_own_memory(const Value& value, SourceLocation where) {
    require_of(value, value.overwrites == none, where, "an in-place result has the type and layout of what it updates");
  }

  static void check_dims(const Value& value, const Dims& dims, SourceLocation where) {
    require_of(value, rank(dims) <= max_rank, where, "the rank is at most 8");
    require_of(value, within_limits(dims), where, "sizes must not be negative, nor multiply to more than 2^48");
  }

  static void assign_strides(Value& value, Dims strides, SourceLocation where) {
    require_of(value, rank(strides) == value.rank(), where, "it needs one stride for each dim");
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (within_limits({value.dims[axis], strides[axis]})) continue;
      require_of(value, value.dims[axis] <= 1, where, "strides must not be negative, nor span more than 2^48 elements");
      strides[axis] = 0;  // it means nothing, and must not overflow when it is scaled
    }
    value.order = order_of(value.dims, strides);
    value.strides = std::move(strides);
  }

  static void check_alignment(const Value& value, int bytes, SourceLocation where) {
    require_of(value, bytes > 0 && std::has_single_bit(static_cast<unsigned>(bytes)), where,
               "its alignment must be a power of two");
  }

  void check_name(const Value& value, const std::string& name, SourceLocation where) const {
    require_of(value, !name.empty(), where, "a name may not be empty");
    require_of(value, is_plain_name(name), where, plain_name_rule);
    require_of(value, !tensor_names_.contains(name), where, text("another tensor is named \"", name, '"'));
  }

  std::optional<DataType> io_float_type() const {
    return options_.io_data_type && is_wide_float(*options_.io_data_type) ? options_.io_data_type : std::nullopt;
  }

  GraphOptions options_;
  std::uint64_t serial_ = next_serial();
  Ir ir_;  // at the largest sizes
  OptionalRanges ranges_;
  std::vector<CustomOp> custom_ops_;
  int inputs_ = 0;
  std::string_view method_;
  std::unordered_set<std::string> tensor_names_;
  std::unordered_set<std::string> op_names_;
  std::unordered_set<ValueId> consumed_;
  std::unordered_set<ValueId> overwritten_;
};

}  // namespace detail
}  // namespace weft
