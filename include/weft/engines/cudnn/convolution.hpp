// Convolution and its two gradients, alone or with an epilogue.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "weft/engines/cudnn/bias_activation.hpp"
#include "weft/ops/convolution.hpp"

namespace weft::detail::cudnn {

struct ConvolutionPorts {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Attribute first, second, result, window, alpha, beta;
};

/// Indexed by `Convolution::Pass`.
inline constexpr ConvolutionPorts convolution_ports[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

/// Whether `view` is some of the channels of a dense channels-last tensor.
inline bool is_channel_slice(const View& view) {
  const View tidy = view.normalized(channels_last);
  Dims whole = tidy.dims;
  for (const int axis : order_of(channels_last, rank(whole))) {
    if (axis != channel_axis && tidy.dims[axis] > 1) whole[channel_axis] = tidy.strides[axis];
  }
  return whole[channel_axis] >= tidy.dims[channel_axis] &&
         same_strides(tidy.dims, tidy.strides, dense_strides(whole, channels_last));
}

/// A step that starts with a convolution. One that has a single spatial axis gets a height of 1.
class ConvolutionStep {
 public:
  explicit ConvolutionStep(const Step& step)
      : step_(step),
        node_(step.ir.nodes.front()),
        op_(*node_.op.as<Convolution>()),
        product_(step.ir[node_.outputs.front()]),
        type_(step.ir[node_.inputs.front()].type),
        dims_(op_.tensors(step.ir[node_.inputs[0]].dims, step.ir[node_.inputs[1]].dims, product_.dims)),
        layout_(fits(channels_last) ? channels_last : row_major) {
    require(fits(layout_), "the operands are not all dense in one layout");
    for (int axis = 0; axis < rank(op_.window.stride); ++axis) {
      const std::int64_t padding = std::max(op_.window.padding[axis], op_.window.post_padding[axis]);
      const std::int64_t extent = op_.window.extent(axis, dims_.weight[spatial_start + axis]);
      require(padding < extent, "a window lies in the padding");
      // Asked about such a weight gradient, cuDNN 9.19 crashes the process.
      require(dims_.image[spatial_start + axis] + 2 * op_.window.padding[axis] >= extent,
              "only the padding at the end makes room for a window");
    }
    for (const ValueId id : epilogue_operands(step)) {
      views_[id] = view(id).normalized(layout_);
      has_gaps_ = has_gaps_ || !views_[id].is_dense(layout_);
    }
  }

  void offer(Shortlist& list) const {
    if (is_quantized(type_)) return add_runtime_compiled(list);
    // Precompiled engines fill a slice by way of a dense copy.
    if (!has_gaps_) add_precompiled(list, usual_factor() + transposing_factor());
    if (list.wants_more()) list.attempt(label(), [&] { add_runtime_compiled(list); });
    if (has_gaps_ && list.wants_more()) add_precompiled(list, 2);
  }

 private:
  using Pass = Convolution::Pass;

  /// Up to this many terms, sums that are kept in f16 stay within a few roundings of the true one.
  static constexpr std::int64_t short_sum = 256;

  std::string label() const { return std::string(node_.op.name()); }
  bool is_bare() const { return step_.ir.node_count() == 1; }

  /// Narrow groups keep its forward kernels far from the roofline, and depthwise ones beyond 5 x 5 taps the farthest.
  double usual_factor() const {
    if (op_.pass != Pass::fprop || layout_ != channels_last || dims_.groups() == 1 || dims_.weight[1] > 16) return 1.2;
    return dims_.weight[1] == 1 && element_count(spatial_dims(dims_.weight)) > 25 ? last_resort : 3;
  }

  /// Beyond one tap, its tensor-core kernels take planar operands only by way of transposed copies.
  double transposing_factor() const {
    const bool transposes = is_half(type_) && layout_ == row_major && element_count(spatial_dims(dims_.weight)) > 1;
    const Work work = work_of(step_);
    return transposes ? 2 * work.bytes / memory_bytes / work.microseconds : 0;
  }

  /// Adds the height to a list that has an entry for each spatial axis from `first` on.
  Dims with_height(Dims list, std::int64_t entry, int first = 0) const {
    if (product_.rank() == 3) list.insert(list.begin() + first, entry);
    return list;
  }

  View view(ValueId id) const {
    const Value& value = step_.ir[id];
    return {with_height(with_rank(value.dims, product_.rank()), 1, spatial_start),
            with_height(broadcast_strides(value, product_.rank()), 0, spatial_start)};
  }

  bool fits(Layout layout) const {
    const bool may_slice = layout == channels_last && op_.pass == Pass::fprop;
    return std::all_of(step_.operands.begin(), step_.operands.end(), [&](ValueId id) {
      return view(id).is_dense(layout) || (may_slice && !step_.ir[id].is_input() && is_channel_slice(view(id)));
    });
  }

  void add_precompiled(Shortlist& list, double roofline_factor) const {
    const bool is_short = op_.pass == Pass::fprop && element_count(dims_.weight) / dims_.weight[0] <= short_sum;
    Form form{.label = label(),
              .roofline_factor = roofline_factor,
              .engines = Engines::precompiled,
              .tensor_cores = type_ == f32 && !step_.ir.allows_tf32 ? TensorCores::forbidden : TensorCores::allowed,
              .allows_narrow_sums = is_short && type_ == f16 && stores_only_halves(step_)};
    // With more positions than symmetric padding would give, a gradient engine for f64 on cuDNN 9.19 goes wrong.
    if (op_.pass != Pass::fprop && op_.window.post_padding != op_.window.padding) {
      require(form.tensor_cores == TensorCores::allowed, "only tensor-core gradients take asymmetric padding");
      form.tensor_cores = TensorCores::required;
    }
    if (is_bare()) {
      form.fallback_factor = 4;
      const ValueId result = node_.outputs.front();
      return list.add(form, [&](Lowering& graph) { convolve(graph, graph.operand(result, views_.at(result))); });
    }
    form.label += " with bias and activation";
    list.add(form, [&](Lowering& graph) {
      require(op_.pass == Pass::fprop && type_ != f64, "it is only for a forward pass below f64");
      require(dims_.groups() == 1 || dims_.weight[1] >= 8, "the kernels for narrow groups have no epilogue");
      const std::optional<BiasActivation> match = match_bias_activation(step_, views_);
      if (!match) fail(ErrorCode::unsupported, "the epilogue is of another kind");
      lower_bias_activation(graph, *match, views_, convolve(graph));
    });
  }

  void add_runtime_compiled(Shortlist& list) const {
    require(size_in_bits(type_) <= 16 && layout_ == channels_last, "fusion needs 8- or 16-bit channels-last data");
    const bool is_simple = dims_.groups() == 1 && element_count(op_.window.stride) == 1;
    require(op_.pass == Pass::fprop || (op_.pass == Pass::dgrad && is_simple), "this gradient is not fused");
    for (const ValueId id : node_.inputs) {
      require_vectors(step_.ir[id], view(id).normalized(layout_), channel_axis);
    }
    require(fills_vectors(step_.ir[node_.inputs[1]], dims_.weight[0] / dims_.groups()),
            "the filters of a group are not a multiple of 16 bytes");
    const Dims full = view(node_.outputs.front()).dims;
    for (const auto& [id, each] : views_) {
      require(each.dims == full || each.dims == channel_dims(full) || element_count(each.dims) == 1, step_.ir[id].name,
              " is neither full, per channel nor a scalar");
    }
    // Its FP8 kernels are slower than those for f16. Those for INT8 have f16's overheads on half the roofline.
    const double roofline_factor = is_fp8(type_) ? 5.5 : is_quantized(type_) ? 2 : usual_factor();
    add_fused(list, step_, label(), roofline_factor, views_, channel_axis,
              [this](Lowering& graph) { return convolve(graph); });
  }

  Descriptor window() const {
    const Dims stride = with_height(op_.window.stride, 1);
    return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
        .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, to_cudnn(node_.compute))
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::int64_t{rank(stride)})
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, with_height(op_.window.padding, 0))
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, with_height(op_.window.post_padding, 0))
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, with_height(op_.window.dilation, 1))
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, stride)
        .finalize();
  }

  Wire convolve(Lowering& graph, const Wire& result) const {
    const ConvolutionPorts& ports = convolution_ports[static_cast<int>(op_.pass)];
    Descriptor operation(ports.operation);
    operation.set(ports.first, graph.operand(node_.inputs[0], view(node_.inputs[0]).normalized(layout_)))
        .set(ports.second, graph.operand(node_.inputs[1], view(node_.inputs[1]).normalized(layout_)))
        .set(ports.result, result)
        .set(ports.window, window());
    graph.add(type_ == f64 ? operation.set(ports.alpha, 1.0).set(ports.beta, 0.0)
                           : operation.set(ports.alpha, 1.0F).set(ports.beta, 0.0F));
    return result;
  }

  Wire convolve(Lowering& graph) const {
    return convolve(graph, graph.intermediate(view(node_.outputs.front()).dims, layout_, node_.compute));
  }

  const Step& step_;
  const Node& node_;
  const Convolution& op_;
  const Value& product_;
  DataType type_;
  ConvolutionTensors<Dims> dims_;
  Layout layout_;
  Views views_;
  bool has_gaps_ = false;
};

inline void offer_convolution(const Step& step, Shortlist& list) { ConvolutionStep(step).offer(list); }

}  // namespace weft::detail::cudnn
