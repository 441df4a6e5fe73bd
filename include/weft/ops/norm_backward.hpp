// The gradients of the five norms, from the statistics that the forward op saved.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ops/activation_backward.hpp"
#include "weft/ops/groupnorm.hpp"

namespace weft {

struct NormBackwardOptions {
  /// As in the forward op.
  Axes axes = {};
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

/// For batch, instance and group norm, whose axes are fixed.
struct ChannelNormBackwardOptions {
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

/// The parameters' gradients have the scale's dims and type, and are empty without a scale.
struct NormBackwardResult {
  Tensor dx;
  Tensor dscale;
  Tensor dbias;
};

struct RmsnormBackwardResult {
  Tensor dx;
  Tensor dscale;
};

namespace detail {

/// A layer or RMS norm with a scale sums along rows for dx, and across them for the parameters. Its canonical form is
/// a node for each of the two parts, with its operands in the `Frame`, so that each can be one step that reads the data
/// itself, or both one. Every other norm sums over the same axes for both, and becomes simple ops.
struct NormBackward {
  static constexpr Role role = Role::reduction;
  static constexpr bool settles_once = true;

  enum class Kind : std::uint8_t { layer, rms, batch, instance, group };
  enum class Part : std::uint8_t { whole, data, parameters };  ///< The last has dscale and dbias on ports 0 and 1.
  enum Input { input, scale, dy, mean, inv_deviation };
  enum Output { dx, dscale, dbias };

  /// Dims of one rank, under which the statistics and the scale broadcast to the data. All five norms are then alike.
  struct Frame {
    Dims data, statistics, parameter;
  };

  Kind kind = Kind::layer;
  Axes axes = {};  ///< Of layer and RMS norm.
  Part part = Part::whole;

  static void fields(auto& self, auto&& each) {
    auto& [kind, axes, part] = self;  // the signature carries the kind
    if (kind == Kind::layer || kind == Kind::rms) each("axes", axes);
    const std::string_view part_name = part == Part::data ? "data" : "parameters";
    if (part != Part::whole) each("part", part_name);
  }

  Signature signature() const {
    constexpr std::string_view names[] = {"layernorm_backward", "rmsnorm_backward", "batchnorm_backward",
                                          "instancenorm_backward", "groupnorm_backward"};
    return {names[static_cast<int>(kind)],
            {"input", "scale", "dy", "mean", is_centered() ? "inv_variance" : "inv_rms"},
            {"DX", "DScale", "DBias"}};
  }

  bool is_centered() const { return kind != Kind::rms; }

  /// From the dims of the operands. A scale that is left out has rank 0.
  Frame frame(const Dims& data, const Dims& statistics, const Dims& parameter) const {
    if (!axes.empty()) return {data, statistics, Norm{true, axes}.parameter_dims(data, parameter)};
    const Dims channels = parameter.empty() ? Dims(data.size(), 1) : channel_dims(data);
    if (kind != Kind::group) return {data, kind == Kind::batch ? channel_dims(data) : statistics, channels};
    const std::int64_t groups = statistics[channel_axis];
    return {grouped_dims(data, groups), grouped_dims(statistics, groups),
            grouped_dims(channels, parameter.empty() ? 1 : groups)};
  }

  Inference infer(const Operands& in) {
    const Dims saved = settle_statistics(in);
    for (int port = is_centered() ? mean : inv_deviation; port <= inv_deviation; ++port) {
      const Dims& dims = in.floats(port).dims;
      in.require(dims == saved || (kind == Kind::batch && dims == Dims{saved[channel_axis]}), in[port].name,
                 " must have the dims that the forward op saves, ", saved);
    }
    const Result of_scale = in.has(scale) ? Result{in[scale].dims, in[scale].type} : Result{.exists = false};
    const Result of_bias = is_centered() ? of_scale : Result{.exists = false};
    if (part == Part::parameters) return {{of_scale, of_bias}, in.float_compute()};
    return {{gradient_of_data(in, dy, in[input].dims), of_scale, of_bias}, in.float_compute()};
  }

