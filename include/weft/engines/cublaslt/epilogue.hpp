// Matches the pointwise nodes after a contraction with what cuBLASLt applies: a scale, additions, an activation.
#pragma once

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "weft/engines/cublaslt/gemm.hpp"
#include "weft/ir/ir.hpp"
#include "weft/ops/pointwise.hpp"

namespace weft::detail::cublaslt {

/// result = activation(alpha * scales * product + the addends)
class Epilogue {
 public:
  /// `ir` starts with a contraction.
  explicit Epilogue(const Ir& ir) : result(ir.nodes.front().outputs.front()) {
    for (NodeId index = 1; index < ir.node_count() && reason.empty(); ++index) reason = absorb(ir, ir.nodes[index]);
  }

  double alpha = 1;
  std::array<ValueId, 2> scales = {none, none};  ///< Inputs of one f32.
  std::vector<ValueId> addends;  ///< Inputs. Their strides decide which is the bias and which the residual.
  Activation activation = Activation::identity;
  ValueId result;
  std::string reason;  ///< Why the nodes have no such form; empty if they do.

 private:
  // Each of these returns the reason to decline, or nothing.

  std::string absorb(const Ir& ir, const Node& node) {
    const Value& before = ir[result];
    if (is_observed(before)) return text(before.name, " is an output, and it writes only the last result");
    if (before.rounds || !is_float(before.type)) return text("it cannot round ", before.name, " to ", before.type);
    if (node.compute != ir.nodes.front().compute) return text(node.name, " has a compute type of its own");

    const auto* op = node.op.as<Pointwise>();
    const bool is_first = node.inputs.front() == result;
    if (op == nullptr || (!is_first && node.inputs.back() != result)) {
      return text(node.name, " does not continue a pointwise chain");
    }
    const ValueId other = is_first ? node.inputs.back() : node.inputs.front();
    result = node.outputs.front();

    using Mode = PointwiseMode;
    if (op->mode == Mode::identity) return {};
    if (activation != Activation::identity) return text("it applies nothing after the activation");
    if (op->mode == Mode::add) return add(ir, other);
    if (op->mode == Mode::mul && !ir[other].literal && is_fp8(ir[ir.nodes.front().inputs[0]].type)) {
      return scale_by_tensor(ir, other);
    }
    if (op->mode == Mode::mul) return scale(ir[other], /*divides=*/false);
    if (op->mode == Mode::div && is_first) return scale(ir[other], /*divides=*/true);
    if (op->mode == Mode::relu && op->alpha == 0) activation = Activation::relu;
    if (op->mode == Mode::gelu_approx_tanh) activation = Activation::gelu_approx_tanh;
    return activation != Activation::identity ? "" : text("it has no epilogue ", op->mode, node.op.attributes());
  }

  std::string add(const Ir& ir, ValueId addend) {
    if (!ir[addend].is_input()) return text("it adds only tensors in memory, not ", ir[addend].name);
    addends.push_back(addend);
    return {};
  }

  std::string scale_by_tensor(const Ir& ir, ValueId id) {
    const Value& factor = ir[id];
    if (!factor.is_input() || factor.elements() != 1 || factor.type != f32) return text(factor.name, " is not one f32");
    if (!addends.empty() || scales[1] != none) return "it scales by at most two tensors, and only before it adds";
    scales[scales[0] == none ? 0 : 1] = id;
    return {};
  }

  std::string scale(const Value& factor, bool divides) {
    if (!factor.literal) return text("it scales only by a number, not by ", factor.name);
    if (!addends.empty()) return "it scales only before it adds";
    alpha = divides ? alpha / factor.literal->real : alpha * factor.literal->real;
    // With an alpha of 0 a BLAS skips the product, and would lose its NaNs.
    return std::isnormal(static_cast<float>(alpha)) ? "" : text("the scale ", alpha, " is no normal f32");
  }
};

}  // namespace weft::detail::cublaslt
