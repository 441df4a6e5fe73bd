// The shapes of the tensor-core kernel for convolutions on Hopper, and a model of their times.
//
// Most layers are short, or are bound by memory. So the model counts what hides a block's start and its epilogue: room
// for the next kernel beside this one, and other blocks or consumers that work meanwhile.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "weft/engines/jit/families/gemm_shape.hpp"

namespace weft::detail::jit {

inline constexpr double cycles_in_microsecond = 1700;

/// From one launch's start to the next one's. The constants are fitted to the times of `shapes --tiles` on an H100.
inline double convolution_cycles(const GemmShape& shape, const GemmForm& form, const GemmLoad& load, const Gpu& gpu) {
  const auto blocks = static_cast<double>(load.tiles * shape.cluster());
  const double even_turns = std::ceil(blocks / gpu.multiprocessors);
  const double occupancy = blocks / even_turns / gpu.multiprocessors;
  // Blocks that take one more tile than others may share a multiprocessor, as may those of a large cluster.
  const double turns = (even_turns > 1 ? shape.residents * std::ceil(even_turns / shape.residents) : 1) *
                       (shape.splits > 2 ? 1 + 0.22 * occupancy : 1);

  // A step waits for the tensor cores, for its lines to reach the multiprocessor, or for a free stage.
  const auto slabs = static_cast<double>(ceil_div(shape.height, 64));
  const double multiplying = (form.promotes() ? 1.3 : 0.93) * slabs * std::max(2 * shape.width, 64 + shape.width) *
                             shape.depth * element_bytes(form.type) / 128 / form.joined_groups;
  const double lines_from_l2 = 1.0 * shape.height / shape.cluster_n + 1.0 * shape.width / shape.cluster_m;
  const double loading = (2.1 * (shape.height + shape.width) + 0.69 * occupancy * lines_from_l2) *
                         (0.5 + form.line_bytes / 256.0) * (form.has_maps() && shape.depth == form.line() ? 1 : 1.2);
  const double awaiting = 900.0 / shape.stages / std::min<double>(even_turns, shape.residents);
  const auto steps = static_cast<double>(ceil_div(ceil_div(load.k, shape.depth), shape.splits));
  const double summing = steps * std::max({multiplying, loading, awaiting});

  const double finishing = (shape.interleaves ? 400 : 690) +
                           slabs * shape.width * (6 + 0.4 * form.epilogue.instructions) +
                           (shape.lookahead == 0 ? 300.0 * shape.panels(form) : 0);
  const bool overlaps = shape.ping_pong || shape.residents > 1;
  const double working =
      overlaps ? turns * std::max(summing, finishing) + std::min(summing, finishing) : turns * (summing + finishing);

  // Tensors that fit into L2 are mostly found there. Weights are not.
  const double bytes = static_cast<double>(load.rows) * form.row_bytes;
  const double weight_bytes = static_cast<double>(form.product.n * load.k * element_bytes(form.type));
  const double missed = 1.26 * bytes / (1 + std::pow(35e6 / std::max(bytes, 1.0), 2));
  const double moving = (std::min(missed, 1.05 * bytes) + weight_bytes) / memory_bytes * cycles_in_microsecond;

  const double adding = shape.splits > 1 ? 390 + 0.062 * shape.parcel_bytes() : 0;
  const double starting = 1710 + (shape.residents == 1 ? 260 : 0) + (shape.cluster_m * shape.cluster_n > 1 ? 870 : 0);
  return starting + std::cbrt(std::pow(working, 3) + std::pow(moving, 3)) + adding;
}

/// The least height with as many slabs at which the tiles take no more turns on the multiprocessors. Loads bound most
/// tiles, and TMA is slower to fill in rows that are missing than to load them.
inline int trimmed_height(const GemmShape& shape, const GemmForm& form, const Gpu& gpu) {
  const std::int64_t rows = form.extents.m.most();
  const std::int64_t blocks = shape.cluster_tiles(form).most() * shape.cluster();
  const std::int64_t across = blocks / ceil_div(rows, shape.height);
  const std::int64_t down = shape.cluster() > 2 ? blocks / across : round_up(blocks, gpu.multiprocessors) / across;
  return static_cast<int>(
      std::max<std::int64_t>(round_up(ceil_div(rows, down), 8), std::max(shape.height - 56, rows > 16 ? 24 : 16)));
}

/// Every tile in each cluster that could pay, with interleaved columns and without.
inline std::vector<GemmShape> convolution_shapes(const GemmForm& form, const Gpu& gpu) {
  struct Tile {
    int height, width, consumers;
    bool ping_pong;
    int residents;
  };
  constexpr Tile tiles[] = {
      {64, 16, 1, false, 2},   {64, 32, 1, false, 2},   {64, 48, 1, false, 2},   {64, 64, 1, false, 2},
      {64, 128, 1, false, 2},  {64, 64, 1, false, 3},   {64, 256, 1, false, 1},  {128, 32, 2, false, 2},
      {128, 48, 2, false, 2},  {128, 64, 2, false, 2},  {128, 64, 1, false, 2},  {128, 96, 1, false, 2},
      {128, 128, 1, false, 2}, {128, 64, 2, true, 1},   {128, 128, 2, true, 1},  {128, 128, 2, false, 1},
      {128, 192, 2, false, 1}, {128, 256, 2, false, 1}, {192, 128, 3, false, 1}, {256, 64, 2, true, 1},
      {256, 128, 2, false, 1}, {256, 128, 4, false, 1}};
  struct Cluster {
    int m, n, splits;
  };
  constexpr Cluster clusters[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {1, 1, 2}, {1, 1, 4}, {1, 1, 8}};
  std::vector<GemmShape> shapes;
  for (const auto& [height, width, consumers, ping_pong, residents] : tiles) {
    const bool is_too_wide = width > (form.right.in_k ? 16 : 64) && 3 * form.product.n <= 2 * width;
    const bool is_ragged =
        (width % 64 != 0 || width == 192) && width > 32 && form.product.n % width != 0 && form.product.n % 64 == 0;
    if (is_too_wide || is_ragged || (ping_pong && form.promotes())) continue;  // promotion needs two consumers at work
    for (const auto& [m, n, splits] : clusters) {
      GemmShape shape{height, width, consumers, ping_pong, residents, m, n, splits};
      const std::int64_t blocks = shape.cluster_tiles(form).most() * shape.cluster();
      if (splits > 1 ? blocks > residents * gpu.multiprocessors : ping_pong && blocks <= gpu.multiprocessors) continue;
      if (m * n > 1 && (residents > 1 || form.product.m <= (m - 1) * height || form.product.n <= (n - 1) * width))
        continue;
      if (m * n == 1) shape.height = std::max(trimmed_height(shape, form, gpu), height - width);
      for (const bool interleaves : {true, false}) {
        shape.interleaves = interleaves;
        if (const std::optional<GemmShape> fit = fitted(shape, form, gpu)) shapes.push_back(*fit);
      }
    }
  }
  return shapes;
}

}  // namespace weft::detail::jit
