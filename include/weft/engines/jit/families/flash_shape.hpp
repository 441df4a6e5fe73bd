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
  std::int64_t own_run;    ///< How many neighbouring rows of the own strip the masks treat alike, at most.
  std::int64_t other_run;  ///< Likewise, of the other strip.

  bool owns_keys() const { return results >= dk; }
  bool owns_second() const { return results != o && results != dv; }
  bool sums_second() const { return results != dq && results != dk; }
};

/// A block has `groups` warpgroups of 64 own rows, and meets the other kind in `stages` tiles of `width` rows.
struct FlashShape {
  int groups;
  int width;
  int stages;
  bool takes_turns;

  int height() const { return 64 * groups; }
  int threads() const { return 128 * (groups + 1); }

  /// A thread's registers. With the loaders' they are those that a block of `threads` starts with.
  int registers() const { return groups == 3 ? 160 : 232; }
  int loader_registers() const { return groups == 3 ? 32 : 40; }

  int shared_bytes(const FlashPass& pass) const {
    constexpr int notes_and_gates = 512;
    const int own = 2 * height() * pass.key_width + (pass.owns_second() ? 2 * height() * pass.value_width : 1024);
    return own + stages * width * (2 * (pass.key_width + pass.value_width) + (pass.owns_keys() ? 8 : 0)) +
           notes_and_gates;
  }

  /// Whether the sums, the dots and the weights leave enough registers for addresses and score functions.
  bool fits_registers(const FlashPass& pass) const {
    const int sums = (pass.owns_second() ? pass.key_width : 0) / 2 + (pass.sums_second() ? pass.value_width : 0) / 2;
    return sums + (pass.owns_second() ? width : 3 * width / 4) <= registers() - 32;
  }

  std::string label() const {
    return text(height(), " x ", width, ", ", stages, " stages", takes_turns ? ", in turns" : "");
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
    // Only Hopper can move registers from the loaders to the others.
    return gpu.architecture < 80 || (shape.groups > 1 && gpu.architecture != 90) || !shape.fits_registers(pass) ||
           shape.shared_bytes(pass) > static_cast<std::int64_t>(gpu.shared_memory_per_block);
  });
  // A tile that is larger than the runs of its masks does work that they throw away.
  std::stable_partition(shapes.begin(), shapes.end(), [&](const FlashShape& shape) {
    return shape.height() < pass.own_run + 64 && shape.width < pass.other_run + 64;
  });
  return shapes;
}

}  // namespace weft::detail::jit
