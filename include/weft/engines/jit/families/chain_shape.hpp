// The tiles and rings of a chain of layers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/jit/families/chain_form.hpp"

namespace weft::detail::jit {

/// See device/chain/chain.cuh.
struct ChainShape {
  static constexpr int widest = 256;                      ///< The columns of one wgmma.
  static constexpr int long_line = 128, short_line = 64;  ///< In bytes. Only 8-bit elements have short ones.

  int consumers;
  int middle;  ///< The index of that layer.
  int chunk;   ///< Its columns in a chunk. A layer that has no more is made whole.
  int cluster = 1;
  bool keeps_weights = false;
  int buffers = 1;
  int splits = 1;
  // `fitted` sets the rest.
  int element_bytes = 2;
  std::vector<int> widths = {};  ///< By layer.
  std::vector<int> lookaheads = {};
  int weight_stage_bytes = 0;
  int row_stage_bytes = 0;
  int weight_stages = 0;
  int row_stages = 0;
  bool keeps_rows = false;

  ChainShape unfitted() const { return {consumers, middle, chunk, cluster, keeps_weights, buffers, splits}; }

  int height() const { return 64 * consumers; }
  int threads() const { return 128 * (consumers + 1); }
  bool spreads_chunks() const { return widths.size() == 1; }
  int head_columns() const { return middle > 0 ? splits * widths.front() : 0; }
  int inbox_bytes() const { return element_bytes * height() * head_columns() / splits * (splits - 1); }
  /// The columns in a line of the layer's result.
  int panel(int layer) const {
    return (element_bytes == 1 && widths[layer] % long_line != 0 ? short_line : long_line) / element_bytes;
  }
  int panels(int layer) const { return static_cast<int>(ceil_div(widths[layer], panel(layer))); }
  int chunks(const ChainForm& form, int layer) const {
    return static_cast<int>(ceil_div(form.layers[layer].n(), widths[layer]));
  }

  /// How often a block makes, for each tile, a chunk of the layer, or a product of `term`.
  int rounds(const ChainForm& form, int layer) const {
    return spreads_chunks() || layer != middle ? 1 : chunks(form, layer) / splits;
  }
  int rounds(const ChainForm& form, int layer, const ChainTerm& term) const {
    return rounds(form, layer) * (term.left ? 1 : rounds(form, layer - 1));
  }

  /// The elements of k in one product.
  std::int64_t k(int layer, const ChainTerm& term) const {
    return term.left ? term.k : layer == middle ? head_columns() : widths[middle];
  }

  /// Of a step of k, which has only one tap of a window.
  int line_bytes(int layer, const ChainTerm& term) const {
    const bool is_short = term.has_windows ? term.channels % long_line != 0 : k(layer, term) <= short_line;
    return element_bytes == 1 && is_short ? short_line : long_line;
  }
  int depth(int layer, const ChainTerm& term) const { return line_bytes(layer, term) / element_bytes; }
  int steps(int layer, const ChainTerm& term) const {
    return static_cast<int>(ceil_div(k(layer, term), depth(layer, term)));
  }

  /// The steps whose weights share a stage.
  int bundle(int layer, const ChainTerm& term) const {
    int count = weight_stage_bytes / (widths[layer] * line_bytes(layer, term));
    while (steps(layer, term) % count != 0) --count;
    return count;
  }

  int launch_registers() const { return std::min(65536 / threads() / 8 * 8, 248); }

  /// Those of a producer's thread and a consumer's.
  std::pair<int, int> registers() const {
    const int even = launch_registers();
    const int producer = consumers == 1 ? even : consumers == 2 ? 40 : 32;
    return {producer, (even * (consumers + 1) - producer) / consumers / 8 * 8};
  }

  /// Each ring's barriers take up a whole unit of its alignment.
  int shared_bytes() const {
    return row_stages * row_stage_bytes + weight_stages * weight_stage_bytes + buffers * height() * long_line +
           2 * 1024 + inbox_bytes() + (splits > 1 ? 64 * consumers : 0);
  }

  SymInt cluster_tiles(const ChainForm& form) const {
    return ceil_div(form.rows, height() * cluster) * (spreads_chunks() ? chunks(form, 0) : 1);
  }

