// The shapes of the tensor-core matmul's transposed form, which reads a packed weight, and a model of their times.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "weft/engines/jit/families/packed_form.hpp"

namespace weft::detail::jit {

/// What a packed matmul has to do for some count of rows. Groups are taken to be of about one size.
class PackedLoad {
 public:
  PackedLoad(const Dataflow& flow, const GemmForm& form)
      : batches_(form.product.batches), columns_(form.product.n), sets_(form.sets), k_(form.product.k) {
    const PackedWeight weight(flow);
    per_byte_ = info(weight.format()).per_byte;
    instructions_ = weight.instructions(flow[form.left.tensors.front()].type);
    for (const PackedMatmul::Input part : PackedMatmul::weight_ports) {
      for (const ValueId id : weight.tensors(part)) group_bytes_ += bytes_of(flow[id]) / static_cast<double>(batches_);
    }
  }

  std::int64_t k() const { return k_; }
  int sets() const { return sets_; }
  int per_byte() const { return per_byte_; }
  double instructions() const { return instructions_; }

  /// The tiles of this size, with the columns of all sets.
  double tiles(std::int64_t rows, int height, int width) const {
    const double down = batches_ == 1 ? static_cast<double>(ceil_div(rows, height))
                                      : std::max(groups(rows), static_cast<double>(rows) / height + groups(rows) / 2);
    return down * static_cast<double>(ceil_div(columns_, width / sets_));
  }

  double rows_in_group(std::int64_t rows) const { return static_cast<double>(rows) / groups(rows); }

  /// How many of a tile's rows lie past the end of x, on average. After a group come the rows of the next.
  double absent_rows(std::int64_t rows, int height) const {
    const double down = batches_ == 1 ? static_cast<double>(ceil_div(rows, height)) : 1;
    return std::max(height - static_cast<double>(rows) / down, 0.0);
  }

  /// Of reading each weight that is needed once.
  double memory_cycles(std::int64_t rows, const Gpu& gpu) const {
    constexpr double bytes_per_cycle = 13.2;  // a multiprocessor's share
    return groups(rows) * group_bytes_ / (bytes_per_cycle * gpu.multiprocessors);
  }

 private:
  double groups(std::int64_t rows) const { return static_cast<double>(std::clamp<std::int64_t>(rows, 1, batches_)); }

