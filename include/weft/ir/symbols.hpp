// How the planner reasons about all sizes of a graph's ranges at once, with plain numbers.
//
// Each dim and stride of such a graph is a number times a product of symbols: the ranges, and the sizes that are no
// products of others, such as a convolution's positions. A symbol has a stand-in: a prime of its own, at least as large
// as the symbol gets, which divides no fixed number of the graph. So of two numbers that are made from stand-ins by
// multiplying, one equals or divides the other only if that is so at all sizes, and factoring a number gives back what
// it stands for.
//
// Sums, remainders and the order of two ranged numbers do not carry over. Code that needs those works on `SymInt`s.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/sym_int.hpp"
#include "weft/ir/ir.hpp"

namespace weft::detail {

struct Symbol {
  std::string name;
  std::int64_t least = 0;
  std::int64_t most = 0;
  std::int64_t stand_in = 0;
};

/// With none, every number stands for itself.
class Symbols {
 public:
  Symbols() = default;
  explicit Symbols(std::vector<Symbol> list) : list_(std::move(list)) {}

  const std::vector<Symbol>& list() const { return list_; }

  /// What `number` stands for.
  SymInt operator()(std::int64_t number) const {
    SymInt product = 1;
    const std::int64_t coefficient = factor(number, [&](int index) {
      product *= SymInt::symbol(index, list_[index].stand_in, list_[index].least, list_[index].most);
    });
    return product * coefficient;
  }

  /// The same in one run.
  std::int64_t operator()(std::int64_t number, SymbolValues values) const {
    std::int64_t product = 1;
    const std::int64_t coefficient = factor(number, [&](int index) { product *= values[index]; });
    return product * coefficient;
  }

  Dims operator()(Dims numbers, SymbolValues values) const {
    for (std::int64_t& number : numbers) number = (*this)(number, values);
    return numbers;
  }

  /// As in "4*tokens".
  std::string describe(std::int64_t number) const {
    std::vector<std::string> factors;
    const std::int64_t coefficient = factor(number, [&](int index) { factors.push_back(list_[index].name); });
    if (coefficient != 1 || factors.empty()) factors.insert(factors.begin(), text(coefficient));
    return joined(factors, "*");
  }

  bool is_ranged(std::int64_t number) const {
    return factor(number, [](int) {}) != number;
  }
  bool is_ranged(const Dims& numbers) const {
    return !list_.empty() && std::ranges::any_of(numbers, [&](std::int64_t number) { return is_ranged(number); });
  }

  /// A rewrite may make a literal of a size.
  bool is_ranged(const Value& value) const {
    return value.literal ? is_ranged(whole(*value.literal)) : is_ranged(value.dims) || is_ranged(value.strides);
  }

  /// Whether the attributes, operands or results of `node` are.
  bool is_ranged(const Ir& ir, const Node& node) const {
    if (list_.empty()) return false;
    bool found = is_ranged(node.op.sizes());
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for_each_present(*ids, [&](ValueId id) { found = found || is_ranged(ir[id]); });
    }
    return found;
  }

  /// `number` as an integer, or 0 if it is none.
  static std::int64_t whole(const Number& number) {
    if (number.is_integer) return number.integer;
    const bool is_whole = std::abs(number.real) <= max_elements && number.real == std::trunc(number.real);
    return is_whole ? static_cast<std::int64_t>(number.real) : 0;
  }

  Dims most() const {
    Dims values;
    for (const Symbol& symbol : list_) values.push_back(symbol.most);
    return values;
  }

 private:
  /// Calls `visit` with the index of each factor that is a symbol, and returns what is left.
  template <class Visit>
  std::int64_t factor(std::int64_t number, const Visit& visit) const {
    for (int index = 0; index < std::ssize(list_) && number > 1; ++index) {
      for (; number % list_[index].stand_in == 0; number /= list_[index].stand_in) visit(index);
    }
    return number;
  }

  std::vector<Symbol> list_;
};

inline const Symbols& symbols_of(const Ir& ir) {
  static const Symbols no_symbols;
  return ir.symbols ? *ir.symbols : no_symbols;
}

/// At least the bytes from the first element to the end of the last.
inline SymInt span_bytes(const Symbols& symbols, const Value& value) {
  if (!symbols.is_ranged(value) || value.elements() == 0) return span_bytes(value);
  const Dims strides = strides_of(value);
  SymInt span = 1;
  for (int axis = 0; axis < value.rank(); ++axis)
    span += symbols(value.dims[axis]).predecessor() * symbols(strides[axis]);
  return span * element_bytes(value.type);
}

/// The distinct numbers in `ir` that change with the sizes. Runs that agree on them have the same `at_sizes`.
inline Dims ranged_numbers(const Ir& ir) {
  std::set<std::int64_t> numbers;
  const auto add = [&](const Dims& more) { numbers.insert(more.begin(), more.end()); };
  for (const Value& value : ir.values) {
    if (value.literal) add({Symbols::whole(*value.literal)});
    add(value.dims);
    add(value.strides);
  }
  for (const Node& node : ir.nodes) add(node.op.sizes());
  std::erase_if(numbers, [&](std::int64_t number) { return !symbols_of(ir).is_ranged(number); });
  return {numbers.begin(), numbers.end()};
}

/// `ir` as it is in one run.
inline Ir at_sizes(Ir ir, SymbolValues values) {
  const auto symbols = std::exchange(ir.symbols, nullptr);
  if (!symbols) return ir;
  for (Value& value : ir.values) {
    if (value.literal && symbols->is_ranged(value)) {
      const std::int64_t size = (*symbols)(Symbols::whole(*value.literal), values);
      value.literal = value.literal->is_integer ? Number::of_integer(size) : Number::of_real(static_cast<double>(size));
    }
    value.dims = (*symbols)(std::move(value.dims), values);
    value.strides = (*symbols)(std::move(value.strides), values);
    value.labels.clear();
  }
  for (Node& node : ir.nodes) node.op = node.op.with_sizes((*symbols)(node.op.sizes(), values));
  return ir;
}

}  // namespace weft::detail
