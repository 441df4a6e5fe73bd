// Convolutions that are too thin, too deep or too small for tensor cores: narrow groups, a few filters, and the
// gradient of a small weight, which a library sums quickly only with atomics. See device/gemm/split_product.cuh.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/families/tiled_product.hpp"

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

/// For a plain convolution at fixed sizes.
class SplitProduct {
 public:
  explicit SplitProduct(const Dataflow& flow) : flow_(flow), node_(flow.step().ir.nodes.front()) {
    // The order that makes a warp's reads contiguous.
    const Value& data = flow[node_.inputs[0]];
    const bool is_channels_last = strides_of(data)[1] == 1 && data.dim(1) > 1;
    const bool has_narrow_groups = data.dim(1) < 8 * product_of(flow, node_).batches;
    if (is_wgrad_) {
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
      for (const int columns : column_counts()) {
        if (rows * columns > (node_.compute == f64 ? 32 : most_cells)) continue;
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
    const std::int64_t ways = shape.members * shape.splits;
    const std::vector<Coordinate> axes = {{"batch", product_.batches},
                                          {"m", ceil_div(product_.m, shape.rows)},
                                          {"n", ceil_div(product_.n, shape.columns)}};
    const std::vector<Coordinate> nesting = {axes[order_[0]], axes[order_[1]], axes[order_[2]]};
    Program program = start_plain_product(flow_, node_, product_, "gemm/split_product.cuh");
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
  static constexpr int most_cells = 72;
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

  /// A tile may also have all taps of a small weight. Their offsets in the image are then constants.
  std::vector<int> column_counts() const {
    std::vector<int> counts = sides_of(product_.n);
    if (is_wgrad_ && product_.n > counts.back() && product_.n <= most_cells)
      counts.push_back(static_cast<int>(product_.n));
    return counts;
  }

  /// A short loop is unrolled whole, which turns its taps into constants.
  static int unroll(const SplitShape& shape, std::int64_t steps) {
    const int loads = shape.rows + shape.columns;
    return static_cast<int>(steps * loads <= 160 ? std::max<std::int64_t>(steps, 1) : std::clamp(32 / loads, 1, 8));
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

  double term_instructions(const SplitShape& shape) const {
    return shape.rows * shape.columns + 5.0 * shape.rows + (shape.columns == product_.n ? 3.5 : 5) * shape.columns + 20;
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
    const double residents = shape.rows * shape.columns > 32 ? 1.5 : shape.rows * shape.columns > 8 ? 3 : 6;
    const double waits = load_latency * static_cast<double>(ceil_div(steps, unroll(shape, steps))) +
                         2 * (static_cast<double>(steps) * term_instructions(shape) + ending);
    const double joining = second_launch + 10 * static_cast<double>(shape.splits) + workspace_bytes(shape) / 1000;
    return std::hypot(work, std::ceil(turns / residents) * waits) + (shape.splits > 1 ? joining : 0);
  }

  const Dataflow& flow_;
  const Node& node_;
  ImplicitGemm product_ = plain_product_of(flow_, node_);
  bool is_wgrad_ = node_.op.as<Convolution>()->pass == Convolution::Pass::wgrad;
  bool along_k_ = false;
  Axes order_;  // of the tiles' batch, m and n, from the outermost
};

}  // namespace weft::detail::jit
