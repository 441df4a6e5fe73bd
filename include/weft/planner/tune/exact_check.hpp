// Checks a library's matmul or convolution before a plan takes it. The kernel runs on factors of -1, 0 and 1, whose
// sums are exact in any order, so one lost or repeated term shows. A sample of its results is computed again here.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "weft/core/element.hpp"
#include "weft/engines/engine.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/matmul.hpp"
#include "weft/reference/pointwise.hpp"

namespace weft::detail {

class ExactCheck {
 public:
  /// Elements of the step's last output that are neighbours in memory.
  struct Run {
    std::int64_t offset;
    std::int64_t length;
    Dims first;  ///< The position of the first.
  };

  static bool covers(const Step& step) {
    const Op& op = step.ir.nodes.front().op;
    return (op.as<Matmul>() != nullptr || op.as<Convolution>() != nullptr) &&
           step.ir.nodes.back().op.role() != Role::packing;
  }

  explicit ExactCheck(const Step& step)
      : step_(step),
        node_(step.ir.nodes.front()),
        result_(step.ir[step.operands.back()]),
        data_(step.ir.values.size()) {
    const std::int64_t terms = term_count();
    for (const ValueId id : step.operands) {
      if (step.ir[id].is_input()) draw_data(id, terms);
    }
    draw_runs(terms);
  }

  const Step& step() const { return step_; }

  /// The bytes that an input's memory is to hold, repeated to its end.
  std::vector<char> pattern(ValueId id) const {
    const DataType type = step_.ir[id].type;
    const std::size_t size = element_bytes(type);
    char encoded[4 * sizeof(double)];
    for (int value = -1; value <= 2; ++value) store(type, encoded, value + 1, static_cast<double>(value));
    const std::vector<std::int8_t>& values = data_[id].values;
    std::vector<char> bytes(values.size() * size);
    for (std::size_t i = 0; i < values.size(); ++i)
      std::memcpy(&bytes[i * size], encoded + (values[i] + 1) * size, size);
    return bytes;
  }

  const std::vector<Run>& runs() const { return runs_; }

  /// `found` holds the elements of all runs. Says what is wrong with them; empty if nothing is.
  std::string judge(const void* found) const {
    std::vector<Expectation> expected;
    double magnitude = 0;
    for (const Run& run : runs_) {
      for (Dims at = run.first; at[run_axis_] < run.first[run_axis_] + run.length; ++at[run_axis_]) {
        const Expectation& each = expected.emplace_back(expectation(at));
        if (std::isfinite(each.value)) magnitude += std::abs(each.value);
      }
    }
    // Libraries approximate their activations, to about the precision of f16.
    const double slack = 0x1p-11 * magnitude / static_cast<double>(expected.size());
    for (std::size_t index = 0; index < expected.size(); ++index) {
      const auto& [at, value, low, high] = expected[index];
      const double margin = result_.type == boolean ? 0 : slack + 0x1p-8 * std::max(std::abs(low), std::abs(high));
      const double least = rounded(result_.type, low - margin);
      const double most = rounded(result_.type, high + margin);
      const auto actual = load<double>(result_.type, found, static_cast<std::int64_t>(index));
      if (!std::isfinite(least) || !std::isfinite(most) || (actual >= least && actual <= most)) continue;
      return text("it fails the exact check: element ", at, " is ", actual, ", not ", rounded(result_.type, value));
    }
    return {};
  }

 private:
  /// An input's elements by offset. They repeat.
  struct Data {
    std::vector<std::int8_t> values;
    Dims strides;  ///< At the result's rank.

    std::int64_t period() const { return std::ssize(values); }
  };

  /// One factor's way through a sum.
  struct Walk {
    const Data* data;
    std::int64_t offset;
    std::int64_t stride;
  };

  struct Expectation {
    Dims at;
    double value, low, high;
  };

  std::uint32_t draw() { return static_cast<std::uint32_t>((state_ = state_ * 6364136223846793005 + 1) >> 32); }

  static double rounded(DataType type, double value) {
    std::uint64_t cell = 0;
    store(type, &cell, 0, value);
    return load<double>(type, &cell, 0);
  }

  static std::int64_t offset_of(const Dims& at, const Dims& strides) {
    std::int64_t offset = 0;
    for (int axis = 0; axis < rank(at); ++axis) offset += at[axis] * strides[axis];
    return offset;
  }

