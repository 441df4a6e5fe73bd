// Each input and node that depends on a range is checked at a few sizes, the probes, so that what holds only at the
// largest is refused at the call that adds it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/ir/builder.hpp"
#include "weft/ir/sizing.hpp"

namespace weft::detail {

/// A template for the reason that the op families are: only a call compiles it.
template <class Graph>
class ProbedRanges final : public Ranges {
 public:
  explicit ProbedRanges(std::uint64_t graph) : graph_(graph) {}

  std::shared_ptr<Ranges> copy() const override { return std::make_shared<ProbedRanges>(*this); }
  const std::vector<Range>& list() const override { return list_; }

  const NodeDescription* of_node(NodeId id) const override {
    return id < std::ssize(nodes_) && nodes_[id] ? &*nodes_[id] : nullptr;
  }

  ValueDescription of_value(ValueId id) const override {
    return id < std::ssize(values_) ? values_[id] : ValueDescription{};
  }

  Dim add(const Range& range, SourceLocation where) override {
    const auto require = [&](bool holds, const std::string& rule) {
      if (!holds) fail(ErrorCode::invalid_graph, where, ": range \"", range.name, "\": ", rule);
    };
    for (int index = 0; index < std::ssize(list_); ++index) {
      const Range& known = list_[index];
      if (known.name != range.name) continue;
      require(known.min == range.min && known.max == range.max, text("it is from ", known.min, " to ", known.max));
      return DimFormula{.graph = graph_, .index = index}.as_dim(range.max);
    }
    require(is_identifier(range.name), "its name must be of letters, digits and '_', and not start with a digit");
    require(0 <= range.min && range.min <= range.max && range.max <= max_elements,
            text("it needs 0 <= min <= max <= 2^48, not ", range.min, " and ", range.max));
    require(std::ssize(list_) < max_ranges, text("a graph has at most ", max_ranges, " ranges"));
    add_probes(range);
    list_.push_back(range);
    return DimFormula{.graph = graph_, .index = static_cast<int>(list_.size()) - 1}.as_dim(range.max);
  }

  void check_sources(const Ir& ir, const Shape& shape, ValueId end, SourceLocation where) const override {
    for (const Dim& source : sources_of(shape)) {
      const DimFormula& formula = *DimFormula::of(source);
      if (formula.graph != graph_) fail_on_dim(where, "belongs to another graph");
      if (formula.kind != DimFormula::Kind::axis) continue;
      if (formula.index >= end) fail_on_dim(where, "must come from a tensor that was added earlier");
      if (ir[formula.index].dims[formula.axis] != source.size()) fail_on_dim(where, "is from before a set_dim");
    }
  }

  bool is_measured(ValueId id) const override { return measured_.contains(id); }

  void set_input(const Ir& ir, ValueId id, Value& input, const Shape& shape, const Shape& strides,
                 SourceLocation where) override {
    const bool is_ranged = shape.is_ranged();
    std::vector<Dims> probed(probes_.size());
    if (is_ranged) each_probe([&](std::size_t at) { probed[at] = probes_[at].input_dims(ir, input, shape, where); });
    set_strides(ir, id, input, strides, where);
    for (std::size_t at = 0; at < probes_.size(); ++at) probes_[at].set(id, std::move(probed[at]));
    value_at(id).dims = is_ranged ? std::optional(shape) : std::nullopt;
    label(id, input);
    measure(shape);
  }

  void set_strides(const Ir& ir, ValueId id, const Value& value, const Shape& strides, SourceLocation where) override {
    if (strides.is_ranged()) each_probe([&](std::size_t at) { probes_[at].strides(ir, value, strides, where); });
    value_at(id).strides = strides.is_ranged() ? strides : Shape{};
    value_at(id).where = where;
    measure(strides);
  }

  void add_node(Ir& ir, const Op& op, const Shape& sizes, SourceLocation where) override {
    set_node(ir, ir.node_count() - 1, {op.settles_once() ? ir.nodes.back().op : op, sizes, where}, {});
    measure(sizes);
  }

  void take_back(const Ir& ir) override {
    for (Sizing& probe : probes_) probe.take_back(ir);
    nodes_.resize(ir.nodes.size());
    values_.resize(ir.values.size());
    measured_.clear();
    for (const std::optional<NodeDescription>& node : nodes_) {
      if (node) measure(node->sizes);
    }
    for (const ValueDescription& value : values_) {
      if (value.dims) measure(*value.dims);
      measure(value.strides);
    }
  }

  void set_dims(Ir& ir, ValueId id, const Shape& shape, SourceLocation where) override {
    const NodeId producer = ir[id].producer;
    ir[id].labels.clear();
    if (producer == none) return set_input(ir, id, ir[id], shape, {}, where);
    const NodeDescription* earlier = of_node(producer);
    const Op& op = earlier != nullptr ? earlier->op : ir.nodes[producer].op;
    set_node(ir, producer, {op, earlier != nullptr ? earlier->sizes : Shape{}, where}, shape);
    measure(shape);
  }

  void check_output(const Ir& ir, ValueId id, SourceLocation where) const override {
    each_probe([&](std::size_t at) { probes_[at].require_fit_for_output(ir, id, where); });
  }

  /// Dims that agree at the probes may yet differ between them, so they count as new wherever they can still be set.
  bool has_shape(const Ir& ir, ValueId id, const Shape& shape, bool can_set) const override {
    bool agrees = true;
    each_probe(
        [&](std::size_t at) { agrees = agrees && probes_[at].dims_of(ir, id) == probes_[at].evaluate(ir, shape); });
    for (const ValueId source : measured_values(shape)) can_set = can_set && source < id;
    return agrees && (!can_set || (!shape.is_ranged() && !probes_[largest].has(id)));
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

  /// Checks a node of `ir` at the probes, with the dims that are `requested` of its first result.
  void set_node(Ir& ir, NodeId id, const NodeDescription& described, const std::optional<Shape>& requested) {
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

  void measure(const Shape& shape) {
    for (const ValueId id : measured_values(shape)) measured_.insert(id);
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

  std::uint64_t graph_;
  std::vector<Range> list_;
  std::vector<Sizing> probes_;
  std::vector<std::optional<NodeDescription>> nodes_;  // by node, up to the last ranged one
  std::vector<ValueDescription> values_;               // likewise by value
  std::unordered_set<ValueId> measured_;
};

template <class Graph>
class RangeOps {
 public:
  /// Declares a size that may be anything from `min` to `max`. The same call again gives the same range.
  Dim range(const std::string& name, std::int64_t min, std::int64_t max,
            SourceLocation where = SourceLocation::current()) {
    return Access::state(static_cast<Graph&>(*this))->template add_range<ProbedRanges<Graph>>({name, min, max}, where);
  }

  /// In the order of their declaration.
  std::vector<Range> ranges() const { return Access::state(static_cast<const Graph&>(*this))->ranges(); }
};

}  // namespace weft::detail
