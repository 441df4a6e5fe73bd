#pragma once

#include <cstddef>
#include <functional>

namespace weft {

/// Provides device memory that is aligned to 256 bytes. Give both functions or neither.
struct Allocator {
  std::function<void*(std::size_t bytes)> allocate = {};
  std::function<void(void* address, std::size_t bytes)> deallocate = {};
};

}  // namespace weft
