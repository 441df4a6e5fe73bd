// A graph's ranged sizes as products of symbols, which ir/symbols.hpp explains.
//
// Ops compute on plain numbers. So each distinct node is inferred at a hundred sizes, and each number of its results is
// matched with a product of the symbols that there are. One that matches none is a new symbol, and its node is inferred
// again in every run.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/interruption.hpp"
#include "weft/core/overlap.hpp"
#include "weft/graph/monomials.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/ir/symbols.hpp"
#include "weft/ops/view.hpp"

namespace weft::detail {

class SymbolicGraph {
 public:
  /// Throws if the graph is not valid at every size, or if more than its sizes depends on the ranges.
  explicit SymbolicGraph(std::shared_ptr<const GraphState> graph)
      : graph_(std::move(graph)),
        monomials_(graph_->ranges()),
        dims_(largest().values.size()),
        strides_(largest().values.size()),
        op_sizes_(largest().nodes.size()) {
    for (ValueId id = 0; id < largest().value_count(); ++id) {
      interruption_point();
      const Value& value = largest()[id];
      const ValueDescription given = graph_->value_description(id);
      if (value.producer == none) {
        if (given.dims) dims_[id] = match({Source::input, id});
      } else if (graph_->node_description(value.producer) != nullptr && id == node_of(id).outputs.front()) {
        add_node(id);
      }
      if (given.strides.is_ranged()) strides_[id] = match({Source::strides, id});
      if (is_observed(value)) require_own_places(storage_of(largest(), id));
    }
  }

  const std::shared_ptr<const GraphState>& graph() const { return graph_; }

  /// Whether only one range varies, and no symbol shrinks as that grows.
  bool grows_with_one_range() const { return monomials_.grow_with_one_range(); }

  /// The graph with stand-ins for its symbols, each at least `scale` times as large as the symbol gets.
  Ir with_stand_ins(int scale = 1) const {
    Ir ir = largest();
    ir.symbols = std::make_shared<const Symbols>(monomials_.symbols(scale, fixed_numbers()));
    Dims stand_ins;
    for (const Symbol& symbol : ir.symbols->list()) stand_ins.push_back(symbol.stand_in);
    for (ValueId id = 0; id < ir.value_count(); ++id) {
      ir[id].labels.clear();
      if (!dims_[id].empty()) ir[id].dims = evaluate(dims_[id], stand_ins);
      if (!strides_[id].empty()) ir[id].strides = evaluate(strides_[id], stand_ins);
      if (!within_limits(ir[id].dims)) fail(ErrorCode::unsupported, "tensor \"", ir[id].name, "\" is too large");
    }
    for (NodeId index = 0; index < ir.node_count(); ++index) {
      if (graph_->node_description(index) == nullptr) continue;
      Node& node = ir.nodes[index];
      node.op = node.op.with_sizes(evaluate(op_sizes_[index], stand_ins));
      require_consistent(ir, node);
    }
    return ir;
  }

  /// The values of the symbols. Throws unless `sizes` has a size within each range, and no others.
  Dims symbols_at(const Sizes& sizes) const {
    const Dims ranges = checked_sizes(graph_->ranges(), sizes);
    Dims values = monomials_.of_ranges(ranges);
    Dims numbers;
    for (std::size_t index = 0; index < definitions_.size(); ++index) {
      const auto& [source, position, coefficient] = definitions_[index];
      if (index == 0 || source != definitions_[index - 1].source) numbers = numbers_of(source, ranges, values).sizes;
      const std::int64_t value = numbers[position] / coefficient;
      if (numbers[position] % coefficient != 0 || !monomials_.admits(values.size(), value)) {
        fail(ErrorCode::unsupported, "tensor \"", largest()[source.id].name,
             "\" follows the ranges irregularly at these sizes: call specialize for them");
      }
      values.push_back(value);
    }
    return values;
  }