  bool canonicalize(Emitter& e) const {
    if (part != Part::whole) return false;
    std::vector<ValueId> in = e.node().inputs;
    const Frame dims =
        frame(e[in[input]].dims, e[in[inv_deviation]].dims, in[scale] != none ? e[in[scale]].dims : Dims{});
    for (const int port : {input, dy}) in[port] = emit_reshape(e, in[port], dims.data);
    for (const int port : {mean, inv_deviation}) in[port] = emit_reshape(e, in[port], dims.statistics);
    in[scale] = emit_reshape(e, in[scale], dims.parameter);

    std::vector<ValueId> out = e.node().outputs;
    for (const int port : {dx, dscale, dbias}) {
      const Dims& framed = port == dx ? dims.data : dims.parameter;
      if (out[port] != none && e[out[port]].dims != framed) out[port] = e.declare(e[out[port]].type, framed);
    }

    // The axes on which neither the statistics nor the scale vary are summed once, for all three gradients.
    const Dims shared = broadcast(dims.statistics, dims.parameter).value_or(dims.data);
    if (shared == dims.data && !axes.empty() && in[scale] != none) {
      e.define({out[dscale], out[dbias]}, NormBackward{kind, axes, Part::parameters}, in);
      e.define({out[dx], none, none}, NormBackward{kind, axes, Part::data}, in);
    } else {
      const Sums sums = emit_sums(e, in, shared);
      emit_input_gradient(e, out[dx], in, sums);
      emit_parameter_gradients(e, out[dscale], out[dbias], sums);
    }
    for (const int port : {dx, dscale, dbias}) {
      if (out[port] != e.output(port)) e.define({e.output(port)}, Reshape{e[e.output(port)].dims}, {out[port]});
    }
    return true;
  }

  void expand(Emitter& e) const {
    const Sums terms = emit_sums(e, e.node().inputs, e[e.input(input)].dims);
    if (part == Part::data) return emit_input_gradient(e, e.output(), e.node().inputs, terms);
    emit_parameter_gradients(e, e.output(0), e.output(1), terms);
  }

 private:
  /// Of dy, and of dy times the normalised input.
  struct Sums {
    ValueId plain, weighted;
  };

  /// Checks the input and the scale as the forward op does, and returns the dims of its statistics.
  Dims settle_statistics(const Operands& in) {
    const Dims& dims = in[input].dims;
    if (kind == Kind::layer || kind == Kind::rms) {
      axes = Norm::settled(in, axes, {scale}).axes;
      return reduced_dims(dims, axes);
    }
    check_per_channel(in, scale);
    if (kind == Kind::batch) return channel_dims(dims);
    if (kind == Kind::instance) return group_statistics_dims(dims, dims[channel_axis]);
    const std::int64_t groups = in[mean].rank() > channel_axis ? in[mean].dims[channel_axis] : 0;
    in.require(groups > 0 && dims[channel_axis] % groups == 0, in[mean].name,
               " must be [N, groups, 1...], where the groups divide the channels");
    return group_statistics_dims(dims, groups);
  }

  static ValueId emit_sum(Emitter& e, ValueId x, const Dims& dims) {
    return emit_reduce_to(e, ReductionMode::sum, x, dims);
  }

  static ValueId emit_normalized(Emitter& e, const std::vector<ValueId>& in) {
    const ValueId x = in[mean] != none ? emit(e, PointwiseMode::sub, {in[input], in[mean]}) : in[input];
    return emit(e, PointwiseMode::mul, {x, in[inv_deviation]});
  }

  static Sums emit_sums(Emitter& e, const std::vector<ValueId>& in, const Dims& dims) {
    // The plain sum goes first. If it cannot join the step that makes dy, it keeps the product out of that step too,
    // from which the product would have to go through memory.
    const ValueId plain = emit_sum(e, in[dy], dims);
    return {plain, emit_sum(e, emit(e, PointwiseMode::mul, {emit_normalized(e, in), in[dy]}), dims)};
  }

