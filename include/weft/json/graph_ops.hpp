// How each op of ops/registry.hpp is written and read.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "weft/json/graph_fields.hpp"

namespace weft::detail {

struct SavedOp {
  template <class T>
  SavedOp(const T& op, OperandRules operand_rules)
      : blank(op),
        name(blank.name()),
        rules(std::move(operand_rules)),
        takes_sizes(requires { T::takes_sizes; }),
        write(write_fields<T>),
        read(read_fields<T>) {}

  Op blank;
  std::string_view name;
  OperandRules rules;
  bool takes_sizes;
  void (*write)(const Op& op, FieldWriter& writer);
  Op (*read)(const Op& blank, FieldReader& reader);

 private:
  template <class T>
  static void write_fields(const Op& op, FieldWriter& writer) {
    T::fields(*op.as<T>(), writer);
  }

  template <class T>
  static Op read_fields(const Op& blank, FieldReader& reader) {
    T op = *blank.as<T>();
    T::fields(op, reader);
    return op;
  }
};

inline std::vector<SavedOp> list_saved_ops() {
  std::vector<SavedOp> ops;
  for_each_described_op([&](const auto& op, const OperandRules& rules) { ops.emplace_back(op, rules); });
  ops.emplace_back(Custom{}, OperandRules{.has_list = true});
  return ops;
}

inline const std::vector<SavedOp>& saved_ops() {
  static const std::vector<SavedOp> ops = list_saved_ops();
  return ops;
}

/// Null if there is none.
inline const SavedOp* find_saved_op(std::string_view name) {
  for (const SavedOp& op : saved_ops()) {
    if (op.name == name) return &op;
  }
  return nullptr;
}

}  // namespace weft::detail
