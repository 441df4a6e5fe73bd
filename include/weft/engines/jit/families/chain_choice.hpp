// Which shapes of a chain of layers are worth trying, by a model of their times.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/families/chain_shape.hpp"

namespace weft::detail::jit {

/// What one tile takes.
struct ChainLoad {
  double multiplying = 0;  ///< Cycles of the tensor cores, for each consumer.
  double finishing = 0;    ///< Cycles of each consumer's epilogues.
  double waits = 0;        ///< The products whose ends a consumer waits for.
  double row_lines = 0;
  double weight_lines = 0;
};

/// In long lines. Half of the time of one does not depend on its length.
inline double line_cost(int bytes) { return 0.5 + 0.5 * bytes / ChainShape::long_line; }

inline ChainLoad tile_load(const ChainShape& shape, const ChainForm& form) {
  ChainLoad load;
  for (int index = 0; index < std::ssize(form.layers); ++index) {
    const ChainLayer& layer = form.layers[index];
    const double width = shape.widths[index];
    for (const ChainTerm& term : layer.terms) {
      const double rounds = shape.rounds(form, index, term);
      const double steps = shape.steps(index, term);
      const int line = shape.line_bytes(index, term);
      const double from_registers = 2 * width * line / ChainShape::long_line;
      // A narrow product waits for its left factor to come from shared memory.
      const double from_shared = std::max(2 * width, 64 + width) * line_cost(line);
      load.multiplying += rounds * steps * (term.left ? from_shared : from_registers);
      load.waits += rounds;
      load.weight_lines += rounds * steps * width * line_cost(line);
      if (term.left)
        load.row_lines +=
            (index == shape.middle && shape.keeps_rows ? 1 : rounds) * steps * shape.height() * line_cost(line);
    }
    const double rounds = shape.rounds(form, index);
    const double instructions = 3 + layer.epilogue.instructions + 4 * layer.epilogue.row_bytes;
    const int line = shape.panel(index) * shape.element_bytes;
    // Eight bits need a scale for each column, and wait for those that are not loaded early.
    const double waiting = shape.element_bytes == 1 && shape.lookaheads[index] == 0 ? 1.15 : 1;
    const double staging = layer.staged != none ? 150.0 * shape.panels(index) * line / ChainShape::long_line : 0;
    load.finishing += rounds * (0.6 * width * instructions * waiting + staging);
    if (layer.stream != none) load.row_lines += rounds * shape.panels(index) * shape.height() * line_cost(line);
  }
  return load;
}

/// What the blocks of a split take to send each other the head's result and the tail's sums.
inline double exchange_cycles(const ChainShape& shape) {
  if (shape.splits == 1) return 0;
  const bool has_tail = shape.middle + 1 < std::ssize(shape.widths);
  const auto parcels = static_cast<double>(ceil_div(4 * shape.consumers, shape.splits) * (shape.splits - 1));
  return 1000 + shape.inbox_bytes() / 40.0 + (has_tail ? 800 + parcels * 64 * shape.widths.back() / 40 : 0);
}

/// The step moves `bytes` of device memory.
inline double expected_microseconds(const ChainShape& shape, const ChainForm& form, double bytes, const Gpu& gpu) {
  constexpr double cycles_per_microsecond = 1700;
  const ChainLoad load = tile_load(shape, form);
  const auto tiles = static_cast<double>(ceil_div(form.m, shape.height() * shape.cluster) *
                                         (shape.spreads_chunks() ? shape.chunks(form, 0) : 1));
  const double slots =
      std::max(gpu.multiprocessors / (shape.cluster * shape.splits), 1) * (shape.splits > 2 ? 0.85 : 1);
  const double waves = std::ceil(tiles / slots);
  const double occupancy = std::min(tiles, slots) / slots;

  const double weight_lines = load.weight_lines / (shape.keeps_weights ? waves : 1);
  const double loading =
      1.56 * (load.row_lines + weight_lines) + 0.8 * occupancy * (load.row_lines + weight_lines / shape.cluster);
  const double alone = load.multiplying + load.finishing + 150 * load.waits;
  // With 8 bits, the loads of scales and the arrival of weights compete with the products for shared memory.
  const bool has_bytes = shape.element_bytes == 1;
  const double exposed = has_bytes ? 0.3 + 0.75 / std::min(shape.consumers, 3) : 0.5;  // of an epilogue
  const double together =
      shape.consumers * (load.multiplying + exposed * load.finishing) + (has_bytes ? weight_lines / 4 : 0);
  const double computing = std::max(alone, together);
  // The largest clusters are slower where they fill the GPU.
  const double crowding = shape.splits > 4 ? 1 + 0.25 * occupancy * occupancy : 1;
  const double on_chip =
      crowding *
      (waves * std::max(computing, loading) + (shape.cluster > 1 ? 1000 : 0) + waves * exchange_cycles(shape)) /
      cycles_per_microsecond;
  return 1 + std::max(on_chip, bytes / memory_bytes) + 0.15 * std::min(on_chip, bytes / memory_bytes);
}

struct ChainChoice {
  ChainShape shape;
  double microseconds;
};

/// The best guess first.
inline std::vector<ChainChoice> chain_choices(const ChainForm& form, double bytes, const Gpu& gpu) {
  struct Sharing {
    int cluster, splits;
    bool keeps_weights;
  };
  constexpr Sharing sharings[] = {{1, 1, false}, {1, 1, true},  {2, 1, false},
                                  {1, 2, false}, {1, 4, false}, {1, 8, false}};
  std::vector<ChainChoice> choices;
  std::unordered_set<std::string> labels;
  const auto consider = [&](const ChainShape& wanted) {
    const std::optional<ChainShape> shape = fitted(wanted, form, gpu);
    if (shape && labels.insert(shape->label()).second)
      choices.push_back({*shape, expected_microseconds(*shape, form, bytes, gpu)});
  };
  // Of shapes that the model finds equal, the earlier was timed as faster.
  for (const int consumers : {3, 2, 1, 4}) {
    for (const int middle : {1, 0}) {
      for (const int chunk : {64, 128, 256}) {
        for (const auto& [cluster, splits, keeps_weights] : sharings) {
          if (splits > 1 &&
              (!form.rows.is_constant() || ceil_div(form.m, 64 * consumers) * splits > gpu.multiprocessors))
            continue;
          consider({consumers, middle, chunk, cluster, keeps_weights, 1, splits});
        }
      }
    }
  }
  sort_by(choices, [](const ChainChoice& choice) { return choice.microseconds; });
  return choices;
}

}  // namespace weft::detail::jit
