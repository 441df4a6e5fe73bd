// Where a launch finds the tensors of a cuDNN graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace weft::detail::cudnn {

/// Where a tensor that is not virtual lies.
struct Binding {
  enum class Source { operand, scalar, scratch, zeros };

  Source source;
  std::size_t position = 0;  ///< An operand's index, or a byte offset into the scratch memory.
  std::int32_t scalar_bits = 0;

  static void fields(auto& self, auto&& each) {
    auto& [source, position, scalar_bits] = self;
    each("source", source);
    each("position", position);
    each("scalar_bits", scalar_bits);
  }
};

/// What a launch must know of a graph.
struct Bindings {
  static constexpr std::size_t capacity = 64;

  std::vector<std::int64_t> uids;
  std::vector<Binding> tensors;  ///< One for each uid.
  std::size_t scratch_bytes = 0;
  std::size_t zero_bytes = 0;

  static void fields(auto& self, auto&& each) {
    auto& [uids, tensors, scratch_bytes, zero_bytes] = self;
    each("uids", uids);
    each("tensors", tensors);
    each("scratch_bytes", scratch_bytes);
    each("zero_bytes", zero_bytes);
  }
};

}  // namespace weft::detail::cudnn
