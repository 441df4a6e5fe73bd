// The settings of each op but attention. A setter only notes its value under a name.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cudnn_frontend/recording.h"

namespace cudnn_frontend::detail {

class Recorder;

class Settings {
 public:
  std::string name;
  DataType_t compute_data_type = DataType_t::NOT_SET;

 protected:
  friend class Recorder;

  Integers list(const char* key) const {
    const auto found = node_.integers.find(key);
    return found != node_.integers.end() ? found->second : Integers();
  }

  template <class Value>
  std::optional<Value> integer_at(const char* key) const {
    const Integers values = list(key);
    return values.empty() ? std::nullopt : std::optional(static_cast<Value>(values.front()));
  }

  template <class Value>
  std::optional<Value> real_at(const char* key) const {
    const auto found = node_.reals.find(key);
    return found == node_.reals.end() ? std::nullopt : std::optional(static_cast<Value>(found->second));
  }

  template <class Value>
  Value single(const char* key, Value otherwise) const {
    return integer_at<Value>(key).value_or(otherwise);
  }

  Node node_;
};

}  // namespace cudnn_frontend::detail

namespace cudnn_frontend::graph {

template <class Self>
class Attributes : public detail::Settings {
 public:
  Self& set_name(std::string value) { return name = std::move(value), self(); }
  Self& set_compute_data_type(DataType_t type) { return compute_data_type = type, self(); }
  std::string get_name() const { return name; }

 protected:
  Self& self() { return static_cast<Self&>(*this); }
  Self& reads(const char* port, const detail::Tensor& tensor) { return node_.inputs[port] = tensor, self(); }
  Self& writes(const char* port, const detail::Tensor& tensor) { return node_.outputs[port] = tensor, self(); }
  Self& real(const char* key, double value) { return node_.reals[key] = value, self(); }
  Self& integers(const char* key, const detail::Integers& values) { return node_.integers[key] = values, self(); }
  Self& unset(const char* key) { return node_.integers.erase(key), node_.reals.erase(key), self(); }
  Self& flag(const char* key, bool is_set) { return is_set ? integer(key, 1) : unset(key); }

  template <class Value>
  Self& integer(const char* key, Value value) {
    return integers(key, {static_cast<std::int64_t>(value)});
  }
};

}  // namespace cudnn_frontend::graph

namespace cudnn_frontend::detail {

template <class Self>
class ConvolutionSettings : public graph::Attributes<Self> {
 public:
  Self& set_padding(const Integers& sizes) { return set_pre_padding(sizes).set_post_padding(sizes); }
  Self& set_pre_padding(const Integers& sizes) { return this->integers("pre_padding", sizes); }
  Self& set_post_padding(const Integers& sizes) { return this->integers("post_padding", sizes); }
  Self& set_stride(const Integers& sizes) { return this->integers("stride", sizes); }
  Self& set_dilation(const Integers& sizes) { return this->integers("dilation", sizes); }
  Self& set_convolution_mode(ConvolutionMode_t mode) { return this->integer("mode", mode); }

  Integers get_pre_padding() const { return this->list("pre_padding"); }
  Integers get_post_padding() const { return this->list("post_padding"); }
  Integers get_stride() const { return this->list("stride"); }
  Integers get_dilation() const { return this->list("dilation"); }
  ConvolutionMode_t get_convolution_mode() const { return this->single("mode", ConvolutionMode_t::CROSS_CORRELATION); }
};

template <class Self>
class NormSettings : public graph::Attributes<Self> {
 public:
  Self& set_forward_phase(NormFwdPhase_t phase) { return this->integer("forward_phase", phase); }
  Self& set_epsilon(const Tensor& epsilon) { return this->reads("epsilon", epsilon); }
  Self& set_epsilon(float epsilon) { return set_epsilon(std::make_shared<graph::Tensor_attributes>(epsilon)); }
};

template <class Self>
class NormBackwardSettings : public graph::Attributes<Self> {
 public:
  Self& set_saved_mean_and_inv_variance(const Tensor& mean, const Tensor& inv_variance) {
    this->reads("mean", mean);
    return this->reads("inv_variance", inv_variance);
  }
};

template <class Self>
class RunningSettings : public graph::Attributes<Self> {
 public:
  Self& set_previous_running_stats(const Tensor& mean, const Tensor& variance, const Tensor& momentum) {
    this->reads("running_mean", mean);
    this->reads("running_var", variance);
    return this->reads("momentum", momentum);
  }
};

template <class Self>
class ShapeSettings : public graph::Attributes<Self> {
 public:
  Self& set_dim(const Integers& dims) { return this->integers("dim", dims); }
  Self& set_stride(const Integers& strides) { return this->integers("stride", strides); }

  Integers get_dim() const { return this->list("dim"); }
  Integers get_stride() const { return this->list("stride"); }
};

}  // namespace cudnn_frontend::detail

