// The methods of `graph::Graph` that add tensors and ops.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cudnn_frontend/attention_attributes.h"

namespace cudnn_frontend::detail {

class Recorder {
  using In = const Tensor&;
  using Port = std::pair<const char*, In>;

  template <std::size_t Count>
  using Results = std::array<Tensor, Count>;

 public:
  Tensor tensor(const graph::Tensor_attributes& model) {
    return recording_.tensors.emplace_back(std::make_shared<graph::Tensor_attributes>(model));
  }

  template <class Number>
  Tensor tensor(const Number& value, graph::ScalarType kind) {
    return tensor(graph::Tensor_attributes(value, kind));
  }

  Tensor tensor_like(In model, const std::string& name = {}) {
    return tensor(graph::Tensor_attributes(*model).clear_uid().set_name(name));
  }

  Tensor conv_fprop(In x, In w, const graph::Conv_fprop_attributes& with) {
    return add("conv_fprop", with, {{"x", x}, {"w", w}}, {"Y"})[0];
  }
  Tensor conv_dgrad(In dy, In w, const graph::Conv_dgrad_attributes& with) {
    return add("conv_dgrad", with, {{"dy", dy}, {"w", w}}, {"DX"})[0];
  }
  Tensor conv_wgrad(In dy, In x, const graph::Conv_wgrad_attributes& with) {
    return add("conv_wgrad", with, {{"dy", dy}, {"x", x}}, {"DW"})[0];
  }
  Tensor matmul(In a, In b, const graph::Matmul_attributes& with) {
    return add("matmul", with, {{"a", a}, {"b", b}}, {"C"})[0];
  }

  Tensor moe_grouped_matmul(In token, In weight, In starts, In token_index, In token_ks,
                            const graph::Moe_grouped_matmul_attributes& with) {
    return add("moe_grouped_matmul", with,
               {{"token", token},
                {"weight", weight},
                {"first_token_offset", starts},
                {"token_index", token_index},
                {"token_ks", token_ks}},
               {"Output"})[0];
  }
  Tensor moe_grouped_matmul_bwd(In dy, In token, In starts, const graph::Moe_grouped_matmul_bwd_attributes& with) {
    return add("moe_grouped_matmul_bwd", with, {{"dy", dy}, {"token", token}, {"first_token_offset", starts}},
               {"DWeight"})[0];
  }

  Tensor pointwise(In a, const graph::Pointwise_attributes& with) { return pointwise(a, nullptr, nullptr, with); }
  Tensor pointwise(In a, In b, const graph::Pointwise_attributes& with) { return pointwise(a, b, nullptr, with); }
  Tensor pointwise(In a, In b, In mask, const graph::Pointwise_attributes& with) {
    return add("pointwise", with, {{"a", a}, {"b", b}, {"mask", mask}}, {"OUT_0"})[0];
  }

  Tensor reduction(In x, const graph::Reduction_attributes& with) {
    return add("reduction", with, {{"x", x}}, {"Y"})[0];
  }
  Tensor rng(In seed, In offset, const graph::Rng_attributes& with) {
    return add("rng", with, {{"seed", seed}, {"offset", offset}}, {"Y"})[0];
  }

  Results<2> resample(In x, const graph::Resample_attributes& with) {
    const bool has_index =
        with.single("generate_index", false) && with.single("mode", ResampleMode_t::NOT_SET) == ResampleMode_t::MAXPOOL;
    return add("resample", with, {{"x", x}}, {"Y", only_if(has_index, "Index")});
  }

  Tensor reshape(In x, const graph::Reshape_attributes& with) { return add("reshape", with, {{"x", x}}, {"Y"})[0]; }
  Tensor transpose(In x, const graph::Transpose_attributes& with) {
    return add("transpose", with, {{"x", x}}, {"Y"})[0];
  }
  Tensor slice(In x, const graph::Slice_attributes& with) { return add("slice", with, {{"x", x}}, {"Y"})[0]; }

  Tensor concatenate(const std::vector<Tensor>& parts, graph::Concatenate_attributes with) {
    for (std::size_t index = 0; index < parts.size(); ++index) with.node_.inputs[std::to_string(index)] = parts[index];
    return add("concatenate", with, {}, {"Y"})[0];
  }

