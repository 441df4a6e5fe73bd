// A matmul that dequantizes its block-scaled weight on the way. Only the planner makes one.
#pragma once

#include <vector>

#include "weft/ops/block_scale.hpp"
#include "weft/ops/grouped_matmul.hpp"

namespace weft::detail {

/// input [..., in], of 16 bits, times the transpose of a weight [out, in] that is dequantized into the input's type.
///
/// With `counts` it is a grouped matmul, and the weight is [groups, out, in]. With `rows`, the input is first gathered
/// at those. If `is_paired`, a second weight of the same form yields a second result, so one epilogue can read both.
struct PackedMatmul {
  static constexpr Role role = Role::contraction;

  enum Input { input, data, scales, zero_points, counts, rows, data2, scales2, zero_points2 };

  static constexpr Input weight_ports[] = {data, scales, zero_points};

  BlockDequantize weight = {};
  bool is_paired = false;  ///< The signature carries it.

  int sets() const { return is_paired ? 2 : 1; }

  /// Where the weight `set` has what the first has at `part`.
  static int port(Input part, int set) { return part + set * (data2 - data); }

  static void fields(auto& self, auto&& each) {
    auto& [weight, is_paired] = self;
    BlockDequantize::fields(weight, each);
  }

  Signature signature() const {
    if (!is_paired) return {"packed_matmul", {"input", "data", "scales", "zero_points", "counts", "rows"}, {"Y"}};
    return {"paired_packed_matmul",
            {"input", "data", "scales", "zero_points", "counts", "rows", "data2", "scales2", "zero_points2"},
            {"Y", "Y2"}};
  }

  Inference infer(const Operands& in) const {
    Dims dims = in[input].dims;
    if (in.has(rows)) dims.front() = in[rows].dim(0);
    dims.back() = in[data].dim(-2);
    return {std::vector<Result>(sets(), {dims, in.float_result(in[input].type)})};
  }

  /// Parts a pair, or else dequantizes the weight.
  void expand(Emitter& e) const {
    if (is_paired) {
      for (const int set : {0, 1}) {
        std::vector<ValueId> inputs(e.node().inputs.begin(), e.node().inputs.begin() + data2);
        for (const Input part : weight_ports) inputs[part] = e.input(port(part, set));
        e.define({e.output(set)}, PackedMatmul{weight}, inputs);
      }
      return;
    }
    const ValueId x = e.input(input);
    const ValueId matrix = e.add(weight, {e.input(data), e.input(scales), e.input(zero_points)});
    e[matrix].type = e[x].type;
    const ValueId columns = e.add(Transpose::of_matrices(e[matrix].rank()), {matrix});
    if (e.input(counts) == none) return e.define({e.output()}, Matmul{}, {x, columns});
    e.define({e.output()}, GroupedMatmul{}, {x, e.input(counts), e.input(rows), columns});
  }
};

}  // namespace weft::detail