  /// With g = dy * scale: dx = (g - mean(g) - normalized * mean(g * normalized)) * inv_deviation.
  void emit_input_gradient(Emitter& e, ValueId result, const std::vector<ValueId>& in, const Sums& sums) const {
    using enum PointwiseMode;
    const Value& statistic = e[in[inv_deviation]];
    const auto elements = static_cast<double>(e[result].elements());
    const ValueId share = e.literal(elements > 0 ? static_cast<double>(statistic.elements()) / elements : 0);
    const auto scaled = [&](ValueId id) { return in[scale] != none ? emit(e, mul, {id, in[scale]}) : id; };
    const auto average = [&](ValueId sum) { return emit(e, mul, {emit_sum(e, scaled(sum), statistic.dims), share}); };
    const ValueId slope = average(sums.weighted);
    const ValueId level = is_centered() ? average(sums.plain) : none;
    ValueId fit = emit(e, mul, {emit_normalized(e, in), slope});
    if (is_centered()) fit = emit(e, add, {fit, level});
    emit_into(e, result, mul, {emit(e, sub, {scaled(in[dy]), fit}), in[inv_deviation]});
  }

  static void emit_parameter_gradients(Emitter& e, ValueId of_scale, ValueId of_bias, const Sums& sums) {
    const auto total = [&](ValueId result, ValueId terms) {
      if (result != none) emit_into(e, result, PointwiseMode::identity, {emit_sum(e, terms, e[result].dims)});
    };
    total(of_scale, sums.weighted);
    total(of_bias, sums.plain);
  }
};

/// Each takes the gradient of the forward op's `y`, that op's input and scale, and the statistics that it returned.
/// The scale may be left out, as `{}`.
template <class Graph>
class NormBackwardOps {
  using Kind = NormBackward::Kind;
  using Where = SourceLocation;

 public:
  /// The gradients of `layernorm`, from `dy` and the statistics that it gave.
  /// Python: (dy, input, scale | None, mean, inv_variance)
  NormBackwardResult layernorm_backward(const Tensor& dy, const Tensor& input, const Tensor& scale, const Tensor& mean,
                                        const Tensor& inv_variance, const NormBackwardOptions& options = {},
                                        Where where = Where::current()) {
    return named(
        build(*this, NormBackward{Kind::layer, options.axes}, {input, scale, dy, mean, inv_variance}, options, where));
  }

  /// The gradients of `rmsnorm`, from `dy` and the statistics that it gave.
  /// Python: (dy, input, scale | None, inv_rms)
  RmsnormBackwardResult rmsnorm_backward(const Tensor& dy, const Tensor& input, const Tensor& scale,
                                         const Tensor& inv_rms, const NormBackwardOptions& options = {},
                                         Where where = Where::current()) {
    const auto out =
        build(*this, NormBackward{Kind::rms, options.axes}, {input, scale, dy, Tensor(), inv_rms}, options, where);
    return {out[NormBackward::dx], out[NormBackward::dscale]};
  }

  /// The gradients of `batchnorm`, from `dy` and the statistics that it gave.
  /// Python: (dy, input, scale | None, mean, inv_variance)
  NormBackwardResult batchnorm_backward(const Tensor& dy, const Tensor& input, const Tensor& scale, const Tensor& mean,
                                        const Tensor& inv_variance, const ChannelNormBackwardOptions& options = {},
                                        Where where = Where::current()) {
    return named(build(*this, NormBackward{Kind::batch}, {input, scale, dy, mean, inv_variance}, options, where));
  }

  /// The gradients of `instancenorm`, from `dy` and the statistics that it gave.
  /// Python: (dy, input, scale | None, mean, inv_variance)
  NormBackwardResult instancenorm_backward(const Tensor& dy, const Tensor& input, const Tensor& scale,
                                           const Tensor& mean, const Tensor& inv_variance,
                                           const ChannelNormBackwardOptions& options = {},
                                           Where where = Where::current()) {
    return named(build(*this, NormBackward{Kind::instance}, {input, scale, dy, mean, inv_variance}, options, where));
  }

  /// The gradients of `groupnorm`, from `dy` and the statistics that it gave.
  /// Python: (dy, input, scale | None, mean, inv_variance)
  NormBackwardResult groupnorm_backward(const Tensor& dy, const Tensor& input, const Tensor& scale, const Tensor& mean,
                                        const Tensor& inv_variance, const ChannelNormBackwardOptions& options = {},
                                        Where where = Where::current()) {
    return named(build(*this, NormBackward{Kind::group}, {input, scale, dy, mean, inv_variance}, options, where));
  }

 private:
  static NormBackwardResult named(const std::vector<Tensor>& out) {
    return {out[NormBackward::dx], out[NormBackward::dscale], out[NormBackward::dbias]};
  }
};

}  // namespace detail
}  // namespace weft
