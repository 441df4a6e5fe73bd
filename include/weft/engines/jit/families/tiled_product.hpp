// Matmuls and convolutions of any type and layout, through tiles in shared memory. See device/gemm/tiled.cuh.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/gemm_problem.hpp"
#include "weft/engines/jit/families/implicit_gemm.hpp"

namespace weft::detail::jit {

/// Starts the program of a kernel without tensor cores, with its `Factors` and `Epilogue`.
inline Program start_plain_product(const Dataflow& flow, const Node& node, const ImplicitGemm& product,
                                   const std::string& header) {
  const auto element = [&](const ImplicitGemm::Factor& factor, std::string_view unused) {
    return text("constexpr Index ", unused, " = 0;\n", product.coordinates, "return ", factor.exists, " ? to<T>(",
                factor.element, ") : 0;");
  };
  const DataType type = node.compute;
  Program program = start_program(flow, {header});
  if (node.op.as<Convolution>() != nullptr) program.include("window/window.cuh");
  program.define(
      Struct("Factors")
          .type("T", type)
          .constant("left_in_k", product.left.is_contiguous_in_k)
          .constant("right_in_k", product.right.is_contiguous_in_k)
          .function("T left(const Arguments& at, Index batch, Index m, Index k)", element(product.left, "n"))
          .function("T right(const Arguments& at, Index batch, Index n, Index k)", element(product.right, "m"))
          .function("T multiply_add(T a, T b, T sum)", text("return add_", type, "(mul_", type, "(a, b), sum);")));
  program.define(functor_struct("Epilogue", flow,
                                {.space = product.result,
                                 .given = {node.outputs.front()},
                                 .stored = flow.outputs(),
                                 .indices = {"batch", "m", "n"}}));
  return program;
}

struct TiledShape {
  static constexpr int side = 16;  ///< Of a block, in threads. A step takes as many terms.
  static constexpr int threads = side * side;

  int rows = 4;  ///< Of a thread's sums.
  int columns = 4;
  std::int64_t splits = 1;

  int cells() const { return rows * columns; }

  std::string label() const {
    return text("tiled product, ", side * rows, " x ", side * columns, splits > 1 ? text(", ", splits, " splits") : "");
  }
};

class TiledProduct {
 public:
  TiledProduct(const Dataflow& flow, const Node& node)
      : flow_(flow), node_(node), product_(plain_product_of(flow, node)), extents_(product_, flow.symbols()) {}

  /// The quickest shape for each size of tile, the quickest of those first. Not for a grouped product.
  std::vector<TiledShape> shapes(const Gpu& gpu) const {
    // Larger tiles of 8 bytes do not fit in shared memory, and a ranged product may be much smaller than its most.
    const int longest = element_bytes(node_.compute) > 4 || flow_.step().is_ranged() ? 4 : 8;
    std::vector<TiledShape> best;
    for (const int rows : sides_of(m_, longest)) {
      for (const int columns : sides_of(n_, longest)) {
        TiledShape& quickest = best.emplace_back(TiledShape{rows, columns});
        const std::int64_t count = tiles(quickest);
        for (const int turns : {1, 2, 4, 6}) {
          const TiledShape shape{rows, columns, std::min(turns * gpu.multiprocessors / count, k_ / least_share)};
          if (shape.splits > 1 && partial_bytes(shape) <= most_workspace &&
              microseconds(shape, gpu) < microseconds(quickest, gpu))
            quickest = shape;
        }
      }
    }
    sort_by(best, [&](const TiledShape& shape) { return microseconds(shape, gpu); });
    return best;
  }

