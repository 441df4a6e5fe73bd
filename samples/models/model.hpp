// Graphs whose inputs have memory. Tensors of one name share it, so several graphs can use one set of weights.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <weft/weft.hpp>

#include "checkpoint.hpp"
#include "device.hpp"

namespace models {

using weft::Tensor;

/// The device's memory for one model, by the tensors' names.
class Memory {
 public:
  explicit Memory(Device& device) : device_(device) {}

  Device& device() const { return device_; }
  bool has(const Tensor& tensor) const { return buffers_.contains(tensor.name()); }

  /// Allocates zeros on first use.
  const Buffer& buffer(const Tensor& tensor, bool is_for_host = false) {
    Buffer& found = buffers_[tensor.name()];
    if (!found) found = device_.allocate(tensor.size_in_bytes(), is_for_host);
    return found;
  }

  void* address(const Tensor& tensor) { return buffer(tensor).get(); }
  void release(const Tensor& tensor) { buffers_.erase(tensor.name()); }

  /// Sets all elements, in the order of their addresses.
  template <class T>
  void write(const Tensor& tensor, const std::vector<T>& values) {
    std::vector<std::byte> bytes(tensor.size_in_bytes());
    if (values.size() != count_of(tensor)) fail(tensor.name(), " has ", count_of(tensor), " elements");
    weft::convert_elements(type_of<T>, values.data(), tensor.data_type(), bytes.data(), values.size());
    device_.copy(address(tensor), bytes.data(), bytes.size());
  }

  template <class T>
  std::vector<T> read(const Tensor& tensor) {
    std::vector<std::byte> bytes(tensor.size_in_bytes());
    device_.copy(bytes.data(), address(tensor), bytes.size());
    std::vector<T> values(count_of(tensor));
    weft::convert_elements(tensor.data_type(), bytes.data(), type_of<T>, values.data(), values.size());
    return values;
  }

 private:
  template <class T>
  requires std::same_as<T, float> || std::same_as<T, std::int32_t>
  static constexpr weft::DataType type_of = std::same_as<T, float> ? weft::f32 : weft::i32;

  static std::size_t count_of(const Tensor& tensor) {
    return tensor.size_in_bytes() * 8 / size_in_bits(tensor.data_type());
  }

  Device& device_;
  Buffers buffers_;
};

enum class WeightUse {
  shared,    ///< Inputs like any other, which several plans can read.
  constant,  ///< Handed over to one plan, which may fold and re-lay them.
};

/// A graph that loads each weight as it is declared, unless an earlier graph has.
class Model : public weft::Graph {
 public:
  /// Of a stack: a stored tensor's name, and its size along the first axis.
  using Part = std::pair<std::string, std::int64_t>;

  Model(Memory& memory, Checkpoint& checkpoint, weft::DataType type)
      : memory_(memory), checkpoint_(checkpoint), type_(type) {}

  Checkpoint& checkpoint() const { return checkpoint_; }
  weft::DataType type() const { return type_; }

  Tensor weight(const std::string& name, const weft::Dims& dims) { return weight(name, dims, type_); }

  Tensor weight(const std::string& name, const weft::Dims& dims, weft::DataType type) {
    return load(name, dims, type, {checkpoint_.read(name, dims)});
  }

  /// A decoder's embedding, and the matrix that gives its logits. As in transformers, `is_tied` lets either stand in
  /// for the other where it is missing, and does not join two that differ.
  std::pair<Tensor, Tensor> embedding_and_head(const std::string& name, const weft::Dims& dims, bool is_tied) {
    const std::string head = "lm_head.weight";
    const bool has_head = checkpoint_.has(head);
    const Tensor words = weight(is_tied && has_head && !checkpoint_.has(name) ? head : name, dims);
    if (!is_tied || (has_head && !checkpoint_.are_equal(name, head))) return {words, weight(head, dims)};
    checkpoint_.ignore(head);
    return {words, words};
  }

  /// Matrices of one width, one below the other, so that several projections of an input are a single matmul.
  Tensor stacked(const std::string& name, const std::vector<Part>& parts, std::int64_t width) {
    std::vector<Elements> sources;
    std::int64_t height = 0;
    for (const auto& [part, rows] : parts) {
      sources.push_back(checkpoint_.read(part, {rows, width}));
      height += rows;
    }
    return load(name, {height, width}, type_, sources);
  }

  /// A matrix [rows, columns] that is stored as its transpose.
  Tensor transposed(const std::string& name, std::int64_t rows, std::int64_t columns) {
    return load(name, {rows, columns}, type_, {checkpoint_.read(name, {columns, rows})}, true);
  }

  /// Floats that follow from the config.
  Tensor table(const std::string& name, const std::vector<float>& values) {
    const Elements source{weft::f32, reinterpret_cast<const char*>(values.data()), values.size()};
    return load(name, {std::ssize(values)}, weft::f32, {source});
  }

  /// Ends the description. Inputs and outputs with no memory yet get zeros.
  std::unique_ptr<Program> bind(WeightUse use) && {
    checkpoint_.require_all_used();
    Buffers variables, constants;
    for (const Tensor& output : outputs()) variables[output.name()] = memory_.buffer(output);
    for (const Tensor& input : inputs()) {
      const bool is_constant = use == WeightUse::constant && weights_.contains(input.name());
      (is_constant ? constants : variables)[input.name()] = memory_.buffer(input);
      if (is_constant) memory_.release(input);
    }
    return memory_.device().bind(std::move(*this), std::move(variables), constants);
  }

 private:
  Tensor load(const std::string& name, const weft::Dims& dims, weft::DataType type,
              const std::vector<Elements>& sources, bool transposes = false) {
    if (Tensor declared = find(name)) return declared;
    Tensor target = tensor(name, dims, {.data_type = type});
    if (!memory_.has(target)) {
      const std::size_t width = size_in_bits(type) / 8;
      std::vector<std::byte> bytes(target.size_in_bytes());
      std::byte* next = bytes.data();
      for (const Elements& source : sources) {
        weft::convert_elements(source.type, source.data, type, next, source.count);
        next += source.count * width;
      }
      if (transposes) bytes = transpose_of(bytes, dims[1], dims[0], width);
      memory_.device().copy(memory_.address(target), bytes.data(), bytes.size());
    }
    weights_.insert(name);
    return target;
  }

  static std::vector<std::byte> transpose_of(const std::vector<std::byte>& matrix, std::int64_t rows,
                                             std::int64_t columns, std::size_t width) {
    constexpr std::int64_t band = 16;  // rows at a time, so that both sides stay in the cache
    std::vector<std::byte> result(matrix.size());
    for (std::int64_t first = 0; first < rows; first += band) {
      for (std::int64_t column = 0; column < columns; ++column) {
        for (std::int64_t row = first; row < std::min(first + band, rows); ++row) {
          std::memcpy(&result[(column * rows + row) * width], &matrix[(row * columns + column) * width], width);
        }
      }
    }
    return result;
  }

  Memory& memory_;
  Checkpoint& checkpoint_;
  weft::DataType type_;
  std::set<std::string> weights_;
};

}  // namespace models