namespace cudnn_frontend::graph {

class Conv_fprop_attributes : public detail::ConvolutionSettings<Conv_fprop_attributes> {};
class Conv_dgrad_attributes : public detail::ConvolutionSettings<Conv_dgrad_attributes> {};
class Conv_wgrad_attributes : public detail::ConvolutionSettings<Conv_wgrad_attributes> {};

class Matmul_attributes : public Attributes<Matmul_attributes> {
 public:
  auto& set_m_override(const detail::Tensor& sizes) { return reads("m_override", sizes); }
  auto& set_n_override(const detail::Tensor& sizes) { return reads("n_override", sizes); }
  auto& set_k_override(const detail::Tensor& sizes) { return reads("k_override", sizes); }
  auto& set_padding(double value) { return real("padding", value); }
};

class Moe_grouped_matmul_attributes : public Attributes<Moe_grouped_matmul_attributes> {
 public:
  auto& set_mode(MoeGroupedMatmulMode_t mode) { return integer("mode", mode); }
  auto& set_top_k(std::int32_t count) { return integer("top_k", count); }
};

class Moe_grouped_matmul_bwd_attributes : public Attributes<Moe_grouped_matmul_bwd_attributes> {};

class Pointwise_attributes : public Attributes<Pointwise_attributes> {
 public:
  auto& set_mode(PointwiseMode_t mode) { return integer("mode", mode); }
  auto& set_axis(std::int64_t axis) { return integer("axis", axis); }
  auto& set_relu_lower_clip(float bound) { return real("relu_lower_clip", bound); }
  auto& set_relu_upper_clip(float bound) { return real("relu_upper_clip", bound); }
  auto& set_relu_lower_clip_slope(float slope) { return real("relu_lower_clip_slope", slope); }
  auto& set_elu_alpha(float alpha) { return real("elu_alpha", alpha); }
  auto& set_softplus_beta(float beta) { return real("softplus_beta", beta); }
  auto& set_swish_beta(float beta) { return real("swish_beta", beta); }

  PointwiseMode_t get_mode() const { return single("mode", PointwiseMode_t::NOT_SET); }
  std::optional<std::int64_t> get_axis() const { return integer_at<std::int64_t>("axis"); }
  std::optional<float> get_swish_beta() const { return real_at<float>("swish_beta"); }
};

class Reduction_attributes : public Attributes<Reduction_attributes> {
 public:
  auto& set_mode(ReductionMode_t mode) { return integer("mode", mode); }
  auto& set_is_deterministic(bool is_set) { return flag("deterministic", is_set); }

  std::optional<ReductionMode_t> get_mode() const { return integer_at<ReductionMode_t>("mode"); }
  bool get_is_deterministic() const { return single("deterministic", false); }
};

class Rng_attributes : public detail::ShapeSettings<Rng_attributes> {
 public:
  auto& set_distribution(RngDistribution_t distribution) { return integer("distribution", distribution); }
  auto& set_seed(std::optional<std::int64_t> seed) { return seed ? integer("fixed_seed", *seed) : unset("fixed_seed"); }
  auto& set_bernoulli_probability(std::optional<double> probability) {
    return probability ? real("probability", *probability) : unset("probability");
  }

  RngDistribution_t get_distribution() const { return single("distribution", RngDistribution_t::NOT_SET); }
  std::optional<std::int64_t> get_seed() const { return integer_at<std::int64_t>("fixed_seed"); }
  std::optional<double> get_bernoulli_probability() const { return real_at<double>("probability"); }
};

class Resample_attributes : public Attributes<Resample_attributes> {
  using Fractions = std::vector<cudnnFraction_t>;

  /// They are noted as numerator, denominator, numerator and so on.
  Resample_attributes& fractions(const char* key, const Fractions& sizes) {
    detail::Integers terms;
    for (const cudnnFraction_t size : sizes) terms.insert(terms.end(), {size.numerator, size.denominator});
    return integers(key, terms);
  }

  Resample_attributes& fractions(const char* key, const detail::Integers& sizes) {
    detail::Integers terms;
    for (const std::int64_t size : sizes) terms.insert(terms.end(), {size, 1});
    return integers(key, terms);
  }

 public:
  auto& set_resampling_mode(ResampleMode_t mode) { return integer("mode", mode); }
  auto& set_padding_mode(PaddingMode_t mode) { return integer("padding_mode", mode); }
  auto& set_generate_index(bool is_set) { return flag("generate_index", is_set); }
  auto& set_is_inference(bool is_set) { return set_generate_index(!is_set); }
  auto& set_window(const detail::Integers& sizes) { return fractions("window", sizes); }
  auto& set_window(const Fractions& sizes) { return fractions("window", sizes); }
  auto& set_stride(const detail::Integers& sizes) { return fractions("stride", sizes); }
  auto& set_stride(const Fractions& sizes) { return fractions("stride", sizes); }
  auto& set_pre_padding(const detail::Integers& sizes) { return fractions("pre_padding", sizes); }
  auto& set_pre_padding(const Fractions& sizes) { return fractions("pre_padding", sizes); }
  auto& set_post_padding(const detail::Integers& sizes) { return fractions("post_padding", sizes); }
  auto& set_post_padding(const Fractions& sizes) { return fractions("post_padding", sizes); }
};

class Reshape_attributes : public detail::ShapeSettings<Reshape_attributes> {
 public:
  auto& set_reshape_mode(ReshapeMode_t mode) { return integer("mode", mode); }