  std::int64_t term_count() const {
    const Value& first = step_.ir[node_.inputs[0]];
    const auto* op = node_.op.as<Convolution>();
    if (op == nullptr) return first.dim(-1);
    const auto dims = op->tensors(first.dims, step_.ir[node_.inputs[1]].dims, result_.dims);
    return element_count(dims.response) * (element_count(dims.weight) / dims.weight[0]) / result_.elements();
  }

  /// Factors are dense up to 2^16 terms, and past that so sparse that typical sums stay under 256, where bf16 is exact.
  /// The operands of the epilogue are 1 or 2, which are in every function's domain.
  void draw_data(ValueId id, std::int64_t terms) {
    const Value& value = step_.ir[id];
    const bool is_factor = id == node_.inputs[0] || id == node_.inputs[1];
    const std::int64_t period = id == node_.inputs[0] ? 65521 : is_factor ? 65519 : 4093;  // distinct primes
    const auto density = static_cast<std::uint32_t>(0x1p16 * std::min(1.0, 256 / std::sqrt(terms)));
    Data& data = data_[id];
    data.strides = broadcast_strides(value, result_.rank());
    data.values.resize(std::min(period, span_of(value.dims, strides_of(value))));
    for (std::int8_t& element : data.values) {
      const std::uint32_t bits = draw();
      const int bit = static_cast<int>(bits >> 31);
      const int factor = (bits & 0xffff) >= density ? 0 : value.type == u8 ? bit : 2 * bit - 1;
      element = static_cast<std::int8_t>(is_factor ? factor : value.type == boolean ? bit : bit + 1);
    }
  }

  /// The result's first and last elements, and others at random: as many as take a few milliseconds.
  void draw_runs(std::int64_t terms) {
    const Dims strides = broadcast_strides(result_, result_.rank());
    const auto contiguous = std::find(strides.begin(), strides.end(), 1);
    run_axis_ = contiguous != strides.end() ? static_cast<int>(contiguous - strides.begin()) : 0;
    const std::int64_t length = contiguous != strides.end() ? std::min<std::int64_t>(result_.dims[run_axis_], 8) : 1;
    const std::int64_t count = std::clamp<std::int64_t>((1 << 20) / terms, 4, 48);
    Dims room = result_.dims;
    room[run_axis_] -= length - 1;
    for (std::int64_t index = 0; index < count; ++index) {
      Dims at = room;
      for (std::int64_t& position : at) position = index == 0 ? 0 : index == 1 ? position - 1 : draw() % position;
      runs_.push_back({offset_of(at, strides), length, at});
    }
  }

  static std::int64_t dot(const Walk& a, const Walk& b, std::int64_t count) {
    const std::int64_t a_period = a.data->period();
    const std::int64_t b_period = b.data->period();
    const std::int64_t a_step = a.stride % a_period;
    const std::int64_t b_step = b.stride % b_period;
    std::int64_t sum = 0;
    for (std::int64_t i = a.offset % a_period, j = b.offset % b_period; count > 0; --count) {
      sum += std::int64_t{a.data->values[i]} * b.data->values[j];
      i += a_step - (i + a_step >= a_period ? a_period : 0);
      j += b_step - (j + b_step >= b_period ? b_period : 0);
    }
    return sum;
  }

  /// From the position `at`, along `axis`, whose entry in `at` does not count.
  static Walk walk(const Data& data, const Dims& at, int axis) {
    return {&data, offset_of(at, data.strides) - at[axis] * data.strides[axis], data.strides[axis]};
  }

  std::int64_t matmul_sum(const Dims& at) const {
    return dot(walk(data_[node_.inputs[0]], at, rank(at) - 1), walk(data_[node_.inputs[1]], at, rank(at) - 2),
               term_count());
  }

