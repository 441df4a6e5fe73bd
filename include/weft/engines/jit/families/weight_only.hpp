// A matmul of few rows by a block-scaled weight, which goes straight to registers.
// The kernel is in device/gemm/weight_only.cuh.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/packed_shape.hpp"

namespace weft::detail::jit {

/// A block makes tiles of 8 * `bands` rows by 16 * `fragments` columns, of all sets together. A thread has `depth`
/// steps in flight.
struct WeightOnlyShape {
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

inline Program weight_only_program(const Dataflow& flow, const GemmForm& form, const WeightOnlyShape& shape,
                                   const Gpu& gpu) {
  const PackedWeight weight(flow);
  const ValueId x = form.left.tensors.front();
  const Values& sums = flow.producer(flow.anchors().front()).outputs;
  const GemmExtents& extents = form.extents;
  // Finding a group's tiles takes a pass over the counts, so there a block stays for many tiles.
  const SymInt tiles = extents.most_tiles(shape.height(), shape.width() / form.sets);
  const int residents = gpu.multiprocessors * shape.resident_warps() / shape.warps;
  const SymInt blocks = extents.grouping == ImplicitGemm::ungrouped ? tiles : minimum(tiles, residents);

  Program program = start_program(flow, {"gemm/weight_only.cuh"});
  program.define(Struct("Config")
                     .constant("warps", shape.warps)
                     .constant("bands", shape.bands)
                     .constant("sets", form.sets)
                     .constant("fragments", shape.fragments)
                     .constant("depth", shape.depth)
                     .function("i64 source(const Arguments& at, Index m)", source_row(flow, form.left)));
  program.define(problem_struct(form.product, extents.batches, extents.m, extents.n, extents.k));
  program.define(operand_struct("X", flow, x, row_space(flow[x].dims, "k", max_width), {"m", "k"}));
  program.define(weight.definition(program, widest_access * info(weight.format()).per_byte));
  program.define(functor_struct(
      "Epilogue", flow, {.space = row_space(flow[sums.front()].dims, "n"), .given = sums, .stored = flow.outputs()}));
  program.add_kernel({"weft_weight_only", blocks, 32 * shape.warps, 32 * shape.resident_warps()},
                     "weight_only_gemm<Config, Problem, X, Weight, Epilogue>");
  return program;
}

/// The best guess comes first. Wide tiles read x less often, and narrow ones fill the GPU.
inline std::vector<WeightOnlyShape> weight_only_shapes(const Dataflow& flow, const GemmForm& form, int bands,
                                                       const Gpu& gpu) {
  constexpr int most_shared_bytes = 48 << 10;
  constexpr int step = 128;
  if (flow[form.right.tensors.front()].dim(-1) % widest_access != 0) return {};
  std::vector<WeightOnlyShape> shapes = {{1, 2, 2}, {1, 4, 1}, {1, 2, 1}, {1, 1, 2}, {1, 2, 3}, {1, 4, 2}, {1, 1, 3}};
  if (bands > 1) shapes = {{bands, 4, 1}, {bands, 2, 1}, {bands, 2, 2}};
  std::erase_if(shapes, [&](const WeightOnlyShape& shape) { return shape.fragments % form.sets != 0; });
  const auto tiles = [&](const WeightOnlyShape& shape) {
    return ceil_div(form.product.n, shape.width() / form.sets) * std::min(form.product.batches, form.extents.m.most());
  };
  sort_by(shapes, [&](const WeightOnlyShape& shape) {
    return std::max<std::int64_t>(3 * gpu.multiprocessors / 4 - tiles(shape), 0);
  });
  for (WeightOnlyShape& shape : shapes) {
    while (shape.warps < shape.resident_warps() && 2 * shape.shared_bytes() <= most_shared_bytes &&
           shape.warps * step < form.product.k &&
           (shape.warps < 4 || 2 * tiles(shape) * shape.warps <= gpu.multiprocessors * shape.resident_warps())) {
      shape.warps *= 2;
    }
  }
  return shapes;
}

/// Each tile of rows reads and dequantizes the weight anew.
inline double weight_only_cycles(const WeightOnlyShape& shape, const PackedLoad& load, std::int64_t rows,
                                 const Gpu& gpu) {
  const double tiles = load.tiles(rows, shape.height(), shape.width());
  const double passes = tiles / load.tiles(rows, std::numeric_limits<int>::max(), shape.width());
  const double idleness = std::max(0.75 * gpu.multiprocessors / tiles, 1.0);
  return 3000 +
         load.memory_cycles(rows, gpu) * (0.8 + 0.07 * load.instructions() + 0.35 * shape.bands) * passes * idleness;
}

}  // namespace weft::detail::jit
