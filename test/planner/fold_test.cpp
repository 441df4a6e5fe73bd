// A plan with constants, which folds scales and shifts into layers, is as accurate as one without.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstddef>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "support/host_plan.hpp"
#include "support/random.hpp"
#include "weft/convert.hpp"
#include "weft/passes/cancellation.hpp"
#include "weft/reference.hpp"

namespace weft::test {
namespace {

/// A convolution or matmul on data of spread 1, with the statistics of its sums.
class NormalisedLayer {
 public:
  static constexpr std::int64_t channels = 32;
  static constexpr std::int64_t depth = 64;
  static constexpr std::int64_t rows = 32;

  /// The mean of a channel's sums is about `data_mean` times their spread, which is about `weight_size`.
  NormalisedLayer(DataType type, bool convolves, double data_mean, double weight_size = 1)
      : g({.io_data_type = type}), convolves_(convolves) {
    x_ = input("x", convolves ? Dims{rows, depth, 1, 1} : Dims{rows, depth}, type,
               [&](std::int64_t) { return data_mean + noise(); });
    std::vector<double> sums(channels);
    std::vector<double> squares(channels);
    w_ = constant("w", convolves ? Dims{channels, depth, 1, 1} : Dims{channels, depth}, type, [&](std::int64_t index) {
      const double weight = weight_size * noise() / std::sqrt(depth);
      sums[index / depth] += weight;
      squares[index / depth] += weight * weight;
      return weight;
    });
    mean = per_channel("mean", [&](std::int64_t channel) { return data_mean * sums[channel]; });
    variance = per_channel("variance", [&](std::int64_t channel) { return squares[channel]; });
  }

  Tensor sums() { return convolves_ ? g.conv_fprop(x_, w_) : g.linear(x_, w_); }

  Tensor per_channel(const std::string& name, const std::function<double(std::int64_t)>& number) {
    return constant(name, convolves_ ? Dims{1, channels, 1, 1} : Dims{channels}, f32, number);
  }

  Tensor around(const std::string& name, double size) {
    return per_channel(name, [&](std::int64_t) { return size * (0.75 + random_.unit() / 2); });
  }

  Tensor inv_deviation() { return g.rsqrt(g.add(g.cast(variance, f64), 1e-9).set_data_type(f32)).set_data_type(f32); }

  /// The error of the plan with constants over that of the plan without, which fuses the terms in full precision.
  double error_ratio(Tensor y) {
    y.set_output().set_name("y");
    Graph exact;
    *detail::Access::state(exact) = *detail::Access::state(g);
    exact.outputs().front().set_data_type(f64);
    const std::vector<double> expected = result(f64, [&] { reference::execute(exact, pack_); });

    const ReferenceEngine engine;
    const auto error = [&](const VariantPack& constants) {
      const std::vector<double> actual = result(y.data_type(), [&] { run_planned(g, pack_, {&engine}, constants); });
      double squares = 0;
      for (std::size_t i = 0; i < actual.size(); ++i) squares += std::pow(actual[i] - expected[i], 2);
      return std::sqrt(squares);
    };
    return error(constants_) / error({});
  }

  Graph g;
  Tensor mean;
  Tensor variance;

 private:
  /// Of mean 0 and spread 1.
  double noise() { return (2 * random_.unit() - 1) * std::sqrt(3); }

