// The statements that load, compute and store one vector of a step's values.
//
// They expect the space's indices, its `width`, and `lanes`: how many of the vector's elements exist. For value 7:
//   at.p7   its address
//   in7     its loaded vector, if it is an input
//   r7      its lanes, if the skeleton computed it
//   v7      its element in lane `i`
//   out7    its lanes on their way to memory
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/philox.hpp"
#include "weft/engines/jit/codegen/dataflow.hpp"
#include "weft/ops/dropout.hpp"

namespace weft::detail::jit {

enum class Caching {
  normal,
  bypass_l1,    ///< For full-sized inputs, which leaves L1 to the broadcast ones.
  evict_first,  ///< For full-sized inputs and outputs.
  in_order,     ///< Normal, but no load is put off until its use, which would add a trip to memory.
};

constexpr std::string_view to_string(Caching caching) {
  constexpr std::string_view names[] = {"normal", "bypass_l1", "evict_first", "in_order"};
  return names[static_cast<int>(caching)];
}

class Body {
 public:
  Body(const Dataflow& flow, Space space, Caching caching = Caching::normal)
      : flow_(flow), space_(std::move(space)), caching_(caching), sources_(flow.step().ir.values.size()) {}

  /// From now on, the input `id` is in the `Lanes` or `Packed` that `vector` names.
  void provide(ValueId id, std::string vector) { sources_[id] = std::move(vector); }

  /// Computes and stores `outputs`. It also computes `others`, and runs `per_lane`, which may `read` them.
  std::string evaluate(const Values& outputs, const Values& others = {}, std::string_view per_lane = {}) const {
    constexpr std::string_view skeleton = R"cuda(
$before
EACH(i, width) {
  $statements
}
$after
)cuda";
    std::string before;
    std::string statements;
    std::string after;
    for (const ValueId id : flow_.cone(concatenated(outputs, others))) {
      if (flow_[id].is_input() && sources_[id].empty()) {
        before += text(vector_type(id), " in", id, " = {};\n", load(id, text("in", id)));
      }
      statements += text("const ", type_name(flow_.register_type(id)), " v", id, " = ", element(id), ";\n");
    }
    for (const ValueId id : outputs) {
      before += text("Lanes<", type_name(flow_.register_type(id)), ", width> out", id, ";\n");
      statements += text("out", id, "[i] = v", id, ";\n");
      after += store(id);
    }
    return fill(skeleton, {{"before", before}, {"statements", statements.append(per_lane)}, {"after", after}});
  }

  /// The element of `id` in lane `i`, as `type`.
  std::string read(ValueId id, DataType type) const {
    const Value& value = flow_[id];
    if (type == f32 && value.is_input() && is_byte_integer(value.type))
      return text("byte_as_float(", vector_of(id), ", i)");
    if (!value.literal) return flow_.register_type(id) == type ? text('v', id) : cast(type, text('v', id));
    return cast(type, flow_.literal(id));
  }

  /// The type that holds a loaded vector of the input `id`.
  std::string vector_type(ValueId id) const {
    const Access access = space_.access(flow_[id]);
    const std::string_view type = type_name(flow_[id].type);
    if (access.kind == Access::packed) return text("Packed<", type, ", ", space_.width, ", ", access.bytes, '>');
    return text("Lanes<", type, ", ", access.kind == Access::uniform ? 1 : space_.width, '>');
  }

  /// A statement that loads `vector`, which must be zero, from the input `id`.
  std::string load(ValueId id, std::string_view vector) const {
    const Dims strides = space_.strides(flow_[id]);
    switch (space_.access(flow_[id]).kind) {
      case Access::uniform:
        return text("if (lanes > 0) ", vector, "[0] = at.p", id, '[', space_.offset(flow_.symbols(), strides), "];\n");
      case Access::packed:
        return text("device::load<", hints(id), ">(", vector, ", at.p", id, " + (",
                    space_.offset(flow_.symbols(), strides), "), lanes);\n");
      case Access::scattered:
        break;
    }
    return text(each_present_lane(), vector, "[i] = at.p", id, '[', space_.lane_offset(flow_.symbols(), strides),
                "];\n");
  }

 private:
  std::string vector_of(ValueId input) const { return sources_[input].empty() ? text("in", input) : sources_[input]; }

  std::string element(ValueId id) const {
    if (flow_[id].is_input()) return text(vector_of(id), "[i]");
    if (flow_.is_nearest_byte(id)) return nearest_byte(id);
    const std::string result = flow_.is_elementwise(id) ? call(id) : text('r', id, "[i]");
    const DataType type = flow_.register_type(id);
    return type == flow_.producer(id).compute ? result : cast(type, result);
  }

