// The pointwise nodes that follow a convolution or matmul, for cuDNN's runtime-compiled engines.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/cudnn/gelu.hpp"
#include "weft/engines/cudnn/shortlist.hpp"
#include "weft/ops/pointwise.hpp"

namespace weft::detail::cudnn {

struct EpilogueMode {
  PointwiseMode ours;
  cudnnPointwiseMode_t theirs;
  bool commutes = false;
  bool is_coarse = false;  ///< cuDNN computes it to about the precision of f16.
};

/// The modes that mean the same on both sides. cuDNN's MAX and MIN do not: they drop a NaN.
inline constexpr EpilogueMode epilogue_modes[] = {
    {PointwiseMode::identity, CUDNN_POINTWISE_IDENTITY},
    {.ours = PointwiseMode::add, .theirs = CUDNN_POINTWISE_ADD, .commutes = true},
    {.ours = PointwiseMode::mul, .theirs = CUDNN_POINTWISE_MUL, .commutes = true},
    {.ours = PointwiseMode::min, .theirs = CUDNN_POINTWISE_RELU_FWD, .commutes = true},  // only to cap a relu
    {PointwiseMode::round, CUDNN_POINTWISE_IDENTITY},  // only into i8, to which cuDNN's conversion rounds
    {PointwiseMode::sub, CUDNN_POINTWISE_SUB},
    {PointwiseMode::div, CUDNN_POINTWISE_DIV},
    {PointwiseMode::abs, CUDNN_POINTWISE_ABS},
    {PointwiseMode::neg, CUDNN_POINTWISE_NEG},
    {PointwiseMode::exp, CUDNN_POINTWISE_EXP},
    {PointwiseMode::erf, CUDNN_POINTWISE_ERF},
    {PointwiseMode::relu, CUDNN_POINTWISE_RELU_FWD},
    {PointwiseMode::sigmoid, CUDNN_POINTWISE_SIGMOID_FWD},
    {PointwiseMode::silu, CUDNN_POINTWISE_SWISH_FWD},
    {PointwiseMode::gelu, CUDNN_POINTWISE_GELU_FWD},
    {.ours = PointwiseMode::tanh, .theirs = CUDNN_POINTWISE_TANH_FWD, .is_coarse = true},
    {.ours = PointwiseMode::gelu_approx_tanh, .theirs = CUDNN_POINTWISE_GELU_APPROX_TANH_FWD, .is_coarse = true},
};

inline std::span<const Node> epilogue_nodes(const Step& step) { return std::span(step.ir.nodes).subspan(1); }

inline bool is_plain_relu(const Node& node) {
  return mode_of(node) == PointwiseMode::relu && node.op.as<Pointwise>()->alpha == 0;
}

/// The step's outputs, and the inputs that its epilogue reads.
inline std::vector<ValueId> epilogue_operands(const Step& step) {
  std::vector<ValueId> ids;
  for (const ValueId id : step.operands) {
    bool belongs = !step.ir[id].is_input();
    for (const Node& node : epilogue_nodes(step)) {
      belongs = belongs || std::count(node.inputs.begin(), node.inputs.end(), id) > 0;
    }
    if (belongs) ids.push_back(id);
  }
  return ids;
}

/// Or still narrower types.
inline bool stores_only_halves(const Step& step) {
  return std::all_of(step.operands.begin(), step.operands.end(),
                     [&](ValueId id) { return step.ir[id].is_input() || size_in_bits(step.ir[id].type) <= 16; });
}

/// How each of the `epilogue_operands` lies, in the rank of the contraction.
using Views = std::map<ValueId, View>;

/// Every result is a virtual f32, from which an identity stores or rounds it. So cuDNN never takes the graph for one of
/// its precompiled patterns.
class Epilogue {
 public:
  /// `inner_axis` is the one along which the result is contiguous.
  Epilogue(Lowering& graph, const Views& views, int inner_axis, GeluForm gelu_form)
      : graph_(graph), step_(graph.step()), views_(views), inner_axis_(inner_axis), gelu_form_(gelu_form) {}

