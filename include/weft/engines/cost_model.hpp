// What a candidate is likely to cost: its time, how far that may be off, and the time to build it.
//
// An engine's expected time ranks its own candidates. This corrects it for each kind of kernel, so that those of
// different engines compare. tools/fit_costs.py fits the constants.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>
#include <string>
#include <string_view>

#include "weft/engines/engine.hpp"

namespace weft::detail {

/// One kind of kernel takes `latency + factor * expected` microseconds.
struct KernelCosts {
  std::string_view kind;
  double latency = 0;
  double factor = 1;
  double spread = 0;         ///< The standard deviation of the time's logarithm, among the rivals for a step.
  double build_seconds = 0;  ///< On one core.
};

/// A log-normal time.
struct Forecast {
  double microseconds = 0;
  double spread = 0;
  double build_seconds = 0;
};

inline bool is_convolution_node(const Node& node) { return node.op.as<Convolution>() != nullptr; }

inline std::string_view class_of(const Step& step) {
  const Node& first = step.ir.nodes.front();
  const auto contracts = [](const Node& node) { return node.op.role() == Role::contraction; };
  const auto reduces = [](const Node& node) { return node.op.role() == Role::reduction; };
  const std::span<const Node> rest = std::span(step.ir.nodes).subspan(1);
  if (std::ranges::any_of(rest, contracts) || (contracts(first) && std::ranges::any_of(rest, reduces)))
    return "fused layers";
  if (const auto* convolution = first.op.as<Convolution>()) {
    const Value& data = step.ir[first.inputs.front()];
    if (convolution->pass != Convolution::Pass::fprop) return "convolution gradient";
    const bool suits_tensor_cores = size_in_bits(data.type) <= 16 && strides_of(data)[1] == 1;
    return suits_tensor_cores ? "convolution" : "planar or wide convolution";
  }
  if (attention_of(first.op) != nullptr) return "attention";
  if (is_recurrent(first.op)) return "recurrence";
  if (contracts(first)) return "matmul";
  return std::ranges::any_of(step.ir.nodes, reduces) ? "reduction" : "pointwise";
}

/// As in "cudnn precompiled convolution". Weft's own kernels go by the first word of their label, as in "generated
/// im2col convolution".
inline std::string kind_of(const Engine& engine, std::string_view label, const Step& step) {
  const std::string_view origin = engine.compiles(label) ? "compiled" : "precompiled";
  return text(engine.name(), ' ', engine.is_library() ? origin : label.substr(0, label.find_first_of(" ,")), ' ',
              class_of(step));
}

/// For a kind that `table` lacks, it takes the engine at its word, with much doubt.
inline Forecast forecast_of(std::span<const KernelCosts> table, std::string_view kind, bool compiles, double expected) {
  const auto found = std::ranges::find(table, kind, &KernelCosts::kind);
  const KernelCosts costs =
      found != table.end() ? *found : KernelCosts{kind, kernel_microseconds, 1, 0.3, compiles ? 0.6 : 0.03};
  return {costs.latency + costs.factor * expected, costs.spread, costs.build_seconds};
}

/// The mean of what is saved by timing both and taking the faster, over taking `incumbent`.
inline double expected_improvement(const Forecast& incumbent, const Forecast& rival) {
  const auto normal = [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; };
  const double spread = std::max(std::hypot(incumbent.spread, rival.spread), 1e-6);
  const double lead = std::log(incumbent.microseconds / rival.microseconds) / spread;
  return incumbent.microseconds * normal(lead + spread / 2) - rival.microseconds * normal(lead - spread / 2);
}

}  // namespace weft::detail