  std::string nearest_byte(ValueId id) const {
    const Node& node = flow_.producer(id);
    const bool has_zero_point = mode_of(node) == PointwiseMode::add;
    const Node& rounding = has_zero_point ? flow_.producer(node.inputs[0]) : node;
    return text("nearest_byte<", type_name(flow_[id].type), ">(", read(rounding.inputs[0], f32),
                has_zero_point ? text(", ", read(node.inputs[1], f32)) : "", ')');
  }

  std::string call(ValueId id) const {
    const Node& node = flow_.producer(id);
    if (const auto* dropout = node.op.as<Dropout>()) return drop(node, dropout->probability);
    if (const int port = flow_.fused_product(node); port != none) return multiply_add(node, port);
    const Function function = flow_.function(id);
    std::vector<std::string> arguments;
    for (const ValueId operand : Dataflow::operands_of(node)) arguments.push_back(read(operand, node.compute));
    if (info(function.mode).alpha) {
      arguments.push_back(cast(node.compute, real_literal(node.op.as<Pointwise>()->alpha)));
    }
    if (function.mode == PointwiseMode::gen_index) {
      arguments.push_back(index_along(flow_[id], node.op.as<Pointwise>()->axis));
    }
    const bool is_short = !function.is_coarse() && flow_.is_quantizing_quotient(id) && is_ordinary(node.inputs[1]);
    return text(is_short ? "steps_of_scale" : function.name(), '(', joined(arguments, ", "), ')');
  }

  /// Whether `scale` is a number by which no quotient that matters to 8 bits has a remainder that underflows.
  bool is_ordinary(ValueId scale) const {
    const Value& value = flow_[scale];
    return value.literal && value.literal->real > 0x1p-40 && value.literal->real < 0x1p40;
  }

  /// A sum or a difference whose operand at `port` is a product.
  std::string multiply_add(const Node& node, int port) const {
    const Node& product = flow_.producer(node.inputs[port]);
    const bool subtracts = mode_of(node) == PointwiseMode::sub;
    return text("fma(", subtracts && port == 1 ? "-" : "", read(product.inputs[0], node.compute), ", ",
                read(product.inputs[1], node.compute), ", ", subtracts && port == 0 ? "-" : "",
                read(node.inputs[1 - port], node.compute), ')');
  }

  std::string drop(const Node& node, double probability) const {
    const Dims& dims = flow_[node.outputs.front()].dims;
    return fill("(random_bits($seed, $offset, $index) >= $threshold ? $input * $scale : 0)",
                {{"seed", read(node.inputs[Dropout::seed], i64)},
                 {"offset", read(node.inputs[Dropout::offset], i64)},
                 {"index",
                  space_.lane_offset(flow_.symbols(), broadcast_strides(dims, dense_strides(dims), rank(space_.dims)))},
                 {"threshold", drop_threshold(probability)},
                 {"input", read(node.inputs[Dropout::input], node.compute)},
                 {"scale", cast(node.compute, real_literal(dropout_scale(probability)))}});
  }

  /// An index is the offset into a tensor that has stride 1 on one axis, and 0 elsewhere.
  std::string index_along(const Value& result, int axis) const {
    Dims strides(result.dims.size(), 0);
    strides[axis] = 1;
    return space_.lane_offset(flow_.symbols(), broadcast_strides(result.dims, strides, rank(space_.dims)));
  }

  std::string store(ValueId id) const {
    const Value& value = flow_[id];
    const Dims strides = space_.strides(value);
    // A cache write's skeleton defines `shift`, the offset of its first row.
    const std::string_view shift = flow_.producer(id).op.role() == Role::scatter ? "shift + " : "";
    const Access access = space_.access(value);
    if (access.kind == Access::packed) {
      return text("store<", hints(id), ", ", access.bytes, ">(at.p", id, " + (", shift,
                  space_.offset(flow_.symbols(), strides), "), out", id, ", lanes);\n");
    }
    return text(each_present_lane(), "at.p", id, '[', shift, space_.lane_offset(flow_.symbols(), strides),
                "] = ", cast(value.type, text("out", id, "[i]")), ";\n");
  }

  std::string_view each_present_lane() const {
    return space_.is_ragged() ? "EACH(i, width) if (i < lanes) " : "if (lanes > 0) EACH(i, width) ";
  }

  std::string hints(ValueId id) const {
    const bool is_stream = !flow_.streams({id}, space_.dims).empty();
    return text(is_stream || caching_ == Caching::in_order ? caching_ : Caching::normal, ", ", space_.is_ragged());
  }

  const Dataflow& flow_;
  Space space_;
  Caching caching_;
  std::vector<std::string> sources_;  // by value; empty for an input that is loaded where it is used
};

}  // namespace weft::detail::jit
