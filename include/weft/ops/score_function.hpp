// A function of one attention score: pointwise ops on single elements, and loads from tensors.
//
// Attention holds it as text, which is thereby printed, saved and part of a step's key like any other attribute:
//
//   %0 = sub key query; %1 = load 0 head; %2 = mul %0 %1 as f16; %3 = add score %2
//
// An operand is an argument, an earlier result or a number. A mode with a parameter takes that last. A load names a
// tensor by its place among those that the attention lists, and then an index for each axis. `as` forces a rounding.
// The last statement gives the result.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ops/pointwise.hpp"

namespace weft::detail {

/// One element of a tensor outside the function. Its operands are the indices, each of which is clamped to its axis.
struct ElementLoad {
  static constexpr Role role = Role::lookup;

  int table = 0;
  DataType type = f32;

  static void fields(auto& /*self*/, auto&& /*each*/) {}
  static Signature signature() { return {"load", {}, {"Y"}}; }

  Inference infer(const Operands& in) const {
    for (int axis = 0; axis < in.size(); ++axis) in.require(is_integer(in[axis].type), "the indices must be integers");
    return {{{{}, type}}, type};
  }
};

struct ScoreFunction {
  /// The ids of the first values of `ir`.
  enum Argument { score, batch, head, query, key, argument_count };

  static constexpr std::string_view argument_names[] = {"score", "batch", "head", "query", "key"};
  static constexpr int max_statements = 128;

  Ir ir;  ///< All of its values have rank 0.
  ValueId result = none;
  ValueId slope = none;  ///< Of the result by the score, once ops/score_slope.hpp has added it. `none` stands for 0.

  bool reads(Argument argument) const {
    return std::any_of(ir.nodes.begin(), ir.nodes.end(),
                       [=](const Node& node) { return contains(node.inputs, ValueId{argument}); });
  }
};

/// Makes a function from its text. It throws if that is malformed or breaks a rule of an op.
class ScoreParser {
 public:
  /// `site` names the function and gives its float type.
  static ScoreFunction parse(std::string_view source, const std::vector<const Value*>& tables, const Site& site) {
    ScoreParser parser(tables, site);
    while (!source.empty()) {
      const std::size_t end = std::min(source.find("; "), source.size());
      parser.add_statement(source.substr(0, end));
      source.remove_prefix(std::min(end + 2, source.size()));
    }
    return std::move(parser.function_);
  }

 private:
  ScoreParser(const std::vector<const Value*>& tables, const Site& site) : tables_(tables), site_(site) {
    for (const std::string_view name : ScoreFunction::argument_names) {
      function_.ir.add_value({.name = std::string(name), .type = name == "score" ? site.least_compute : i32});
    }
  }

  void require(bool holds, std::string_view rule) const {
    if (holds) return;
    fail(ErrorCode::invalid_graph, site_.where, ": ", site_.name, ", statement ", function_.ir.node_count(), ": ",
         rule);
  }

  std::string_view next_word() {
    require(!rest_.empty(), "it ends too soon");
    const std::string_view word = rest_.substr(0, rest_.find(' '));
    rest_.remove_prefix(std::min(word.size() + 1, rest_.size()));
    return word;
  }

  template <class T>
  static bool read(std::string_view word, T& number) {
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    return error == std::errc() && end == word.data() + word.size();
  }

  /// The place of `word` in a table of rows with names.
  template <class Row, int Count>
  int find(const Row (&rows)[Count], std::string_view word) const {
    int index = 0;
    while (index < Count && rows[index].name != word) ++index;
    require(index < Count, "it names an unknown op or type");
    return index;
  }

  ValueId operand() {
    const std::string_view word = next_word();
    Ir& ir = function_.ir;
    if (std::int64_t integer = 0; read(word, integer)) return ir.add_literal(Number::of_integer(integer));
    if (double real = 0; read(word, real)) return ir.add_literal(Number::of_real(real));
    ValueId id = 0;
    while (id < ir.value_count() && ir[id].name != word) ++id;
    require(id < ir.value_count(), "an operand is unknown");
    return id;
  }

  ValueId add_load() {
    int table = 0;
    require(read(next_word(), table) && table >= 0 && table < std::ssize(tables_), "there is no such tensor to load");
    std::vector<ValueId> indices(tables_[table]->rank());
    for (ValueId& index : indices) index = operand();
    return function_.ir.add_node(ElementLoad{table, tables_[table]->type}, indices, site_).outputs.front();
  }

  ValueId add_pointwise(PointwiseMode mode) {
    Pointwise op{mode};
    std::vector<ValueId> operands(info(mode).arity);
    for (ValueId& each : operands) each = operand();
    require(!info(mode).alpha || read(next_word(), op.alpha), "its parameter is no number");
    return function_.ir.add_node(op, operands, site_).outputs.front();
  }

  void add_statement(std::string_view statement) {
    rest_ = statement;
    require(function_.ir.node_count() < ScoreFunction::max_statements, "there are too many");
    const std::string name = text('%', function_.ir.node_count());
    require(next_word() == name && next_word() == "=", "it does not start with its number");
    const std::string_view op = next_word();
    function_.result = op == "load" ? add_load() : add_pointwise(static_cast<PointwiseMode>(find(mode_table, op)));
    Value& result = function_.ir[function_.result];
    result.name = name;
    if (rest_.empty()) return;
    require(next_word() == "as", "it has too many operands");
    result.type = static_cast<DataType>(find(type_table, rest_));
    result.rounds = true;
  }

  const std::vector<const Value*>& tables_;
  const Site& site_;
  ScoreFunction function_;
  std::string_view rest_;  // of the statement at hand
};

}  // namespace weft::detail
