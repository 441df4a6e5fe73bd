// Matmuls and convolutions that no library takes, with their pointwise epilogues. The kernels here use no tensor cores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/convolution.hpp"
#include "weft/engines/jit/families/depthwise.hpp"
#include "weft/engines/jit/families/gemm.hpp"
#include "weft/engines/jit/families/gemm_problem.hpp"
#include "weft/engines/jit/families/implicit_gemm.hpp"
#include "weft/engines/jit/families/matvec.hpp"
#include "weft/engines/jit/families/packed.hpp"
#include "weft/engines/jit/families/tiled_product.hpp"

namespace weft::detail::jit {

inline Program contraction_program(const Dataflow& flow) {
  constexpr int threads = 256;
  const Node& node = flow.producer(flow.anchors().front());
  const ImplicitGemm product = product_of(flow, node);
  const GemmExtents extents(product, flow.symbols());
  Program program = start_plain_product(flow, node, product, "gemm/direct.cuh");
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
  const GemmExtents extents(product, flow.symbols());
  // A long sum for each of a few results, as in the gradient of a small weight, has to be split to fill the GPU.
  const bool is_deep = !is_grouped(node.op) && extents.k.most() >= 1024;
  const bool has_few_results = flow.symbols()(flow[result].elements()).most() < variants.target().saturating_threads();
  if (!is_grouped(node.op) && std::min(product.m, product.n) < 8 && !(is_deep && has_few_results)) {
    variants.add("direct product", last_resort, contraction_program);
    return variants.offer();
  }
  const TiledShape shape = is_deep ? TiledProduct(flow, node).shapes(variants.target().gpu).front() : TiledShape{};
  // No library has a grouped matmul, so this kernel has to keep its epilogue.
  variants.add(shape.label(), is_grouped(node.op) ? last_resort / 2 : last_resort, [shape](const Dataflow& step) {
    return TiledProduct(step, step.producer(step.anchors().front())).program(shape);
  });
  return variants.offer();
}

}  // namespace weft::detail::jit