 private:
  /// What yields some ranged numbers.
  struct Source {
    enum Kind {
      input,    ///< Its dims.
      node,     ///< The dims of its results, of which `id` is the first, and then the op's sizes.
      strides,  ///< Those that the caller gave.
    };

    Kind kind;
    ValueId id;

    bool operator==(const Source&) const = default;
  };

  /// Of a symbol that is no range: one of a source's numbers is this multiple of it.
  struct Definition {
    Source source;
    std::size_t position;
    std::int64_t coefficient;
  };

  struct Numbers {
    Dims sizes;
    std::optional<Op> op = {};
  };

  const Ir& largest() const { return graph_->ir(); }
  const Node& node_of(ValueId id) const { return largest().nodes[largest()[id].producer]; }

  /// What the caller gave as sizes, from which a source's numbers follow.
  Shape shape_of(const Source& source) const {
    const ValueDescription given = graph_->value_description(source.id);
    if (source.kind == Source::strides) return given.strides;
    std::vector<Dim> dims;
    if (given.dims) dims.assign(given.dims->begin(), given.dims->end());
    if (source.kind == Source::node) {
      const Shape& sizes = graph_->node_description(largest()[source.id].producer)->sizes;
      dims.insert(dims.end(), sizes.begin(), sizes.end());
    }
    return dims;
  }

  Numbers numbers_of(const Source& source, const Dims& ranges, const Dims& symbols) const {
    Sizing sizing;
    sizing.sizes = ranges;
    std::vector<ValueId> read = measured_values(shape_of(source));
    if (source.kind == Source::node)
      read.insert(read.end(), node_of(source.id).inputs.begin(), node_of(source.id).inputs.end());
    for_each_present(read, [&](ValueId id) {
      if (!dims_[id].empty()) sizing.set(id, evaluate(dims_[id], symbols));
    });

    const Value& value = largest()[source.id];
    const ValueDescription given = graph_->value_description(source.id);
    try {
      if (source.kind == Source::strides) return {sizing.strides(largest(), value, given.strides, given.where)};
      if (source.kind == Source::input) return {sizing.input_dims(largest(), value, *given.dims, given.where)};
      const Node& node = node_of(source.id);
      const auto [op, inference] = sizing.infer(largest(), node, *graph_->node_description(value.producer), given.dims);
      Dims sizes;
      for (std::size_t port = 0; port < node.outputs.size(); ++port) {
        const Dims& dims = inference.results[port].dims;
        if (node.outputs[port] != none) sizes.insert(sizes.end(), dims.begin(), dims.end());
      }
      for (const std::int64_t size : op.sizes()) sizes.push_back(size);
      return {std::move(sizes), op};
    } catch (const Error& error) {
      sizing.blame(error, graph_->ranges());
    }
  }

  std::string spell(const Dim& dim) const {
    const DimFormula* formula = DimFormula::of(dim);
    if (formula == nullptr) return text(dim.size());
    if (formula->kind == DimFormula::Kind::range) return text('r', formula->index);
    if (formula->kind == DimFormula::Kind::arithmetic) {
      return text('(', spell(formula->left), formula->operation, spell(formula->right), ')');
    }
    const Monomials::List& dims = dims_[formula->index];
    return dims.empty() ? text(dim.size()) : to_string(dims[formula->axis]);
  }

  /// Equal for sources that yield the same.
  std::string key_of(const Source& source) const {
    std::string key = text(static_cast<int>(source.kind), largest()[source.id].dims);
    for (const Dim& dim : shape_of(source)) key += text(spell(dim), ',');
    if (source.kind != Source::node) return key;
    const Op& op = graph_->node_description(largest()[source.id].producer)->op;
    key += text(op.name(), op.attributes(), graph_->value_description(source.id).dims.has_value());
    for (const ValueId id : node_of(source.id).inputs) {
      key += id == none ? ";" : text(';', largest()[id].type, largest()[id].dims, dims_[id]);
    }
    return key;
  }

