#include "gpu/device.hpp"

#include <malloc.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdio>
#include <stdexcept>

namespace weft::test {
namespace {

using detail::check;

constexpr int poison = 0xff;

bool announce_gpu() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) return false;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "describe the GPU");
  std::printf("%s, cuDNN %zu\n", properties.name, cudnnGetVersion());
  return true;
}

/// A copy from pageable memory may return before it has landed.
void transfer(void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copy a test's buffer");
  check(cudaDeviceSynchronize(), "finish a copy");
}

}  // namespace

std::int64_t heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

void require_gpu() {
  static const bool has_gpu = announce_gpu();
  if (!has_gpu) SKIP("skipped: no GPU");
}

GuardedBlock::GuardedBlock(std::size_t bytes, std::size_t alignment) : bytes_(bytes) {
  const std::size_t total = bytes + 2 * guard_bytes + 2 * alignment;
  void* address = nullptr;
  check(cudaMalloc(&address, total), "allocate a test's buffer");
  allocation_.reset(address);
  data_ = exactly_aligned(static_cast<std::byte*>(address) + guard_bytes, alignment);
  check(cudaMemset(address, poison, total), "poison a test's buffer");
  check(cudaDeviceSynchronize(), "finish the poisoning");
}

void GuardedBlock::upload(std::span<const std::byte> image) const {
  transfer(data_ - guard_bytes, image.data(), image.size());
}

void GuardedBlock::download(std::span<std::byte> image) const {
  transfer(image.data(), data_ - guard_bytes, image.size());
}

void GuardedBlock::check_guards() const {
  check(cudaDeviceSynchronize(), "finish the run");
  for (const std::byte* guard : {data_ - guard_bytes, data_ + bytes_}) {
    std::vector<unsigned char> found(guard_bytes);
    transfer(found.data(), guard, guard_bytes);
    if (std::count(found.begin(), found.end(), poison) == std::ssize(found)) continue;
    throw std::runtime_error(detail::text("the guard ", guard < data_ ? "before " : "after ", bytes_,
                                          " bytes of workspace or other device memory was written"));
  }
}

Mirror::Mirror(const Memory& host) : host_(host) {
  for (const Buffer& buffer : host.buffers()) {
    blocks_.emplace_back(buffer.tensor().size_in_bytes(), buffer.tensor().alignment()).upload(buffer.image());
  }
}

void* Mirror::address(std::size_t index) const {
  const Buffer& buffer = host_.buffers()[index];
  return buffer.hint().on_host || buffer.data() == nullptr ? buffer.data() : blocks_[index].data();
}

void* Mirror::operator[](std::string_view name) const { return address(&host_[name] - host_.buffers().data()); }

VariantPack Mirror::pack_of(bool constants) const {
  VariantPack pack;
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    const Buffer& buffer = host_.buffers()[index];
    if (buffer.hint().is_constant == constants) pack.set(buffer.tensor().name(), address(index));
  }
  return pack;
}

const Memory& Mirror::download() const {
  check(cudaDeviceSynchronize(), "finish the run");
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    const Buffer& buffer = host_.buffers()[index];
    if (!buffer.hint().on_host) blocks_[index].download(buffer.image());
  }
  return host_;
}

}  // namespace weft::test
