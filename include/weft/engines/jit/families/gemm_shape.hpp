// The tiles, clusters and rings of the tensor-core matmul, and how long each is expected to take.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/families/gemm_form.hpp"

namespace weft::detail::jit {

inline constexpr int gemm_depth = 64;  ///< The elements of k in a stage.

/// See device/gemm/gemm.cuh.
struct GemmShape {
  int height;
  int width;  ///< Of all sets together.
  int consumers;
  bool ping_pong = false;
  int residents = 1;  ///< The blocks on a multiprocessor.
  int cluster_m = 1;
  int cluster_n = 1;
  int splits = 1;
  int band = 16;
  int lag = 1;
  // `fitted` sets the rest.
  int stages = 0;
  int panel = 0;    ///< The columns that an epilogue handles at once.
  int buffers = 0;  ///< In which a warp stages panels.

  int threads() const { return 128 * (consumers + 1); }
  int cluster() const { return cluster_m * cluster_n * splits; }
  int slabs() const { return height / 64 / (ping_pong ? 1 : consumers); }
  int sums() const { return slabs() * width / 2; }
  int stage_bytes() const { return (height + width) * 2 * gemm_depth; }
  int buffer_bytes() const { return 4 * consumers * 16 * 2 * panel; }
  int shared_bytes() const { return stages * (stage_bytes() + 16) + buffers * buffer_bytes() + 16; }

  std::int64_t cluster_tiles(const GemmForm& form) const {
    return most_tiles(form.product, height * cluster_m, width / form.sets * cluster_n);
  }

  std::int64_t blocks(const GemmForm& form, const Gpu& gpu) const {
    const std::int64_t most =
        splits > 1 ? cluster_tiles(form) : std::max(residents * gpu.multiprocessors / cluster(), 1);
    return std::min(cluster_tiles(form), most) * cluster();
  }

  std::string label() const {
    return text("tensor cores, ", height, " x ", width, ping_pong ? ", ping-pong" : "",
                cluster_m * cluster_n > 1 ? text(", clusters of ", cluster_m, " x ", cluster_n) : "",
                splits > 1 ? text(", k in ", splits, " parts") : "", ", ", stages, " stages");
  }
};

/// `shape` with as many stages as fit, or with those that it asks for. Nothing if it does not suit the form.
inline std::optional<GemmShape> fitted(GemmShape shape, const GemmForm& form, const Gpu& gpu) {
  const int set_width = shape.width / form.sets;
  const std::int64_t steps = ceil_div(form.product.k, gemm_depth);
  if (set_width % (form.right.in_k ? 16 : 64) != 0) return std::nullopt;
  if ((shape.cluster_m > 1 && !form.right.map) || (shape.cluster_n > 1 && !form.left.map)) return std::nullopt;
  if (shape.splits > 1) {
    const bool has_empty_part = ceil_div(steps, shape.splits) * (shape.splits - 1) >= steps;
    if (!form.is_hopper || form.product.grouping != Product::ungrouped || shape.ping_pong || has_empty_part)
      return std::nullopt;
  }
  // More sums need the registers that only a loader by TMA can spare.
  if (shape.sums() > 128 && !(form.left.map && form.right.map)) return std::nullopt;

  if (!form.is_hopper) shape.lag = 0;
  shape.panel = std::gcd(set_width, shape.sums() > 128 ? 32 : 64);
  shape.buffers = form.staged != none ? 1 : 0;
  const int room = (static_cast<int>(gpu.shared_memory_per_block) + 1024) / shape.residents - 1024;
  const int asked = std::exchange(shape.stages, 0);
  shape.stages = std::min(asked > 0 ? asked : 8, (room - shape.shared_bytes()) / (shape.stage_bytes() + 16));
  if (shape.stages < 2 + shape.lag) return std::nullopt;
  if (form.staged != none) {
    shape.buffers =
        std::min(1 + (room - shape.shared_bytes()) / shape.buffer_bytes(), shape.slabs() * set_width / shape.panel);
  }
  const std::int64_t parcels = ceil_div(4 * shape.consumers, shape.splits) * (shape.splits - 1);
  if (parcels * 32 * 4 * shape.sums() > shape.stages * shape.stage_bytes()) return std::nullopt;
  return shape;
}

/// On an H100.
inline double expected_cycles(const GemmShape& shape, const GemmForm& form, const Gpu& gpu) {
  const double tiles = static_cast<double>(shape.cluster_tiles(form));
  const double waves = std::ceil(tiles / std::max(gpu.multiprocessors / shape.cluster(), 1));
  const double multiplying = shape.height * shape.width / 32.0;
  const double loading = 2.0 * gemm_depth * (shape.height / shape.cluster_n + shape.width / shape.cluster_m) / 40;
  const double steps = std::ceil(static_cast<double>(ceil_div(form.product.k, gemm_depth)) / shape.splits);
  const double storing = shape.ping_pong ? 0 : multiplying;
  return waves * (steps * (std::max(multiplying, loading) + 0.2 * loading) + storing) +
         (shape.splits > 1 ? 2000 + 3 * multiplying : 0);
}

/// The shapes that suit the form, the best guess first.
inline std::vector<GemmShape> gemm_shapes(const GemmForm& form, const Gpu& gpu) {
  constexpr GemmShape tiles[] = {{128, 256, 2},
                                 {128, 192, 2},
                                 {128, 128, 2},
                                 {128, 128, 2, true},
                                 {64, 128, 1, false, 2, 1, 1, 1, 16, 0},
                                 {64, 64, 1, false, 2, 1, 1, 1, 16, 0}};
  if (form.product.grouping != Product::ungrouped && gpu.architecture >= 80) {
    std::vector<GemmShape> all,
        low = {tiles[4], tiles[5], {64, 128, 1, false, 2}, {64, 128, 2, true}, {64, 256, 2, true}, {64, 256, 1}},
        high = {tiles[0],
                tiles[2],
                tiles[3],
                {64, 256, 2, true},
                {128, 256, 2, false, 1, 1, 2},
                {128, 128, 2, true, 1, 1, 2},
                {128, 256, 2, false, 1, 2, 1}};
    for (auto s : form.product.m <= 48 * form.product.batches ? low : high)
      if (auto f = fitted(s, form, gpu)) all.push_back(*f);
    return all;
  }
  std::vector<GemmShape> shapes;
  if (gpu.architecture < 80) return shapes;
  for (GemmShape shape : tiles) {
    for (const int cluster_m : {1, 2}) {
      for (const int splits : {1, 2}) {
        shape.cluster_m = cluster_m;
        shape.splits = splits;
        if (const auto fit = fitted(shape, form, gpu)) shapes.push_back(*fit);
      }
    }
  }
  sort_by(shapes, [&](const GemmShape& shape) { return expected_cycles(shape, form, gpu); });
  shapes.resize(std::min<std::size_t>(shapes.size(), 6), {0, 0, 0});
  return shapes;
}

}  // namespace weft::detail::jit
