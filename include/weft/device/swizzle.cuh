// How tiles of 16-bit elements lie in shared memory: in lines of 64 elements, with the 16-byte chunk c of a line at
// place c ^ line % 8. That is the 128-byte swizzle of TMA and wgmma. A tile starts at a multiple of 1,024 bytes.
#pragma once

#include "weft/device/types.cuh"

namespace weft::device {

constexpr int line_elements = 64, line_bytes = 128;

// Shorter lines have TMA's swizzle of their length.
template <int LineBytes = line_bytes>
DEVICE u32 chunk_offset(u32 line, u32 chunk) {
  return line * LineBytes + (chunk ^ line / (line_bytes / LineBytes) % (LineBytes / 16)) * 16;
}

// A descriptor for wgmma, from its low half. Lines of half the length have TMA's 64-byte swizzle.
template <int LineBytes = line_bytes>
DEVICE u64 descriptor_of(u32 start) {
  constexpr u64 eight_lines = 8 * LineBytes / 16, swizzle = line_bytes / LineBytes;
  return start | eight_lines << 32 | swizzle << 62;
}

// The matrix that starts `offset` bytes into a tile. If it is contiguous along m or n, its next 64 rows or columns lie
// `PanelBytes` further on.
template <u32 PanelBytes, int LineBytes = line_bytes>
DEVICE u64 wgmma_descriptor(const char* tile, u32 offset) {
  const u32 start = shared_address(tile) % (1 << 18) / 16 | PanelBytes / 16 << 16;
  return descriptor_of<LineBytes>(start + offset / 16);
}

}  // namespace weft::device
