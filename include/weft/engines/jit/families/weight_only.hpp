// A matmul of few rows by a block-scaled weight.
// The kernel is in device/gemm/weight_only.cuh.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/packed_shape.hpp"

namespace weft::detail::jit {

/// A block makes tiles of 8 * `bands` rows by 16 * `fragments` columns, of all sets together.
struct WeightOnlyShape {
  int bands;
  int fragments;
  int warps;
  int residents = 1;  ///< The blocks on a multiprocessor.

  int height() const { return 8 * bands; }
  int width() const { return 16 * fragments; }
  int round_bytes() const { return 64 * warps; }  ///< Of each row of the weight.
  int shared_bytes() const { return width() * round_bytes() + warps * height() * (width() + 4) * 4; }

  std::string label() const {
    return text("packed weight, ", height(), " x ", width(), ", ", residents, " x ", warps, " warps");
  }
};

inline Program weight_only_program(const Dataflow& flow, const GemmForm& form, const WeightOnlyShape& shape,
                                   const Gpu& gpu) {
  const PackedWeight weight(flow);
  const ValueId x = form.left.tensors.front();
  const Values& sums = flow.producer(flow.anchors().front()).outputs;
  const GemmExtents& extents = form.extents;
  const SymInt blocks =
      minimum(extents.most_tiles(shape.height(), shape.width() / form.sets), gpu.multiprocessors * shape.residents);

  Program program = start_program(flow, {"gemm/weight_only.cuh"});
  program.define(Struct("Config")
                     .constant("warps", shape.warps)
                     .constant("bands", shape.bands)
                     .constant("sets", form.sets)
                     .constant("fragments", shape.fragments)
                     .constant("rounds", ceil_div(flow[form.right.tensors.front()].dim(-1), shape.round_bytes()))
                     .constant("columns", form.product.n)
                     .function("i64 source(const Arguments& at, Index m)", source_row(flow, form.left)));
  program.define(problem_struct(form.product, extents.batches, extents.m, extents.n, extents.k));
  program.define(operand_struct("X", flow, x, row_space(flow[x].dims, "k", max_width), {"m", "k"}));
  program.define(weight.definition(program, widest_access * info(weight.format()).per_byte));
  program.define(functor_struct(
      "Epilogue", flow, {.space = row_space(flow[sums.front()].dims, "n"), .given = sums, .stored = flow.outputs()}));
  program.shared_bytes = shape.shared_bytes();
  program.add_kernel({"weft_weight_only", blocks, 32 * shape.warps, 32 * shape.warps * shape.residents},
                     "WeightOnlyGemm<Config, Problem, X, Weight, Epilogue>::run");
  return program;
}

/// There is one of each width, so that some count of tiles suits the multiprocessors.
inline std::vector<WeightOnlyShape> weight_only_shapes(const Dataflow& flow, const GemmForm& form, const Gpu& gpu) {
  const std::int64_t row_bytes = flow[form.right.tensors.front()].dim(-1);
  if (row_bytes % widest_access != 0) return {};
  const PackedWeight weight(flow);
  const int run = widest_access * info(weight.format()).per_byte;
  std::vector<WeightOnlyShape> shapes;
  for (const int bands : {1, 2}) {
    for (int fragments = 1; fragments <= 8; ++fragments) {
      // Besides its sums a thread holds two rounds of x and of scales. With no room to spare it is a third slower.
      constexpr int most_registers = 232;
      const int registers = 64 + bands * (4 * fragments + run) + 4 * fragments * weight.registers(run);
      const int most_warps = std::min(512 / static_cast<int>(round_up(registers, 8)), 4) * 4;
      for (const int warps : {2, 4, 8, 12, 16}) {
        if (warps < 8 && row_bytes >= 1024) continue;  // short runs of a long row come slowly from memory
        WeightOnlyShape shape{bands, fragments, warps};
        const int room = (static_cast<int>(gpu.shared_memory_per_block) + 1024) / (shape.shared_bytes() + 1024);
        shape.residents = std::min(most_warps / warps, room);
        if (registers <= most_registers && shape.residents > 0) shapes.push_back(shape);
      }
    }
  }
  return shapes;
}

inline double weight_only_cycles(const WeightOnlyShape& shape, const PackedLoad& load, std::int64_t rows,
                                 const Gpu& gpu) {
  const double turns = std::ceil(load.tiles(rows, shape.height(), shape.width()) / gpu.multiprocessors);
  const double together = std::min<double>(turns, shape.residents);

  // In a round a block waits for its instructions, for its bytes to pass from L2, or for the latency of memory.
  const double pairs = 4.0 * load.per_byte() * shape.fragments * shape.warps;  // of a scheduler
  const double issuing = (pairs * (load.instructions() + 0.6 * shape.bands) + 25.0 * shape.bands * shape.warps) *
                         (1.1 + 1.2 / (together * shape.warps));
  const double x_bytes = 2 * load.per_byte() * std::min<double>(load.rows_in_group(rows), shape.height());
  const double passing = shape.round_bytes() * (shape.width() + x_bytes) / 36;
  const double round = std::max({issuing, passing, 1800 / together}) + 0.2 * std::min(issuing, passing);
  const auto rounds = static_cast<double>(ceil_div(load.k() / load.per_byte(), shape.round_bytes()));
  const double joining = 500 / together + 0.1 * shape.warps * shape.height() * shape.width();
  const double filling = round / 2;  // nothing hides the first loads
  // Blocks that start early crowd on the multiprocessors that are free first.
  const double crowding = turns < shape.residents ? 1.2 : 1;
  return 4000 + overlapped(crowding * turns * (rounds * round + joining) + filling, load.memory_cycles(rows, gpu));
}

}  // namespace weft::detail::jit
