// The kernels that tell whether borrowed weights have changed. One binary serves all plans.
#pragma once

#include <cstdint>
#include <limits>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/weights/device.hpp"

namespace weft::detail {

/// Its sizes are the blocks of its three kernels, of which a launch skips those with none, and a conditional's handle.
inline jit::Program fingerprint_program() {
  constexpr int threads = 256;
  constexpr std::int64_t most = std::numeric_limits<std::int32_t>::max();
  const auto blocks = [](int index) { return SymInt::symbol(index, most, 0, most); };
  jit::Program program;
  program.include("fingerprint.cuh");
  program.pointers = {{"const BorrowedChunk", "chunks"}};
  program.parameters.symbols = 4;
  program.add_kernel({"weft_compare_fingerprints", blocks(0), threads},
                     jit::template_id("compare_fingerprints", threads, BorrowedChunk::most_vectors / threads));
  program.add_kernel({"weft_steer_by_fingerprints", blocks(1), 32}, "steer_by_fingerprints");
  program.add_kernel({"weft_record_fingerprints", blocks(2), 32}, "record_fingerprints");
  return program;
}

/// Those kernels, for a table of chunks and a flag in device memory.
struct FingerprintKernels {
  const Kernel& kernel;
  void* chunks;
  std::int64_t count;
  void* flag;

  /// Sets the flag if any chunk differs from when it was last recorded.
  void compare(CUstream_st* stream) const { launch({count, 0, 0, 0}, stream); }

  /// Moves the flag into the condition of a node.
  void steer(std::uint64_t handle, CUstream_st* stream) const {
    launch({0, 1, 0, static_cast<std::int64_t>(handle)}, stream);
  }

  /// Records the chunks as they were when they were compared.
  void record(CUstream_st* stream) const { launch({0, 0, count, 0}, stream); }

  void launch(const Dims& sizes, CUstream_st* stream) const {
    kernel.launch({nullptr, stream, {&chunks, 1}, flag, {sizes}});
  }
};

}  // namespace weft::detail
