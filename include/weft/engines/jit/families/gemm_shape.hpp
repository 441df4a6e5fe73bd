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

inline constexpr int gemm_depth = 64;  ///< The elements of k in a stage, in 16 bits.

/// See device/gemm/gemm.cuh.
struct GemmShape {
  int height;  ///< Unless it is a multiple of 64, the last slab is only partly loaded.
  int width;   ///< Of all sets together.
  int consumers;
  bool ping_pong = false;
  int residents = 1;  ///< The blocks on a multiprocessor.
  int cluster_m = 1;
  int cluster_n = 1;
  int splits = 1;
  int band = 16;  ///< The rows of tiles that are worked on together.
  int lag = 1;
  int depth = gemm_depth;
  bool interleaves = false;  ///< See device/gemm/interleaved.cuh. A panel is then a run, of all slabs.
  // `fitted` sets the rest.
  int line_bytes = 128;
  int stages = 0;
  int panel = 0;             ///< The columns that an epilogue handles at once.
  int buffers = 0;           ///< In which a warp stages panels.
  int lookahead = 0;         ///< How many panels early the epilogue loads its inputs.
  int column_lookahead = 0;  ///< The same for those that all rows share, if it interleaves.
  bool has_inbox = false;    ///< For the sums of other splits.
  int chunk = 0;             ///< The columns that are promoted at once, if any are.
  int scales = 0;            ///< How many lie beside each stage.
  // `fitted_packed` also sets these, for the transposed form.
  int packed_bits = 0;  ///< Of a weight's element.
  int commit_depth = 0;

  int threads() const { return 128 * (consumers + 1); }
  int cluster() const { return cluster_m * cluster_n * splits; }
  bool is_transposed() const { return packed_bits > 0; }
  int slab_width() const { return is_transposed() ? height : width; }
  int slabs() const { return ((is_transposed() ? width : height) + 63) / 64 / (ping_pong ? 1 : consumers); }
  int sums() const { return slabs() * slab_width() / 2; }
  int panels(const GemmForm& form) const { return (interleaves ? 1 : slabs()) * slab_width() / form.sets / panel; }
  int stage_bytes() const {
    return is_transposed() ? (16 * height + packed_bits * width) * depth / 8 : line_bytes * (height + width);
  }
  int ring_bytes() const { return stage_bytes() + 16 + 4 * scales; }  ///< For each stage.
  int buffer_bytes() const { return 4 * consumers * 16 * 2 * panel; }
  int parcel_bytes() const { return (4 * consumers + splits - 1) / splits * (splits - 1) * 32 * 4 * sums(); }
  int shared_bytes() const {
    const int signal_bytes = splits > 1 ? 32 * consumers : 16;
    return stages * ring_bytes() + buffers * buffer_bytes() + (has_inbox ? parcel_bytes() : 0) + signal_bytes;
  }

  SymInt cluster_tiles(const GemmForm& form) const {
    return form.extents.most_tiles(height * cluster_m, width / form.sets * cluster_n);
  }

  SymInt blocks(const GemmForm& form, const Gpu& gpu) const {
    const SymInt tiles = cluster_tiles(form);
    return (splits > 1 ? tiles : minimum(tiles, std::max(residents * gpu.multiprocessors / cluster(), 1))) * cluster();
  }

  int even_registers() const { return std::min(65536 / (residents * threads()) / 8 * 8, 248); }

  /// Those of a producer's thread and a consumer's. They differ only where the sums leave too few for the epilogue.
  std::pair<int, int> registers(const GemmForm& form) const {
    const int even = even_registers();
    if (!form.right.map || even == 248 || sums() + chunk / 2 + 80 <= even) return {even, even};
    const int producer = !form.left.map ? 72 : consumers > 2 ? 32 : 40;
    return {producer, (even * (consumers + 1) - producer) / consumers / 8 * 8};
  }

  std::string label() const {
    return text("tensor cores, ", height, " x ", width,
                is_transposed() ? text(" x ", depth, " packed, ", residents, " x ", consumers, " consumers") : "",
                ping_pong ? ", ping-pong" : "", chunk != 0 && chunk != width ? text(", promoted by ", chunk) : "",
                cluster_m * cluster_n > 1 ? text(", clusters of ", cluster_m, " x ", cluster_n) : "",
                splits > 1 ? text(", k in ", splits, " parts") : "", interleaves ? ", interleaved" : "",
                !is_transposed() && height > 64 && consumers != 2 ? text(", consumers: ", consumers) : "",
                residents > 1 && !is_transposed() ? text(", ", residents, " resident") : "", ", ", stages, " stages");
  }
};

/// What one launch has to do.
struct GemmLoad {
  std::int64_t tiles;  ///< Of a whole cluster.
  std::int64_t k;
  std::int64_t rows = 0;  ///< Of all batches.
};

/// The columns of a tile that share a scale which changes along k.
inline int scale_grain(const GemmShape& shape, const GemmForm& form) {
  const int set_width = shape.width / form.sets;
  return form.right.is_scaled_in_k ? static_cast<int>(std::gcd(set_width, form.right.scale_block)) : set_width;
}

/// Sets the widest chunk, or keeps the one that it asks for. Returns whether the registers hold it.
inline bool fit_promotion(GemmShape& shape, const GemmForm& form) {
  shape.lag = 0;
  if (form.has_stage_scales()) shape.scales = std::max(shape.height, 64) + shape.width / scale_grain(shape, form);
  const int asked = shape.chunk;
  for (const int chunks : {1, 2, 4}) {
    shape.chunk = asked != 0 ? asked : shape.width / chunks;
    const bool is_whole = shape.chunk % 16 == 0 && shape.width % shape.chunk == 0;
    if (is_whole && shape.chunk / 2 + 26 <= shape.even_registers() &&
        shape.sums() + shape.chunk / 2 + 32 <= shape.registers(form).second)
      return true;
  }
  return false;
}

