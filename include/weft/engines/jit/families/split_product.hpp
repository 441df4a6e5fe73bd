// Convolutions that are too thin, too deep or too small for tensor cores: narrow groups, a few filters, and the
// gradient of a small weight, which a library sums quickly only with atomics. See device/gemm/split_product.cuh.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/families/contraction.hpp"

namespace weft::detail::jit {

struct SplitShape {
  static constexpr int threads = 256;

  int rows = 1;
  int columns = 1;
  int members = 1;
  std::int64_t splits = 1;

  std::string label() const {
    return text("split product, ", rows, " x ", columns, ", teams of ", members,
                splits > 1 ? text(", ", splits, " splits") : "");
  }
};

class SplitProduct {
 public:
  /// For a convolution of floats at fixed sizes, with a pointwise epilogue.
  static bool serves(const Step& step) {
    const Node& first = step.ir.nodes.front();
    if (first.op.as<Convolution>() == nullptr || step.is_ranged()) return false;
    const auto is_factor = [&](ValueId id) { return is_wide_float(step.ir[id].type) && step.ir[id].elements() > 0; };
    const auto is_pointwise = [&](const Node& node) {
      return node.op.role() == Role::pointwise && step.ir[node.outputs[0]].dims == step.ir[first.outputs[0]].dims;
    };
    return (first.compute == f32 || first.compute == f64) && std::ranges::all_of(first.inputs, is_factor) &&
           std::all_of(step.ir.nodes.begin() + 1, step.ir.nodes.end(), is_pointwise);
  }

  explicit SplitProduct(const Dataflow& flow) : flow_(flow), node_(flow.step().ir.nodes.front()) {
    // The order that makes a warp's reads contiguous.
    const Value& data = flow[node_.inputs[0]];
    const bool is_channels_last = strides_of(data)[1] == 1 && data.dim(1) > 1;
    const bool has_narrow_groups = data.dim(1) < 8 * product_.batches;
    if (node_.op.as<Convolution>()->pass == Convolution::Pass::wgrad) {
      along_k_ = !is_channels_last;
      order_ = is_channels_last && has_narrow_groups ? Axes{1, 2, 0} : Axes{0, 1, 2};
    } else {
      along_k_ = is_channels_last && !has_narrow_groups;
      order_ = !is_channels_last ? Axes{0, 2, 1} : has_narrow_groups ? Axes{1, 2, 0} : Axes{1, 0, 2};
    }
  }

  /// The quickest shape for each size of tile, the quickest of those first.
  std::vector<SplitShape> shapes(const Gpu& gpu) const {
    std::vector<SplitShape> best;
    for (const int rows : sides_of(product_.m)) {
      for (const int columns : sides_of(product_.n)) {
        if (node_.compute == f64 && rows * columns > 32) continue;
        SplitShape& quickest = best.emplace_back(SplitShape{rows, columns});
        for (std::int64_t ways = 2; ways <= product_.k; ways *= 2) {
          for (int members = 1; members <= std::min<std::int64_t>(ways, SplitShape::threads); members *= 2) {
            const SplitShape shape{rows, columns, members, ways / members};
            if (shape.splits <= most_splits && workspace_bytes(shape) <= most_workspace &&
                cycles(shape, gpu) < cycles(quickest, gpu))
              quickest = shape;
          }
        }
      }
    }
    sort_by(best, [&](const SplitShape& shape) { return cycles(shape, gpu); });
    return best;
  }

  /// What it would take if it kept the whole GPU busy. Like a roofline, it leaves out the latency of a small step.
  double busy_microseconds(const SplitShape& shape, const Gpu& gpu) const {
    const double terms = static_cast<double>(tiles(shape)) * static_cast<double>(product_.k);
    return terms / 32 * term_cycles(shape) / gpu.multiprocessors / cycles_per_microsecond;
  }

  Program program(const SplitShape& shape) const {
    const ValueId result = node_.outputs.front();
    const std::int64_t ways = shape.members * shape.splits;
    const std::vector<Coordinate> axes = {{"batch", product_.batches},
                                          {"m", ceil_div(product_.m, shape.rows)},
                                          {"n", ceil_div(product_.n, shape.columns)}};
    const std::vector<Coordinate> nesting = {axes[order_[0]], axes[order_[1]], axes[order_[2]]};
    Program program = start_program(flow_, {"gemm/split_product.cuh", "window/window.cuh"});
    program.define(factors_struct(product_, node_.compute));
    program.define(functor_struct(
        "Epilogue", flow_,
        {.space = product_.result, .given = {result}, .stored = flow_.outputs(), .indices = {"batch", "m", "n"}}));
    program.define(Struct("Config")
                       .constant("threads", SplitShape::threads)
                       .constant("rows", shape.rows)
                       .constant("columns", shape.columns)
                       .constant("members", shape.members)
                       .constant("splits", shape.splits)
                       .constant("unroll", unroll(shape, product_.k / ways))
                       .constant("m", product_.m)
                       .constant("n", product_.n)
                       .constant("k", product_.k)
                       .constant("row_tiles", axes[1].size)
                       .constant("column_tiles", axes[2].size)
                       .constant("tiles", tiles(shape))
                       .constant("along_k", along_k_)
                       .function("Point<Index, 3> locate(const Arguments& at, Index tile)",
                                 unflatten(flow_.symbols(), "tile", nesting) + "return {batch, m, n};"));
    const std::string kernel = "SplitProduct<Config, Factors, Epilogue>::";
    program.add_kernel({"weft_split_product", blocks(shape), SplitShape::threads}, kernel + "multiply");
    if (shape.splits == 1) return program;
    const std::int64_t sums = tiles(shape) * shape.rows * shape.columns;
    program.add_kernel({"weft_join_splits", ceil_div(sums, 32), SplitShape::threads}, kernel + "join");
    program.workspace_bytes = static_cast<std::int64_t>(workspace_bytes(shape));
    return program;
  }

