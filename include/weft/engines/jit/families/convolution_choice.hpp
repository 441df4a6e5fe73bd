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

inline double convolution_cycles(const GemmShape& shape, const GemmForm& form, const GemmLoad& load, const Gpu& gpu) {
  const auto blocks = static_cast<double>(load.tiles * shape.cluster());
  const double turns = std::ceil(blocks / gpu.multiprocessors);
  const double occupancy = blocks / turns / gpu.multiprocessors;
  const auto steps = static_cast<double>(ceil_div(ceil_div(load.k, shape.depth), shape.splits));
  const double slabs = std::max(shape.height / 64, 1);
  const double lines = shape.height + shape.width;

  const double multiplying = slabs * std::max(2 * shape.width, 64 + shape.width) * shape.depth / form.line();
  const double loading = (form.has_maps() ? 1.6 + 0.8 * occupancy : 4) * lines;
  const double summing = steps * (std::max(multiplying * (form.promotes() ? 1.4 : 1), loading) + 30);
  const double finishing = 300 + slabs * shape.width * (2 + 0.5 * form.epilogue.instructions);
  const bool overlaps = shape.ping_pong || shape.residents > 1;
  const double working =
      overlaps ? turns * std::max(summing, finishing) + std::min(summing, finishing) : turns * (summing + finishing);
  const double moving = static_cast<double>(load.rows) * form.row_bytes / memory_bytes * cycles_in_microsecond;
  return 1500 + std::cbrt(std::pow(working, 3) + std::pow(moving, 3)) +
         (shape.splits > 1 ? 400 + 8 * shape.sums() : 0) + (shape.residents == 1 ? 800 : 0);
}

/// Every tile in each cluster that could pay, with interleaved columns and without.
inline std::vector<GemmShape> convolution_shapes(const GemmForm& form, const Gpu& gpu) {
  struct Tile {
    int height, width, consumers;
    bool ping_pong;
    int residents;
  };
  constexpr Tile tiles[] = {
      {32, 32, 1, false, 2},   {32, 64, 1, false, 2},   {64, 16, 1, false, 2},   {64, 32, 1, false, 2},
      {64, 48, 1, false, 2},   {64, 64, 1, false, 2},   {64, 128, 1, false, 2},  {64, 128, 1, false, 3},
      {64, 256, 1, false, 2},  {128, 32, 2, false, 2},  {128, 48, 2, false, 2},  {128, 64, 2, false, 2},
      {128, 64, 1, false, 2},  {128, 96, 1, false, 2},  {128, 128, 1, false, 2}, {128, 64, 2, true, 1},
      {128, 128, 2, true, 1},  {128, 128, 2, false, 1}, {128, 192, 2, false, 1}, {128, 256, 2, false, 1},
      {192, 128, 3, false, 1}, {256, 64, 2, true, 1},   {256, 128, 2, false, 1}, {256, 128, 4, false, 1}};
  struct Cluster {
    int m, splits;
  };
  constexpr Cluster clusters[] = {{1, 1}, {2, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 6}, {1, 8}};
  std::vector<GemmShape> shapes;
  for (const auto& [height, width, consumers, ping_pong, residents] : tiles) {
    if (form.product.n % width != 0 && (width % 64 != 0 || width > 64) && width >= 2 * form.product.n) continue;
    if (ping_pong && form.promotes()) continue;  // promotion needs two consumers at work
    for (const auto& [m, splits] : clusters) {
      GemmShape shape{height, width, consumers, ping_pong, residents, m, 1, splits};
      const std::int64_t blocks = shape.cluster_tiles(form).most() * shape.cluster();
      const bool is_one_wave = blocks <= gpu.multiprocessors;
      if (splits > 1 ? blocks > residents * gpu.multiprocessors : ping_pong && is_one_wave) continue;
      if (m > 1 && (residents > 1 || form.product.m <= height)) continue;
      for (const bool interleaves : {true, false}) {
        shape.interleaves = interleaves;
        if (const std::optional<GemmShape> fit = fitted(shape, form, gpu)) shapes.push_back(*fit);
      }
    }
  }
  return shapes;
}

}  // namespace weft::detail::jit
