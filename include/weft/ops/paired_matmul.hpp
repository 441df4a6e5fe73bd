// Two matmuls of one input whose results meet in one epilogue, as in SwiGLU. Only the planner makes one.
#pragma once

#include "weft/ops/matmul.hpp"

namespace weft::detail {

/// C = A times B, and C2 = A times B2. A is [batch..., M, K], and both weights are [K, N].
struct PairedMatmul {
  static constexpr Role role = Role::contraction;

  static void fields(auto& /*self*/, auto&& /*each*/) {}
  static Signature signature() { return {"paired_matmul", {"A", "B", "B2"}, {"C", "C2"}}; }

  static Inference infer(const Operands& in) {
    Inference inference = Matmul::infer(in);
    inference.results.push_back(inference.results.front());
    return inference;
  }

  static void expand(Emitter& e) {
    for (const int set : {0, 1}) e.define({e.output(set)}, Matmul{}, {e.input(0), e.input(1 + set)});
  }
};

inline bool is_dense_matmul(const Op& op) { return op.as<Matmul>() != nullptr || op.as<PairedMatmul>() != nullptr; }

}  // namespace weft::detail
