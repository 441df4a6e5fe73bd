// The host's stand-in for weft/device/ptx/tma_5d.cuh.
#pragma once

#include "weft/device/ptx/tma.cuh"

namespace weft::device {

DEVICE void tma_prefetch_5d(const void*, int, int) {}

DEVICE void tma_load_5d_multicast(void* to, const void* encoded, int first, int last, unsigned long long* mbarrier,
                                  unsigned short ranks) {
  const auto& map = *static_cast<const test::HostTensorMap*>(encoded);
  if (shared_address(to) % (8 * map.swizzle_bytes) != 0) machine->fault("a box is misaligned");
  if (first * map.element_bytes % 16 != 0) machine->fault("a box starts at a misaligned element");
  const int count = map.box[0] * map.box[1] * map.box[2] * map.box[3] * map.box[4];
  EACH(rank, 16) {
    if ((ranks >> rank & 1) == 0) continue;
    char* const shared = machine->peer_shared(rank);
    EACH(index, count) {
      bool exists = true;
      int64_t offset = 0;
      for (int axis = 0, rest = index; axis < 5; rest /= map.box[axis++]) {
        const int place = rest % map.box[axis] + (axis == 0 ? first : axis == 4 ? last : 0);
        exists = exists && place < map.dims[axis];
        offset += place * map.strides[axis];
      }
      char* const element = shared + swizzled(shared_address(to) + index * map.element_bytes, map.swizzle_bytes);
      exists ? memcpy(element, map.address + offset, map.element_bytes) : memset(element, 0, map.element_bytes);
    }
    HostMbarrier::at(remote(mbarrier, rank)).update(0, -count * map.element_bytes);
  }
}

DEVICE void tma_load_5d(void* to, const void* map, int first, int last, unsigned long long* mbarrier) {
  tma_load_5d_multicast(to, map, first, last, mbarrier, 1 << cluster_rank());
}

}  // namespace weft::device
