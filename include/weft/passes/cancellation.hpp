// Finding the layers that folding would make less accurate. A folded layer has its weights and its bias rounded to 16
// bits. Where the bias cancels a large mean of the sums, those errors grow with that mean, and the result does not.
// This is the one pass that reads the constants, and it reads only those with an entry for each channel.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/core/element.hpp"
#include "weft/ops/batchnorm.hpp"
#include "weft/ops/view.hpp"
#include "weft/passes/fold.hpp"

namespace weft::detail {

/// A host copy of a constant input's memory.
using ConstantReader = std::function<std::vector<std::byte>(ValueId)>;

/// A number for each channel, or one for all.
struct ChannelValues {
  std::vector<double> numbers;

  double operator[](std::size_t channel) const { return numbers[channel % numbers.size()]; }
};

/// Computes on the host the arithmetic that leads to a norm's scales and shifts. Any other op yields NaN.
class ChannelEvaluator {
 public:
  ChannelEvaluator(const Ir& ir, ConstantReader read) : ir_(ir), read_(std::move(read)) {}

  const ChannelValues& operator()(ValueId id, int depth = 0) {
    if (const auto found = known_.find(id); found != known_.end()) return found->second;
    return known_.emplace(id, compute(id, depth)).first->second;
  }

 private:
  static constexpr int max_depth = 64;

  static double apply(PointwiseMode mode, double a, double b) {
    using enum PointwiseMode;
    // clang-format off
    switch (mode) {
      case identity:   return a;
      case neg:        return -a;
      case add:        return a + b;
      case sub:        return a - b;
      case mul:        return a * b;
      case div:        return a / b;
      case pow:        return std::pow(a, b);
      case reciprocal: return 1 / a;
      case sqrt:       return std::sqrt(a);
      case rsqrt:      return 1 / std::sqrt(a);
      default:         return std::nan("");
    }
    // clang-format on
  }

  ChannelValues compute(ValueId id, int depth) {
    const Value& value = ir_[id];
    if (value.literal)
      return {{is_float(value.type) ? value.literal->real : static_cast<double>(value.literal->integer)}};
    const auto axis = std::find(value.dims.begin(), value.dims.end(), value.elements());
    const bool is_vector = value.elements() == 1 || (value.elements() > 1 && axis != value.dims.end());
    if (!is_vector || !is_float(value.type) || depth == max_depth) return {{std::nan("")}};

    std::vector<double> numbers(value.elements());
    if (value.is_input()) {
      const std::vector<std::byte> bytes = read_(id);
      const std::int64_t stride = value.elements() == 1 ? 0 : strides_of(value)[axis - value.dims.begin()];
      for (std::int64_t i = 0; i < value.elements(); ++i)
        numbers[i] = load<double>(value.type, bytes.data(), i * stride);
      return {std::move(numbers)};
    }
    const Node& node = ir_.nodes[value.producer];
    if (node.op.as<Reshape>() != nullptr) return (*this)(node.inputs[0], depth + 1);
    const std::optional<PointwiseMode> mode = mode_of(node);
    if (!mode) return {{std::nan("")}};
    const ChannelValues& a = (*this)(node.inputs.front(), depth + 1);
    const ChannelValues& b = (*this)(node.inputs.back(), depth + 1);
    for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = apply(*mode, a[i], b[i]);
    return {std::move(numbers)};
  }

  const Ir& ir_;
  ConstantReader read_;
  std::unordered_map<ValueId, ChannelValues> known_;
};

/// Whether `shifts` cancel a large mean, if the result's channels have this `spread` around this `centre`.
/// Within the limits, a folded layer is about as accurate as one that stores its sums in 16 bits and then scales them.
/// The limit on all channels is tight since the errors of folding are the same in each pixel, and so outlast pooling.
/// NaN counts as large.
inline bool cancels_large_mean(const std::vector<double>& shifts, const ChannelValues& spread,
                               const ChannelValues& centre) {
  constexpr double rms_limit = 0.5;    // of the cancelled mean over the result's size, across the channels
  constexpr double channel_limit = 8;  // of that ratio in any one channel
  double squares = 0;
  for (std::size_t channel = 0; channel < shifts.size(); ++channel) {
    const double mean = centre[channel] - shifts[channel];
    const double ratio = mean == 0 ? 0 : std::abs(mean) / std::hypot(spread[channel], centre[channel]);
    if (!(ratio <= channel_limit)) return true;
    squares += ratio * ratio;
  }
  return squares > rms_limit * rms_limit * static_cast<double>(shifts.size());
}

/// A batch norm's scale and bias, by its result.
using BatchNorms = std::unordered_map<ValueId, std::pair<ValueId, ValueId>>;

/// A batch norm's scale and bias are the spread and the centre of its result. Without one, the sums are taken to be
/// normalised after any of the terms.
inline bool terms_cancel(const std::vector<ChannelTerm>& terms, std::int64_t channels, const BatchNorms& norms,
                         ChannelEvaluator& evaluate) {
  const ChannelValues one = {{1}};
  const ChannelValues zero = {{0}};
  std::vector<double> shifts(channels);
  bool cancels = false;
  for (const ChannelTerm& term : terms) {
    const ChannelValues& constant = evaluate(term.constant);
    for (std::size_t channel = 0; channel < shifts.size(); ++channel) {
      double& shift = shifts[channel];
      if (term.mode == PointwiseMode::mul && shift != 0) shift *= constant[channel];
      if (term.mode == PointwiseMode::add) shift += constant[channel];
      if (term.mode == PointwiseMode::sub) shift -= constant[channel];
    }
    if (const auto norm = norms.find(term.result); norm != norms.end()) {
      const auto [scale, bias] = norm->second;
      return cancels_large_mean(shifts, scale != none ? evaluate(scale) : one, bias != none ? evaluate(bias) : zero);
    }
    cancels = cancels || cancels_large_mean(shifts, one, zero);
  }
  return cancels;
}

/// The layers that must not be folded, each with the op that scales it. `graph` is as it was described, and `constants`
/// are among its inputs.
inline std::map<std::string, std::string> cancelling_layers(const Ir& graph, const std::vector<ValueId>& constants,
                                                            const ConstantReader& read) {
  if (constants.empty()) return {};
  Ir ir = graph;
  for (const ValueId id : constants) ir[id].is_constant = true;
  BatchNorms norms;
  for (const Node& node : ir.nodes) {
    if (node.op.as<BatchNormInference>() == nullptr) continue;
    norms[node.outputs[0]] = {node.inputs[BatchNormInference::scale], node.inputs[BatchNormInference::bias]};
  }
  canonicalize(ir);
  propagate_constants(ir);

  const auto readers = readers_of(ir);
  ChannelEvaluator evaluate(ir, read);
  std::map<std::string, std::string> layers;
  for (const Node& node : ir.nodes) {
    const std::optional<int> axis = layer_axis(ir, node);
    if (!axis || !is_half(ir[node.inputs[1]].type)) continue;
    const std::vector<ChannelTerm> terms = channel_terms(ir, readers, node.outputs[0], *axis);
    const auto scale = std::find_if(terms.begin(), terms.end(), is_scale);
    if (scale == terms.end() || std::all_of(terms.begin(), terms.end(), is_scale)) continue;
    if (terms_cancel(terms, ir[node.outputs[0]].dims[*axis], norms, evaluate)) {
      layers.emplace(node.name, ir.nodes[ir[scale->result].producer].name);
    }
  }
  return layers;
}

}  // namespace weft::detail
