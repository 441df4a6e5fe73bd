// Moving a single element from the host to the GPU by value.
#pragma once

#include <cstdint>

#include "weft/engines/cuda.hpp"

namespace weft::detail {

struct HostScalar {
  void* target = nullptr;  ///< 8 bytes of device memory
  std::uint32_t words[2] = {};

  /// A copy from pageable memory may synchronise, and a captured one would read the host's variable at each replay.
  /// A memset does neither, but only the driver has one for whole words.
  void upload(cudaStream_t stream) const {
    using MemsetWords = int (*)(std::uintptr_t, unsigned, std::size_t, cudaStream_t);
    static const auto memset_words = [] {
      void* entry = nullptr;
      check(cudaGetDriverEntryPointByVersion("cuMemsetD32Async", &entry, 12000, cudaEnableDefault), "reach the driver");
      if (entry == nullptr) fail(ErrorCode::backend, "the driver has no cuMemsetD32Async");
      return reinterpret_cast<MemsetWords>(entry);
    }();
    auto address = reinterpret_cast<std::uintptr_t>(target);
    for (const std::uint32_t word : words) {
      const int status = memset_words(address, word, 1, stream);
      if (status != 0) fail(ErrorCode::backend, "the driver failed to set a scalar, with error ", status);
      address += sizeof word;
    }
  }
};

}  // namespace weft::detail
