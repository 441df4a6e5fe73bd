#include "gpu/device.hpp"

#include <cublasLt.h>
#include <malloc.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdio>
#include <map>
#include <stdexcept>

namespace weft::test {
namespace {

using detail::check;

constexpr int poison_byte = 0xff;

bool announce_gpu() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) return false;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "describe the GPU");
  std::printf("%s, cuDNN %zu\n", properties.name, cudnnGetVersion());
  return true;
}

/// A copy from pageable memory may return before it has landed. One to it does not.
void transfer(void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copy a test's buffer");
}

}  // namespace

detail::FaultTable faults_here() {
  return {detail::current_gpu().architecture, cublasLtGetVersion(), cudnnGetVersion()};
}

std::int64_t heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

void require_gpu() {
  static const bool has_gpu = announce_gpu();
  if (!has_gpu) SKIP("skipped: no GPU");
}

const Context& shared_context() {
  // Never destroyed, since CUDA may have shut down by then.
  static auto& contexts = *new std::map<int, Context>;
  return contexts[detail::current_device()];
}

std::int64_t free_device_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  detail::check(cudaMemGetInfo(&free, &total), "measure the memory");
  return static_cast<std::int64_t>(free);
}

void copy_async(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy a test's buffer");
}

GuardedBlock::GuardedBlock(std::size_t bytes, std::size_t alignment) : bytes_(bytes) {
  allocate(alignment);
  check(cudaMemset(data_ - guard_bytes, poison_byte, bytes + 2 * guard_bytes), "poison a test's buffer");
  check(cudaDeviceSynchronize(), "finish the poisoning");
}

GuardedBlock::GuardedBlock(std::span<const std::byte> image, std::size_t alignment)
    : bytes_(image.size() - 2 * guard_bytes) {
  allocate(alignment);
  transfer(data_ - guard_bytes, image.data(), image.size());
}

void GuardedBlock::allocate(std::size_t alignment) {
  void* address = nullptr;
  check(cudaMalloc(&address, bytes_ + 2 * guard_bytes + 2 * alignment), "allocate a test's buffer");
  allocation_.reset(address);
  data_ = exactly_aligned(static_cast<std::byte*>(address) + guard_bytes, alignment);
}

void GuardedBlock::poison(cudaStream_t stream) const {
  check(cudaMemsetAsync(data_, poison_byte, bytes_, stream), "poison a test's buffer");
}

void GuardedBlock::upload(std::span<const std::byte> image) const {
  transfer(data_ - guard_bytes, image.data(), image.size());
  check(cudaDeviceSynchronize(), "finish a copy");
}

void GuardedBlock::download(std::span<std::byte> image) const {
  transfer(image.data(), data_ - guard_bytes, image.size());
}

void GuardedBlock::check_guards() const {
  check(cudaDeviceSynchronize(), "finish the run");
  for (const std::byte* guard : {data_ - guard_bytes, data_ + bytes_}) {
    std::vector<unsigned char> found(guard_bytes);
    transfer(found.data(), guard, guard_bytes);
    if (std::count(found.begin(), found.end(), poison_byte) == std::ssize(found)) continue;
    throw std::runtime_error(detail::text("the guard ", guard < data_ ? "before " : "after ", bytes_,
                                          " bytes of workspace or other device memory was written"));
  }
}

Mirror::Mirror(const Memory& host) : host_(host) {
  for (const Buffer& buffer : host.buffers()) blocks_.push_back(GuardedBlock(buffer.image(), buffer.alignment()));
  check(cudaDeviceSynchronize(), "finish the copies");
}

void Mirror::copy_from(const Mirror& source, cudaStream_t stream) const {
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    copy_async(blocks_[index].data() - guard_bytes, source.blocks_[index].data() - guard_bytes,
               host_.buffers()[index].image().size(), stream);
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
