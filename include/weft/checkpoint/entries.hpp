// The definitions of what checkpoint.hpp declares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/checkpoint/checkpoint.hpp"
#include "weft/checkpoint/reader.hpp"

namespace weft {
namespace detail {

/// Declares weights in graphs, and loads each once.
class CheckpointLoader {
 public:
  CheckpointLoader(const std::string& folder, Checkpoint::Sink sink) : reader_(folder), sink_(std::move(sink)) {}

  CheckpointReader& reader() { return reader_; }

  Tensor declare(Graph& graph, const LazyWeight& weight, SourceLocation where) {
    const auto found = loaded_.find(weight.name);
    const bool is_loaded = found != loaded_.end();
    if (is_loaded && found->second.type != weight.type) {
      fail(ErrorCode::invalid_argument, where, ": weight \"", weight.name, "\" is loaded as ", found->second.type,
           ", not as ", weight.type);
    }
    if (Tensor declared = is_loaded ? graph.find(weight.name) : Tensor()) return declared;
    Tensor input = graph.tensor(weight.name, weight.dims, {.data_type = weight.type}, where);
    if (is_loaded) return input;
    std::unique_ptr<std::byte[]> values = weight.values();
    if (sink_) sink_(input, std::exchange(values, {}).get());
    loaded_[weight.name] = {weight.type, std::move(values)};
    return input;
  }

  std::vector<Tensor> add_layers(Graph& graph, const Tensor& input, const std::vector<std::string>& names,
                                 const ExpertRouting& routing, SourceLocation where) {
    const auto experts = routing.counts ? std::optional(routing.counts.dim(0, where)) : std::nullopt;
    std::vector<Tensor> results;
    for (const JoinedLayer& layer : reader_.layers(names, input.data_type(), experts)) {
      LayerInputs<Tensor> inputs;
      const auto declare_if_any = [&](const char* /*role*/, const LazyWeight& weight, Tensor& declared) {
        if (weight) declared = declare(graph, weight, where);
      };
      LayerInputs<Tensor>::fields(declare_if_any, layer.weights, inputs);
      const std::vector<Tensor> added = LayerOps(graph, layer.form, inputs, routing, where).add(layer.name, input);
      results.insert(results.end(), added.begin(), added.end());
    }
    return results;
  }

  VariantPack pack(const Graph& graph) const {
    VariantPack pack;
    for (const Tensor& input : graph.inputs()) {
      const auto found = loaded_.find(input.name());
      if (found != loaded_.end() && found->second.values) pack.set(input.name(), found->second.values.get());
    }
    return pack;
  }

 private:
  struct Loaded {
    DataType type;
    std::unique_ptr<std::byte[]> values;  ///< Null if the sink has them.
  };

  CheckpointReader reader_;
  Checkpoint::Sink sink_;
  std::map<std::string, Loaded> loaded_;
};

}  // namespace detail

WEFT_ENTRY Checkpoint::Checkpoint(const std::string& folder, Sink sink)
    : loader_(std::make_shared<detail::CheckpointLoader>(folder, std::move(sink))) {}

WEFT_ENTRY Tensor Checkpoint::tensor(Graph& graph, const std::string& name, std::optional<DataType> type,
                                     SourceLocation where) {
  return loader_->declare(graph, loader_->reader().tensor(name, type), where);
}

WEFT_ENTRY std::vector<Tensor> Checkpoint::linears(Graph& graph, const Tensor& input,
                                                   const std::vector<std::string>& names, SourceLocation where) {
  return loader_->add_layers(graph, input, names, {}, where);
}

WEFT_ENTRY std::vector<Tensor> Checkpoint::experts(Graph& graph, const Tensor& input,
                                                   const std::vector<std::string>& names, const ExpertRouting& routing,
                                                   SourceLocation where) {
  if (!routing.counts) detail::fail(ErrorCode::invalid_graph, where, ": experts: the routing needs its counts");
  return loader_->add_layers(graph, input, names, routing, where);
}

WEFT_ENTRY VariantPack Checkpoint::pack(const Graph& graph) const { return loader_->pack(graph); }

WEFT_ENTRY const Safetensors& Checkpoint::stored() const { return loader_->reader().tensors().files(); }

WEFT_ENTRY std::vector<std::string> Checkpoint::unused() const { return loader_->reader().tensors().unused(); }

}  // namespace weft
