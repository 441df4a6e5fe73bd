// The host memory of one run: filled inputs, poisoned outputs, and guards around both.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "support/case.hpp"
#include "weft/pack/variant_pack.hpp"

namespace weft::test {

inline constexpr std::size_t guard_bytes = 512;

/// The first address from `address` on that is a multiple of `alignment` but not of twice that.
std::byte* exactly_aligned(std::byte* address, std::size_t alignment);

/// The offset of each element from the first, in row-major order.
std::vector<std::int64_t> element_offsets(const Dims& dims, const Dims& strides);

/// One input or output. Whatever is not an input's element holds poison: NaN in every float type, no valid bool, and
/// different from that of the neighbouring buffers, so that a stray copy shows too.
class Buffer {
 public:
  enum class Use { input, output, update };

  Buffer(Tensor tensor, Use use, Hint hint, std::uint64_t seed);
  Buffer(const Buffer& other);
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) noexcept = default;

  const Tensor& tensor() const { return tensor_; }
  Use use() const { return use_; }
  const Hint& hint() const { return hint_; }
  int alignment() const;

  /// The first element, at exactly the declared alignment. Null if the tensor is empty.
  void* data() const { return image_.size() > 2 * guard_bytes ? image_.data() + guard_bytes : nullptr; }

  /// The tensor's span, with `guard_bytes` before and after it.
  std::span<std::byte> image() const { return image_; }

  /// What the byte at `offset` in the image holds while it is poisoned.
  std::byte poison(std::size_t offset) const { return offset % 2 == 0 ? mark_ : std::byte{0xff}; }

 private:
  void allocate();
  void fill(std::uint64_t seed);

  Tensor tensor_;
  Use use_;
  Hint hint_;
  std::byte mark_;
  std::vector<std::byte> storage_;
  std::span<std::byte> image_;
};

/// A buffer for each input and output of a graph. Equal seeds give equal contents.
class Memory {
 public:
  /// Each round has inputs of its own, but for the constants and the scalars on the host, which a bound plan keeps.
  Memory(const TestGraph& graph, std::uint64_t seed, int round = 0);

  int round() const { return round_; }

  /// The inputs, then the outputs.
  const std::vector<Buffer>& buffers() const { return buffers_; }
  const Buffer& operator[](std::string_view name) const;

  /// Every buffer, the constants included.
  VariantPack pack() const;
  VariantPack constants() const;

 private:
  int round_;
  std::vector<Buffer> buffers_;
};

/// While it lives, ASan stops whatever reads or writes a guard. Poison alone shows only the reads that reach a result.
/// In a build without ASan it does nothing.
class Fence {
 public:
  explicit Fence(const Memory& memory);
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  ~Fence();

 private:
  const Memory& memory_;
};

}  // namespace weft::test