  std::int64_t batches_, columns_;
  int sets_;
  std::int64_t k_;
  int per_byte_ = 0;
  double instructions_ = 0;
  double group_bytes_ = 0;
};

/// The time of two things that mostly hide each other.
inline double overlapped(double a, double b) { return std::max(a, b) + 0.1 * std::min(a, b); }

/// `shape` with the rest of its fields, and with as many stages as fit. Nothing if it does not suit the form.
inline std::optional<GemmShape> fitted_packed(GemmShape shape, const Dataflow& flow, const GemmForm& form,
                                              const Gpu& gpu) {
  const PackedWeight weight(flow);
  shape.packed_bits = 8 / info(weight.format()).per_byte;
  shape.depth = std::min(shape.depth, most_packed_depth * 4 / shape.packed_bits);  // a line has at most 128 bytes
  const std::int64_t steps = ceil_div(form.product.k, shape.depth);
  const bool can_split = form.is_hopper && form.product.grouping == ImplicitGemm::ungrouped &&
                         ceil_div(steps, shape.splits) * (shape.splits - 1) < steps;
  if (shape.slabs() % form.sets != 0 || (shape.splits > 1 && !can_split) || (shape.cluster_n > 1 && !form.left.map))
    return std::nullopt;

  // Besides its sums a thread holds two each of stages of scales, commits of fragments and chunks of bytes.
  const auto [producer, consumer] = shape.registers(form);
  const auto spare = [&, all = consumer] {
    return all - shape.sums() - 24 - shape.slabs() * (4 * weight.registers(shape.depth) + shape.commit_depth / 2 + 16);
  };
  shape.commit_depth = std::min(shape.depth / 2, 64);
  if (spare() < 0) shape.commit_depth = 32;
  if (spare() < 0 || producer > consumer) return std::nullopt;

  // A deep stage is too dear to hold for the sake of its last products.
  shape.lag = form.is_hopper && shape.height > 64 ? 1 : 0;
  const int room = (static_cast<int>(gpu.shared_memory_per_block) + 1024) / shape.residents - 1024;
  const int asked = std::exchange(shape.stages, 0);
  shape.stages = std::min(asked > 0 ? asked : 8, (room - shape.shared_bytes()) / (shape.stage_bytes() + 16));
  if (shape.stages < 3 + shape.lag || shape.parcel_bytes() > shape.stages * shape.stage_bytes()) return std::nullopt;

  // A thread has two columns in a quarter of a panel's rows. The first panels' inputs wait through the products.
  shape.panel = std::gcd(shape.height, 32);
  const int panel_bytes = shape.panel / 2 * form.epilogue.row_bytes + 2 * form.epilogue.column_bytes;
  shape.lookahead = std::min(4 * spare() / std::max(panel_bytes, 1), shape.panels(form));
  return shape;
}

/// Low tiles have deep stages, which read whole lines of the weight. With several residents, the next kernel has room
/// to start early and to fetch its weights.
inline std::vector<GemmShape> packed_shapes(const Dataflow& flow, const GemmForm& form, const Gpu& gpu) {
  struct Family {
    int width, consumers, residents;
    int lowest, tallest;
  };
  constexpr Family families[] = {{128, 2, 1, 16, 256}, {128, 2, 2, 16, 32},  {64, 1, 2, 16, 64},
                                 {256, 4, 1, 16, 64},  {192, 3, 1, 96, 176}, {256, 2, 1, 112, 128}};
  struct Cluster {
    int n, splits;
    int lowest, tallest;
  };
  constexpr Cluster clusters[] = {{1, 1, 16, 256}, {2, 1, 160, 256}, {1, 2, 16, 256}, {1, 3, 16, 128}, {1, 4, 16, 128}};
  std::vector<GemmShape> shapes;
  for (const Family& family : families) {
    for (int height = family.lowest; height <= family.tallest; height += 16) {
      for (const Cluster& cluster : clusters) {
        if (height < cluster.lowest || height > cluster.tallest) continue;
        GemmShape shape{height, family.width, family.consumers, false, family.residents};
        shape.cluster_n = cluster.n;
        shape.splits = cluster.splits;
        std::optional<GemmShape> fit;
        for (shape.depth = most_packed_depth; !fit && shape.depth >= gemm_depth; shape.depth /= 2)
          fit = fitted_packed(shape, flow, form, gpu);
        if (fit) shapes.push_back(*fit);
      }
    }
  }
  return shapes;
}

/// The constants are fitted to times on Hopper.
inline double packed_cycles(const GemmShape& shape, const PackedLoad& load, std::int64_t rows, const Gpu& gpu) {
  const double blocks = load.tiles(rows, shape.height, shape.width * shape.cluster_n) * shape.cluster();
  // Large clusters leave multiprocessors idle.
  const double turns = std::ceil(blocks / (gpu.multiprocessors * (shape.cluster() > 2 ? 0.91 : 1)));
  const double together = std::min<double>(turns, shape.residents);
  const double occupancy = blocks / turns / gpu.multiprocessors;
  const double area = shape.height * shape.width;

  // For 64 of k. The tensor cores and the threads' dequantizing hide only half of each other.
  const double multiplying = area / (gpu.architecture == 90 ? 32 : 20);
  const double dequantizing =
      shape.width / 4.0 * (load.instructions() + 3.1) * (1 + 0.87 / (together * shape.consumers));
  const double computing = std::max(multiplying, dequantizing) + 0.46 * std::min(multiplying, dequantizing) +
                           0.02 * shape.height / shape.cluster_n * occupancy + 8.0 * gemm_depth / shape.depth;
  // TMA takes longer to fill a line with zeros than to load it.
  const double absent = load.absent_rows(rows, shape.height);
  const double loading = 2.3 * (shape.height - absent) + 7.7 * absent + 3.1 * shape.width * gemm_depth / shape.depth;
  const auto steps = static_cast<double>(ceil_div(ceil_div(load.k(), shape.depth), shape.splits)) * shape.depth / 64;
  const double working = turns * (steps * std::max(computing, loading) + (500 + 0.01 * area) / together);

  const double starting = (turns < shape.residents ? 3600 : 4800) + (shape.cluster() > 1 ? 800 : 0);
  const double joining = shape.splits > 1 ? turns * (1300 + 0.18 * area) : 0;
  return starting + overlapped(working, load.memory_cycles(rows, gpu)) + joining;
}

}  // namespace weft::detail::jit
