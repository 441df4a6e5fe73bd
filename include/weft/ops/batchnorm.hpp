// Batch norm on [N, C, ...]. A per-channel tensor is [C], or has the input's rank with 1 on every other axis.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/ops/norm.hpp"

namespace weft {

struct BatchnormOptions {
  /// A number or a one-element tensor.
  Operand epsilon = 1e-5;
  /// The weight of this batch in the running statistics: a number or a one-element tensor.
  Operand momentum = 0.1;
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct BatchnormInferenceOptions {
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct BatchnormResult {
  Tensor y;
  Tensor running_mean;        ///< In the shape of the operand, and empty without it.
  Tensor running_var;         ///< Likewise. It takes in the unbiased variance.
  Tensor saved_mean;          ///< [1, C, 1...]
  Tensor saved_inv_variance;  ///< [1, C, 1...]: 1 / sqrt(biased variance + epsilon)
};

namespace detail {

/// Every axis but the channel axis.
inline Axes batch_axes(int rank) {
  Axes axes = axis_range(0, rank);
  axes.erase(axes.begin() + channel_axis);
  return axes;
}

inline Dims channel_dims(const Dims& data) { return reduced_dims(data, batch_axes(rank(data))); }

/// Checks the input, and the per-channel operands on the ports that follow it, up to `last`.
inline void check_per_channel(const Operands& in, int last) {
  const Value& x = in.floats(0);
  in.require(x.rank() >= 2, x.name, " must be [N, C, ...]");
  const Dims flat = {x.dims[channel_axis]};
  for (int port = 1; port <= last; ++port) {
    if (!in.has(port)) continue;
    const Dims& dims = in.floats(port).dims;
    in.require(dims == flat || dims == channel_dims(x.dims), in[port].name, " must be ", flat, " or ",
               channel_dims(x.dims));
  }
}

/// The node's operands, with the per-channel ones as [1, C, 1...].
inline std::vector<ValueId> align_per_channel(Emitter& e) {
  std::vector<ValueId> inputs = e.node().inputs;
  for (int port = 1; port <= 4; ++port) inputs[port] = emit_reshape(e, inputs[port], channel_dims(e[inputs[0]].dims));
  return inputs;
}

/// In canonical form all per-channel operands and results are [1, C, 1...], and the scalars have rank 0.
struct BatchNorm {
  static constexpr Role role = Role::reduction;

  enum Input { input, scale, bias, running_mean, running_var, epsilon, momentum };
  enum Output { y, next_running_mean, next_running_var, saved_mean, saved_inv_variance };

  static void fields(auto& /*self*/, auto&& /*each*/) {}

  static Signature signature() {
    return {"batchnorm",
            {"input", "scale", "bias", "running_mean", "running_var", "epsilon", "momentum"},
            {"Y", "next_running_mean", "next_running_var", "saved_mean", "saved_inv_variance"}};
  }

  static Inference infer(const Operands& in) {
    check_per_channel(in, running_var);
    in.require(in.has(running_mean) == in.has(running_var), "give both running statistics, or neither");
    in.require_scalar(epsilon, "epsilon");
    in.require_scalar(momentum, "momentum");
    const Value& x = in[input];
    const DataType compute = in.float_compute();
    const auto next = [&](int port) { return in.has(port) ? Result{in[port].dims, compute} : Result{.exists = false}; };
    const Result saved{channel_dims(x.dims), compute, in.id(input)};
    return {{{x.dims, in.float_result(x.type), in.id(input)}, next(running_mean), next(running_var), saved, saved},
            compute};
  }

  static bool canonicalize(Emitter& e) {
    std::vector<ValueId> inputs = align_per_channel(e);
    for (const int port : {epsilon, momentum}) inputs[port] = emit_reshape(e, inputs[port], {});
    if (inputs == e.node().inputs) return false;
    const Dims& dims = e[e.input(input)].dims;
    const Dims channels = channel_dims(dims);
    emit_reshaped(e, BatchNorm{}, inputs, {dims, channels, channels, channels, channels});
    return true;
  }

  static void expand(Emitter& e) {
    using enum PointwiseMode;
    const ValueId x = e.input(input);
    const Axes axes = batch_axes(e[x].rank());
    const ValueId mean = e.add(Reduce{ReductionMode::mean, axes}, {x});
    emit_into(e, e.output(saved_mean), identity, {mean});
    const ValueId variance = emit_mean_square(e, emit(e, sub, {x, mean}), axes);
    const ValueId factor = emit_inverse_root(e, variance, e.input(epsilon));
    emit_into(e, e.output(saved_inv_variance), identity, {factor});
    if (e.input(running_mean) != none) {
      // One sample has no unbiased variance, so it contributes its biased one, 0.
      const auto count = static_cast<double>(element_count(select(e[x].dims, axes)));
      const ValueId unbiased = emit(e, mul, {variance, e.literal(count > 1 ? count / (count - 1) : 1)});
      blend(e, e.output(next_running_mean), e.input(running_mean), mean);
      blend(e, e.output(next_running_var), e.input(running_var), unbiased);
    }
    // Centering anew is cheaper than keeping the centered input in memory between the two passes.
    emit_affine(e, e.output(y), emit(e, sub, {x, mean}), factor, e.input(scale), e.input(bias));
  }

 private:
  static void blend(Emitter& e, ValueId next, ValueId running, ValueId batch) {
    using enum PointwiseMode;
    emit_into(e, next, add, {running, emit(e, mul, {emit(e, sub, {batch, running}), e.input(momentum)})});
  }
};

struct BatchNormInference {
  static constexpr Role role = Role::shorthand;

  enum Input { input, scale, bias, mean, inv_variance };

  static void fields(auto& /*self*/, auto&& /*each*/) {}

  static Signature signature() {
    return {"batchnorm_inference", {"input", "scale", "bias", "mean", "inv_variance"}, {"Y"}};
  }

  static Inference infer(const Operands& in) {
    check_per_channel(in, inv_variance);
    in.require(in.has(mean) && in.has(inv_variance), "the mean and inv_variance cannot be left out");
    return {{{in[input].dims, in.float_result(in[input].type), in.id(input)}}, in.float_compute()};
  }

  /// One multiplication and one addition on the data; the rest is per channel, and free when it is constant.
  static bool canonicalize(Emitter& e) {
    using enum PointwiseMode;
    const std::vector<ValueId> in = align_per_channel(e);
    const ValueId factor = in[scale] == none ? in[inv_variance] : emit(e, mul, {in[inv_variance], in[scale]});
    const ValueId shift = emit(e, sub, {in[bias] == none ? e.literal(0) : in[bias], emit(e, mul, {in[mean], factor})});
    emit_affine(e, e.output(), in[input], factor, none, shift);
    return true;
  }
};

template <class Graph>
class BatchnormOps {
  using Where = SourceLocation;

 public:
  /// Training: normalises by this batch's statistics. Any operand but the input may be left out, as `{}`.
  /// Python: (input, scale=None, bias=None, running_mean=None, running_var=None, epsilon, momentum)
  BatchnormResult batchnorm(const Tensor& input, const Tensor& scale, const Tensor& bias, const Tensor& running_mean,
                            const Tensor& running_var, const BatchnormOptions& options = {},
                            Where where = Where::current()) {
    const auto out =
        build(*this, BatchNorm{}, {input, scale, bias, running_mean, running_var, options.epsilon, options.momentum},
              options, where);
    return {out[BatchNorm::y], out[BatchNorm::next_running_mean], out[BatchNorm::next_running_var],
            out[BatchNorm::saved_mean], out[BatchNorm::saved_inv_variance]};
  }

  /// (input - mean) * inv_variance * scale + bias, where inv_variance is 1 / sqrt(variance + epsilon).
  /// The scale and the bias may each be left out, as `{}`.
  /// Python: (input, scale | None, bias | None, mean, inv_variance)
  Tensor batchnorm_inference(const Tensor& input, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                             const Tensor& inv_variance, const BatchnormInferenceOptions& options = {},
                             Where where = Where::current()) {
    return build(*this, BatchNormInference{}, {input, scale, bias, mean, inv_variance}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
