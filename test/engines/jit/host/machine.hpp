// What a kernel on the host sees of its simulator. The files under weft/device/ptx here reach it through this.
#pragma once

#include <cstdint>

namespace weft::test {

/// The threads that can wait for each other.
inline constexpr int max_fibers = 8192;

struct Machine {
  unsigned thread;
  unsigned block;
  unsigned threads;
  unsigned blocks;
  unsigned cluster;   ///< The blocks in each.
  unsigned arrivals;  ///< At all mbarriers. While it grows, warps that wait at one may hope.
  void (*barrier)();
  void (*cluster_barrier)();
  void (*stall)();  ///< Lets the other warps and blocks run.
  char* (*dynamic_shared)(unsigned needed_bytes);
  char* (*peer_shared)(unsigned rank);
  std::uint64_t (*exchange)(std::uint64_t value, int mask);
  void (*fault)(const char* what);
  std::uint16_t (*encode_f16)(double);
  std::uint16_t (*encode_bf16)(double);
  double (*decode_f16)(std::uint16_t);
};

/// The host's form of a tensor map, in the 128 bytes of the driver's.
struct HostTensorMap {
  char* address;
  std::int64_t strides[5];  ///< In bytes.
  int dims[5];
  int box[5];
  int element_bytes;
  int swizzle_bytes;
  int im2col_pixels = 0;
  std::int16_t lower[3] = {};  ///< These are of the spatial axes, in im2col mode.
  std::int16_t upper[3] = {};
  std::int16_t steps[3] = {};
};

}  // namespace weft::test