  void lower(const Wire& product) {
    // Asked to store a value and also a later one, cuDNN 9.19's engine for Hopper can leave the first unwritten.
    for (const Node& node : std::span(step_.ir.nodes).first(step_.ir.nodes.size() - 1)) {
      require(step_.operand_index(node.outputs.front()) == none, "only the last result of an epilogue is stored");
    }
    product_ = step_.ir.nodes.front().outputs.front();
    if (step_.ir[product_].type != i32) {
      define(product_, step_.ir.nodes.front().compute == i32 ? as_f32(product) : product);
    } else if (step_.ir.node_count() > 1) {
      results_.emplace(product_, as_f32(product));
    } else {
      // Exact sums are stored without passing through f32.
      graph_.apply(pointwise_function(CUDNN_POINTWISE_IDENTITY, i32), {product}, in_memory(product_));
    }
    for (const Node& node : epilogue_nodes(step_)) define(node.outputs.front(), compute(node));
  }

 private:
  Wire as_f32(const Wire& sums) { return graph_.apply(CUDNN_POINTWISE_IDENTITY, sums); }

  const EpilogueMode& mode_for(const Node& node) const {
    const auto* mode = std::find_if(std::begin(epilogue_modes), std::end(epilogue_modes),
                                    [&](const EpilogueMode& each) { return mode_of(node) == each.ours; });
    require(mode != std::end(epilogue_modes), node.op.name(), " is not fused");
    require((mode->ours == PointwiseMode::round) == (step_.ir[node.outputs.front()].type == i8),
            "cuDNN rounds where it converts to i8, and nowhere else");
    require(!mode->is_coarse || stores_only_halves(step_), "cuDNN's ", node.op.name(), " is too coarse for f32");
    return *mode;
  }

  /// cuDNN wants the value that is nearest to the product, and never a broadcast one, as the first operand.
  std::vector<ValueId> ordered_inputs(const Node& node, const EpilogueMode& mode) const {
    std::vector<ValueId> ids = node.inputs;
    if (ids.back() != ids.front() && (ids.back() == product_ || !results_.contains(ids.front()))) {
      require(mode.commutes, "the product is not the first operand of ", node.op.name());
      std::swap(ids.front(), ids.back());
    }
    require(results_.contains(ids.front()), node.name, " does not depend on the product");
    return ids;
  }

  Wire compute(const Node& node) {
    const EpilogueMode& mode = mode_for(node);
    const std::vector<ValueId> ids = ordered_inputs(node, mode);
    std::vector<Wire> inputs = {read(ids.front())};
    if (mode.ours == PointwiseMode::gelu) return gelu(graph_, inputs.front(), gelu_form_);

    if (mode.ours == PointwiseMode::add || mode.ours == PointwiseMode::sub) {
      for (const ValueId id : ids)
        require(!is_shared_product(id), "an FMA would give ", step_.ir[id].name, " two values");
    }

    Descriptor function = pointwise_function(mode.theirs);
    const double alpha = node.op.as<Pointwise>()->alpha;
    if (mode.ours == PointwiseMode::relu) {
      require(alpha <= 1, "cuDNN's leaky relu is max(x, alpha * x)");
      function.set(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, alpha);
    } else if (mode.ours == PointwiseMode::silu) {
      function.set(CUDNN_ATTR_POINTWISE_SWISH_BETA, alpha);
    } else if (mode.ours == PointwiseMode::min) {
      function.set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, relu_cap(ids.front(), ids.back()));
    } else if (ids.size() > 1) {
      inputs.push_back(read(ids.back()));
    }
    return graph_.apply(function, inputs, graph_.intermediate_like(inputs.front()));
  }

