// What each pointwise mode computes, as device functions.
#pragma once

#include <algorithm>
#include <iterator>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/skeleton.hpp"
#include "weft/ops/reduction.hpp"

namespace weft::detail::jit {

constexpr const Formula& formula(PointwiseMode mode) { return info(mode).formula; }

/// A pointwise mode in one compute type.
struct Function {
  PointwiseMode mode;
  DataType type;
  bool may_be_coarse = false;
  /// The compiler contracts a product and a sum use by use, so a node would have one value here and another there.
  /// A node's function forbids that. Those of inner loops allow it.
  bool forbids_fma = false;

  bool is_coarse() const { return may_be_coarse && type == f32 && !formula(mode).coarse.empty(); }
  bool is_strict() const { return forbids_fma && is_float(type) && !formula(mode).strict.empty(); }
  std::string name() const { return text(mode, is_coarse() ? "_coarse_" : is_strict() ? "_strict_" : "_", type); }

  std::string definition() const {
    constexpr std::string_view operands[] = {"$type a", "$type a, $type b", "$type a, $type b, $type mask"};
    const Formula& row = formula(mode);
    const bool wraps = is_integer(type) && !row.integer.empty();
    const std::string parameters = text(operands[info(mode).arity - 1], info(mode).alpha ? ", $type alpha" : "");
    return fill("DEVICE $type $name($parameters) { using T = $type; using U = $unsigned; return T($result); }\n",
                {{"type", type},
                 {"name", name()},
                 {"parameters", fill(parameters, {{"type", type}})},
                 {"unsigned", type == i64 ? "u64" : "u32"},
                 {"result", is_coarse()   ? row.coarse
                            : is_strict() ? row.strict
                            : wraps       ? row.integer
                                          : row.exact}});
  }
};

/// Whether the least error in an operand of `node` could move its `result` by a whole step.
inline bool has_steps(const Node& node, const Value& result) {
  constexpr PointwiseMode stepped[] = {PointwiseMode::floor, PointwiseMode::ceil, PointwiseMode::round,
                                       PointwiseMode::mod};
  return !is_wide_float(result.type) ||
         std::find(std::begin(stepped), std::end(stepped), mode_of(node)) != std::end(stepped);
}

}  // namespace weft::detail::jit