  /// The longer of the busiest multiprocessor's work and of one block's waits.
  double microseconds(const TiledShape& shape, const Gpu& gpu) const {
    constexpr double cycles_per_microsecond = 1700;
    constexpr double load_latency = 600;
    constexpr double second_launch = 2500;
    const auto steps = static_cast<double>(ceil_div(k_, shape.splits * TiledShape::side));
    const std::int64_t turns = ceil_div(tiles(shape) * shape.splits, gpu.multiprocessors);
    const double work = static_cast<double>(turns) * (steps * step_cycles(shape) + 40 * shape.cells());
    const double waits = static_cast<double>(ceil_div(turns, residents(shape))) * (steps + 2) * load_latency;
    const double joining = second_launch + 30 * static_cast<double>(shape.splits) + partial_bytes(shape) / 1000;
    return (std::hypot(work, waits) + (shape.splits > 1 ? joining : 0)) / cycles_per_microsecond;
  }

  Program program(const TiledShape& shape) const {
    Program program = start_plain_product(flow_, node_, product_, "gemm/tiled.cuh");
    program.define(problem_struct(product_, extents_.batches, extents_.m, extents_.n, extents_.k));
    program.define(Struct("Config")
                       .constant("rows", shape.rows)
                       .constant("columns", shape.columns)
                       .constant("splits", shape.splits)
                       .constant("along_m", product_.nesting.back().name == "m"));
    const SymInt count = extents_.most_tiles(TiledShape::side * shape.rows, TiledShape::side * shape.columns);
    const std::string kernel = "TiledProduct<Config, Problem, Factors, Epilogue>::";
    Stage multiply{"weft_tiled_product", count * shape.splits, TiledShape::threads};
    multiply.resident_threads = 2 * TiledShape::threads;
    program.add_kernel(multiply, kernel + "multiply");
    if (shape.splits == 1) return program;
    program.add_kernel({"weft_join_tiles", count * shape.cells(), TiledShape::threads}, kernel + "join");
    program.workspace_bytes =
        count * (shape.splits * shape.cells() * TiledShape::threads * element_bytes(node_.compute));
    return program;
  }

 private:
  static constexpr std::int64_t least_share = 64;  // of k, for a split
  static constexpr double most_workspace = 64 << 20;

  /// Up to the first that covers `size` with one tile.
  static std::vector<int> sides_of(std::int64_t size, int longest) {
    std::vector<int> sides;
    for (const int side : {1, 2, 3, 4, 6, 8}) {
      if (side <= longest && (sides.empty() || sides.back() * TiledShape::side < size)) sides.push_back(side);
    }
    return sides;
  }

  static int residents(const TiledShape& shape) { return shape.cells() > 16 ? 2 : shape.cells() > 4 ? 3 : 6; }

  /// Of a multiprocessor, for one step of a block: to issue it, or for its turns at shared memory and the L1 cache.
  static double step_cycles(const TiledShape& shape) {
    const auto reads = [](int side) { return side % 4 == 0 ? side / 4 : side % 2 == 0 ? side / 2 : side; };
    const double lines = shape.rows + shape.columns;
    const double read_count = reads(shape.rows) + reads(shape.columns);
    const double instructions = TiledShape::side * (shape.cells() + read_count) + 12 * lines + 60;
    const double memory = TiledShape::side * std::max(read_count, lines / 2) + 4 * lines;
    return TiledShape::threads / 32.0 * std::hypot(instructions / 3.6, memory / 1.5);
  }

  std::int64_t tiles(const TiledShape& shape) const {
    return std::max<std::int64_t>(
        batches_ * ceil_div(m_, TiledShape::side * shape.rows) * ceil_div(n_, TiledShape::side * shape.columns), 1);
  }

  double partial_bytes(const TiledShape& shape) const {
    return static_cast<double>(tiles(shape) * shape.splits) * shape.cells() * TiledShape::threads *
           static_cast<double>(element_bytes(node_.compute));
  }

  const Dataflow& flow_;
  const Node& node_;
  ImplicitGemm product_;
  GemmExtents extents_;
  std::int64_t batches_ = extents_.batches.most();
  std::int64_t m_ = extents_.m.most();
  std::int64_t n_ = extents_.n.most();
  std::int64_t k_ = std::llround(static_cast<double>(extents_.k.most()) * product_.mean_depth);
};

}  // namespace weft::detail::jit
