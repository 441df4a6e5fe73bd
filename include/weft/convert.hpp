// Converting elements between types on the host. It needs no CUDA.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "weft/core/data_type.hpp"
#include "weft/core/element.hpp"
#include "weft/core/error.hpp"
#include "weft/core/parallel.hpp"

namespace weft {

/// Converts `count` dense elements as `Graph::cast` would, on all cores if there are many.
/// The two arrays are in host memory, at any alignment, and do not overlap.
inline void convert_elements(DataType source_type, const void* source, DataType target_type, void* target,
                             std::size_t count) {
  using namespace detail;
  if (count == 0) return;
  if (source == nullptr || target == nullptr) {
    fail(ErrorCode::invalid_argument, "convert_elements: the ", source == nullptr ? "source" : "target", " is null");
  }
  constexpr std::int64_t block = 1 << 18;
  const auto total = static_cast<std::int64_t>(count);
  parallel_for((total + block - 1) / block, [=](std::int64_t index) {
    const std::int64_t first = index * block;
    const std::int64_t last = std::min(first + block, total);
    if (source_type == target_type) {
      const int bytes = element_bytes(source_type);
      std::memcpy(static_cast<char*>(target) + first * bytes, static_cast<const char*>(source) + first * bytes,
                  (last - first) * bytes);
    } else if (is_float(source_type)) {
      for (std::int64_t i = first; i < last; ++i) store(target_type, target, i, load<double>(source_type, source, i));
    } else {
      for (std::int64_t i = first; i < last; ++i) {
        store(target_type, target, i, load<std::int64_t>(source_type, source, i));
      }
    }
  });
}

}  // namespace weft
