// The inputs that change with each batch. They share one block of memory, so that one copy takes them to the device.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "model.hpp"

namespace models {

class Staging {
 public:
  struct Field {
    std::string name;
    weft::DataType type;
    std::int64_t count;
  };

  /// A copy ends with the last value that was set, so a field that is seldom full should come last.
  Staging(Memory& memory, std::initializer_list<Field> fields) : device_(memory.device()) {
    constexpr std::size_t alignment = 16;
    std::size_t bytes = 0;
    for (const auto& [name, type, count] : fields) {
      places_[name] = {type, bytes};
      bytes += (count * size_in_bits(type) / 8 + alignment - 1) / alignment * alignment;
    }
    block_ = device_.allocate(bytes);
    for (Buffer& each : host_) each = device_.allocate(bytes, true);
    for (const auto& [name, place] : places_) memory.provide(name, {block_, at(block_, place.offset)});
  }

  /// The first elements of a field, as an input of `g`.
  Tensor input(Model& g, const std::string& name, const weft::Shape& shape) const {
    return g.tensor(name, shape, {.data_type = places_.at(name).type});
  }

  /// `T` is the field's type. An element that is not set before an upload is unspecified.
  template <class T>
  void set(const std::string& name, std::size_t index, T value) {
    first<T>(name, index + 1)[index] = value;
  }

  template <class T>
  void set(const std::string& name, const std::vector<T>& values) {
    std::ranges::copy(values, first<T>(name, values.size()));
  }

  /// Queues the copy. Two blocks on the host take turns, so it must have ended before `set` follows the next upload.
  void upload() {
    device_.copy(block_.get(), host_[0].get(), std::exchange(end_, 0));
    std::swap(host_[0], host_[1]);
  }

 private:
  struct Place {
    weft::DataType type;
    std::size_t offset;
  };

  static void* at(const Buffer& buffer, std::size_t offset) { return static_cast<std::byte*>(buffer.get()) + offset; }

  /// Where to write `count` elements.
  template <class T>
  T* first(const std::string& name, std::size_t count) {
    const std::size_t offset = places_.at(name).offset;
    end_ = std::max(end_, offset + count * sizeof(T));
    return static_cast<T*>(at(host_[0], offset));
  }

  Device& device_;
  std::map<std::string, Place> places_;
  Buffer block_;
  std::array<Buffer, 2> host_;
  std::size_t end_ = 0;
};

}  // namespace models
