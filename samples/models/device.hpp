// Where graphs run. The models are written against this, and never ask whether they have a GPU.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include <weft/weft.hpp>

#include "files.hpp"

namespace models {

using Buffer = std::shared_ptr<void>;
using Buffers = std::map<std::string, Buffer>;  ///< By the tensors' names.

inline weft::VariantPack pack_of(const Buffers& buffers) {
  weft::VariantPack pack;
  for (const auto& [name, buffer] : buffers) pack.set(name, buffer.get());
  return pack;
}

/// A point in a device's queue of work.
struct Event {
  std::function<void()> wait;  ///< For all that was queued before it.
};

/// A graph with its memory, ready for any number of runs.
class Program {
 public:
  virtual ~Program() = default;

  /// Queues one run, after all earlier ones on the device.
  virtual void launch(const weft::Sizes& sizes) = 0;
  /// The time of each step. It leaves garbage in what the graph updates.
  virtual std::string profile(const weft::Sizes& sizes) = 0;
};

/// A model's weights, held once for all its graphs.
class Weights {
 public:
  virtual ~Weights() = default;

  virtual bool has(const std::string& name) const = 0;
  /// Copies the values of a graph's input from the host.
  virtual void set(const weft::Tensor& input, const void* values) = 0;
  /// The program keeps the weights, and the buffers for the graph's other tensors.
  virtual std::unique_ptr<Program> bind(weft::Graph graph, Buffers variables) const = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual std::string description() const = 0;
  virtual bool is_gpu() const = 0;

  /// Zeroed memory for graphs. If it `is_for_host`, the host can read what a finished run wrote, with no copy.
  virtual Buffer allocate(std::size_t bytes, bool is_for_host = false) = 0;
  /// Queues a copy between the host and the device.
  virtual void copy(void* target, const void* source, std::size_t bytes) = 0;
  virtual Event record() = 0;
  virtual std::unique_ptr<Weights> create_weights() = 0;
};

class Reference final : public Device {
 public:
  std::string description() const override { return "the CPU reference, since there is no GPU"; }
  bool is_gpu() const override { return false; }

  Buffer allocate(std::size_t bytes, bool /*is_for_host*/) override {
    void* address = std::calloc(bytes, 1);
    if (address == nullptr) fail("the host has too little memory for a tensor of ", bytes, " bytes");
    return {address, std::free};
  }

  void copy(void* target, const void* source, std::size_t bytes) override { std::memcpy(target, source, bytes); }
  Event record() override {
    return {[] {}};
  }

  std::unique_ptr<Weights> create_weights() override { return std::make_unique<HostWeights>(*this); }

 private:
  class Run final : public Program {
   public:
    Run(weft::Graph graph, Buffers buffers) : graph_(std::move(graph)), buffers_(std::move(buffers)) {}

    void launch(const weft::Sizes& sizes) override { weft::reference::execute(graph_, pack_of(buffers_), sizes); }

    std::string profile(const weft::Sizes& /*sizes*/) override {
      return "The reference has no steps to time. It runs:\n" + to_string(graph_);
    }

   private:
    weft::Graph graph_;
    Buffers buffers_;
  };

  /// The reference has no constants, so they are inputs like any other.
  class HostWeights final : public Weights {
   public:
    explicit HostWeights(Reference& device) : device_(device) {}

    bool has(const std::string& name) const override { return buffers_.contains(name); }

    void set(const weft::Tensor& input, const void* values) override {
      const Buffer& buffer = buffers_[input.name()] = device_.allocate(input.size_in_bytes(), false);
      device_.copy(buffer.get(), values, input.size_in_bytes());
    }

    std::unique_ptr<Program> bind(weft::Graph graph, Buffers variables) const override {
      for (const weft::Tensor& input : graph.inputs()) {
        if (has(input.name())) variables[input.name()] = buffers_.at(input.name());
      }
      return std::make_unique<Run>(std::move(graph), std::move(variables));
    }

   private:
    Reference& device_;
    Buffers buffers_;
  };
};

}  // namespace models