  Results<3> layernorm(In x, In scale, In bias, const graph::Layernorm_attributes& with) {
    return norm("layernorm", x, scale, bias, with);
  }
  Results<3> adalayernorm(In x, In scale, In bias, const graph::AdaLayernorm_attributes& with) {
    return norm("adalayernorm", x, scale, bias, with);
  }
  Results<3> instancenorm(In x, In scale, In bias, const graph::Instancenorm_attributes& with) {
    return norm("instancenorm", x, scale, bias, with);
  }
  Results<2> rmsnorm(In x, In scale, const graph::Rmsnorm_attributes& with) {
    return add("rmsnorm", with, {{"x", x}, {"scale", scale}}, {"Y", only_if(trains(with), "INV_VARIANCE")});
  }

  Results<3> layernorm_backward(In dy, In x, In scale, const graph::Layernorm_backward_attributes& with) {
    return norm_backward("layernorm_backward", dy, x, scale, with);
  }
  Results<3> adalayernorm_backward(In dy, In x, In scale, const graph::AdaLayernorm_backward_attributes& with) {
    return norm_backward("adalayernorm_backward", dy, x, scale, with);
  }
  Results<3> instancenorm_backward(In dy, In x, In scale, const graph::Instancenorm_backward_attributes& with) {
    return norm_backward("instancenorm_backward", dy, x, scale, with);
  }
  Results<3> batchnorm_backward(In dy, In x, In scale, const graph::Batchnorm_backward_attributes& with) {
    return norm_backward("batchnorm_backward", dy, x, scale, with);
  }
  Results<3> rmsnorm_backward(In dy, In x, In scale, In inv_variance, const graph::Rmsnorm_backward_attributes& with) {
    Results<3> results =
        add("rmsnorm_backward", with, {{"dy", dy}, {"x", x}, {"scale", scale}, {"inv_variance", inv_variance}},
            {"DX", "DSCALE", only_if(with.single("has_dbias", false), "DBIAS")});
    results[1]->set_name(with.name + "::Dscale");  // as the frontend spells them, for this op alone
    if (results[2]) results[2]->set_name(with.name + "::Dbias");
    return results;
  }

  Results<5> batchnorm(In x, In scale, In bias, const graph::Batchnorm_attributes& with) {
    return add(
        "batchnorm", with, {{"x", x}, {"scale", scale}, {"bias", bias}},
        {"Y", "MEAN", "INV_VARIANCE", if_running(with, "NEXT_RUNNING_MEAN"), if_running(with, "NEXT_RUNNING_VAR")});
  }
  Tensor batchnorm_inference(In x, In mean, In inv_variance, In scale, In bias,
                             const graph::Batchnorm_inference_attributes& with) {
    return add("batchnorm_inference", with,
               {{"x", x}, {"mean", mean}, {"inv_variance", inv_variance}, {"scale", scale}, {"bias", bias}}, {"Y"})[0];
  }
  Results<2> genstats(In x, const graph::Genstats_attributes& with) {
    return add("genstats", with, {{"x", x}}, {"SUM", "SQ_SUM"});
  }
  Results<6> bn_finalize(In sum, In sq_sum, In scale, In bias, In epsilon, In count,
                         const graph::BN_finalize_attributes& with) {
    return add(
        "bn_finalize", with,
        {{"sum", sum}, {"sq_sum", sq_sum}, {"scale", scale}, {"bias", bias}, {"epsilon", epsilon}, {"count", count}},
        {"EQ_SCALE", "EQ_BIAS", "MEAN", "INV_VARIANCE", if_running(with, "NEXT_RUNNING_MEAN"),
         if_running(with, "NEXT_RUNNING_VAR")});
  }
  Results<5> dbn_weight(In dy, In x, In mean, In inv_variance, In scale, const graph::DBN_weight_attributes& with) {
    return add("dbn_weight", with,
               {{"dy", dy}, {"x", x}, {"mean", mean}, {"inv_variance", inv_variance}, {"scale", scale}},
               {"DSCALE", "DBIAS", "EQ_SCALE_DY", "EQ_SCALE_X", "EQ_BIAS"});
  }

