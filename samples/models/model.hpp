// Graphs whose inputs have memory. Tensors of one name share it, so several graphs can use one set of weights.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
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
  explicit Memory(Device& device) : device_(device), weights_(device.create_weights()) {}

  Device& device() const { return device_; }
  Weights& weights() const { return *weights_; }

  /// Allocates zeros on first use.
  const Buffer& buffer(const Tensor& tensor, bool is_for_host = false) {
    Buffer& found = buffers_[tensor.name()];
    if (!found) found = device_.allocate(tensor.size_in_bytes(), is_for_host);
    return found;
  }

  void* address(const Tensor& tensor) { return buffer(tensor).get(); }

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
  std::unique_ptr<Weights> weights_;
  Buffers buffers_;
};

/// A graph that loads each weight as it is declared, unless an earlier graph has.
class Model : public weft::Graph {
 public:
  Model(Memory& memory, Checkpoint& checkpoint, weft::DataType type)
      : memory_(memory), checkpoint_(checkpoint), type_(type) {}

  Checkpoint& checkpoint() const { return checkpoint_; }
  weft::DataType type() const { return type_; }

  Tensor weight(const std::string& name, const weft::Dims& dims) { return weight(name, dims, type_); }

  Tensor weight(const std::string& name, const weft::Dims& dims, weft::DataType type) {
    const weft::StoredTensor& stored = checkpoint_.read(name, dims);
    return load(name, dims, type, *stored.data_type, stored.bytes.data());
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

  /// Floats that follow from the config.
  Tensor table(const std::string& name, const std::vector<float>& values) {
    return load(name, {std::ssize(values)}, weft::f32, weft::f32, values.data());
  }

  /// Ends the description. Inputs and outputs with no memory yet get zeros.
  std::unique_ptr<Program> bind() && {
    checkpoint_.require_all_used();
    Buffers variables;
    for (const Tensor& output : outputs()) variables[output.name()] = memory_.buffer(output);
    for (const Tensor& input : inputs()) {
      if (!memory_.weights().has(input.name())) variables[input.name()] = memory_.buffer(input);
    }
    return memory_.weights().bind(std::move(*this), std::move(variables));
  }

 private:
  Tensor load(const std::string& name, const weft::Dims& dims, weft::DataType type, weft::DataType stored_type,
              const void* stored) {
    if (Tensor declared = find(name)) return declared;
    Tensor target = tensor(name, dims, {.data_type = type});
    if (memory_.weights().has(name)) return target;
    std::vector<std::byte> bytes(target.size_in_bytes());
    weft::convert_elements(stored_type, stored, type, bytes.data(), bytes.size() * 8 / size_in_bits(type));
    memory_.weights().set(target, bytes.data());
    return target;
  }

  Memory& memory_;
  Checkpoint& checkpoint_;
  weft::DataType type_;
};

}  // namespace models
