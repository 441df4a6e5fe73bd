// A matmul of few rows by a block-scaled weight, grouped or not, with its pointwise epilogue.
// The kernel is in device/gemm/weight_only.cuh.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/operand.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/gemm_problem.hpp"
#include "weft/ops/packed_matmul.hpp"

namespace weft::detail::jit {

/// A block makes tiles of 8 * `bands` rows by 16 * `fragments` columns. A thread has `depth` steps in flight.
struct PackedShape {
  int bands;
  int fragments;
  int depth;
  int warps = 1;

  int height() const { return 8 * bands; }
  int width() const { return 16 * fragments; }
  int shared_bytes() const { return warps * height() * (width() + 4) * 4; }

  /// As many as leave each thread the registers for its steps in flight and its sums.
  int resident_warps() const { return depth * (10 * fragments + 16 * bands) + 4 * fragments * bands <= 96 ? 16 : 8; }

  std::string label() const {
    return text("packed weight, ", height(), " x ", width(), ", ", warps, " warps, depth ", depth);
  }
};

inline ImplicitGemm packed_product(const Dataflow& flow, const Node& node) {
  const Value& x = flow[node.inputs[PackedMatmul::input]];
  ImplicitGemm product{.m = x.elements() / x.dim(-1), .n = flow[node.outputs[0]].dim(-1), .k = x.dim(-1)};
  if (const ValueId counts = node.inputs[PackedMatmul::counts]; counts != none) {
    group_by(product, ImplicitGemm::groups_m, flow, counts);
  }
  return product;
}

inline Program packed_program(const Dataflow& flow, const PackedShape& shape, int multiprocessors) {
  const Node& node = flow.producer(flow.anchors().front());
  const BlockDequantize& weight = node.op.as<PackedMatmul>()->weight;
  const ValueId x = node.inputs[PackedMatmul::input];
  const ValueId data = node.inputs[PackedMatmul::data];
  const ValueId scales = node.inputs[PackedMatmul::scales];
  const ImplicitGemm product = packed_product(flow, node);
  // Finding a group's tiles takes a pass over the counts, so there a block stays for many tiles.
  const std::int64_t residents = multiprocessors * shape.resident_warps() / shape.warps;
  const GemmExtents extents(product, flow.symbols());
  const std::int64_t tiles = extents.most_tiles(shape.height(), shape.width()).most();
  const std::int64_t blocks = product.grouping == ImplicitGemm::ungrouped ? tiles : std::min(tiles, residents);
  Space bytes = matrix_space(flow[data].dims, "n", "byte");
  bytes.width = widest_access;
  const ValueId y = node.outputs[0];

  Program program = start_program(flow, {"gemm/weight_only.cuh"});
  program.define(Struct("Config")
                     .constant("blocks", blocks)
                     .constant("warps", shape.warps)
                     .constant("bands", shape.bands)
                     .constant("fragments", shape.fragments)
                     .constant("depth", shape.depth)
                     .constant("BlockFormat", "format", text("BlockFormat::", weight.format))
                     .constant("block_size", weight.block_size(flow[data], flow[scales])));
  program.define(problem_struct(product, extents.batches, extents.m, extents.n, extents.k));
  program.define(operand_struct("X", flow, x, row_space(flow[x].dims, "k", max_width), {"m", "k"}));
  program.define(operand_struct("Data", flow, data, bytes, {"batch", "n", "byte"}, Caching::bypass_l1));
  program.define(
      operand_struct("Scales", flow, scales, matrix_space(flow[scales].dims, "n", "block"), {"batch", "n", "block"}));
  program.define(functor_struct("Epilogue", flow,
                                {.space = row_space(flow[y].dims, "n"), .given = {y}, .stored = flow.outputs()}));
  program.add_kernel({"weft_packed_product", blocks, 32 * shape.warps, 32 * shape.resident_warps()},
                     "weight_only_gemm<Config, Problem, X, Data, Scales, Epilogue>");
  return program;
}

/// The best guess comes first. Wide tiles read x less often, and narrow ones fill the GPU.
inline std::vector<PackedShape> packed_shapes(const ImplicitGemm& product, int multiprocessors) {
  constexpr int most_shared_bytes = 48 << 10;
  constexpr int step = 128;
  const std::int64_t rows = ceil_div(product.m, product.batches);
  const int bands = rows <= 8 ? 1 : rows <= 16 ? 2 : 4;
  std::vector<PackedShape> shapes = {{1, 2, 2}, {1, 4, 1}, {1, 2, 1}, {1, 1, 2}, {1, 2, 3}, {1, 4, 2}, {1, 1, 3}};
  if (bands > 1) shapes = {{bands, 4, 1}, {bands, 2, 1}, {bands, 2, 2}, {bands / 2, 4, 1}};
  const auto tiles = [&](const PackedShape& shape) {
    return GemmExtents(product, {}).most_tiles(shape.height(), shape.width()).most();
  };
  sort_by(shapes,
          [&](const PackedShape& shape) { return std::max<std::int64_t>(3 * multiprocessors / 4 - tiles(shape), 0); });
  const auto can_double = [&](const PackedShape& shape) {
    return shape.warps < shape.resident_warps() && 2 * shape.shared_bytes() <= most_shared_bytes &&
           shape.warps * step < product.k;
  };
  for (PackedShape& shape : shapes) {
    while (can_double(shape) &&
           (shape.warps < 4 || 2 * tiles(shape) * shape.warps <= multiprocessors * shape.resident_warps())) {
      shape.warps *= 2;
    }
  }
  for (PackedShape shape : std::vector(shapes)) {
    if (!can_double(shape)) continue;
    shape.warps *= 2;
    shapes.push_back(shape);
  }
  return shapes;
}

inline Offer offer_weight_only(Variants variants, const Node& node) {
  const Dataflow& flow = variants.flow();
  const Gpu& gpu = variants.target().gpu;
  const Value& x = flow[node.inputs[PackedMatmul::input]];
  const Value& data = flow[node.inputs[PackedMatmul::data]];
  if (gpu.architecture < 80) return decline("its mma instructions need sm_80");
  if (data.dim(-1) % widest_access != 0 || !has_vectors(x, row_space(x.dims, "k"), "k") ||
      !has_vectors(data, matrix_space(data.dims, "n", "byte"), "byte")) {
    return decline("the rows of its factors are not whole, aligned vectors");
  }
  for (const PackedShape& shape : packed_shapes(packed_product(flow, node), gpu.multiprocessors)) {
    variants.add(shape.label(), 1.2, [shape, count = gpu.multiprocessors](const Dataflow& step) {
      return packed_program(step, shape, count);
    });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
