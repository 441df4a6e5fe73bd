// The norms in both directions, and the parts of batch norm that join a convolution.
#pragma once

#include "weft/frontend/call.hpp"

namespace weft::frontend {

/// The dims of the statistics say which axes are normalised. Without them, those along which the scale varies are.
inline Axes norm_axes(Call& call, const Tensor& x, const char* statistic) {
  Axes axes;
  if (call.has(statistic) && call.lowering.has_dims(call.record(statistic))) {
    axes = broadcast_axes(x, call.record(statistic).dims);
  } else {
    const Dims& scale = call.record("scale").dims;
    const int missing = x.rank() - detail::rank(scale);
    const int first = call.node.op == "adalayernorm" ? 1 : 0;  // its scale varies with the batch too
    for (int axis = std::max(first, missing); axis < x.rank(); ++axis) {
      if (scale[axis - missing] != 1) axes.push_back(axis);
    }
  }
  for (int axis = 0; axes.empty() && axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) axes.push_back(axis);
  }
  require(!axes.empty(), Code::SHAPE_DEDUCTION_FAILED,
          "the dims of the scale and the statistics leave no axis to normalise");
  return axes;
}

inline Operand forward_epsilon(Call& call) {
  require(call.integer<fe::NormFwdPhase_t>("forward_phase") != fe::NormFwdPhase_t::NOT_SET, Code::ATTRIBUTE_NOT_SET,
          "forward_phase is not set");
  return call.operand("epsilon");
}

inline void yield_normalized(Call& call, const Tensor& y, const Tensor& mean, const Tensor& inv_variance) {
  call.yield_like("Y", y, "x");
  if (mean) call.yield_like("MEAN", mean, "x");
  call.yield_like("INV_VARIANCE", inv_variance, "x");
}

/// Their layout does not follow that of x.
inline void yield_gradients(Call& call, const NormBackwardResult& gradients) {
  const Layout layout = call.node.op == "adalayernorm_backward" ? row_major : channels_last;
  call.yield("DX", gradients.dx, layout);
  call.yield("DSCALE", gradients.dscale, layout);
  call.yield("DBIAS", gradients.dbias, layout);
}

inline void lower_layernorm(Call& call) {
  const Tensor x = call.floats("x");
  const auto [y, mean, inv_variance] = call.g.layernorm(x, call.tensor("scale"), call.optional("bias"),
                                                        {forward_epsilon(call), norm_axes(call, x, "MEAN")});
  yield_normalized(call, y, mean, inv_variance);
}

inline void lower_rmsnorm(Call& call) {
  const Tensor x = call.floats("x");
  const auto [y, inv_rms] =
      call.g.rmsnorm(x, call.tensor("scale"), {forward_epsilon(call), norm_axes(call, x, "INV_VARIANCE")});
  yield_normalized(call, call.has("bias") ? call.g.add(y, call.tensor("bias")) : y, {}, inv_rms);
}

inline void lower_instancenorm(Call& call) {
  const auto [y, mean, inv_variance] =
      call.g.instancenorm(call.floats("x"), call.tensor("scale"), call.optional("bias"), {forward_epsilon(call)});
  yield_normalized(call, y, mean, inv_variance);
}

inline void lower_layernorm_backward(Call& call) {
  const Tensor x = call.floats("x");
  yield_gradients(call, call.g.layernorm_backward(call.floats("dy"), x, call.tensor("scale"), call.tensor("mean"),
                                                  call.tensor("inv_variance"), {norm_axes(call, x, "mean")}));
}

inline void lower_rmsnorm_backward(Call& call) {
  const Tensor x = call.floats("x");
  const Tensor dy = call.floats("dy");
  const auto [dx, dscale] = call.g.rmsnorm_backward(dy, x, call.tensor("scale"), call.tensor("inv_variance"),
                                                    {norm_axes(call, x, "inv_variance")});
  call.accept("has_dbias");
  yield_gradients(call, {dx, dscale, sum_to(call.g, dy, dscale.dims())});
}

inline void lower_instancenorm_backward(Call& call) {
  yield_gradients(call, call.g.instancenorm_backward(call.floats("dy"), call.floats("x"), call.tensor("scale"),
                                                     call.tensor("mean"), call.tensor("inv_variance")));
}

inline void require_one_gpu(Call& call) {
  require_support(call.integer("peers", 1) <= 1,
                  "peer_stats is not supported: to share statistics among GPUs, all-reduce the results of genstats");
}

