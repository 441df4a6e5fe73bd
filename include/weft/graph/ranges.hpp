// A graph's ranges, and what depends on them. Each input and node that does is checked at a few sizes, the probes, so
// that what holds only at the largest is refused at the call that adds it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/graph/sizing.hpp"

namespace weft::detail {

/// A method that throws has changed nothing.
class Ranges {
 public:
  const std::vector<Range>& list() const { return list_; }

  /// Null for a node that is the same at all sizes.
  const NodeDescription* of_node(NodeId id) const {
    return id < std::ssize(nodes_) && nodes_[id] ? &*nodes_[id] : nullptr;
  }

  ValueDescription of_value(ValueId id) const { return id < std::ssize(values_) ? values_[id] : ValueDescription{}; }

  /// The index of `range`, which may have been added before.
  int add(const Range& range, SourceLocation where) {
    const auto require = [&](bool holds, const std::string& rule) {
      if (!holds) fail(ErrorCode::invalid_graph, where, ": range \"", range.name, "\": ", rule);
    };
    for (int index = 0; index < std::ssize(list_); ++index) {
      const Range& known = list_[index];
      if (known.name != range.name) continue;
      require(known.min == range.min && known.max == range.max, text("it is from ", known.min, " to ", known.max));
      return index;
    }
    require(is_identifier(range.name), "its name must be of letters, digits and '_', and not start with a digit");
    require(0 <= range.min && range.min <= range.max && range.max <= max_elements,
            text("it needs 0 <= min <= max <= 2^48, not ", range.min, " and ", range.max));
    require(std::ssize(list_) < max_ranges, text("a graph has at most ", max_ranges, " ranges"));
    add_probes(range);
    list_.push_back(range);
    return static_cast<int>(list_.size()) - 1;
  }

  /// `input` has the largest sizes of `shape`, and is about to become the value `id`.
  void set_input_dims(const Ir& ir, ValueId id, Value& input, const Shape& shape, SourceLocation where) {
    if (probes_.empty()) return;
    const bool is_ranged = shape.is_ranged();
    std::vector<Dims> probed(probes_.size());
    if (is_ranged) each_probe([&](std::size_t at) { probed[at] = probes_[at].input_dims(ir, input, shape, where); });
    for (std::size_t at = 0; at < probes_.size(); ++at) probes_[at].set(id, std::move(probed[at]));
    value_at(id).dims = is_ranged ? std::optional(shape) : std::nullopt;
    value_at(id).where = where;
    label(id, input);
  }

  /// `value` has the largest sizes of `strides`, and is about to replace the value `id`.
  void set_strides(const Ir& ir, ValueId id, const Value& value, const Shape& strides, SourceLocation where) {
    if (probes_.empty()) return;
    if (strides.is_ranged()) each_probe([&](std::size_t at) { probes_[at].strides(ir, value, strides, where); });
    value_at(id).strides = strides.is_ranged() ? strides : Shape{};
    value_at(id).where = where;
  }

  /// Checks a node of `ir` at the probes, with the dims that are `requested` of its first result.
  void set_node(Ir& ir, NodeId id, const NodeDescription& described, const std::optional<Shape>& requested) {
    if (probes_.empty()) return;
    const Node& node = ir.nodes[id];
    bool is_ranged = of_node(id) != nullptr || described.sizes.is_ranged() || (requested && requested->is_ranged());
    for (const ValueId input : node.inputs) is_ranged = is_ranged || (input != none && probes_[largest].has(input));
    if (!is_ranged) return;

    const std::size_t ports = node.outputs.size();
    std::vector<Dims> probed;  // [probe][port]
    each_probe([&](std::size_t at) {
      Inference inference = probes_[at].infer(ir, node, described, requested).second;
      for (Result& result : inference.results) probed.push_back(std::move(result.dims));
    });
    for (std::size_t port = 0; port < ports; ++port) {
      const ValueId result = node.outputs[port];
      if (result == none) continue;
      for (std::size_t at = 0; at < probes_.size(); ++at) probes_[at].set(result, probed[at * ports + port]);
      label(result, ir[result]);
    }
    if (requested) value_at(node.outputs.front()).dims = requested;
    if (id >= std::ssize(nodes_)) nodes_.resize(id + 1);
    nodes_[id] = described;
  }

  void check_output(const Ir& ir, ValueId id, SourceLocation where) const {
    each_probe([&](std::size_t at) { probes_[at].require_fit_for_output(ir, id, where); });
  }

  /// Whether the value `id` has the dims `shape` at the largest sizes and at every probe.
  bool has_shape(const Ir& ir, ValueId id, const Shape& shape) const {
    bool agrees = ir[id].dims == shape.dims();
    each_probe(
        [&](std::size_t at) { agrees = agrees && probes_[at].dims_of(ir, id) == probes_[at].evaluate(ir, shape); });
    return agrees;
  }

 private:
  /// The first two probes have every range at one end.
  enum { largest, least };

  static bool is_identifier(const std::string& name) {
    constexpr const char* allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789";
    return !name.empty() && name.find_first_not_of(allowed) == std::string::npos && name.front() > '9';
  }

  /// The new probes move the new range alone, so it coincides with no fixed dim and no other range at all of them.
  /// Nothing depends on it yet, so they start as copies.
  void add_probes(const Range& range) {
    if (probes_.empty()) probes_.resize(2);
    for (Sizing& probe : probes_) probe.sizes.push_back(range.max);
    probes_[least].sizes.back() = range.min;
    const auto add_probe = [&](std::size_t model, std::int64_t size) {
      Sizing probe = probes_[model];
      probe.sizes.back() = size;
      const auto is_same = [&](const Sizing& other) { return other.sizes == probe.sizes; };
      if (std::none_of(probes_.begin(), probes_.end(), is_same)) probes_.push_back(std::move(probe));
    };
    add_probe(largest, range.min);
    add_probe(largest, (range.min + range.max) / 2);
    add_probe(largest, std::max(range.min, range.max - 1));
    add_probe(least, range.max);
  }

  void each_probe(const auto& visit) const {
    for (std::size_t at = 0; at < probes_.size(); ++at) {
      try {
        visit(at);
      } catch (const Error& error) {
        probes_[at].blame(error, list_);
      }
    }
  }

  ValueDescription& value_at(ValueId id) {
    if (id >= std::ssize(values_)) values_.resize(id + 1);
    return values_[id];
  }

  /// Names each axis that differs among the probes after the range that it equals, or else after its bounds.
  void label(ValueId id, Value& value) const {
    value.labels.clear();
    if (!probes_[largest].has(id)) return;
    for (int axis = 0; axis < value.rank(); ++axis) {
      std::int64_t lowest = value.dims[axis];
      std::int64_t highest = lowest;
      for (const Sizing& probe : probes_) {
        lowest = std::min(lowest, probe.size_of(id, axis));
        highest = std::max(highest, probe.size_of(id, axis));
      }
      if (lowest == highest) continue;
      value.labels.resize(value.rank());
      value.labels[axis] = text(lowest, "..", highest);
      for (std::size_t range = 0; range < list_.size(); ++range) {
        bool is_equal = true;
        for (const Sizing& probe : probes_) is_equal = is_equal && probe.size_of(id, axis) == probe.sizes[range];
        if (is_equal) value.labels[axis] = list_[range].name;
      }
    }
  }

  std::vector<Range> list_;
  std::vector<Sizing> probes_;
  std::vector<std::optional<NodeDescription>> nodes_;  // by node, up to the last ranged one
  std::vector<ValueDescription> values_;               // likewise by value
};

}  // namespace weft::detail