 private:
  static constexpr double cycles_per_microsecond = 1700;
  static constexpr std::int64_t most_splits = 1024;
  static constexpr double most_workspace = 32 << 20;

  /// Those of up to 8 that divide `size` about evenly.
  static std::vector<int> sides_of(std::int64_t size) {
    std::vector<int> sides;
    for (const int most : {1, 2, 4, 8}) {
      const auto side = static_cast<int>(ceil_div(size, ceil_div(size, most)));
      if (sides.empty() || side > sides.back()) sides.push_back(side);
    }
    return sides;
  }

  /// A short loop is unrolled whole, which turns its taps into constants.
  static int unroll(const SplitShape& shape, std::int64_t steps) {
    const int loads = shape.rows + shape.columns;
    return static_cast<int>(steps * loads <= 160 ? std::max<std::int64_t>(steps, 1) : std::clamp(32 / loads, 2, 8));
  }

  std::int64_t tiles(const SplitShape& shape) const {
    return product_.batches * ceil_div(product_.m, shape.rows) * ceil_div(product_.n, shape.columns);
  }

  std::int64_t blocks(const SplitShape& shape) const {
    return ceil_div(tiles(shape), SplitShape::threads / shape.members) * shape.splits;
  }

  double workspace_bytes(const SplitShape& shape) const {
    const auto sums = static_cast<double>(tiles(shape) * shape.rows * shape.columns);
    return shape.splits > 1 ? sums * static_cast<double>(shape.splits * element_bytes(node_.compute)) : 0;
  }

  static double term_instructions(const SplitShape& shape) {
    return shape.rows * shape.columns + 5.0 * (shape.rows + shape.columns) + 10;
  }

  /// Of a multiprocessor, for one term of a warp's tiles: to issue it, or for the cache lines that its loads touch.
  double term_cycles(const SplitShape& shape) const {
    const double neighbours =
        along_k_ ? shape.members : std::min<double>(1.0 * SplitShape::threads / shape.members, tiles(shape));
    const double lines = std::max(1.0, 16 / neighbours);
    return std::max(term_instructions(shape) / 3, lines * (shape.rows + shape.columns));
  }

  /// The longer of the busiest multiprocessor's work and of one thread's waits.
  double cycles(const SplitShape& shape, const Gpu& gpu) const {
    constexpr double warps = SplitShape::threads / 32.0;
    constexpr double load_latency = 500;
    constexpr double second_launch = 2500;
    const std::int64_t steps = ceil_div(product_.k, shape.members * shape.splits);
    const double ending = 80 + shape.rows * shape.columns * (12 + 3 * std::log2(shape.members));
    const auto turns = static_cast<double>(ceil_div(blocks(shape), gpu.multiprocessors));
    const double work = turns * warps * (static_cast<double>(steps) * term_cycles(shape) + ending / 3);
    const double residents = shape.rows * shape.columns > 32 ? 1 : shape.rows * shape.columns > 8 ? 3 : 6;
    const double waits = load_latency * static_cast<double>(ceil_div(steps, unroll(shape, steps))) +
                         2 * (static_cast<double>(steps) * term_instructions(shape) + ending);
    const double joining = second_launch + 10 * static_cast<double>(shape.splits) + workspace_bytes(shape) / 1000;
    return std::hypot(work, std::ceil(turns / residents) * waits) + (shape.splits > 1 ? joining : 0);
  }

  const Dataflow& flow_;
  const Node& node_;
  ImplicitGemm product_ = product_of(flow_, node_);
  bool along_k_ = false;
  Axes order_;  // of the tiles' batch, m and n, from the outermost
};

/// For a step that `SplitProduct` serves, and that the generated engine takes.
inline Offer offer_split_product(const Step& step, const Target& target) {
  constexpr std::size_t most_shapes = 3;
  constexpr double least_factor = 2;  // it reads single elements
  Variants variants(step, target);
  const SplitProduct product(variants.flow());
  std::vector<SplitShape> shapes = product.shapes(target.gpu);
  shapes.resize(std::min(shapes.size(), most_shapes));
  const double busy = product.busy_microseconds(shapes.front(), target.gpu);
  for (const SplitShape& shape : shapes) {
    variants.add(shape.label(), std::max(least_factor, busy / roofline_microseconds(step)),
                 [shape](const Dataflow& flow) { return SplitProduct(flow).program(shape); });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
