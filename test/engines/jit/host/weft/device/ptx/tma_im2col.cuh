// The host's stand-in for weft/device/ptx/tma_im2col.cuh.
#pragma once

#include "weft/device/ptx/tma.cuh"

namespace weft::device {

template <int Rank>
DEVICE void tma_load_im2col(void* to, const void* encoded, int sample, const int (&origin)[Rank],
                            const unsigned short (&shift)[Rank], int channel, unsigned long long* mbarrier) {
  const auto& map = *static_cast<const test::HostTensorMap*>(encoded);
  if (map.im2col_pixels == 0) machine->fault("a tensor map is not in im2col mode");
  if (shared_address(to) % (8 * map.swizzle_bytes) != 0) machine->fault("a box is misaligned");
  int place[Rank + 2] = {channel};  // by the map's axes
  int offsets[Rank + 2] = {};
  place[Rank + 1] = sample;
  for (int axis = 1; axis <= Rank; ++axis) {
    place[axis] = origin[Rank - axis];
    offsets[axis] = shift[Rank - axis];
    if (place[axis] < map.lower[axis - 1] || place[axis] >= map.dims[axis] + map.upper[axis - 1])
      machine->fault("a window starts outside the bounding box");
    if (offsets[axis] >> 16 / Rank != 0) machine->fault("an im2col offset is too large");
  }

  unsigned address = shared_address(to);
  EACH(pixel, map.im2col_pixels) {
    for (offsets[0] = 0; offsets[0] < map.box[0]; ++offsets[0], address += map.element_bytes) {
      bool exists = true;
      int64_t offset = 0;
      EACH(axis, Rank + 2) {
        const int index = place[axis] + offsets[axis];
        exists = exists && index >= 0 && index < map.dims[axis];
        offset += index * map.strides[axis];
      }
      char* const element = machine->dynamic_shared(0) + swizzled(address, map.swizzle_bytes);
      exists ? memcpy(element, map.address + offset, map.element_bytes) : memset(element, 0, map.element_bytes);
    }
    int axis = 1;
    for (; axis <= Rank; ++axis) {
      place[axis] += map.steps[axis - 1];
      if (place[axis] < map.dims[axis] + map.upper[axis - 1]) break;
      place[axis] = map.lower[axis - 1];
    }
    if (axis > Rank) ++place[axis];
  }
  HostMbarrier::at(mbarrier).update(0, -map.im2col_pixels * map.box[0] * map.element_bytes);
}

}  // namespace weft::device