inline void lower_batchnorm(Call& call) {
  require_one_gpu(call);
  BatchnormOptions options = {call.operand("epsilon")};
  if (call.has("momentum")) options.momentum = call.operand("momentum");
  const BatchnormResult result = call.g.batchnorm(call.floats("x"), call.tensor("scale"), call.tensor("bias"),
                                                  call.optional("running_mean"), call.optional("running_var"), options);
  yield_normalized(call, result.y, result.saved_mean, result.saved_inv_variance);
  if (!result.running_mean) return;
  call.yield_like("NEXT_RUNNING_MEAN", result.running_mean, "running_mean");
  call.yield_like("NEXT_RUNNING_VAR", result.running_var, "running_var");
}

inline void lower_batchnorm_inference(Call& call) {
  call.yield_like("Y",
                  call.g.batchnorm_inference(call.floats("x"), call.tensor("scale"), call.tensor("bias"),
                                             call.tensor("mean"), call.tensor("inv_variance")),
                  "x");
}

inline void lower_batchnorm_backward(Call& call) {
  require_one_gpu(call);
  yield_gradients(call, call.g.batchnorm_backward(call.floats("dy"), call.floats("x"), call.tensor("scale"),
                                                  call.tensor("mean"), call.tensor("inv_variance")));
}

inline void lower_genstats(Call& call) {
  const Tensor x = call.floats("x");
  const std::int64_t channels = x.dim(1);
  Dims dims(x.rank(), 1);
  dims[1] = channels;
  call.yield("SUM", sum_to(call.g, x, dims), channels_last);
  call.yield("SQ_SUM", sum_to(call.g, call.g.mul(x, x), dims), channels_last);
}

/// From the results of genstats, what makes batch norm a scale and a bias.
inline void lower_bn_finalize(Call& call) {
  Graph& g = call.g;
  const auto yield = [&](const char* port, const Tensor& result) { call.yield_like(port, result, "sum"); };
  const Tensor zeros = g.mul(index_along(g, call.tensor("sum"), 0), 0.0);
  const Tensor count = g.add(zeros, call.operand("count"));  // a tensor, even if it is given as a number
  const Tensor mean = g.div(call.tensor("sum"), count);
  const Tensor variance = g.max(g.sub(g.div(call.tensor("sq_sum"), count), g.mul(mean, mean)), 0);
  const Tensor inv_variance = g.rsqrt(g.add(variance, call.operand("epsilon")));
  const Tensor scale = g.mul(call.tensor("scale"), inv_variance);
  const auto running = [&](const char* port, const Tensor& now) {
    return g.add(call.tensor(port), g.mul(g.sub(now, call.tensor(port)), call.operand("momentum")));
  };
  if (call.has("running_mean")) {
    yield("NEXT_RUNNING_MEAN", running("running_mean", mean));
    yield("NEXT_RUNNING_VAR", running("running_var", g.mul(variance, g.div(count, g.max(g.sub(count, 1), 1)))));
  }
  yield("EQ_BIAS", g.sub(call.tensor("bias"), g.mul(mean, scale)));
  yield("EQ_SCALE", scale);
  yield("MEAN", mean);
  yield("INV_VARIANCE", inv_variance);
}

/// Batch norm's gradient as dx = EQ_SCALE_DY * dy + EQ_SCALE_X * x + EQ_BIAS.
inline void lower_dbn_weight(Call& call) {
  Graph& g = call.g;
  const auto yield = [&](const char* port, const Tensor& result) { call.yield_like(port, result, "scale"); };
  const Tensor x = call.floats("x");
  const Tensor mean = call.tensor("mean");
  const Tensor inv_variance = call.tensor("inv_variance");
  const Tensor scale = call.tensor("scale");
  const auto [dx, dscale, dbias] = g.batchnorm_backward(call.floats("dy"), x, scale, mean, inv_variance);
  const double share = -static_cast<double>(x.dim(1)) / static_cast<double>(detail::element_count(x.dims()));
  const Tensor of_dy = g.mul(scale, inv_variance);
  const Tensor of_x = g.mul(g.mul(of_dy, inv_variance), g.mul(dscale, share));
  yield("EQ_BIAS", g.sub(g.mul(of_dy, g.mul(dbias, share)), g.mul(of_x, mean)));
  yield("EQ_SCALE_DY", of_dy);
  yield("EQ_SCALE_X", of_x);
  yield("DSCALE", dscale);
  yield("DBIAS", dbias);
}

}  // namespace weft::frontend