  Results<2> block_scale_quantize(In x, const graph::Block_scale_quantize_attributes& with) {
    return add("block_scale_quantize", with, {{"x", x}}, {"Y", "scale"});
  }
  Tensor block_scale_dequantize(In x, In scale, const graph::Block_scale_dequantize_attributes& with) {
    return add("block_scale_dequantize", with, {{"x", x}, {"scale", scale}}, {"Y"})[0];
  }

  Results<2> sdpa(In q, In k, In v, const graph::SDPA_attributes& with) {
    return add("sdpa", traced(with), {{"q", q}, {"k", k}, {"v", v}}, {"O", stats(with)});
  }
  Results<3> sdpa_backward(In q, In k, In v, In o, In d_o, In stats, const graph::SDPA_backward_attributes& with) {
    return add("sdpa_backward", traced(with), {{"q", q}, {"k", k}, {"v", v}, {"o", o}, {"dO", d_o}, {"stats", stats}},
               {"dQ", "dK", "dV"});
  }

  Results<2> scaled_dot_product_flash_attention(In q, In k, In v, const graph::SDPA_attributes& with) {
    return sdpa(q, k, v, with);
  }
  Results<3> scaled_dot_product_flash_attention_backward(In q, In k, In v, In o, In d_o, In stats,
                                                         const graph::SDPA_backward_attributes& with) {
    return sdpa_backward(q, k, v, o, d_o, stats, with);
  }

  /// `x` inside one edge of a band, and `filler` outside. The edge is the left one if `left_bound` is given.
  /// The diagonal is moved by `keys - queries`, and any of the four integers may be null.
  Tensor diagonal_band_mask(In x, In filler, In queries, In keys, In left_bound, In right_bound,
                            const graph::DiagonalBandMask_attributes& with) {
    using Mode = PointwiseMode_t;
    const auto op = [&](Mode mode) { return graph::Pointwise_attributes().set_mode(mode); };
    const auto moved = [&](In index, Mode mode, In amount) {
      return amount ? pointwise(index, amount, op(mode)) : index;
    };
    const Tensor row = pointwise(x, op(Mode::GEN_INDEX).set_axis(2));
    const Tensor column = pointwise(x, op(Mode::GEN_INDEX).set_axis(3));
    const Tensor diagonal = moved(moved(row, Mode::ADD, keys), Mode::SUB, queries);
    const Tensor edge = moved(moved(diagonal, Mode::ADD, right_bound), Mode::SUB, left_bound);
    const Tensor is_inside = left_bound ? pointwise(column, edge, op(with.get_comparison_mode()))
                                        : pointwise(edge, column, op(with.get_comparison_mode()));
    return pointwise(x, filler, is_inside, op(Mode::BINARY_SELECT).set_name(with.name));
  }

  Results<4> sdpa_fp8(In q, In k, In v, In descale_q, In descale_k, In descale_v, In descale_s, In scale_s, In scale_o,
                      const graph::SDPA_attributes& with) {
    return add("sdpa", traced(with),
               {{"q", q},
                {"k", k},
                {"v", v},
                {"descale_q", descale_q},
                {"descale_k", descale_k},
                {"descale_v", descale_v},
                {"descale_s", descale_s},
                {"scale_s", scale_s},
                {"scale_O", scale_o}},
               {"O", stats(with), "Amax_S", "Amax_O"});
  }
  Results<7> sdpa_fp8_backward(In q, In k, In v, In o, In d_o, In stats, In descale_q, In descale_k, In descale_v,
                               In descale_o, In descale_d_o, In descale_s, In descale_dp, In scale_s, In scale_dq,
                               In scale_dk, In scale_dv, In scale_dp, const graph::SDPA_fp8_backward_attributes& with) {
    // clang-format off
    return add("sdpa_backward", traced(with),
               {{"q", q}, {"k", k}, {"v", v}, {"o", o}, {"dO", d_o}, {"stats", stats}, {"descale_q", descale_q},
                {"descale_k", descale_k}, {"descale_v", descale_v}, {"descale_o", descale_o},
                {"descale_dO", descale_d_o}, {"descale_s", descale_s}, {"descale_dP", descale_dp}, {"scale_s", scale_s},
                {"scale_dQ", scale_dq}, {"scale_dK", scale_dk}, {"scale_dV", scale_dv}, {"scale_dP", scale_dp}},
               {"dQ", "dK", "dV", "Amax_dQ", "Amax_dK", "Amax_dV", "Amax_dP"});
    // clang-format on
  }

