// A matmul that dequantizes its block-scaled weight on the way. Only the planner makes one.
#pragma once

#include "weft/ops/block_scale.hpp"
#include "weft/ops/grouped_matmul.hpp"

namespace weft::detail {

/// input [..., in], of 16 bits, times the transpose of a weight [out, in] that is dequantized into the input's type.
/// With `counts` it is a grouped matmul, and the weight is [groups, out, in].
struct PackedMatmul {
  static constexpr Role role = Role::contraction;

  enum Input { input, data, scales, counts };

  BlockDequantize weight = {};

  static void fields(auto& self, auto&& each) {
    auto& [weight] = self;
    BlockDequantize::fields(weight, each);
  }

  static Signature signature() { return {"packed_matmul", {"input", "data", "scales", "counts"}, {"Y"}}; }

  static Inference infer(const Operands& in) {
    Dims dims = in[input].dims;
    dims.back() = in[data].dim(-2);
    return {{{dims, in.float_result(in[input].type)}}};
  }

  void expand(Emitter& e) const {
    const ValueId x = e.input(input);
    const ValueId rows = e.add(weight, {e.input(data), e.input(scales)});
    e[rows].type = e[x].type;
    const ValueId columns = e.add(Transpose::of_matrices(e[rows].rank()), {rows});
    if (e.input(counts) == none) return e.define({e.output()}, Matmul{}, {x, columns});
    e.define({e.output()}, GroupedMatmul{}, {x, e.input(counts), none, columns});
  }
};

}  // namespace weft::detail
