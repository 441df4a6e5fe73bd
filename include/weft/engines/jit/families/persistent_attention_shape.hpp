// The tiles in which persistent attention can run, given the registers and the shared memory of a GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/cuda.hpp"
#include "weft/engines/step.hpp"

namespace weft::detail::jit {

/// The rows of a cache.
struct CacheRows {
  int key_size;
  int value_size;
  bool is_8_bit;
  bool values_in_keys;  ///< Only if it `is_wide`.

  /// Whether a row of sums needs the registers of two warpgroups.
  bool is_wide() const { return value_size > 256; }
  int bytes() const { return (key_size + (values_in_keys ? 0 : value_size)) * (is_8_bit ? 1 : 2); }
};

/// See device/attention/persistent.
struct PersistentShape {
  int consumers;
  int width;
  int stages;
  int staged_tiles = 0;

  int height(const CacheRows& rows) const { return rows.is_wide() ? 64 : 64 * consumers; }
  int threads() const { return 128 * (consumers + (staged_tiles > 0 ? 2 : 1)); }

  /// For each thread. Together they are those that a block of `threads` starts with.
  int consumer_registers() const { return staged_tiles > 0 ? 200 : 224; }
  static constexpr int helper_registers = 56;

  int shared_bytes(const CacheRows& rows) const {
    constexpr int barriers = 1024;  // after each ring. The last has room for all that is small
    const auto line = [](int bytes) { return static_cast<int>(round_up(bytes, 128)); };
    const auto ring = [&](int count, int row_bytes) {
      return count > 0 ? count * width * line(row_bytes) + barriers : 0;
    };
    const int handover = rows.is_wide() ? 128 * (width + 8) : 0;
    const int all = height(rows) * line(2 * rows.key_size) + ring(stages, 2 * rows.key_size) +
                    ring(rows.values_in_keys ? 0 : stages, 2 * rows.value_size) +
                    ring(staged_tiles, std::max(rows.key_size, rows.value_size)) + handover;
    return static_cast<int>(round_up(all, barriers));
  }

  /// Whether the sums, the dots and the weights leave enough registers for addresses and score functions.
  bool fits_registers(const CacheRows& rows, const Gpu& gpu) const {
    const auto sums = static_cast<int>(round_up(rows.value_size, 64)) / (rows.is_wide() ? 4 : 2);
    const int registers = consumers > 1 && gpu.architecture == 90 ? consumer_registers() : (64 << 10) / threads();
    return sums + 3 * width / 4 <= std::min(registers, 255) - (rows.is_wide() || consumers == 1 ? 16 : 40);
  }

  std::string label(const CacheRows& rows) const {
    return text(height(rows), " x ", width, ", ", stages, " stages",
                staged_tiles > 0 ? text(" after ", staged_tiles) : "");
  }
};

/// The shapes that fit, the best guess first: the widest tiles, and then the same with one more stage.
inline std::vector<PersistentShape> persistent_shapes(const CacheRows& rows, const Gpu& gpu) {
  if (gpu.architecture < 80) return {};
  const auto fits = [&](const PersistentShape& shape) {
    return shape.fits_registers(rows, gpu) &&
           shape.shared_bytes(rows) <= static_cast<std::int64_t>(gpu.shared_memory_per_block);
  };
  const int consumers = rows.is_wide() || gpu.architecture == 90 ? 2 : 1;
  for (const int width : {128, 64, 32}) {
    PersistentShape shape = {consumers, width, 2, rows.is_8_bit ? 2 : 0};
    if (!fits(shape)) continue;
    // With 8 bits it is the staged tiles that are in flight. More bytes in flight than these only slow memory down.
    constexpr int enough_bytes = 128 << 10;
    const auto deeper = [&] {
      PersistentShape next = shape;
      ++(rows.is_8_bit ? next.staged_tiles : next.stages);
      return next;
    };
    const auto is_deep = [&] {
      return rows.is_8_bit ? shape.staged_tiles == 8
                           : shape.stages == 6 || shape.stages * width * rows.bytes() >= enough_bytes;
    };
    while (!is_deep() && fits(deeper())) shape = deeper();
    return fits(deeper()) ? std::vector{shape, deeper()} : std::vector{shape};
  }
  return {};
}

}  // namespace weft::detail::jit
