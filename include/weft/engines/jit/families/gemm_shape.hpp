// The tiles, clusters and rings of the tensor-core matmul.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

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
  int band = 16;  ///< The rows of tiles that are worked on together.
  int lag = 1;
  int depth = gemm_depth;
  // `fitted` sets the rest.
  int stages = 0;
  int panel = 0;      ///< The columns that an epilogue handles at once.
  int buffers = 0;    ///< In which a warp stages panels.
  int lookahead = 0;  ///< How many panels early the epilogue loads its inputs.
  // `fitted_packed` also sets these, for the transposed form.
  int packed_bits = 0;  ///< Of a weight's element.
  int commit_depth = 0;

  int threads() const { return 128 * (consumers + 1); }
  int cluster() const { return cluster_m * cluster_n * splits; }
  bool is_transposed() const { return packed_bits > 0; }
  int slab_width() const { return is_transposed() ? height : width; }
  int slabs() const { return (is_transposed() ? width : height) / 64 / (ping_pong ? 1 : consumers); }
  int sums() const { return slabs() * slab_width() / 2; }
  int panels(const GemmForm& form) const { return slabs() * slab_width() / form.sets / panel; }
  int stage_bytes() const { return (16 * height + (is_transposed() ? packed_bits : 16) * width) * depth / 8; }
  int buffer_bytes() const { return 4 * consumers * 16 * 2 * panel; }
  int shared_bytes() const { return stages * (stage_bytes() + 16) + buffers * buffer_bytes() + 16; }

  SymInt cluster_tiles(const GemmForm& form) const {
    return form.extents.most_tiles(height * cluster_m, width / form.sets * cluster_n);
  }

  SymInt blocks(const GemmForm& form, const Gpu& gpu) const {
    const SymInt tiles = cluster_tiles(form);
    return (splits > 1 ? tiles : minimum(tiles, std::max(residents * gpu.multiprocessors / cluster(), 1))) * cluster();
  }

  /// Those of a producer's thread and a consumer's. They differ only where the sums leave too few for the epilogue.
  std::pair<int, int> registers(const GemmForm& form) const {
    constexpr int file = 65536;
    const int even = std::min(file / (residents * threads()) / 8 * 8, 248);
    if (!form.right.map || sums() + 80 <= even) return {even, even};
    const int producer = !form.left.map ? 72 : consumers > 2 ? 32 : 40;
    return {producer, (even * (consumers + 1) - producer) / consumers / 8 * 8};
  }

  std::string label() const {
    return text("tensor cores, ", height, " x ", width,
                is_transposed() ? text(" x ", depth, " packed, ", residents, " x ", consumers, " consumers") : "",
                ping_pong ? ", ping-pong" : "",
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
  if (shape.cluster_n > 1 && form.left.has_windows) return std::nullopt;
  if (shape.splits > 1) {
    const bool has_empty_part =
        !form.extents.k.is_constant() || ceil_div(steps, shape.splits) * (shape.splits - 1) >= steps;
    if (!form.is_hopper || form.product.grouping != ImplicitGemm::ungrouped || shape.ping_pong || has_empty_part)
      return std::nullopt;
  }
  // More sums need the registers that only loaders by TMA and a light epilogue can spare.
  if (shape.sums() > 128 && !(form.has_maps() && form.epilogue.is_light())) return std::nullopt;

  if (form.head != 0 && (shape.width % form.head != 0 || shape.sums() > 128)) return std::nullopt;
  if (form.squares != none && shape.width % ResidualMatmul::run != 0) return std::nullopt;

  if (!form.is_hopper) shape.lag = 0;
  shape.panel = std::gcd(set_width, shape.sums() > 128 ? 32 : 64);
  shape.buffers = form.staged != none ? 1 : 0;
  const int room = (static_cast<int>(gpu.shared_memory_per_block) + 1024) / shape.residents - 1024;
  const int asked = std::exchange(shape.stages, 0);
  shape.stages = std::min(asked > 0 ? asked : 8, (room - shape.shared_bytes()) / (shape.stage_bytes() + 16));
  if (shape.stages < 2 + shape.lag) return std::nullopt;
  if (form.staged != none) {
    shape.buffers = std::min(1 + (room - shape.shared_bytes()) / shape.buffer_bytes(), shape.panels(form));
  }
  // A thread has a quarter of a panel's columns, in two rows of each slab. It loads what rows share only once.
  const int spare_bytes = 4 * (shape.registers(form).second - shape.sums() - 40);
  const int panel_bytes = shape.panel / 4 * (2 * form.epilogue.row_bytes + form.epilogue.column_bytes);
  shape.lookahead = panel_bytes == 0 || spare_bytes >= shape.panels(form) * panel_bytes
                        ? shape.panels(form)
                        : std::max(spare_bytes / panel_bytes - 1, 0);
  const std::int64_t parcels = ceil_div(4 * shape.consumers, shape.splits) * (shape.splits - 1);
  if (parcels * 32 * 4 * shape.sums() > shape.stages * shape.stage_bytes()) return std::nullopt;
  return shape;
}

}  // namespace weft::detail::jit
