// The tiles in which flash attention can run a pass, given the registers and the shared memory of a GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/cuda.hpp"
#include "weft/engines/step.hpp"

namespace weft::detail::jit {

/// One kernel of flash attention, by what it computes.
struct FlashPass {
  enum Results { o, dq, dk, dv, dk_and_dv };

  Results results;
  int key_width;  ///< The head sizes, in whole panels.
  int value_width;
  std::int64_t outer_run;  ///< How many neighbouring outer rows the masks treat alike, at most.
  std::int64_t inner_run;  ///< Likewise, inner rows.

  bool keys_are_outer() const { return results >= dk; }
  bool reads_outer_second() const { return results != o && results != dv; }
  bool sums_second() const { return results != dq && results != dk; }
};

/// See device/attention/flash/block.cuh.
struct FlashShape {
  int consumers;
  int width;
  int stages;
  bool ping_pong;

  int height() const { return 64 * consumers; }
  int threads() const { return 128 * (consumers + 1); }

  /// For each thread. Together they are those that a block of `threads` starts with.
  int consumer_registers() const { return consumers == 3 ? 160 : 232; }
  int producer_registers() const { return consumers == 3 ? 32 : 40; }

  int shared_bytes(const FlashPass& pass) const {
    constexpr int alignment = 1024;  // each ring's barriers and headers take up so much
    const int outer =
        2 * height() * pass.key_width + (pass.reads_outer_second() ? 2 * height() * pass.value_width : alignment);
    const int terms = pass.keys_are_outer() ? static_cast<int>(round_up(8 * stages * width, alignment)) : 0;
    return outer + 2 * stages * width * (pass.key_width + pass.value_width) + terms + 2 * alignment;
  }

  /// Whether the sums, the dots and the weights leave enough registers for addresses and score functions.
  bool fits_registers(const FlashPass& pass) const {
    const int sums =
        (pass.reads_outer_second() ? pass.key_width : 0) / 2 + (pass.sums_second() ? pass.value_width : 0) / 2;
    return sums + (pass.reads_outer_second() ? width : 3 * width / 4) <= consumer_registers() - 32;
  }

  std::string label() const {
    return text(height(), " x ", width, ", ", stages, " stages", ping_pong ? ", ping-pong" : "");
  }
};

/// The shapes that fit, the best guess first.
inline std::vector<FlashShape> flash_shapes(const FlashPass& pass, const Gpu& gpu) {
  const bool is_forward = pass.results == FlashPass::o;
  std::vector<FlashShape> shapes = {{2, 128, 2, is_forward}, {2, 128, 2, !is_forward}, {2, 128, 3, is_forward},
                                    {2, 64, 4, is_forward},  {2, 64, 2, !is_forward},  {3, 128, 2, is_forward},
                                    {3, 64, 4, is_forward},  {2, 32, 3, is_forward},   {1, 128, 2, false},
                                    {1, 64, 2, false},       {1, 32, 2, false}};
  std::erase_if(shapes, [&](const FlashShape& shape) {
    // Only Hopper can move registers from the producer to the consumers.
    return gpu.architecture < 80 || (shape.consumers > 1 && gpu.architecture != 90) || !shape.fits_registers(pass) ||
           shape.shared_bytes(pass) > static_cast<std::int64_t>(gpu.shared_memory_per_block);
  });
  // A tile that is larger than the runs of its masks does work that they throw away.
  sort_by(shapes, [&](const FlashShape& shape) {
    return shape.height() >= pass.outer_run + 64 || shape.width >= pass.inner_run + 64;
  });
  return shapes;
}

}  // namespace weft::detail::jit
