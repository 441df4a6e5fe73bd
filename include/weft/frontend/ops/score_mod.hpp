// A score function is recorded as ordinary nodes. Those that depend on its score are replayed in a `ScoreGraph`, and
// the others' results are loaded there.
#pragma once

#include <map>
#include <vector>

#include "weft/frontend/ops/pointwise.hpp"

namespace weft::frontend {

/// The element of `x`, which broadcasts to the scores, for the score at hand.
inline Tensor load_for_score(ScoreGraph& s, const Tensor& x) {
  require(x.rank() <= 4, Code::INVALID_VALUE, "a score function reads a tensor of the dims ", x.dims());
  const Tensor coordinates[] = {s.batch, s.head, s.query, s.key};
  std::vector<Operand> indices;
  for (int axis = -x.rank(); axis < 0; ++axis) indices.push_back(x.dim(axis) == 1 ? Operand(0) : coordinates[4 + axis]);
  return s.load(x, indices);
}

/// Whether `node` reads one of the tensors for which `is_member` holds. An attention's own ports are outputs.
inline bool reads_any(const NodeRecord& node, const auto& is_member) {
  return std::ranges::any_of(
      node.parts, [&](const Field& part) { return part.kind == Field::Kind::input && is_member(part.tensor); });
}

/// `scores` are the dims of all of them.
inline ScoreMod replayed_score_mod(Call& attention, const Dims& scores) {
  Lowering& lowering = attention.lowering;
  return [&lowering, scores, first = attention.id("score"), last = attention.id("modified_score")](ScoreGraph& s) {
    std::map<Id, Tensor> values = {{first, s.score}};
    const auto value_of = [&](Id id) {
      if (values.contains(id)) return values[id];
      const Tensor outer = lowering.value(id);
      require(detail::broadcast(scores, outer.dims()) == scores, Code::INVALID_VALUE, lowering[id],
              " does not broadcast to the scores ", scores);
      return load_for_score(s, outer);
    };
    for (const NodeRecord& node : lowering.description.nodes) {
      if (!reads_any(node, [&](Id id) { return values.contains(id); })) continue;
      require_support(node.op == "pointwise", "a score function can have only pointwise ops, not ", node.op);
      Call call(lowering, node);
      const auto [mode, is_backward] = pointwise_form(call);
      require_support(!is_backward, "a score function cannot have the gradient of an activation");
      Tensor result;
      if (mode == Mode::gen_index) {
        call.accept("a");
        result = std::array{s.batch, s.head, s.query, s.key}[call.axis("axis", 4)];
      } else {
        result = apply_pointwise(s, call, mode, [&](const char* port) { return value_of(call.id(port)); });
      }
      const TensorRecord& record = call.record("OUT_0");
      require_support(record.is_virtual, record, " is inside a score function, and cannot be an output");
      const std::optional<DataType> type = record.type == Type::BOOLEAN ? boolean : weft_type(record.type);
      values[call.id("OUT_0")] =
          lowering.is_typed(record) && type && type != result.data_type() ? s.cast(result, *type) : result;
      call.finish();
    }
    return value_of(last);
  };
}

}  // namespace weft::frontend
