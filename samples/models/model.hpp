// Graphs whose inputs have memory. Tensors of one name share it, so several graphs can use one set of weights.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <weft/weft.hpp>

#include "device.hpp"

namespace models {

using weft::Tensor;

/// The device's memory for one model, by the tensors' names.
class Memory {
 public:
  explicit Memory(Device& device) : device_(device), weights_(device.create_weights()) {}

  Device& device() const { return device_; }
  Weights& weights() const { return *weights_; }

  /// It loads into these weights.
  weft::Checkpoint open(const Path& folder) const {
    return weft::Checkpoint(folder, [this](const Tensor& input, const void* values) { weights_->set(input, values); });
  }

  /// Allocates zeros on first use.
  const Buffer& buffer(const Tensor& tensor) {
    Buffer& found = buffers_[tensor.name()];
    if (!found) found = device_.allocate(tensor.size_in_bytes());
    return found;
  }

  /// For the tensors of this name, before their first use.
  void provide(const std::string& name, Buffer buffer) { buffers_[name] = std::move(buffer); }

  void* address(const Tensor& tensor) { return buffer(tensor).get(); }

  /// Sets all elements, in the order of their addresses.
  template <class T>
  void write(const Tensor& tensor, const std::vector<T>& values) {
    std::vector<std::byte> bytes(tensor.size_in_bytes());
    if (values.size() != count_of(tensor)) fail(tensor.name(), " has ", count_of(tensor), " elements");
    weft::convert_elements(type_of<T>, values.data(), tensor.data_type(), bytes.data(), values.size());
    device_.copy(address(tensor), bytes.data(), bytes.size());
    device_.record().wait();
  }

  template <class T>
  std::vector<T> read(const Tensor& tensor) {
    std::vector<std::byte> bytes(tensor.size_in_bytes());
    device_.copy(bytes.data(), address(tensor), bytes.size());
    device_.record().wait();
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

/// A graph that loads each weight as it is declared, and checks it against what the config asks for.
class Model : public weft::Graph {
 public:
  Model(Memory& memory, const weft::Checkpoint& checkpoint, weft::DataType type, const weft::GraphOptions& options = {})
      : Graph(options), memory_(memory), checkpoint_(checkpoint), type_(type) {}

  weft::DataType type() const { return type_; }
  const weft::StoredTensor* stored(const std::string& name) const { return checkpoint_.stored().find(name); }

  /// The tensors whose names end so are known, though the model does not need them.
  void ignore(const std::string& suffix) { ignored_.push_back(suffix); }

  Tensor weight(const std::string& name, const weft::Dims& dims) { return weight(name, dims, type_); }

  Tensor weight(const std::string& name, const weft::Dims& dims, weft::DataType type) {
    if (const weft::StoredTensor* found = stored(name); found != nullptr && found->dims != dims) {
      fail(found->file, ": tensor \"", name, "\": it is ", Json(found->dims), ", but the config asks for ", Json(dims));
    }
    return checkpoint_.tensor(*this, name, type);
  }

  /// The results of linear layers on `x`, quantized or not. Each has a name and a count of outputs, and no bias.
  std::vector<Tensor> layers(const Tensor& x, const std::vector<std::pair<std::string, std::int64_t>>& wanted) {
    std::vector<std::string> names;
    names.reserve(wanted.size());
    for (const auto& [name, outputs] : wanted) names.push_back(name);
    std::vector<Tensor> results = checkpoint_.linears(*this, x, names);
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      const auto& [name, outputs] = wanted[index];
      const std::int64_t found = results[index].dim(-1);
      if (found != outputs) fail("layer \"", name, "\" has ", found, " outputs, but the config asks for ", outputs);
      const weft::StoredTensor* bias = stored(name + ".bias");  // AutoGPTQ writes zeros
      if (bias != nullptr && std::ranges::count(bias->bytes, std::byte{}) < std::ssize(bias->bytes))
        reject_unused(*bias);
    }
    return results;
  }

  /// The names of a decoder's embedding, and of the layer that gives its logits. As in transformers, `is_tied` lets
  /// either stand in for the other where it is missing, and does not join two that differ.
  std::pair<std::string, std::string> embedding_and_head(const std::string& name, bool is_tied) {
    const std::string head = "lm_head";
    const weft::StoredTensor* first = stored(name + ".weight");
    const weft::StoredTensor* second = stored(head + ".weight");
    const bool is_packed = stored(head + ".qweight") != nullptr || stored(head + ".weight_packed") != nullptr;
    if (!is_tied || is_packed) return {name, head};
    if (second == nullptr) return {name, name};
    if (first == nullptr) return {head, head};
    if (first->dtype != second->dtype || first->dims != second->dims ||
        !std::ranges::equal(first->bytes, second->bytes)) {
      return {name, head};
    }
    ignore(second->name);
    return {name, name};
  }

  /// Floats that follow from the config.
  Tensor table(const std::string& name, const std::vector<float>& values) {
    Tensor input = tensor(name, {std::ssize(values)}, {.data_type = weft::f32});
    if (!memory_.weights().has(name)) memory_.weights().set(input, values.data());
    return input;
  }

  /// For a graph that describes the whole model.
  void require_all_weights_used() const {
    for (const std::string& name : checkpoint_.unused()) {
      const auto is_suffix = [&](std::string_view suffix) { return name.ends_with(suffix); };
      if (std::ranges::none_of(ignored_, is_suffix)) reject_unused(*stored(name));
    }
  }

  /// Ends the description. Inputs and outputs with no memory yet get zeros.
  std::unique_ptr<Program> bind() && {
    Buffers variables;
    for (const Tensor& output : outputs()) variables[output.name()] = memory_.buffer(output);
    for (const Tensor& input : inputs()) {
      if (!memory_.weights().has(input.name())) variables[input.name()] = memory_.buffer(input);
    }
    return memory_.weights().bind(std::move(*this), std::move(variables));
  }

 private:
  /// A tensor that is left over, such as another layer's, means that the config describes a different model.
  [[noreturn]] static void reject_unused(const weft::StoredTensor& tensor) {
    fail(tensor.file, ": the config has no use for tensor \"", tensor.name, '"');
  }

  Memory& memory_;
  weft::Checkpoint checkpoint_;
  weft::DataType type_;
  std::vector<std::string> ignored_;
};

}  // namespace models
