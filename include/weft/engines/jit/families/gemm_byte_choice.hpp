// The shapes of the tensor-core matmul for 8-bit factors, dense or grouped, and a model of their times.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "weft/engines/jit/families/gemm_shape.hpp"

namespace weft::detail::jit {

/// Of a whole cluster. Groups are taken to be alike, and so to end half way through a tile.
inline std::int64_t likely_tiles(const GemmShape& shape, const GemmForm& form) {
  const ImplicitGemm& product = form.product;
  if (product.grouping != ImplicitGemm::groups_m) return shape.cluster_tiles(form).most();
  const std::int64_t groups = std::min(product.batches, product.m);
  const std::int64_t down = std::max(groups, product.m / (shape.height * shape.cluster_m) + groups / 2);
  return down * ceil_div(product.n, shape.width / form.sets * shape.cluster_n);
}

/// For one stage, of all the blocks on a multiprocessor. The constants for FP8 are fitted to times on an H200.
inline double byte_step_cycles(const GemmShape& shape, const GemmForm& form, double occupancy) {
  const double lines = shape.height + shape.width;
  // Each chunk reads the left factor's lines again.
  const double rereading = shape.chunk == 0 ? 1 : std::max(1.0, (64.0 + shape.chunk) / (1.6 * shape.chunk));
  const double multiplying = rereading * std::max(shape.height, 64) * shape.width / 32.0;
  const double lines_from_l2 = 1.0 * shape.height / shape.cluster_n + 1.0 * shape.width / shape.cluster_m;
  const double busy = shape.residents * (std::max(multiplying, 1.56 * lines) + 0.4 * lines_from_l2 * occupancy);
  const double awaiting = 1400.0 / shape.stages;
  if (shape.chunk == 0) return std::max(busy + 38, awaiting);

  // A consumer waits for each chunk, and adds it up before it starts the next. A tile that straddles the blocks of the
  // weight has many scales, each of which it multiplies by those of its rows.
  const int grains = form.has_stage_scales() ? shape.width / scale_grain(shape, form) : 0;
  const double promoting = shape.slabs() * (shape.width * (1.4 + 180.0 / shape.chunk) + 4 * grains) + 85;
  return std::max({busy + 115 + 9 * grains * std::max(shape.height / 64, 1), promoting, awaiting});
}

inline double expected_byte_cycles(const GemmShape& shape, const GemmForm& form, const GemmLoad& load, const Gpu& gpu) {
  const auto tiles = static_cast<double>(load.tiles);
  const double slots = std::max(shape.residents * gpu.multiprocessors / shape.cluster(), 1);
  const double waves = std::ceil(tiles / slots);
  const double occupancy = std::min(tiles / slots, 1.0);
  const auto steps = static_cast<double>(ceil_div(ceil_div(load.k, form.depth()), shape.splits));
  const double multiplying = (shape.ping_pong ? 0.97 : 1) * steps * byte_step_cycles(shape, form, occupancy);

  const double area = std::max(shape.height, 64) * shape.width;
  const double own_area = area / (shape.ping_pong ? 1 : shape.consumers);
  const double storing = (0.08 * area + own_area * 0.01 * form.epilogue.instructions) / form.sets +
                         (shape.lookahead == 0 ? 400.0 * shape.panels(form) : 0);
  const double working = shape.ping_pong ? waves * std::max(multiplying, (multiplying + storing) / 2) + storing
                                         : waves * (multiplying + storing);

  // Each weight comes from memory once. With few rows that is all that counts, but the less work, the surer.
  constexpr double memory_bytes_per_cycle = 1650;
  const ImplicitGemm& product = form.product;
  const double reading = static_cast<double>(std::min(product.batches, load.tiles) * product.n) * form.sets *
                         static_cast<double>(load.k) / memory_bytes_per_cycle;
  const double both = std::sqrt(std::hypot(working * working, reading * reading));
  const bool is_crowded = shape.cluster() > 2 && occupancy > 0.5;  // such clusters do not reach every multiprocessor
  return 1700 + (is_crowded ? 1.25 : 1) * both + (shape.splits > 1 ? 0.25 * own_area : 0) +
         (shape.cluster() > 1 ? 1000 : 0);
}

/// Every tile in each cluster that could pay.
inline std::vector<GemmShape> byte_shapes(const GemmForm& form, const Gpu& gpu) {
  struct Family {
    int height, consumers;
    bool ping_pong;
    int narrowest, widest;
  };
  constexpr Family families[] = {{8, 1, false, 64, 256},   {16, 1, false, 48, 256},  {32, 1, false, 48, 256},
                                 {64, 1, false, 48, 256},  {128, 2, false, 48, 256}, {192, 3, false, 96, 128},
                                 {256, 2, false, 96, 160}, {128, 2, true, 64, 192}};
  struct Cluster {
    int m, n, splits;
  };
  constexpr Cluster clusters[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {1, 1, 2}, {1, 1, 4}};
  const bool is_grouped = form.product.grouping == ImplicitGemm::groups_m;
  const std::int64_t rows = is_grouped ? 2 * ceil_div(form.product.m, form.product.batches) : form.product.m;
  std::vector<GemmShape> shapes;
  for (const auto& [height, consumers, ping_pong, narrowest, widest] : families) {
    // TMA is slower to fill in rows that are missing than to load them.
    if ((height < 64 && height < rows) || (height > 16 && height >= 2 * rows)) continue;
    if (ping_pong && form.promotes()) continue;  // promotion needs two consumers at work, or the tensor cores wait
    for (int width = narrowest; width <= widest; width += 16) {
      for (const auto& [m, n, splits] : clusters) {
        const GemmShape shape{height, width, consumers, ping_pong, 1, m, n, splits};
        const bool is_one_wave = likely_tiles(shape, form) * shape.cluster() <= gpu.multiprocessors;
        if (splits > 1 ? !is_one_wave || width % 32 != 0 : ping_pong && is_one_wave) continue;
        if (m > 1 && rows <= height) continue;
        if (const std::optional<GemmShape> fit = fitted(shape, form, gpu)) shapes.push_back(*fit);
      }
    }
  }
  return shapes;
}

}  // namespace weft::detail::jit