  /// Whether `id` has several uses, and its last operation may be a multiplication, as that of most functions is.
  bool is_shared_product(ValueId id) const {
    const Value& value = step_.ir[id];
    if (value.producer == none || id == product_ || (value.rounds && value.type != f32)) return false;
    const Node& producer = step_.ir.nodes[value.producer];
    const auto mode = mode_of(producer);
    if (mode == PointwiseMode::add || mode == PointwiseMode::sub || is_plain_relu(producer)) return false;
    std::ptrdiff_t uses = 0;
    for (const Node& node : epilogue_nodes(step_)) uses += std::count(node.inputs.begin(), node.inputs.end(), id);
    return uses > 1;
  }

  /// The `cap` of min(x, cap), where x is a relu's result.
  double relu_cap(ValueId x, ValueId cap) const {
    const auto bound = static_cast<float>(step_.ir[cap].literal.value_or(Number{}).real);
    require(is_plain_relu(step_.ir.nodes[step_.ir[x].producer]) && std::isnormal(bound) && bound > 0,
            "min is fused only to cap a relu at a positive number");
    return bound;
  }

  Wire read(ValueId id) {
    const Value& value = step_.ir[id];
    if (value.literal) return graph_.scalar(value.literal->real, rank(results_.at(product_).dims));
    if (value.is_input()) return in_memory(id);
    const Wire& wide = results_.at(id);
    return value.rounds && value.type != f32 ? graph_.copy(wide, graph_.intermediate_like(wide, value.type)) : wide;
  }

  void define(ValueId id, const Wire& wide) {
    require_narrow(step_.ir[id]);
    require(step_.ir[id].type != f8_e5m2, "cuDNN's conversion to f8_e5m2 turns an infinity into the largest number");
    results_.emplace(id, wide);
    if (step_.operand_index(id) != none) graph_.copy(wide, in_memory(id));
  }

  Wire in_memory(ValueId id) {
    const Value& value = step_.ir[id];
    const View& view = views_.at(id);
    if (id != product_) require_narrow(value);
    // A scale for the whole tensor, or one for each row, is read an element at a time.
    const bool is_scale =
        value.type == f32 && (element_count(view.dims) == 1 ||
                              (value.is_input() && view.dims[inner_axis_] == 1 && alignment_of(value) >= vector_bytes));
    if (!is_scale) require_vectors(value, view, inner_axis_);
    return graph_.operand(id, view);
  }

  static void require_narrow(const Value& value) {
    require(is_half(value.type) || is_quantized(value.type) || value.type == f32, value.name, " is ", value.type,
            ", which is not fused");
  }

  Lowering& graph_;
  const Step& step_;
  const Views& views_;
  int inner_axis_;
  GeluForm gelu_form_;
  ValueId product_ = none;
  std::map<ValueId, Wire> results_;
};

/// Adds the forms of a contraction with its epilogue. `contract` lowers the former to a virtual tensor.
inline void add_fused(Shortlist& list, const Step& step, const std::string& label, double roofline_factor,
                      const Views& views, int inner_axis, const std::function<Wire(Lowering&)>& contract) {
  const auto add = [&](const std::string& suffix, double cost, GeluForm gelu_form) {
    const Form form{label + suffix, roofline_factor * cost, Engines::runtime_compiled, TensorCores::required};
    list.add(form, [&](Lowering& graph) { Epilogue(graph, views, inner_axis, gelu_form).lower(contract(graph)); });
  };
  const auto is_gelu = [](const Node& node) { return mode_of(node) == PointwiseMode::gelu; };
  if (std::none_of(step.ir.nodes.begin(), step.ir.nodes.end(), is_gelu)) return add("", 1, GeluForm::by_erf);
  if (stores_only_halves(step)) {
    add(text(", ", GeluForm::by_tanh), 1.05, GeluForm::by_tanh);
    add(text(", ", GeluForm::by_exp), 1.2, GeluForm::by_exp);
  }
  add(text(", ", GeluForm::by_erf), 1.6, GeluForm::by_erf);
}

}  // namespace weft::detail::cudnn