  SymInt blocks(const ChainForm& form, const Gpu& gpu) const {
    if (splits > 1) return cluster_tiles(form) * splits;
    return minimum(cluster_tiles(form), std::max(gpu.multiprocessors / cluster, 1)) * cluster;
  }

  std::string label() const {
    std::vector<std::string> layers;
    layers.reserve(widths.size());
    for (const int width : widths) layers.push_back(text(width));
    return text("chain, ", height(), " x ", joined(layers, " + "), widths.size() == 2 && middle == 0 ? ", tail" : "",
                cluster > 1 ? text(", clusters of ", cluster) : "", splits > 1 ? text(", split in ", splits) : "",
                keeps_weights ? ", weights kept" : "", buffers > 1 ? text(", ", buffers, " buffers") : "");
  }
};

/// Sets the widths, and returns whether wgmma has them.
inline bool fit_widths(ChainShape& shape, const ChainForm& form) {
  shape.element_bytes = element_bytes(form.type);
  for (const ChainLayer& layer : form.layers) {
    const bool has_panels = std::ranges::any_of(layer.terms, [](const ChainTerm& term) { return !term.right_in_k; });
    const bool may_split = std::ssize(shape.widths) == shape.middle && layer.totals.empty();
    const int grain = has_panels ? gemm_depth : 32 / shape.element_bytes;
    const int parts = std::ssize(shape.widths) < shape.middle ? shape.splits : 1;
    if (parts > 1 && layer.n() % (parts * (layer.staged != none ? gemm_depth : grain)) != 0) return false;
    const std::int64_t whole = round_up(layer.n() / parts, grain);
    const std::int64_t width = may_split ? std::min<std::int64_t>(whole, shape.chunk) : whole;
    if (width > ChainShape::widest) return false;
    shape.widths.push_back(static_cast<int>(width));
  }
  return true;
}

/// Sets the lookaheads, and returns whether the registers hold the sums.
inline bool fit_registers(ChainShape& shape, const ChainForm& form) {
  constexpr int for_addresses = 24;  // the compiler gives wgmma none of the first so many
  constexpr int for_scales = 8;      // and biases, of one word
  const int count = static_cast<int>(form.layers.size());
  const auto sums = [&](int index) { return form.layers[index].sets * shape.widths[index] / 2; };
  for (int index = 0; index < count; ++index) {
    const ChainLayer& layer = form.layers[index];
    const int result = layer.kept != none ? shape.widths[index] * shape.element_bytes / 8 : 0;
    // A norm holds its row even in a layer without sums.
    int held = std::max({sums(index), result, layer.totals.empty() ? 0 : shape.widths[index] / 2 + 16});
    if (index == shape.middle)
      held += shape.head_columns() * shape.element_bytes / 8 + (index + 1 < count ? sums(index + 1) : 0);
    const int spare = shape.registers().second - held - for_addresses;
    // A thread has a quarter of a panel's columns, in two rows. It loads what rows share only once.
    const int inputs = shape.panel(index) / 16 * (2 * layer.epilogue.row_bytes + layer.epilogue.column_bytes);
    // The compiler also wants one wgmma's operands to fit the registers that a thread starts with.
    if (spare < (shape.element_bytes == 1 ? layer.sets * for_scales : 0) ||
        (layer.sets > 0 && shape.widths[index] / 2 + 32 > shape.launch_registers()))
      return false;
    // With room for them, the compiler keeps a norm's operands from one pass to the next.
    const int free = std::max(spare - (layer.totals.empty() ? 0 : shape.widths[index] / 2), 0);
    const int panels = shape.panels(index);
    shape.lookaheads.push_back(free >= panels * inputs ? panels : std::max(free / inputs - 1, 0));
  }
  return true;
}

/// Makes a stage of each ring as large as the largest tile that goes through it.
inline void fit_stages(ChainShape& shape, const ChainForm& form) {
  int row_line = ChainShape::short_line;
  for (int index = 0; index < std::ssize(form.layers); ++index) {
    const ChainLayer& layer = form.layers[index];
    if (layer.stream != none) row_line = std::max(row_line, shape.panel(index) * shape.element_bytes);
    for (const ChainTerm& term : layer.terms) {
      const int line = shape.line_bytes(index, term);
      if (term.left) row_line = std::max(row_line, line);
      shape.weight_stage_bytes = std::max(shape.weight_stage_bytes, shape.widths[index] * line);
    }
  }
  shape.row_stage_bytes = shape.height() * row_line;
}

/// Divides the shared memory among the rings, and returns whether both are long enough.
inline bool fit_rings(ChainShape& shape, const ChainForm& form, const Gpu& gpu) {
  constexpr int shortest = 3;
  constexpr int longest = 12;
  constexpr int most_kept = 48;  // whose barriers fit
  fit_stages(shape, form);
  const int room = static_cast<int>(gpu.shared_memory_per_block) - shape.shared_bytes();
  const int row_bytes = shape.row_stage_bytes;
  const int weight_bytes = shape.weight_stage_bytes;
  int least_rows = shortest;
  int middle_steps = 0;
  std::int64_t all_weights = 0;
  for (int index = 0; index < std::ssize(form.layers); ++index) {
    const ChainLayer& layer = form.layers[index];
    if (layer.stream != none && !layer.totals.empty()) least_rows = std::max(least_rows, shape.panels(index));
    for (const ChainTerm& term : layer.terms) {
      const int steps = shape.steps(index, term);
      all_weights += std::int64_t{shape.rounds(form, index, term)} * (steps / shape.bundle(index, term));
      if (index == shape.middle && term.left) middle_steps += steps;
    }
  }
  if (shape.keeps_weights) {
    const bool has_one_column = !shape.spreads_chunks() || shape.chunks(form, 0) == 1;
    if (all_weights > most_kept || shape.cluster > 1 || !has_one_column) return false;
    // With fewer bytes in their ring, the rows would come late.
    least_rows = std::max(least_rows, (shortest + 1) * shape.height() * ChainShape::long_line / row_bytes);
    shape.weight_stages = static_cast<int>(all_weights);
    shape.row_stages = std::min((room - shape.weight_stages * weight_bytes) / row_bytes, longest);
  } else {
    const int even = std::clamp(room / (row_bytes + weight_bytes), shortest, longest);
    shape.row_stages = std::min((room - even * weight_bytes) / row_bytes, longest);
    shape.weight_stages = std::min((room - shape.row_stages * row_bytes) / weight_bytes, longest);
  }
  shape.keeps_rows = form.layers[shape.middle].stream == none && shape.rounds(form, shape.middle) > 1 &&
                     middle_steps > 0 && middle_steps <= shape.row_stages;
  return shape.row_stages >= least_rows;
}

/// Whether the blocks of a cluster can divide the layers, whose rings are fitted.
inline bool can_split(const ChainShape& shape, const ChainForm& form) {
  if (shape.cluster > 1 || shape.keeps_weights || shape.spreads_chunks() ||
      shape.chunks(form, shape.middle) % shape.splits != 0)
    return false;
  const ChainLayer& head = form.layers.front();
  if (shape.middle > 0 && (head.stream != none || !head.totals.empty())) return false;
  if (shape.middle + 1 == std::ssize(form.layers)) return true;
  const ChainLayer& tail = form.layers.back();
  const std::int64_t parcels = ceil_div(4 * shape.consumers, shape.splits) * (shape.splits - 1);
  return tail.stream == none && tail.terms.size() == 1 &&
         parcels * 16 * 4 * shape.widths.back() <= shape.weight_stages * shape.weight_stage_bytes;
}

/// `shape` with its widths and rings. Nothing if it does not suit the form.
inline std::optional<ChainShape> fitted(ChainShape shape, const ChainForm& form, const Gpu& gpu) {
  const auto count = std::ssize(form.layers);
  if (shape.middle > 1 || shape.middle >= count || shape.middle + 2 < count) return std::nullopt;
  const bool fits = fit_widths(shape, form) && fit_registers(shape, form) && fit_rings(shape, form, gpu) &&
                    (shape.splits == 1 || can_split(shape, form));
  return fits ? std::optional(std::move(shape)) : std::nullopt;
}

}  // namespace weft::detail::jit