  Tensor input(const std::string& name, const Dims& dims, DataType type,
               const std::function<double(std::int64_t)>& number) {
    std::vector<double> numbers(detail::element_count(dims));
    for (std::int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = number(i);
    convert_elements(f64, numbers.data(), type, memory_.emplace_back(numbers.size()).data(), numbers.size());
    pack_.set(name, static_cast<void*>(memory_.back().data()));
    return g.tensor(name, dims, {.data_type = type});
  }

  Tensor constant(const std::string& name, const Dims& dims, DataType type,
                  const std::function<double(std::int64_t)>& number) {
    Tensor tensor = input(name, dims, type, number);
    constants_.set(name, static_cast<void*>(memory_.back().data()));
    return tensor;
  }

  std::vector<double> result(DataType type, const std::function<void()>& run) {
    run();
    std::vector<double> numbers(y_.size());
    convert_elements(type, y_.data(), f64, numbers.data(), numbers.size());
    return numbers;
  }

  bool convolves_;
  Random random_{1};
  std::deque<std::vector<double>> memory_;
  std::vector<double> y_ = std::vector<double>(rows * channels);
  VariantPack pack_ = {{"y", static_cast<void*>(y_.data())}};
  VariantPack constants_;
  Tensor x_;
  Tensor w_;
};

constexpr double same_error = 1.02;

TEST_CASE("a batch norm whose means are large beside the spread is as accurate as unfolded", "[fold]") {
  const DataType type = GENERATE(bf16, f16);
  const bool convolves = GENERATE(true, false);
  const double data_mean = GENERATE(2.5, 20.0);
  const double size = GENERATE(1.0, 0.01);
  CAPTURE(type, convolves, data_mean, size);
  NormalisedLayer layer(type, convolves, data_mean, size);
  const Tensor scale = layer.around("scale", size);
  const Tensor bias = layer.around("bias", size / 10);
  CHECK(layer.error_ratio(layer.g.batchnorm_inference(layer.sums(), scale, bias, layer.mean, layer.inv_deviation())) <=
        same_error);
}

TEST_CASE("a convolution that ends in a SiLU keeps its weights", "[fold]") {
  NormalisedLayer layer(GENERATE(bf16, f16), true, 0.5);
  const Tensor scale = layer.around("scale", 1);
  const Tensor y = layer.g.batchnorm_inference(layer.sums(), scale, {}, layer.mean, layer.inv_deviation());
  CHECK(layer.error_ratio(layer.g.silu(y)) <= same_error);
}

TEST_CASE("a norm that is written out as pointwise ops is as accurate as unfolded", "[fold]") {
  const DataType type = GENERATE(bf16, f16);
  const bool convolves = GENERATE(true, false);
  CAPTURE(type, convolves);
  NormalisedLayer layer(type, convolves, 8);
  Graph& g = layer.g;
  const Tensor factor = layer.inv_deviation();
  SECTION("centred and then scaled") {
    CHECK(layer.error_ratio(g.mul(g.mul(g.sub(layer.sums(), layer.mean), factor), layer.around("gain", 0.01))) <=
          same_error);
  }
  SECTION("scaled and then shifted") {
    const Tensor shift = g.mul(layer.mean, factor).set_data_type(f32);
    CHECK(layer.error_ratio(g.sub(g.mul(layer.sums(), factor), shift)) <= same_error);
  }
  SECTION("with a shift that the host cannot compute") {
    const Tensor shift = g.max(layer.mean, -1000).set_data_type(f32);
    CHECK(layer.error_ratio(g.mul(g.sub(layer.sums(), shift), factor)) <= same_error);
  }
}

TEST_CASE("shifts without a scale are not rounded", "[fold]") {
  NormalisedLayer layer(GENERATE(bf16, f16), GENERATE(true, false), 8, 0.01);
  Tensor y = layer.g.sub(layer.sums(), layer.mean);
  if (GENERATE(false, true)) y = layer.g.add(y, layer.around("bias", 0.001));
  CHECK(layer.error_ratio(y) <= same_error);
}

TEST_CASE("16-bit weights are not rounded again for a more precise result", "[fold]") {
  NormalisedLayer layer(bf16, GENERATE(true, false), 0);
  const Tensor scale = layer.around("scale", 1);
  CHECK(layer.error_ratio(layer.g.mul(layer.sums(), scale).set_data_type(GENERATE(f16, f32))) <= same_error);
}

TEST_CASE("a batch norm with ordinary statistics is folded, for one more rounding", "[fold]") {
  const double size = GENERATE(0.01, 1.0, 100.0);
  NormalisedLayer layer(GENERATE(bf16, f16), GENERATE(true, false), 0.5, size);
  const Tensor scale = layer.around("scale", size);
  const Tensor bias = layer.around("bias", 2 * size);
  const double ratio =
      layer.error_ratio(layer.g.batchnorm_inference(layer.sums(), scale, bias, layer.mean, layer.inv_deviation()));
  CHECK(ratio > same_error);
  CHECK(ratio < 1.7);
}

TEST_CASE("one channel's large mean does not hide among many small ones", "[fold]") {
  std::vector<double> shifts(2048, 0.2);
  CHECK_FALSE(detail::cancels_large_mean(shifts, {{1}}, {{0}}));
  shifts[7] = -20;
  CHECK(detail::cancels_large_mean(shifts, {{1}}, {{0}}));
}

TEST_CASE("means as large as the spread in all channels are not folded", "[fold]") {
  CHECK(detail::cancels_large_mean(std::vector<double>(64, 1), {{1}}, {{0}}));
}

}  // namespace
}  // namespace weft::test
