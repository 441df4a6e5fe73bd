#include "support/memory.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "support/random.hpp"
#include "weft/core/element.hpp"

// They are null without ASan.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, std::size_t bytes);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, std::size_t bytes);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace weft::test {

using namespace detail;

namespace {

double draw(Random& random, DataType type, const Hint& hint, std::int64_t position) {
  if (!hint.values.empty()) return hint.values[position % hint.values.size()];
  if (hint.draw) return hint.draw(random, position);
  if (type == boolean) return random.chance(0.5) ? 1 : 0;
  const double usual = is_float(type) ? 1 : 9;
  const double low = hint.low < hint.high ? hint.low : -usual;
  const double high = hint.low < hint.high ? hint.high : usual;
  const double step = is_float(type) ? hint.step : 1;
  if (step == 0) return std::fma(high - low, random.unit(), low);
  const std::int64_t multiple =
      random.between(std::llround(std::ceil(low / step)), std::llround(std::floor(high / step)));
  return step * (multiple != 0 ? static_cast<double>(multiple) : high >= step ? 1 : -1);
}

bool is_update_target(const Ir& ir, ValueId id) {
  for (const Value& value : ir.values) {
    if (value.overwrites == id) return true;
  }
  return false;
}

}  // namespace

std::byte* exactly_aligned(std::byte* address, std::size_t alignment) {
  return address + (alignment - reinterpret_cast<std::uintptr_t>(address)) % (2 * alignment);
}

std::vector<std::int64_t> element_offsets(const Dims& dims, const Dims& strides) {
  std::vector<std::int64_t> offsets = {0};
  for (int axis = 0; axis < rank(dims); ++axis) {
    std::vector<std::int64_t> inner;
    inner.reserve(offsets.size() * dims[axis]);
    for (const std::int64_t outer : offsets) {
      for (std::int64_t index = 0; index < dims[axis]; ++index) inner.push_back(outer + index * strides[axis]);
    }
    offsets = std::move(inner);
  }
  return offsets;
}

Buffer::Buffer(Tensor tensor, Use use, Hint hint, std::uint64_t seed)
    : tensor_(std::move(tensor)),
      use_(use),
      hint_(std::move(hint)),
      mark_(static_cast<std::byte>(0xc0 + Access::id(tensor_) % 61)) {
  allocate();
  for (std::size_t offset = 0; offset < image_.size(); ++offset) image_[offset] = poison(offset);
  if (use != Use::output) fill(seed);
}

Buffer::Buffer(const Buffer& other) : tensor_(other.tensor_), use_(other.use_), hint_(other.hint_), mark_(other.mark_) {
  allocate();
  std::copy(other.image_.begin(), other.image_.end(), image_.begin());
}

int Buffer::alignment() const {
  return hint_.is_ranged ? Access::state(tensor_)->ir()[Access::id(tensor_)].alignment : tensor_.alignment();
}

void Buffer::allocate() {
  const std::size_t size = tensor_.size_in_bytes() + 2 * guard_bytes;
  const std::size_t alignment = this->alignment();
  storage_.resize(size + 2 * alignment);
  image_ = {exactly_aligned(storage_.data() + guard_bytes, alignment) - guard_bytes, size};
}

void Buffer::fill(std::uint64_t seed) {
  Random random(scramble(seed) + Access::id(tensor_));
  const DataType type = tensor_.data_type();
  std::int64_t position = 0;
  for (const std::int64_t offset : element_offsets(tensor_.dims(), tensor_.strides())) {
    store(type, data(), offset, draw(random, type, hint_, position++));
  }
}

Memory::Memory(const TestGraph& graph, std::uint64_t seed, int round) : round_(round) {
  for (const Tensor& input : graph.inputs()) {
    const Buffer::Use use = is_update_target(graph.ir(), Access::id(input)) ? Buffer::Use::update : Buffer::Use::input;
    const Hint hint = graph.hint(input);
    buffers_.emplace_back(input, use, hint, hint.is_constant || hint.on_host ? seed : seed + scramble(round));
  }
  for (const Tensor& output : graph.outputs())
    buffers_.emplace_back(output, Buffer::Use::output, graph.hint(output), seed);
}

const Buffer& Memory::operator[](std::string_view name) const {
  for (const Buffer& buffer : buffers_) {
    if (buffer.tensor().name() == name) return buffer;
  }
  throw std::out_of_range(text("no input or output is named \"", name, '"'));
}

VariantPack Memory::pack() const {
  VariantPack pack;
  for (const Buffer& buffer : buffers_) pack.set(buffer.tensor(), buffer.data());
  return pack;
}

VariantPack Memory::constants() const {
  VariantPack pack;
  for (const Buffer& buffer : buffers_) {
    if (buffer.hint().is_constant) pack.set(buffer.tensor().name(), buffer.data());
  }
  return pack;
}

Fence::Fence(const Memory& memory) : memory_(memory) {
  if (__asan_poison_memory_region == nullptr) return;
  for (const Buffer& buffer : memory_.buffers()) {
    __asan_poison_memory_region(buffer.image().data(), guard_bytes);
    __asan_poison_memory_region(buffer.image().last(guard_bytes).data(), guard_bytes);
  }
}

Fence::~Fence() {
  if (__asan_unpoison_memory_region == nullptr) return;
  for (const Buffer& buffer : memory_.buffers())
    __asan_unpoison_memory_region(buffer.image().data(), buffer.image().size());
}

}  // namespace weft::test
