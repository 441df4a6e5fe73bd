// The GPU's side of the harness.
#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "support/memory.hpp"
#include "weft/engines/known_faults.hpp"
#include "weft/runtime/device.hpp"

namespace weft::test {

/// Skips the running test if there is no GPU. The first call says which GPU and cuDNN there are.
void require_gpu();

/// Of the whole GPU, so other processes change it too.
std::int64_t free_device_bytes();

/// The table for the current GPU and the loaded libraries.
detail::FaultTable faults_here();

/// What the process holds of the host's heap.
std::int64_t heap_bytes();

/// A handle whose stream does not wait for the default one, so that work which strays there is not put in order by
/// luck.
using Context = detail::OwnHandle;

/// The process's own for the current GPU, since a handle is slow to create. It is for the main thread.
const Context& shared_context();

/// Device memory with `guard_bytes` on both sides, at exactly the given alignment.
class GuardedBlock {
 public:
  /// Everything starts as NaN.
  GuardedBlock(std::size_t bytes, std::size_t alignment);

  std::byte* data() const { return data_; }

  /// Enqueues a fill with NaN, which leaves the guards as they are.
  void poison(cudaStream_t stream) const;

  /// `image` holds the guards too.
  void upload(std::span<const std::byte> image) const;
  void download(std::span<std::byte> image) const;

  /// Throws unless the guards are as they started.
  void check_guards() const;

 private:
  friend class Mirror;

  /// The copy of `image` may still be under way.
  GuardedBlock(std::span<const std::byte> image, std::size_t alignment);

  void allocate(std::size_t alignment);

  detail::Owned<void*, cudaFree> allocation_;
  std::byte* data_ = nullptr;
  std::size_t bytes_;
};

/// Enqueues a copy.
void copy_async(void* to, const void* from, std::size_t bytes, cudaStream_t stream);

/// A workspace that has only the 16-byte alignment that a plan may ask for.
inline GuardedBlock make_workspace(std::size_t bytes) { return {bytes, detail::default_alignment}; }

/// A copy on the device of each buffer, guards and all, apart from those that are to stay on the host.
class Mirror {
 public:
  explicit Mirror(const Memory& host);

  /// The address that a plan is given.
  void* operator[](std::string_view name) const;

  /// Every buffer but the constants. Keys are names, so that they serve any graph which has those.
  VariantPack pack() const { return pack_of(false); }
  VariantPack constants() const { return pack_of(true); }

  /// Enqueues a copy of all that `source`, a mirror for the same graph, holds.
  void copy_from(const Mirror& source, cudaStream_t stream) const;

  /// Waits for the GPU, and copies everything back.
  const Memory& download() const;

 private:
  void* address(std::size_t index) const;
  VariantPack pack_of(bool constants) const;

  const Memory& host_;
  std::vector<GuardedBlock> blocks_;
};

}  // namespace weft::test