  ReshapeMode_t get_reshape_mode() const { return single("mode", ReshapeMode_t::VIEW_ONLY); }
};

class Transpose_attributes : public Attributes<Transpose_attributes> {
 public:
  auto& set_permutation(const detail::Integers& axes) { return integers("permutation", axes); }

  detail::Integers get_permutation() const { return list("permutation"); }
};

class Slice_attributes : public Attributes<Slice_attributes> {
 public:
  auto& set_strides(const detail::Integers& steps) { return integers("steps", steps); }
  auto& set_slices(const std::vector<std::pair<std::int64_t, std::int64_t>>& ranges) {
    detail::Integers bounds;
    for (const auto& [start, stop] : ranges) bounds.insert(bounds.end(), {start, stop});
    return integers("bounds", bounds);
  }
};

class Concatenate_attributes : public Attributes<Concatenate_attributes> {
 public:
  auto& set_axis(std::int64_t axis) { return integer("axis", axis); }
  auto& set_in_place_index(std::int64_t index) { return integer("in_place_index", index); }
};

class Layernorm_attributes : public detail::NormSettings<Layernorm_attributes> {};
class AdaLayernorm_attributes : public detail::NormSettings<AdaLayernorm_attributes> {};
class Instancenorm_attributes : public detail::NormSettings<Instancenorm_attributes> {};
class Layernorm_backward_attributes : public detail::NormBackwardSettings<Layernorm_backward_attributes> {};
class AdaLayernorm_backward_attributes : public detail::NormBackwardSettings<AdaLayernorm_backward_attributes> {};
class Instancenorm_backward_attributes : public detail::NormBackwardSettings<Instancenorm_backward_attributes> {};

class Rmsnorm_attributes : public detail::NormSettings<Rmsnorm_attributes> {
 public:
  auto& set_bias(const detail::Tensor& bias) { return reads("bias", bias); }
};

class Rmsnorm_backward_attributes : public Attributes<Rmsnorm_backward_attributes> {
 public:
  auto& has_dbias(bool is_set) { return flag("has_dbias", is_set); }
};

class Batchnorm_attributes : public detail::RunningSettings<Batchnorm_attributes> {
 public:
  auto& set_epsilon(const detail::Tensor& epsilon) { return reads("epsilon", epsilon); }
  auto& set_peer_stats(const std::vector<detail::Tensor>& peers) { return integer("peers", peers.size()); }
};

class Batchnorm_backward_attributes : public detail::NormBackwardSettings<Batchnorm_backward_attributes> {
 public:
  auto& set_peer_stats(const std::vector<detail::Tensor>& peers) { return integer("peers", peers.size()); }
};

class Batchnorm_inference_attributes : public Attributes<Batchnorm_inference_attributes> {};
class BN_finalize_attributes : public detail::RunningSettings<BN_finalize_attributes> {};
class DBN_weight_attributes : public Attributes<DBN_weight_attributes> {};
class Genstats_attributes : public Attributes<Genstats_attributes> {};

class Block_scale_quantize_attributes : public Attributes<Block_scale_quantize_attributes> {
 public:
  auto& set_block_size(std::int32_t size) { return integer("block_size", size); }
  auto& set_axis(std::int64_t axis) { return integer("axis", axis); }
  auto& set_transpose(bool is_set) { return flag("transpose", is_set); }
};

class Block_scale_dequantize_attributes : public Attributes<Block_scale_dequantize_attributes> {
 public:
  auto& set_is_negative_scale(bool is_set) { return flag("is_negative_scale", is_set); }
  auto& set_block_size(const std::vector<std::int32_t>& sizes) {
    return integers("block_size", {sizes.begin(), sizes.end()});
  }
  auto& set_block_size(const std::int32_t* sizes, std::int32_t count = 1) {
    return integers("block_size", {sizes, sizes + count});
  }
  auto& set_block_size(std::int32_t size, std::uint8_t position = 0) {
    detail::Integers sizes = list("block_size");
    if (sizes.size() <= position) sizes.resize(position + 1, 1);
    sizes[position] = size;
    return integers("block_size", sizes);
  }

  bool get_is_negative_scale() const { return single("is_negative_scale", false); }
};

}  // namespace cudnn_frontend::graph