  Monomials::List match(const Source& source) {
    const auto [known, is_new] = matched_.try_emplace(key_of(source));
    if (!is_new) return known->second;
    std::vector<Dims> columns;  // [number][sample]
    for (const Monomials::Sample& sample : monomials_.samples()) {
      const auto [sizes, op] = numbers_of(source, sample.ranges, sample.symbols);
      if (op) require_same_attributes(node_of(source.id), *op);
      columns.resize(sizes.size());
      for (std::size_t position = 0; position < sizes.size(); ++position) columns[position].push_back(sizes[position]);
    }
    for (std::size_t position = 0; position < columns.size(); ++position) {
      std::optional<Monomial> found = monomials_.match(columns[position]);
      if (!found)
        definitions_.push_back({source, position, found.emplace(monomials_.add(columns[position])).coefficient});
      known->second.push_back(*std::move(found));
    }
    return known->second;
  }

  void add_node(ValueId first) {
    const Monomials::List numbers = match({Source::node, first});
    auto next = numbers.begin();
    for_each_present(node_of(first).outputs, [&](ValueId id) {
      dims_[id].assign(next, next + largest()[id].rank());
      next += largest()[id].rank();
    });
    op_sizes_[largest()[first].producer].assign(next, numbers.end());
  }

  static void require_same_attributes(const Node& node, const Op& settled) {
    if (settled.with_sizes(node.op.sizes()).attributes() == node.op.attributes()) return;
    fail(ErrorCode::unsupported, node.op.name(), " \"", node.name, "\": its attributes change with the sizes");
  }

  /// It fails if a symbol is a product of later ones.
  static void require_consistent(const Ir& ir, const Node& node) {
    if (node.op.as<Reshape>() == nullptr) return;
    if (ir[node.inputs[0]].elements() == ir[node.outputs[0]].elements()) return;
    fail(ErrorCode::unsupported, "reshape \"", node.name, "\": its sizes are no products of its operand's");
  }

  /// What `validate` requires of a tensor that is written.
  void require_own_places(ValueId id) const {
    if (strides_[id].empty()) return;
    for (const Monomials::Sample& sample : monomials_.samples()) {
      const Dims dims = dims_[id].empty() ? largest()[id].dims : evaluate(dims_[id], sample.symbols);
      if (!overlaps_itself(dims, evaluate(strides_[id], sample.symbols))) continue;
      fail(ErrorCode::unsupported, "tensor \"", largest()[id].name, "\" overlaps itself at some sizes");
    }
  }

  /// The numbers that no stand-in may divide.
  Dims fixed_numbers() const {
    Dims numbers;
    const auto add = [&](const Dims& at_largest, const Monomials::List& ranged) {
      if (ranged.empty()) numbers.insert(numbers.end(), at_largest.begin(), at_largest.end());
      for (const Monomial& monomial : ranged) numbers.push_back(monomial.coefficient);
    };
    for (ValueId id = 0; id < largest().value_count(); ++id) {
      add(largest()[id].dims, dims_[id]);
      add(largest()[id].strides, strides_[id]);
      if (const std::optional<Number>& literal = largest()[id].literal) numbers.push_back(Symbols::whole(*literal));
    }
    for (NodeId index = 0; index < largest().node_count(); ++index)
      add(largest().nodes[index].op.sizes(), op_sizes_[index]);
    return numbers;
  }

  std::shared_ptr<const GraphState> graph_;
  Monomials monomials_;
  std::vector<Monomials::List> dims_;      // by value; empty if the ranges have no bearing on them
  std::vector<Monomials::List> strides_;   // likewise
  std::vector<Monomials::List> op_sizes_;  // likewise by node
  std::vector<Definition> definitions_;
  std::map<std::string, Monomials::List> matched_;  // by key
};

}  // namespace weft::detail
