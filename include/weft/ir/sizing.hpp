// Ops know nothing of ranges. The `Ir` has the largest sizes, and inferring its nodes again gives it at any others.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/ir/ranges.hpp"

namespace weft::detail {

/// A graph with each range at one size. Values enter it in the order of their ids.
class Sizing {
 public:
  Dims sizes;  ///< By range.

  /// Whether the dims of `id` are worked out from the ranges.
  bool has(ValueId id) const { return id < std::ssize(dims_) && !dims_[id].empty(); }

  const Dims& dims_of(const Ir& ir, ValueId id) const { return has(id) ? dims_[id] : ir[id].dims; }

  std::int64_t size_of(ValueId id, int axis) const { return dims_[id][axis]; }

  void set(ValueId id, Dims dims) {
    if (id >= std::ssize(dims_)) dims_.resize(id + 1);
    dims_[id] = std::move(dims);
  }

  void take_back(const Ir& ir) { dims_.resize(ir.values.size()); }

  Dims evaluate(const Ir& ir, const Shape& shape) const {
    Dims dims;
    for (const Dim& dim : shape) dims.push_back(evaluate(ir, dim));
    return dims;
  }

  Dims input_dims(const Ir& ir, const Value& input, const Shape& shape, SourceLocation where) const {
    Dims dims = evaluate(ir, shape);
    require_within(input, "dims", dims, input.dims, where);
    return dims;
  }

  Dims strides(const Ir& ir, const Value& value, const Shape& given, SourceLocation where) const {
    Dims found = evaluate(ir, given);
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (value.dims[axis] <= 1) found[axis] = value.strides[axis];  // it means nothing
    }
    require_within(value, "strides", found, value.strides, where);
    return found;
  }

  /// The node's op, settled at these sizes, and its results. Their types may be others than at the largest sizes.
  std::pair<Op, Inference> infer(const Ir& ir, const Node& node, const NodeDescription& described,
                                 const std::optional<Shape>& requested) const {
    Site site{.name = node.name, .where = described.where, .sizes = evaluate(ir, described.sizes)};
    if (requested) site.requested_dims = input_dims(ir, ir[node.outputs.front()], *requested, site.where);
    for (int index = 0; index < rank(site.sizes); ++index) {
      require_of(ir[node.outputs.front()], (site.sizes[index] < 0) == (described.sizes[index].size() < 0), site.where,
                 "a ranged size may not change its sign, since a negative one has a meaning of its own");
    }

    Ir operands;
    std::vector<ValueId> ports;
    for (const ValueId id : node.inputs) {
      ports.push_back(id == none ? none : operands.value_count());
      operands.values.push_back(id == none ? Value{} : ir[id]);
      if (id != none) operands.values.back().dims = dims_of(ir, id);
    }
    auto inferred = operands.infer(described.op, ports, site);

    std::vector<Result>& results = inferred.second.results;
    if (requested && site.requested_dims != results.front().dims) {
      require_of(ir[node.outputs.front()], false, site.where, contradiction(node, evaluate(ir, *requested)));
    }
    for (std::size_t port = 0; port < results.size(); ++port) {
      if (node.outputs[port] == none) continue;
      const Value& largest = ir[node.outputs[port]];
      require_of(largest, rank(results[port].dims) == largest.rank(), site.where, "its rank changes with the sizes");
      if (largest.is_output) require_within(largest, "dims", results[port].dims, largest.dims, site.where);
      if (results[port].follows != none) results[port].follows = node.inputs[results[port].follows];
    }
    if (node.op.role() == Role::pointwise) require_same_broadcast(ir, node, results.front().dims, site.where);
    return inferred;
  }

  void require_fit_for_output(const Ir& ir, ValueId id, SourceLocation where) const {
    require_within(ir[id], "dims", dims_of(ir, id), ir[id].dims, where);
  }

  /// Throws `error` again, with these sizes in its message.
  [[noreturn]] void blame(const Error& error, const std::vector<Range>& ranges) const {
    std::vector<std::string> each;
    each.reserve(ranges.size());
    for (const Range& range : ranges) each.push_back(text(range.name, " = ", sizes[each.size()]));
    fail(error.code(), error.what(), " (with ", joined(each, ", "), ')');
  }

 private:
  std::int64_t evaluate(const Ir& ir, const Dim& dim) const {
    const DimFormula* formula = DimFormula::of(dim);
    if (formula == nullptr) return dim.size();
    if (formula->kind == DimFormula::Kind::range) return sizes[formula->index];
    if (formula->kind == DimFormula::Kind::axis) return dims_of(ir, formula->index)[formula->axis];
    return calculate(formula->operation, evaluate(ir, formula->left), evaluate(ir, formula->right));
  }

  /// Callers allocate for the largest sizes, so no input or output may need more at others.
  static void require_within(const Value& value, const char* what, const Dims& found, const Dims& largest,
                             SourceLocation where) {
    bool holds = found.size() == largest.size();
    for (int axis = 0; holds && axis < rank(found); ++axis) holds = found[axis] >= 0 && found[axis] <= largest[axis];
    if (holds) return;
    require_of(value, false, where,
               text("its ", what, ' ', found, " must lie between 0 and those at the largest sizes, ", largest));
  }

  /// A ranged dim is not repeated for being 1 at some size.
  void require_same_broadcast(const Ir& ir, const Node& node, const Dims& result, SourceLocation where) const {
    const Dims& largest = ir[node.outputs.front()].dims;
    for (const ValueId id : node.inputs) {
      if (id == none || !has(id) || broadcast(largest, ir[id].dims) != largest) continue;
      for (int axis = 0; axis < ir[id].rank(); ++axis) {
        const bool is_repeated = dims_[id][axis] == 1 && result[axis + rank(result) - ir[id].rank()] != 1;
        require_of(ir[id], !is_repeated || !ir[id].is_ranged(axis), where,
                   "a ranged dim does not broadcast, even where it is 1");
      }
    }
  }

  std::vector<Dims> dims_;  // by value
};

}  // namespace weft::detail
