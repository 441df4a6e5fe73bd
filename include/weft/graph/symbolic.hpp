// A graph's ranged sizes as products of symbols, which ir/symbols.hpp explains.
//
// Ops compute on plain numbers. So each distinct node is inferred at a hundred sizes, and each number of its results is
// matched with a product of the symbols that there are. One that matches none is a new symbol.
//
// A match may be a coincidence: n / 256 and (n - 1) / 256 differ at few sizes. So a node that does more than multiply
// its operands' symbols is inferred again in every run, and at a thousand neighbouring sizes ahead.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/interruption.hpp"
#include "weft/core/overlap.hpp"
#include "weft/graph/monomials.hpp"
#include "weft/graph/specialize.hpp"
#include "weft/ir/symbols.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/ops/view.hpp"

namespace weft::detail {

class SymbolicGraph {
 public:
  /// Throws if the graph is not valid at every size, or if more than its sizes depends on the ranges.
  explicit SymbolicGraph(std::shared_ptr<const GraphState> graph) : SymbolicGraph(std::move(graph), {}) {
    if (const std::vector<Dims> missed = irregular_sizes(); !missed.empty()) *this = SymbolicGraph(graph_, missed);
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

  /// The values of the symbols. Nothing at sizes that break a rule which all samples kept.
  /// Throws unless `sizes` has a size within each range, and no others.
  std::optional<Dims> find_symbols(const Sizes& sizes) const {
    Dims values;
    if (first_irregular(checked_sizes(graph_->ranges(), sizes), values) != none) return std::nullopt;
    return values;
  }

  /// The same, but it throws in place of giving nothing.
  Dims symbols_at(const Sizes& sizes) const {
    Dims values;
    const ValueId id = first_irregular(checked_sizes(graph_->ranges(), sizes), values);
    if (id == none) return values;
    fail(ErrorCode::unsupported, "tensor \"", largest()[id].name,
         "\" follows the ranges irregularly at these sizes: call specialize for them");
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
  };

  /// A source that each run asks again. A symbol that is no range is defined by the first such number that has it.
  struct Computed {
    Source source;
    Monomials::List numbers;
  };

  struct Numbers {
    Dims sizes;
    std::optional<Op> op = {};
  };

  SymbolicGraph(std::shared_ptr<const GraphState> graph, const std::vector<Dims>& further_samples)
      : graph_(std::move(graph)),
        monomials_(graph_->ranges(), further_samples),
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

  /// The ranged values on whose dims a source's numbers depend.
  std::vector<ValueId> ranged_operands(const Source& source) const {
    std::vector<ValueId> read = measured_values(shape_of(source));
    if (source.kind == Source::node)
      read.insert(read.end(), node_of(source.id).inputs.begin(), node_of(source.id).inputs.end());
    std::erase_if(read, [&](ValueId id) { return id == none || dims_[id].empty(); });
    return read;
  }

  Numbers numbers_of(const Source& source, const Dims& ranges, const Dims& symbols) const {
    Sizing sizing;
    sizing.sizes = ranges;
    for (const ValueId id : ranged_operands(source)) sizing.set(id, evaluate(dims_[id], symbols));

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
    Monomials::List& numbers = known->second;
    for (const Dims& column : columns) {
      std::optional<Monomial> found = monomials_.match(column);
      numbers.push_back(found ? *std::move(found) : monomials_.add(column));
    }
    if (!only_multiplies(source, numbers)) computed_.push_back({source, numbers});
    return numbers;
  }

  static bool is_product(const Dim& dim) {
    const DimFormula* formula = DimFormula::of(dim);
    if (formula == nullptr || formula->kind != DimFormula::Kind::arithmetic) return true;
    return formula->operation == '*' && is_product(formula->left) && is_product(formula->right);
  }

  /// Whether `numbers` are products of symbols that the source was given.
  bool only_multiplies(const Source& source, const Monomials::List& numbers) const {
    const Shape shape = shape_of(source);
    if (!std::all_of(shape.begin(), shape.end(), is_product)) return false;
    std::set<int> unexplained;
    for (const Monomial& number : numbers) unexplained.insert(number.symbols.begin(), number.symbols.end());
    for (const ValueId id : ranged_operands(source)) {
      for (const Monomial& dim : dims_[id]) {
        for (const int symbol : dim.symbols) unexplained.erase(symbol);
      }
    }
    for (const Dim& dim : sources_of(shape)) {
      const DimFormula& formula = *DimFormula::of(dim);
      if (formula.kind != DimFormula::Kind::range) continue;
      std::erase_if(unexplained, [&](int symbol) { return monomials_.is_range(symbol, formula.index); });
    }
    return unexplained.empty();
  }

  /// Works out the symbols' `values`. Returns the first value whose numbers are not as matched, or `none`.
  ValueId first_irregular(const Dims& ranges, Dims& values) const {
    values = monomials_.of_ranges(ranges);
    for (const auto& [source, numbers] : computed_) {
      const Dims found = numbers_of(source, ranges, values).sizes;
      for (std::size_t position = 0; position < numbers.size(); ++position) {
        const auto& [coefficient, symbols] = numbers[position];
        if (symbols.empty() || symbols.back() < std::ssize(values)) continue;
        if (!monomials_.admits(values.size(), found[position] / coefficient)) return source.id;
        values.push_back(found[position] / coefficient);
      }
      if (evaluate(numbers, values) != found) return source.id;
    }
    return none;
  }

  /// Among the first sizes of each range, with the others at their largest. Those have every remainder of a block.
  std::vector<Dims> irregular_sizes() const {
    constexpr std::int64_t longest_block = 1024;
    std::vector<Dims> found;
    Dims values;
    for (std::size_t index = 0; index < graph_->ranges().size(); ++index) {
      const Range& range = graph_->ranges()[index];
      Dims sizes = monomials_.samples().front().ranges;
      for (sizes[index] = range.min; sizes[index] < std::min(range.max, range.min + longest_block); ++sizes[index]) {
        interruption_point();
        if (first_irregular(sizes, values) != none) found.push_back(sizes);
      }
    }
    return found;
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

  /// What holds at each sample need not hold for stand-ins: a symbol may be a product of later ones, and a range from 1
  /// to 2 broadcasts to 2 at both its sizes.
  static void require_consistent(const Ir& ir, const Node& node) {
    const auto operand = [&](int port) -> const Value& { return ir[node.inputs[port]]; };
    if (node.op.as<Reshape>() != nullptr && operand(0).elements() != ir[node.outputs[0]].elements()) {
      fail(ErrorCode::unsupported, "reshape \"", node.name, "\": its sizes are no products of its operand's");
    }
    if (node.op.as<Matmul>() != nullptr && !broadcast(batch_dims(operand(0).dims), batch_dims(operand(1).dims))) {
      fail(ErrorCode::unsupported, "matmul \"", node.name, "\": a batch dim broadcasts only at some sizes");
    }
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
  std::vector<Computed> computed_;
  std::map<std::string, Monomials::List> matched_;  // by key
};

}  // namespace weft::detail