  /// Each pass sums over one of the two leading axes, and over the taps or, for the weight's gradient, the positions.
  std::int64_t convolution_sum(const Convolution& op, const Dims& at) const {
    using Pass = Convolution::Pass;
    const auto dims = op.tensors(step_.ir[node_.inputs[0]].dims, step_.ir[node_.inputs[1]].dims, result_.dims);
    const std::int64_t channels = dims.weight[1];
    const std::int64_t filters = dims.weight[0] / dims.groups();
    ConvolutionTensors<Dims> place{at, at, at};
    if (op.pass == Pass::fprop) place.weight[0] = at[1];
    if (op.pass == Pass::dgrad) place.weight[1] = at[1] % channels;
    if (op.pass == Pass::wgrad) place.response[1] = at[0];
    if (op.pass == Pass::wgrad) place.image[1] = at[0] / filters * channels + at[1];

    const Data& first = data_[node_.inputs[0]];
    const Data& second = data_[node_.inputs[1]];
    const auto from = [](Walk whole, std::int64_t start) {
      whole.offset += start * whole.stride;
      return whole;
    };
    const Dims& swept = op.pass == Pass::wgrad ? dims.response : dims.weight;
    const std::int64_t points = element_count(spatial_dims(swept));
    std::int64_t sum = 0;
    for (std::int64_t point = 0; point < points; ++point) {
      if (!align(op, dims, swept, point, place)) continue;
      if (op.pass == Pass::fprop) {
        sum +=
            dot(from(walk(first, place.image, 1), at[1] / filters * channels), walk(second, place.weight, 1), channels);
      } else if (op.pass == Pass::dgrad) {
        const std::int64_t start = at[1] / channels * filters;
        sum += dot(from(walk(first, place.response, 1), start), from(walk(second, place.weight, 0), start), filters);
      } else {
        sum += dot(walk(first, place.image, 0), walk(second, place.response, 0), dims.image[0]);
      }
    }
    return sum;
  }

  /// Sets the spatial positions of both factors for one point of the sweep. False if they make no term there.
  static bool align(const Convolution& op, const ConvolutionTensors<Dims>& dims, const Dims& swept, std::int64_t point,
                    ConvolutionTensors<Dims>& place) {
    for (int axis = spatial_start; axis < rank(swept); point /= swept[axis++]) {
      (op.pass == Convolution::Pass::wgrad ? place.response : place.weight)[axis] = point % swept[axis];
      const std::int64_t stride = op.window.stride[axis - spatial_start];
      const std::int64_t reach =
          place.weight[axis] * op.window.dilation[axis - spatial_start] - op.window.padding[axis - spatial_start];
      if (op.pass == Convolution::Pass::dgrad) {
        const std::int64_t start = place.image[axis] - reach;
        place.response[axis] = start / stride;
        if (start < 0 || start % stride != 0 || place.response[axis] >= dims.response[axis]) return false;
      } else {
        place.image[axis] = place.response[axis] * stride + reach;
        if (place.image[axis] < 0 || place.image[axis] >= dims.image[axis]) return false;
      }
    }
    return true;
  }

  /// The result at `at`, if the contraction gives `sum` there.
  double epilogue(const Dims& at, double sum) const {
    const Ir& ir = step_.ir;
    std::vector<double> values(ir.values.size());
    const auto define = [&](ValueId id, double value) {
      values[id] = ir[id].rounds ? rounded(ir[id].type, value) : value;
    };
    const auto read = [&](ValueId id) -> double {
      if (ir[id].literal) return ir[id].literal->real;
      if (!ir[id].is_input()) return values[id];
      return data_[id].values[offset_of(at, data_[id].strides) % data_[id].period()];
    };
    define(node_.outputs.front(), sum);
    for (auto node = ir.nodes.begin() + 1; node != ir.nodes.end(); ++node) {
      const Pointwise& op = *node->op.as<Pointwise>();
      const double a = read(node->inputs[0]);
      const double b = node->inputs.size() > 1 ? read(node->inputs[1]) : 0;
      const bool selects = op.mode == PointwiseMode::binary_select;
      define(node->outputs.front(), selects ? (read(node->inputs[2]) != 0 ? a : b) : cpu::calculate(op, a, b));
    }
    return values[step_.operands.back()];
  }

  /// A sum may be off by far less than a term, and may be rounded to its type before the epilogue.
  Expectation expectation(const Dims& at) const {
    const auto* convolution = node_.op.as<Convolution>();
    const auto sum = static_cast<double>(convolution != nullptr ? convolution_sum(*convolution, at) : matmul_sum(at));
    const double error = 0.125 + 0x1p-8 * std::abs(sum);
    const double value = epilogue(at, sum);
    const auto [low, high] = std::minmax({value, epilogue(at, sum - error), epilogue(at, sum + error)});
    return {at, value, low, high};
  }

  const Step& step_;
  const Node& node_;
  const Value& result_;
  std::vector<Data> data_;  // by value
  std::vector<Run> runs_;
  int run_axis_ = 0;
  std::uint64_t state_ = 0x9e3779b97f4a7c15;
};

/// Where exact checks run.
class Verifier {
 public:
  virtual ~Verifier() = default;

  /// Runs `kernel` on the check's patterns, and returns the elements of its runs. Other threads may be building.
  virtual std::vector<char> sample(const ExactCheck& check, const Kernel& kernel) = 0;
};

}  // namespace weft::detail