/// Has the epilogue load as many of its inputs early as the registers hold.
inline void fit_lookahead(GemmShape& shape, const GemmForm& form) {
  const int panels = shape.panels(form);
  const int fresh_sums = shape.sums() + shape.chunk / 2 > 128 ? 0 : shape.chunk / 2;  // else they are free by then
  int spare_bytes = 4 * (shape.registers(form).second - shape.sums() - fresh_sums - (shape.interleaves ? 24 : 40));
  const auto ahead = [&](int panel_bytes) {
    return spare_bytes >= panels * panel_bytes ? panels : std::max(spare_bytes / std::max(panel_bytes, 1) - 1, 0);
  };
  // A thread has a quarter of a panel's columns, in two rows of each slab. It loads what rows share only once.
  const int row_bytes = shape.panel / 4 * 2 * form.epilogue.row_bytes;
  const int column_bytes = shape.panel / 4 * form.epilogue.column_bytes;
  if (!shape.interleaves) {
    shape.lookahead = row_bytes + column_bytes == 0 ? panels : ahead(row_bytes + column_bytes);
    return;
  }
  spare_bytes -= column_bytes;
  shape.lookahead = ahead(shape.slabs() * row_bytes);
  spare_bytes += column_bytes - std::min(shape.lookahead + 1, panels) * shape.slabs() * row_bytes;
  shape.column_lookahead = ahead(column_bytes);
}

/// `shape` with as many stages as fit, or with those that it asks for. Nothing if it does not suit the form.
inline std::optional<GemmShape> fitted(GemmShape shape, const GemmForm& form, const Gpu& gpu) {
  const int set_width = shape.width / form.sets;
  shape.depth = form.depth();
  shape.line_bytes = form.line_bytes;
  if (form.line_bytes < 128 && shape.cluster_m * shape.cluster_n > 1) return std::nullopt;
  const std::int64_t steps = ceil_div(form.product.k, shape.depth);
  if (set_width % (form.right.in_k ? 16 : 64) != 0) return std::nullopt;
  if ((shape.cluster_m > 1 && !form.right.map) || (shape.cluster_n > 1 && !form.left.map)) return std::nullopt;
  if (shape.cluster_n > 1 && form.left.has_windows) return std::nullopt;
  if (form.joined_groups > 1 && shape.width != form.product.n) return std::nullopt;
  const int run = 4 * std::min(form.vector_lanes, set_width % 64 == 0 ? 16 : 8);
  if (shape.interleaves && (run == 0 || set_width % (run * shape.cluster_m) != 0)) return std::nullopt;
  if (shape.splits > 1) {
    const bool has_empty_part =
        !form.extents.k.is_constant() || ceil_div(steps, shape.splits) * (shape.splits - 1) >= steps;
    if (!form.is_hopper || form.product.grouping != ImplicitGemm::ungrouped || shape.ping_pong || has_empty_part)
      return std::nullopt;
  }
  // More sums need the registers that only loaders by TMA and a light epilogue can spare.
  // The compiler wants room for one product among the registers with which a thread starts.
  const int product_sums = form.promotes() ? 0 : shape.width / 2;
  if (form.is_hopper && product_sums + 26 > shape.even_registers()) return std::nullopt;
  if (shape.sums() > 128 && !(form.has_maps() && form.epilogue.is_light())) return std::nullopt;

  if (form.head != 0 && (shape.width % form.head != 0 || shape.sums() > 128)) return std::nullopt;
  if (form.squares != none && shape.width % ResidualMatmul::run != 0) return std::nullopt;

  if (form.bytes != none && set_width % std::max(form.quantized_block, 32) != 0) return std::nullopt;
  const bool loads_few_rows = form.left.in_k && shape.cluster_n == 1 && shape.height % (form.left.map ? 8 : 16) == 0;
  const int stray_rows = -shape.height & 63;
  if (stray_rows > 0 && (!loads_few_rows || shape.width < stray_rows)) return std::nullopt;
  if (form.promotes() && !fit_promotion(shape, form)) return std::nullopt;

  if (!form.is_hopper) shape.lag = 0;
  shape.panel = form.quantized_block != 0 ? form.quantized_block : std::gcd(set_width, shape.sums() > 128 ? 32 : 64);
  if (shape.interleaves) shape.panel = run;
  const bool stages_result = form.staged != none && !shape.interleaves && form.product.grouping != ImplicitGemm::depths;
  shape.buffers = stages_result ? 1 : form.realigned != none ? 2 : 0;
  shape.has_inbox = shape.splits > 1 && shape.parcel_bytes() <= 32 << 10;
  const int room = (static_cast<int>(gpu.shared_memory_per_block) + 1024) / shape.residents - 1024;
  const int asked = std::exchange(shape.stages, 0);
  // A low tile only streams its weights. A longer ring would not do that faster, and would take longer to fill.
  const int enough = shape.height < 64 && shape.residents == 1 ? std::clamp((96 << 10) / shape.stage_bytes(), 3, 6)
                                                               : 1024 / form.line_bytes;
  shape.stages = std::min(asked > 0 ? asked : enough, (room - shape.shared_bytes()) / shape.ring_bytes());
  if (shape.stages < 2 + shape.lag) return std::nullopt;
  if (stages_result) {
    shape.buffers = std::min(1 + (room - shape.shared_bytes()) / shape.buffer_bytes(), shape.panels(form));
  }
  fit_lookahead(shape, form);
  if (!shape.has_inbox && shape.parcel_bytes() > shape.stages * shape.stage_bytes()) return std::nullopt;
  return shape;
}

}  // namespace weft::detail::jit
