#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/core/config.hpp"
#include "weft/graph.hpp"
#include "weft/pack/variant_pack.hpp"
#include "weft/weights/safetensors.hpp"

namespace weft {

class Weights;

namespace detail {
class CheckpointLoader;
}

/// Which rows go through which expert. The rows are sorted by expert, as `sort_by_expert` leaves them.
struct ExpertRouting {
  Tensor counts = {};  ///< [experts]
  /// [rows]: each row's place in the input. Without it, the input is the sorted rows.
  Tensor tokens = {};
  /// [rows]: each row's expert. Only experts with a bias, in NVFP4 or in weight-only FP8 need it.
  Tensor experts = {};
};

/// A folder with config.json and safetensors. Each call adds ops to a graph, declares their weights as its inputs, and
/// loads those that no earlier call has. Copies share it. It is for one thread at a time.
class Checkpoint {
 public:
  /// Gets each weight once. The values are dense and in host memory, until it returns.
  using Sink = std::function<void(const Tensor& input, const void* values)>;

  /// Without a sink it keeps the weights in host memory, for `pack`.
  /// It throws `ErrorCode::unsupported` for a scheme or an option that it does not know.
  WEFT_ENTRY explicit Checkpoint(const std::string& folder, Sink sink = {});

  /// Loads into `weights`.
  template <std::same_as<Weights> Target>
  Checkpoint(const std::string& folder, Target weights)
      : Checkpoint(folder,
                   Sink([weights](const Tensor& input, const void* values) mutable { weights.set(input, values); })) {}

  // With no move, none is ever empty.
  Checkpoint(const Checkpoint&) = default;
  Checkpoint& operator=(const Checkpoint&) = default;

  /// One stored tensor, such as a norm's gain. Only floats of 16 bits or more can be given a `type`.
  WEFT_ENTRY Tensor tensor(Graph& graph, const std::string& name, std::optional<DataType> type = {},
                           SourceLocation where = SourceLocation::current());

  /// The layer of this name, as in "model.layers.0.mlp.down_proj", on input [..., in], with its bias if it has one.
  /// The result has the input's type.
  Tensor linear(Graph& graph, const Tensor& input, const std::string& name,
                SourceLocation where = SourceLocation::current()) {
    return linears(graph, input, {name}, where).front();
  }

  /// A result for each of several layers that read one input, such as q, k and v. They run as one matmul if they can.
  WEFT_ENTRY std::vector<Tensor> linears(Graph& graph, const Tensor& input, const std::vector<std::string>& names,
                                         SourceLocation where = SourceLocation::current());

  /// The same for layers of which each expert has one. A "*" in a name stands for the expert's number. A name without
  /// one is of gpt-oss, whose "gate_up_proj" gives two results.
  WEFT_ENTRY std::vector<Tensor> experts(Graph& graph, const Tensor& input, const std::vector<std::string>& names,
                                         const ExpertRouting& routing,
                                         SourceLocation where = SourceLocation::current());

  /// The graph's weights that it keeps in host memory, for the reference. They last as long as it does.
  WEFT_ENTRY VariantPack pack(const Graph& graph) const;

  WEFT_ENTRY const Safetensors& stored() const;

  /// The names of the stored tensors that no call has read.
  WEFT_ENTRY std::vector<std::string> unused() const;

 private:
  std::shared_ptr<detail::CheckpointLoader> loader_;
};

}  // namespace weft