  /// With block scales.
  Results<3> sdpa_fp8(In q, In k, In v, In scales_q, In scales_k, In scales_v, const graph::SDPA_attributes& with) {
    return add("sdpa", traced(with),
               {{"q", q}, {"k", k}, {"v", v}, {"scales_q", scales_q}, {"scales_k", scales_k}, {"scales_v", scales_v}},
               {"O", stats(with), "Amax_O"});
  }

  /// With block scales.
  Results<6> sdpa_fp8_backward(In q, In q_t, In k, In k_t, In v, In o, In d_o, In d_o_fp8, In d_o_t, In stats,
                               In scales_q, In scales_q_t, In scales_k, In scales_k_t, In scales_v, In scales_d_o,
                               In scales_d_o_t, const graph::SDPA_fp8_backward_attributes& with) {
    // clang-format off
    return add("sdpa_backward", traced(with),
               {{"q", q}, {"k", k}, {"v", v}, {"o", o}, {"dO", d_o}, {"stats", stats}, {"scales_q", scales_q},
                {"scales_k", scales_k}, {"scales_v", scales_v}, {"q_T", q_t}, {"k_T", k_t}, {"dO_fp8", d_o_fp8},
                {"dO_T", d_o_t}, {"scales_q_T", scales_q_t}, {"scales_k_T", scales_k_t},
                {"scales_dO_fp8", scales_d_o}, {"scales_dO_T", scales_d_o_t}},
               {"dQ", "dK", "dV", "Amax_dQ", "Amax_dK", "Amax_dV"});
    // clang-format on
  }

 protected:
  Recording recording_;

 private:
  static const char* only_if(bool is_wanted, const char* port) { return is_wanted ? port : nullptr; }
  static const char* stats(const Settings& with) { return only_if(with.single("generate_stats", false), "Stats"); }
  static bool trains(const Settings& with) {
    return with.single("forward_phase", NormFwdPhase_t::NOT_SET) == NormFwdPhase_t::TRAINING;
  }

  static const char* if_running(const Settings& with, const char* port) {
    const auto mean = with.node_.inputs.find("running_mean");
    return only_if(mean != with.node_.inputs.end() && mean->second, port);
  }

  Tensor result(const std::string& op, const char* port) {
    return tensor(graph::Tensor_attributes().set_name(op + "::" + port).set_is_virtual(true));
  }

  /// A null name among the `ports` gives a null result.
  template <std::size_t Count>
  Results<Count> add(const char* op, const Settings& with, std::initializer_list<Port> inputs,
                     const char* const (&ports)[Count]) {
    Node node = with.node_;
    node.op = op;
    node.name = with.name;
    node.compute_type = with.compute_data_type;
    for (const auto& [port, input] : inputs) node.inputs[port] = input;
    Results<Count> results;
    for (std::size_t index = 0; index < Count; ++index) {
      if (ports[index] != nullptr) results[index] = node.outputs[ports[index]] = result(with.name, ports[index]);
    }
    recording_.nodes.push_back(std::move(node));
    return results;
  }

  Results<3> norm(const char* op, In x, In scale, In bias, const Settings& with) {
    return add(op, with, {{"x", x}, {"scale", scale}, {"bias", bias}},
               {"Y", only_if(trains(with), "MEAN"), only_if(trains(with), "INV_VARIANCE")});
  }

  Results<3> norm_backward(const char* op, In dy, In x, In scale, const Settings& with) {
    return add(op, with, {{"dy", dy}, {"x", x}, {"scale", scale}}, {"DX", "DSCALE", "DBIAS"});
  }

  /// Calls the score function, whose ops join the recording like any others.
  template <class Self>
  Settings traced(const AttentionSettings<Self>& with) {
    Settings settings = with;
    if (!with.score_mod_) return settings;
    const Tensor score = settings.node_.outputs["score"] = result(with.name, "score");
    settings.node_.outputs["modified_score"] = with.score_mod_(borrowed(), score);
    return settings;
  }

  inline std::shared_ptr<graph::Graph> borrowed();
};

}  // namespace cudnn_frontend::detail
