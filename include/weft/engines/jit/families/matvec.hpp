// A matmul of a few rows, with its pointwise epilogue. The kernels are in device/gemm/gemv.cuh.
#pragma once

#include <cstdint>
#include <string>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/operand.hpp"
#include "weft/engines/jit/families/column_writes.hpp"
#include "weft/engines/jit/families/matvec_shape.hpp"
#include "weft/engines/jit/families/rotary_operands.hpp"

namespace weft::detail::jit {

/// Defines the `Norm` of gemv.cuh, and returns its name.
inline std::string matvec_norm(Program& program, const Dataflow& flow, const Matvec& p) {
  const Node& node = flow.producer(p.product);
  const auto* normed = node.op.as<NormedMatmul>();
  const ValueId scale = normed != nullptr ? node.inputs.back() : none;
  Struct norm("Norm");
  norm.constant("is_applied", p.is_normed).constant("has_scale", scale != none);
  if (normed != nullptr) norm.function("f32 epsilon()", text("return f32(", real_literal(normed->epsilon), ");"));
  if (scale != none) {
    const Space space = row_space(flow[scale].dims, "k", p.k_width());
    norm.type("Scale", program.define(operand_struct("ScaleOperand", flow, scale, space, {"m", "k"})));
  } else {
    norm.type("Scale", "X");
  }
  return program.define(norm);
}

/// Defines the epilogue, and returns the `Results` of gemv_results.cuh that lead to it.
inline std::string matvec_results(Program& program, const Dataflow& flow, const Matvec& p) {
  const Node& node = flow.producer(p.product);
  const Space result = row_space(flow[p.product].dims, "n");
  Functor functor{.space = result, .given = node.outputs, .stored = flow.outputs()};
  if (const ValueId matrix = cached_matrix(flow); matrix != none) functor.returned = {{matrix, flow[matrix].type}};
  std::string epilogue = program.define(functor_struct("Epilogue", flow, functor));
  for (const std::string& write : define_column_writes(program, flow, result, result.indices()))
    epilogue = template_id("CachingFunctor", write, epilogue);
  const auto* rotary = without_norm(node.op).as<RotaryMatmul>();
  if (rotary == nullptr) return template_id("PointwiseResults", "Config", epilogue);
  return template_id("RotaryResults", "Config", define_rotary(program, flow, *rotary, node.inputs, result), epilogue);
}

inline Program matvec_program(const Dataflow& flow, const Matvec& p, const MatvecShape& shape, int multiprocessors) {
  const SymInt n = flow.symbols()(p.n);
  Program program = start_program(flow, {"gemm/gemv.cuh"});
  program.define(Struct("Config")
                     .constant("rows", p.m)
                     .extent("k", flow.symbols()(p.k))
                     .extent("n", n)
                     .constant("sets", p.sets)
                     .constant("along_k", p.along_k)
                     .constant("members", shape.members)
                     .constant("teams", shape.teams)
                     .constant("columns", shape.columns)
                     .constant("depth", shape.depth)
                     .constant("splits", shape.splits)
                     .constant("early_blocks", 2 * multiprocessors * saturating_residents / shape.threads()));
  program.define(operand_struct("X", flow, p.x, row_space(flow[p.x].dims, "k", p.k_width()), {"m", "k"}));
  program.define(operand_struct("Weight", flow, p.weight, p.space, {"k", "n"}, shape.caching));
  const Node& node = flow.producer(p.product);
  const bool is_paired = weight_count(node.op) == 2;
  if (is_paired) program.define(operand_struct("Weight2", flow, node.inputs[2], p.space, {"k", "n"}, shape.caching));
  const std::string norm = matvec_norm(program, flow, p);
  const std::string results = matvec_results(program, flow, p);
  const SymInt blocks = ceil_div(n, shape.teams * shape.columns) * shape.splits;
  program.add_kernel({"weft_matvec", blocks, shape.threads(), shape.resident_threads(p)},
                     text("gemv<Config, X, ", norm, ", Weight, ", is_paired ? "Weight2, " : "Weight, ", results, '>'));
  if (shape.splits > 1) {
    constexpr int threads = 64;
    const SymInt count = p.m * n;
    program.workspace_bytes = shape.splits * count * p.terms() * sizeof(float);
    program.add_kernel({"weft_matvec_total", ceil_div(count, threads), threads, saturating_residents},
                       text("gemv_split_k_reduce<Config, ", norm, ", ", results, ", ", threads, '>'));
  }
  return program;
}

inline Offer offer_matvec(Variants variants, const Matvec& p) {
  // The libraries expect the roofline at best. This kernel is expected to beat them at one or two rows, and is worth
  // timing beyond.
  const double roofline_factor = (p.m <= 2 ? 0.95 : 1.2) * (p.vector_bytes == widest_access ? 1 : 1.25);
  const int multiprocessors = variants.target().gpu.multiprocessors;
  for (const MatvecShape& shape : MatvecShapes(p, variants.target()).all()) {
    variants.add(shape.label(p), roofline_factor,
                 [=](const Dataflow& step) { return matvec_program(step, p, shape, multiprocessors); });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
