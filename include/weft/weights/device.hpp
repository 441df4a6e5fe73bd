// The seam between a `Weights` and its GPU. It needs no CUDA header, so the rest can be tested without one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "weft/core/log.hpp"
#include "weft/planner/program.hpp"

namespace weft::detail {

using HostBytes = std::shared_ptr<const std::vector<std::byte>>;

/// A copy between two layouts of one tensor.
struct StridedCopy {
  void* target;
  const void* source;  ///< On the host or on any GPU.
  std::size_t source_bytes;
  int element_bytes;
  LoopNest loops;  ///< With the strides of the target, then those of the source.
};

/// A piece of borrowed memory with one fingerprint. device/fingerprint.cuh has the same layout.
struct BorrowedChunk {
  static constexpr std::int64_t vector_bytes = 16;
  static constexpr std::int64_t most_vectors = 2048;
  static constexpr std::size_t fingerprint_bytes = 16;

  const void* start;
  std::int64_t vectors;
  void* fingerprints;
};

/// A derivation that reads borrowed weights.
struct Follower {
  std::span<const Call> calls;
  Bases bases;  ///< Without the setup.
  std::size_t setup_bytes;
  std::span<const BorrowedChunk> chunks;
};

/// One thread at a time uses it, apart from `finish` and `drain`.
class WeightDevice {
 public:
  virtual ~WeightDevice() = default;

  /// Aligned to `workspace_alignment`.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;

  /// What `work` enqueues on `stream` starts after all earlier such work, on whichever stream. It has ended before
  /// anything later on `stream` starts.
  virtual void in_order(CUstream_st* stream, const std::function<void()>& work) = 0;

  /// Waits for all of that.
  virtual void finish() = 0;

  /// The same in a destructor.
  void drain() noexcept {
    try {
      finish();
    } catch (const Error& error) {
      log_info(error.what());
    }
  }

  /// It repeats the derivations if a chunk has changed, or its fingerprints were cleared. They must outlive it.
  virtual std::shared_ptr<Refresh> refresh_for(std::vector<Follower> followers) = 0;

  // These are for `work`.

  /// Memory for what is enqueued while the result lives. Null for no bytes.
  virtual std::shared_ptr<void> temporary(std::size_t bytes, CUstream_st* stream) = 0;
  virtual void clear(void* target, std::size_t bytes, CUstream_st* stream) = 0;
  virtual void copy(void* target, const void* source, std::size_t bytes, CUstream_st* stream) = 0;
  virtual void copy(const StridedCopy& copy, CUstream_st* stream) = 0;
  virtual void launch(const Call& call, const Bases& bases, CUstream_st* stream) = 0;
};

}  // namespace weft::detail
