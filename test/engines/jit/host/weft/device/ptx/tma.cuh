// The host's stand-in for weft/device/ptx/tma.cuh.
// A load lands at once and a store reads at the last moment, so that reusing shared memory too early shows.
#pragma once

#include "weft/device/ptx/cluster.cuh"

#include "engines/jit/host/deferred.hpp"

namespace weft::device {

// Calls `move(element in shared memory, element in the tensor or null, bytes)` for a box, and returns its bytes.
template <class Move>
DEVICE int for_each_in_box(char* shared, unsigned address, const void* encoded, int x, int y, int z, int w,
                           const Move& move) {
  const auto& map = *static_cast<const test::HostTensorMap*>(encoded);
  if (address % (map.swizzle_bytes == 0 ? 128 : 8 * map.swizzle_bytes) != 0) machine->fault("a box is misaligned");
  if (x * map.element_bytes % 16 != 0) machine->fault("a box starts at a misaligned element");
  const int count = map.box[0] * map.box[1] * map.box[2];
  EACH(index, count) {
    const int place[] = {x + index % map.box[0], y + index / map.box[0] % map.box[1],
                         z + index / map.box[0] / map.box[1], w};
    bool exists = true;
    int64_t offset = 0;
    EACH(axis, 4) {
      exists = exists && place[axis] >= 0 && place[axis] < map.dims[axis];
      offset += place[axis] * map.strides[axis];
    }
    move(shared + swizzled(address + index * map.element_bytes, map.swizzle_bytes),
         exists ? map.address + offset : nullptr, map.element_bytes);
  }
  return count * map.element_bytes;
}

DEVICE void prefetch_tensor_map(const void*) {}
DEVICE void tma_prefetch(const void*, int, int, int) {}

DEVICE void load_box(void* to, const void* map, int x, int y, int z, int w, unsigned long long* mbarrier,
                     unsigned rank) {
  const auto read = [](char* shared, const char* global, int bytes) {
    global != nullptr ? memcpy(shared, global, bytes) : memset(shared, 0, bytes);
  };
  const int bytes = for_each_in_box(machine->peer_shared(rank), shared_address(to), map, x, y, z, w, read);
  HostMbarrier::at(remote(mbarrier, rank)).update(0, -bytes);
}

DEVICE void tma_load(void* to, const void* map, int x, int y, int z, int w, unsigned long long* mbarrier) {
  load_box(to, map, x, y, z, w, mbarrier, cluster_rank());
}

DEVICE void tma_load(void* to, const void* map, int x, int y, int z, unsigned long long* mbarrier) {
  tma_load(to, map, x, y, z, 0, mbarrier);
}

DEVICE void tma_load_multicast(void* to, const void* map, int x, int y, int z, unsigned long long* mbarrier,
                               unsigned short ranks) {
  EACH(rank, 16) {
    if (ranks >> rank & 1) load_box(to, map, x, y, z, 0, mbarrier, rank);
  }
}

struct HostStore {
  const void* map;
  int x, y, z;
  unsigned address;

  void run() const {
    for_each_in_box(machine->dynamic_shared(0), address, map, x, y, z, 0,
                    [](const char* shared, char* global, int bytes) {
                      if (global != nullptr) memcpy(global, shared, bytes);
                    });
  }
};

DEVICE void tma_store(const void* map, int x, int y, int z, const void* from) {
  test::Deferred<HostStore>::of(*machine).add({map, x, y, z, shared_address(from)});
}
DEVICE void tma_store_commit() { test::Deferred<HostStore>::of(*machine).commit(); }
template <int Pending>
DEVICE void tma_store_wait_read() {
  test::Deferred<HostStore>::of(*machine).wait(Pending);
}

}  // namespace weft::device
