#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/graph/print.hpp"
#include "weft/graph/probes.hpp"
#include "weft/graph/validate.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ops/activation_backward.hpp"
#include "weft/ops/attention.hpp"
#include "weft/ops/batchnorm.hpp"
#include "weft/ops/block_scale.hpp"
#include "weft/ops/channelwise.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/dropout.hpp"
#include "weft/ops/experts.hpp"
#include "weft/ops/gated.hpp"
#include "weft/ops/gather.hpp"
#include "weft/ops/grouped_matmul.hpp"
#include "weft/ops/groupnorm.hpp"
#include "weft/ops/hadamard.hpp"
#include "weft/ops/hstu.hpp"
#include "weft/ops/interval_mask.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/ops/norm.hpp"
#include "weft/ops/norm_backward.hpp"
#include "weft/ops/pad.hpp"
#include "weft/ops/pointwise.hpp"
#include "weft/ops/pooling.hpp"
#include "weft/ops/pooling_backward.hpp"
#include "weft/ops/quantize.hpp"
#include "weft/ops/recurrent.hpp"
#include "weft/ops/reduction.hpp"
#include "weft/ops/resize.hpp"
#include "weft/ops/rotary.hpp"
#include "weft/ops/routing.hpp"
#include "weft/ops/sparse_attention.hpp"
#include "weft/ops/top_k.hpp"
#include "weft/ops/update.hpp"
#include "weft/ops/view.hpp"

namespace weft {

struct TensorOptions {
  /// The graph's I/O type unless given, or f32 without one.
  std::optional<DataType> data_type = {};
  Layout layout = row_major;
  /// In elements. Unless given, the tensor is dense in `layout`.
  Shape stride = {};
  /// What the caller promises of the address, in bytes.
  int alignment = detail::default_alignment;
};

/// The description of a computation. The methods that add ops are in weft/ops, a file for each family.
/// A call that breaks a rule throws `Error` and leaves the graph as it was.
class Graph : public detail::ActivationBackwardOps<Graph>,
              public detail::AttentionOps<Graph>,
              public detail::BatchnormOps<Graph>,
              public detail::BlockScaleOps<Graph>,
              public detail::ChannelwiseOps<Graph>,
              public detail::ConvolutionOps<Graph>,
              public detail::DropoutOps<Graph>,
              public detail::ExpertOps<Graph>,
              public detail::GatedOps<Graph>,
              public detail::GatherOps<Graph>,
              public detail::GroupedMatmulOps<Graph>,
              public detail::GroupnormOps<Graph>,
              public detail::HadamardOps<Graph>,
              public detail::HstuOps<Graph>,
              public detail::IntervalMaskOps<Graph>,
              public detail::MatmulOps<Graph>,
              public detail::NormBackwardOps<Graph>,
              public detail::NormOps<Graph>,
              public detail::PadOps<Graph>,
              public detail::PointwiseOps<Graph>,
              public detail::PoolingBackwardOps<Graph>,
              public detail::PoolingOps<Graph>,
              public detail::QuantizeOps<Graph>,
              public detail::RangeOps<Graph>,
              public detail::RecurrentOps<Graph>,
              public detail::ReductionOps<Graph>,
              public detail::ResizeOps<Graph>,
              public detail::RotaryOps<Graph>,
              public detail::RoutingOps<Graph>,
              public detail::SparseAttentionOps<Graph>,
              public detail::TopKOps<Graph>,
              public detail::UpdateOps<Graph>,
              public detail::ViewOps<Graph> {
 public:
  Graph() : Graph(GraphOptions{}) {}
  explicit Graph(const GraphOptions& options, SourceLocation where = SourceLocation::current())
      : state_(std::make_shared<detail::GraphState>(options, where)) {}
  Graph(Graph&&) noexcept = default;
  Graph& operator=(Graph&&) noexcept = default;

  /// Declares an input.
  Tensor tensor(const std::string& name, const Shape& shape, const TensorOptions& options = {},
                SourceLocation where = SourceLocation::current()) {
    const auto& state = detail::Access::state(*this);
    const detail::Value input{.name = name,
                              .type = options.data_type.value_or(state->options().io_data_type.value_or(f32)),
                              .order = detail::order_of(options.layout, shape.rank()),
                              .alignment = options.alignment};
    const auto add = [&] { return state->add_input(input, shape, options.stride, where); };
    return detail::Access::tensor(state, detail::within_memory(add, "adding a tensor at ", where));
  }

  /// In the order of their declaration.
  std::vector<Tensor> inputs() const {
    return tensors([](const detail::Value& value) { return value.is_input(); });
  }

  /// In the order of their ops. An input that is updated in place is not among them.
  std::vector<Tensor> outputs() const {
    return tensors([](const detail::Value& value) { return value.is_output && value.overwrites == detail::none; });
  }

  /// The tensor that has this `name()`, or else an empty one.
  Tensor find(const std::string& name) const {
    for (detail::ValueId id = 0; id < ir().value_count(); ++id) {
      if (!ir()[id].literal && ir()[id].name == name) return detail::Access::tensor(state_, id);
    }
    return {};
  }

  /// The result at a port, as in "attention::dBias". It reaches the rarer ones, which an op's method does not return.
  Tensor port(const std::string& name, SourceLocation where = SourceLocation::current()) const {
    return detail::Access::tensor(state_, detail::Access::state(*this)->result_at(name, where));
  }

  /// Throws unless the graph is complete. Running and compiling do this themselves.
  void validate() const { detail::validate(ir()); }

  friend std::string to_string(const Graph& graph) {
    return detail::describe(detail::Access::state(graph)->ranges()) + to_string(graph.ir());
  }

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Graph& graph) {
    return stream << to_string(graph);
  }

 private:
  friend struct detail::Access;

  const detail::Ir& ir() const { return detail::Access::state(*this)->ir(); }

  std::vector<Tensor> tensors(bool (*wanted)(const detail::Value&)) const {
    std::vector<Tensor> found;
    for (detail::ValueId id = 0; id < ir().value_count(); ++id) {
      if (wanted(ir()[id])) found.push_back(detail::Access::tensor(state_, id));
    }
    return found;
  }

  std::shared_ptr<detail::GraphState> state_;
};

}  // namespace weft
