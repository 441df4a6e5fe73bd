// The one list of the ops: the families of `Graph`'s methods, and the ops that those add.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "weft/ops/activation_backward.hpp"
#include "weft/ops/attention.hpp"
#include "weft/ops/batchnorm.hpp"
#include "weft/ops/block_scale.hpp"
#include "weft/ops/channelwise.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/dropout.hpp"
#include "weft/ops/dynamic_quantize.hpp"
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
#include "weft/ops/sampling.hpp"
#include "weft/ops/sparse_attention.hpp"
#include "weft/ops/suppression.hpp"
#include "weft/ops/top_k.hpp"
#include "weft/ops/update.hpp"
#include "weft/ops/view.hpp"

namespace weft::detail {

template <class Graph>
class OpFamilies : public ActivationBackwardOps<Graph>,
                   public AttentionOps<Graph>,
                   public BatchnormOps<Graph>,
                   public BlockScaleOps<Graph>,
                   public ChannelwiseOps<Graph>,
                   public ConvolutionOps<Graph>,
                   public DropoutOps<Graph>,
                   public DynamicQuantizeOps<Graph>,
                   public ExpertOps<Graph>,
                   public GatedOps<Graph>,
                   public GatherOps<Graph>,
                   public GroupedMatmulOps<Graph>,
                   public GroupnormOps<Graph>,
                   public HadamardOps<Graph>,
                   public HstuOps<Graph>,
                   public IntervalMaskOps<Graph>,
                   public MatmulOps<Graph>,
                   public NormBackwardOps<Graph>,
                   public NormOps<Graph>,
                   public PadOps<Graph>,
                   public PointwiseOps<Graph>,
                   public PoolingBackwardOps<Graph>,
                   public PoolingOps<Graph>,
                   public QuantizeOps<Graph>,
                   public RecurrentOps<Graph>,
                   public ReductionOps<Graph>,
                   public ResizeOps<Graph>,
                   public RotaryOps<Graph>,
                   public RoutingOps<Graph>,
                   public SamplingOps<Graph>,
                   public SparseAttentionOps<Graph>,
                   public SuppressionOps<Graph>,
                   public TopKOps<Graph>,
                   public UpdateOps<Graph>,
                   public ViewOps<Graph> {};

/// What an op's methods guarantee through the types of their parameters. Every rule on values is in its `infer`.
struct OperandRules {
  std::vector<std::string_view> numbers = {};   ///< The ports that take a number in place of a tensor.
  std::vector<std::string_view> unused = {};    ///< The ports that only other forms of the op fill.
  bool has_list = false;                        ///< Whether any number of tensors follows the named ports.
  std::vector<std::string_view> integers = {};  ///< Of an op that takes sizes, the attributes that take no `Dim`.

  bool takes_number(std::string_view port) const { return std::count(numbers.begin(), numbers.end(), port) > 0; }
  bool is_unused(std::string_view port) const { return std::count(unused.begin(), unused.end(), port) > 0; }
};

/// Calls `each(op, rules)` for every built-in op that a described graph can hold. The op has the attributes that its
/// name stands for, and the defaults of the others.
void for_each_described_op(auto&& each) {
  using Pass = Convolution::Pass;
  using Kind = NormBackward::Kind;
  constexpr ReductionMode max = ReductionMode::max;
  constexpr ReductionMode mean = ReductionMode::mean;
  const OperandRules attention = {
      {"attn_scale"}, {"q_starts", "k_starts", "v_starts", "o_starts", "stats_starts"}, true};
  const OperandRules plain;
  const OperandRules norm = {{"epsilon"}};
  each(Accumulate{}, OperandRules{{"addend"}});
  each(Accumulate{.replaces = true}, OperandRules{{"value"}});
  each(ActivationBackward{}, plain);
  each(Argmax{}, plain);
  each(Argmax{.largest = false}, plain);
  each(BatchNorm{}, OperandRules{{"epsilon", "momentum"}});
  each(BatchNormInference{}, plain);
  each(BlockDequantize{}, plain);
  each(BlockQuantize{}, plain);
  each(CacheWrite{}, OperandRules{{"position"}});
  each(CacheWrite{.is_paged = true}, OperandRules{{"position"}});
  each(Channelwise{PointwiseMode::add}, OperandRules{{"bias"}});
  each(Channelwise{PointwiseMode::mul}, OperandRules{{"scale"}});
  each(Concat{}, OperandRules{.has_list = true});
  each(Convolution{Pass::fprop}, plain);
  each(Convolution{Pass::dgrad}, plain);
  each(Convolution{Pass::wgrad}, plain);
  each(Dropout{}, OperandRules{{"seed", "offset"}});
  each(DynamicQuantize{}, plain);
  each(Gather{}, plain);
  each(GlobalPool{max}, plain);
  each(GlobalPool{mean}, plain);
  each(GroupedMatmul{}, OperandRules{.unused = {"rows"}, .has_list = true});
  each(GroupedWgrad{}, plain);
  each(GroupNorm{}, norm);
  each(GroupNorm{.is_instance = true}, norm);
  each(Linear{}, plain);
  each(Matmul{}, plain);
  each(NonMaxSuppression{}, plain);
  each(Norm{}, norm);
  each(Norm{.centered = false}, OperandRules{{"epsilon"}, {"bias"}});
  each(NormBackward{Kind::layer}, plain);
  each(NormBackward{Kind::rms}, OperandRules{.unused = {"mean"}});
  each(NormBackward{Kind::batch}, plain);
  each(NormBackward{Kind::instance}, plain);
  each(NormBackward{Kind::group}, plain);
  each(Pad{}, plain);
  each(Pool{max}, plain);
  each(Pool{mean}, plain);
  each(PoolBackward{{max}}, plain);
  each(PoolBackward{{mean}}, plain);
  each(PoolBackward{{max}, true}, plain);
  each(PoolBackward{{mean}, true}, plain);
  each(Quantization{}, OperandRules{{"scale", "zero_point"}});
  each(Quantization{.target = i8}, OperandRules{{"scale", "zero_point"}});
  each(Recurrent{RecurrentCell::gru}, OperandRules{.has_list = true});
  each(Recurrent{RecurrentCell::lstm}, OperandRules{.has_list = true});
  each(Recurrent{RecurrentCell::rnn_relu}, OperandRules{.has_list = true});
  each(Recurrent{RecurrentCell::rnn_tanh}, OperandRules{.has_list = true});
  each(Reduce{}, plain);
  each(Reshape{}, plain);
  each(Resize{}, plain);
  each(Rotary{}, plain);
  each(TokenSampling{}, OperandRules{{"temperature", "top_k", "top_p", "min_p", "seed", "offset"}});
  each(TokenSampling{.draws = false}, OperandRules{{"temperature", "top_k", "top_p", "min_p"}});
  each(Sdpa{}, attention);
  each(SdpaBackward{}, attention);
  each(Slice{}, OperandRules{.integers = {"step"}});
  each(Softmax{}, plain);
  each(SoftmaxBackward{}, plain);
  each(SortByExpert{}, plain);
  each(TopK{}, plain);
  each(Transpose{}, plain);
  for (int mode = 0; mode < mode_count; ++mode) {
    each(Pointwise{static_cast<PointwiseMode>(mode)}, OperandRules{{"a", "b"}});
  }
}

}  // namespace weft::detail
