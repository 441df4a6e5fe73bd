// Rotary position embedding.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "weft/ops/view.hpp"

namespace weft {

struct RotaryOptions {
  /// Pairs neighbours (2i, 2i + 1), as GPT-J does, and not the halves (i, i + head / 2), as Llama does.
  bool interleaved = false;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

/// Each pair (a, b) of the last axis becomes (a * cos - b * sin, b * cos + a * sin).
struct Rotary {
  static constexpr Role role = Role::shorthand;

  enum Input { input, cosines, sines };

  bool interleaved = false;

  static void fields(auto& self, auto&& each) {
    auto& [interleaved] = self;
    each("interleaved", interleaved);
  }

  static Signature signature() { return {"rotary_embedding", {"input", "cos", "sin"}, {"Y"}}; }

  static Inference infer(const Operands& in) {
    const Value& x = in.floats(input);
    in.require(x.rank() > 0 && x.dim(-1) % 2 == 0, "the last dim of ", x.name, " must be even");
    for (const int port : {cosines, sines}) {
      Dims dims = in.floats(port).dims;
      in.require(!dims.empty() && (dims.back() == x.dim(-1) || dims.back() == x.dim(-1) / 2), "the last dim of ",
                 in[port].name, " must be ", x.dim(-1), " or ", x.dim(-1) / 2);
      dims.back() = x.dim(-1);
      in.require(broadcast(x.dims, dims) == x.dims, in[port].name, " does not broadcast to ", x.name);
    }
    return {{{x.dims, in.float_result(x.type), in.id(input)}}, in.float_compute()};
  }

  bool canonicalize(Emitter& e) const {
    using enum PointwiseMode;
    const auto [a, b] = members(e, input);
    const auto [cos_a, cos_b] = members(e, cosines);
    const auto [sin_a, sin_b] = members(e, sines);
    const Value& y = e[e.output()];
    std::vector<ValueId> turned = {e.declare(y.type, e[a].dims), e.declare(y.type, e[a].dims)};
    emit_into(e, turned[0], sub, {emit(e, mul, {a, cos_a}), emit(e, mul, {b, sin_a})});
    emit_into(e, turned[1], add, {emit(e, mul, {b, cos_b}), emit(e, mul, {a, sin_b})});
    if (!interleaved) {
      e.define({e.output()}, Concat{-1}, turned);
      return true;
    }
    Dims columns = e[a].dims;
    columns.push_back(1);
    for (ValueId& member : turned) member = e.add(Reshape{columns}, {member});
    e.define({e.output()}, Reshape{y.dims}, {e.add(Concat{-1}, turned)});
    return true;
  }

 private:
  /// The first and the second members of the pairs. A table of half the size serves both.
  std::array<ValueId, 2> members(Emitter& e, int port) const {
    const ValueId id = e.input(port);
    const std::int64_t head = e[e.input(input)].dim(-1);
    if (e[id].dim(-1) != head || head == 0) return {id, id};
    if (interleaved) return {e.add(Slice{-1, 0, head, 2}, {id}), e.add(Slice{-1, 1, head, 2}, {id})};
    return {e.add(Slice{-1, 0, head / 2}, {id}), e.add(Slice{-1, head / 2, head}, {id})};
  }
};

template <class Graph>
class RotaryOps {
 public:
  /// Turns pairs of the input's last axis. `cos` and `sin` broadcast to the input, and hold an entry for each
  /// element of that axis or for each pair.
  Tensor rotary_embedding(const Tensor& input, const Tensor& cos, const Tensor& sin, const RotaryOptions& options = {},
                          SourceLocation where = SourceLocation::current()) {
    return build(*this, Rotary{options.interleaved}, {input, cos, sin}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
