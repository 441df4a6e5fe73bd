// Matmuls and convolutions that no library takes, with their pointwise epilogues. The kernels here use no tensor cores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/convolution.hpp"
#include "weft/engines/jit/families/depthwise.hpp"
#include "weft/engines/jit/families/gemm.hpp"
#include "weft/engines/jit/families/gemm_problem.hpp"
#include "weft/engines/jit/families/implicit_gemm.hpp"
#include "weft/engines/jit/families/matvec.hpp"
#include "weft/engines/jit/families/packed.hpp"

namespace weft::detail::jit {

inline Struct factors_struct(const ImplicitGemm& product, DataType type) {
  const auto element = [&](const ImplicitGemm::Factor& factor, std::string_view unused) {
    return text("constexpr Index ", unused, " = 0;\n", product.coordinates, "return ", factor.exists, " ? to<T>(",
                factor.element, ") : 0;");
  };
  return Struct("Factors")
      .type("T", type)
      .constant("left_in_k", product.left.is_contiguous_in_k)
      .constant("right_in_k", product.right.is_contiguous_in_k)
      .function("T left(const Arguments& at, Index batch, Index m, Index k)", element(product.left, "n"))
      .function("T right(const Arguments& at, Index batch, Index n, Index k)", element(product.right, "m"))
      .function("T multiply_add(T a, T b, T sum)", text("return add_", type, "(mul_", type, "(a, b), sum);"));
}

inline Program contraction_program(const Dataflow& flow, bool is_tiled) {
  constexpr int threads = 256;
  constexpr int tile = 64;  // as in `tiled_gemm`
  const ValueId result = flow.anchors().front();
  const ImplicitGemm product = product_of(flow, flow.producer(result));
  const GemmExtents extents(product, flow.symbols());
  Program program = start_program(flow, {is_tiled ? "gemm/tiled.cuh" : "gemm/direct.cuh"});
  if (flow.producer(result).op.as<Convolution>() != nullptr) program.include("window/window.cuh");
  program.define(factors_struct(product, flow.producer(result).compute));
  program.define(functor_struct(
      "Epilogue", flow,
      {.space = product.result, .given = {result}, .stored = flow.outputs(), .indices = {"batch", "m", "n"}}));
  if (is_tiled) {
    program.define(problem_struct(product, extents.batches, extents.m, extents.n, extents.k));
    program.add_kernel({"weft_tiled_product", extents.most_tiles(tile, tile), threads},
                       "tiled_gemm<Problem, Factors, Epilogue>");
    return program;
  }
  const SymInt count = flow.symbols()(count_of(product.nesting));
  program.define(Struct("Config")
                     .constant("threads", threads)
                     .constant("unroll", product.k <= 32 ? 32 : 4)
                     .extent("elements", count)
                     .extent("k", extents.k)
                     .function("Point<Index, 3> locate(const Arguments& at, Index element)",
                               unflatten(flow.symbols(), "element", product.nesting) + "return {batch, m, n};"));
  program.add_kernel({"weft_direct_product", ceil_div(count, threads), threads},
                     "direct_gemm<Config, Factors, Epilogue>");
  return program;
}

inline Offer offer_contraction(Variants variants) {
  const Dataflow& flow = variants.flow();
  const ValueId result = flow.anchors().front();
  const Node& node = flow.producer(result);
  if (!flow[node.inputs[0]].is_input() || !flow[node.inputs[1]].is_input()) {
    return decline("the factors of ", node.name, " are not in memory");
  }
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != flow[result].dims) return decline(flow[id].name, " does not have the shape of ", node.name);
  }
  if (node.op.as<PackedMatmul>() != nullptr) return offer_packed(std::move(variants));
  if (const auto matvec = matvec_of(flow)) return offer_matvec(std::move(variants), *matvec);
  if (Depthwise::serves(flow)) return offer_depthwise(std::move(variants));
  if (add_gemm_variants(variants, node) || add_convolution_variants(variants, node)) return variants.offer();
  if (node.op.is_compound() || !flow.caches().empty())
    return decline("only aligned factors of 16 bits, or on Hopper of 8, run in this form");
  const ImplicitGemm product = product_of(flow, node);
  const bool is_tiled = is_grouped(node.op) || std::min(product.m, product.n) >= 8;
  // No library has a grouped matmul, so this kernel has to keep its epilogue.
  variants.add(is_tiled ? "tiled product" : "direct product", is_grouped(node.op) ? last_resort / 2 : last_resort,
               [is_tiled](const Dataflow& step) { return contraction_program(step, is_tiled); });
  return variants.offer();
}

}  // namespace weft::detail::jit
