// A matmul of a few rows, with its pointwise epilogue. The kernels are in device/gemm/gemv.cuh.
#pragma once

#include <cstdint>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/operand.hpp"
#include "weft/engines/jit/families/matvec_shape.hpp"

namespace weft::detail::jit {

inline Program matvec_program(const Dataflow& flow, const Matvec& p, const MatvecShape& shape, int multiprocessors) {
  const SymInt n = flow.symbols()(p.n);
  Program program = start_program(flow, {"gemm/gemv.cuh"});
  program.define(Struct("Config")
                     .constant("rows", p.m)
                     .extent("k", flow.symbols()(p.k))
                     .extent("n", n)
                     .constant("along_k", p.along_k)
                     .constant("members", shape.members)
                     .constant("teams", shape.teams)
                     .constant("columns", shape.columns)
                     .constant("depth", shape.depth)
                     .constant("splits", shape.splits)
                     .constant("early_blocks", 2 * multiprocessors * saturating_residents / shape.threads()));
  program.define(operand_struct("X", flow, p.x, row_space(flow[p.x].dims, "k", p.k_width()), {"m", "k"}));
  program.define(operand_struct("Weight", flow, p.weight, p.space, {"k", "n"}, shape.caching));
  program.define(
      functor_struct("Epilogue", flow,
                     {.space = row_space(flow[p.product].dims, "n"), .given = {p.product}, .stored = flow.outputs()}));
  const SymInt blocks = ceil_div(n, shape.teams * shape.columns) * shape.splits;
  program.add_kernel({"weft_matvec", blocks, shape.threads(), shape.resident_threads(p)},
                     "gemv<Config, X, Weight, Epilogue>");
  if (shape.splits > 1) {
    constexpr int threads = 64;
    const SymInt count = p.m * n;
    program.workspace_bytes = shape.splits * count * sizeof(float);
    program.add_kernel({"weft_matvec_total", ceil_div(count, threads), threads, saturating_residents},
                       text("gemv_split_k_reduce<Config, Epilogue, ", threads, '>'));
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
