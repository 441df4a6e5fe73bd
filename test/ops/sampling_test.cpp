// The rules of sampling, its meaning, and the distribution of its draws. Kernels give the reference's very tokens.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "core/check_error.hpp"
#include "ops/inputs.hpp"
#include "weft/reference.hpp"
#include "weft/reference/sampling.hpp"

namespace weft::test {
namespace {

using Logits = std::vector<double>;

std::vector<float> probabilities_of(Logits logits, const SamplingOptions& options = {}) {
  Graph g({.io_data_type = f64});
  const Tensor y = g.sampling_probabilities(g.tensor("x", {logits.size()}), options).set_output();
  std::vector<float> probabilities(logits.size());
  reference::execute(g, {{"x", logits.data()}, {y, probabilities.data()}});
  return probabilities;
}

void check_proportional(const std::vector<float>& actual, const std::vector<double>& weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  CAPTURE(actual, weights);
  CHECK(std::ranges::equal(actual, weights, [&](double probability, double weight) {
    return std::abs(probability - weight / total) <= 2.2e-5 * weight / total;
  }));
}

Logits logarithms(Logits weights) {
  for (double& weight : weights) weight = std::log(weight);
  return weights;
}

/// From `count` equal rows. With no seeds or offsets, the rows share the number 1 for them.
std::vector<std::int32_t> draws_from(Logits logits, std::int64_t count, std::vector<std::int64_t> seeds,
                                     std::vector<std::int64_t> offsets, const SamplingOptions& options = {}) {
  Graph g({.io_data_type = f64});
  VariantPack pack = {{"x", logits.data()}};
  const auto given = [&](const char* name, std::vector<std::int64_t>& values) -> Operand {
    if (values.empty()) return 1;
    pack.set(name, values.data());
    return g.tensor(name, {count}, {i64});
  };
  const Tensor x = g.tensor("x", {count, logits.size()}).set_stride({0, 1});
  std::vector<std::int32_t> tokens(count);
  pack.set(g.sample(x, given("seeds", seeds), given("offsets", offsets), options).set_output(), tokens.data());
  reference::execute(g, pack);
  return tokens;
}

std::vector<std::int64_t> counting_to(std::int64_t count) {
  std::vector<std::int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

TEST_CASE_METHOD(Inputs, "sampling's shapes and rules", "[ops][sampling]") {
  const Tensor x = in({4, 2, 9}, bf16);
  CHECK(g.sample(x, 1, 2).dims() == Dims{4, 2});
  CHECK(g.sample(x, in({4, 2}, i64), in({1}, i32)).data_type() == i32);
  CHECK(g.sampling_probabilities(x, {.top_k = -1}).dims() == x.dims());
  CHECK(g.sampling_probabilities(x).data_type() == f32);

  CHECK_INVALID_GRAPH("must have a float type", g.sample(in({9}, i32), 1, 2));
  CHECK_INVALID_GRAPH("at least one token", g.sample(in({3, 0}), 1, 2));
  CHECK_INVALID_GRAPH("at least one token", g.sample(in({}), 1, 2));
  CHECK_INVALID_GRAPH("seed is missing", g.sample(x, {}, 2));
  CHECK_INVALID_GRAPH("offset must be an integer", g.sample(x, 1, 2.5));
  CHECK_INVALID_GRAPH("top_k must be an integer", g.sample(x, 1, 2, {.top_k = in({4, 2})}));
  CHECK_INVALID_GRAPH("top_p must have a float type", g.sample(x, 1, 2, {.top_p = in({4, 2}, i32)}));
  CHECK_INVALID_GRAPH("min_p must have one element, or the dims [4,2]", g.sample(x, 1, 2, {.min_p = in({2})}));
  CHECK_INVALID_GRAPH("temperature must be at least 0, not -1", g.sample(x, 1, 2, {.temperature = -1}));
  CHECK_INVALID_GRAPH("temperature must be at least 0", g.sample(x, 1, 2, {.temperature = std::nan("")}));
  CHECK_INVALID_GRAPH("top_k must be at least -1, not -2", g.sampling_probabilities(x, {.top_k = -2}));
  CHECK_INVALID_GRAPH("top_p must be from 0 to 1, not 90", g.sampling_probabilities(x, {.top_p = 90}));
}

TEST_CASE("each filter works on what the one before has left", "[sampling]") {
  const Logits x = logarithms({1, 8, 2, 5, 4});
  check_proportional(probabilities_of(x), {1, 8, 2, 5, 4});
  check_proportional(probabilities_of(x, {.temperature = 0.5}), {1, 64, 4, 25, 16});
  check_proportional(probabilities_of(x, {.temperature = infinity, .top_k = 2}), {0, 1, 0, 1, 0});
  check_proportional(probabilities_of(x, {.top_k = 9}), {1, 8, 2, 5, 4});
  check_proportional(probabilities_of(x, {.top_p = 0.7}), {0, 8, 0, 5, 4});
  check_proportional(probabilities_of(x, {.top_p = 0}), {0, 1, 0, 0, 0});
  check_proportional(probabilities_of(x, {.top_k = 3, .top_p = 0.7}), {0, 8, 0, 5, 0});
  check_proportional(probabilities_of(x, {.temperature = 0.5, .top_p = 0.7}), {0, 64, 0, 25, 0});
  check_proportional(probabilities_of(x, {.min_p = 0.25}), {0, 8, 2, 5, 4});
  check_proportional(probabilities_of(x, {.top_p = 0.7, .min_p = 0.4}), {0, 8, 0, 5, 4});
}

TEST_CASE("ties stay together, and logits that are not finite have a meaning", "[sampling]") {
  const Logits tied = logarithms({2, 4, 1, 2, 4});
  check_proportional(probabilities_of(tied, {.top_k = 3}), {2, 4, 0, 2, 4});
  check_proportional(probabilities_of(tied, {.top_p = 0.1}), {0, 1, 0, 0, 1});
  check_proportional(probabilities_of(tied, {.temperature = 0}), {0, 1, 0, 0, 0});
  const double nan = std::nan("");
  check_proportional(probabilities_of({nan, 3, -infinity, 3}, {.top_k = 3}), {0, 1, 0, 1});
  check_proportional(probabilities_of({nan, 3, infinity, infinity}), {0, 0, 1, 0});
  check_proportional(probabilities_of({nan, -infinity, -infinity}), {1, 0, 0});
}

TEST_CASE("a token's weight follows its depth, and never rises", "[sampling]") {
  using detail::cpu::depths_per_octave;
  using detail::cpu::sampling_weight;
  int wrong = 0;
  for (int depth = 0; depth <= depths_per_octave; ++depth) {
    const double exact = std::exp2(30 - 1.0 * depth / depths_per_octave);
    const bool is_near = std::abs(static_cast<double>(sampling_weight(depth)) - exact) <= 3e-7 * exact;
    wrong += is_near && sampling_weight(depth + 1) <= sampling_weight(depth) ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(sampling_weight(31 * depths_per_octave - 1) == 1);
}

TEST_CASE("draws have the filtered distribution, over seeds, offsets and rows", "[sampling]") {
  constexpr std::int64_t count = 8000;
  const Logits x = logarithms({9, 1, 5, 3, 12, 2, 7, 0.5, 6, 4});
  const SamplingOptions options = {.temperature = 0.5, .top_k = 8, .top_p = 0.98};
  const std::vector<double> weights = {81, 0, 25, 9, 144, 0, 49, 0, 36, 16};
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const auto& tokens :
       {draws_from(x, count, counting_to(count), {}, options), draws_from(x, count, {}, counting_to(count), options),
        draws_from(x, count, {}, {}, options)}) {
    double chi_squared = 0;
    for (int token = 0; token < std::ssize(weights); ++token) {
      const double excess = static_cast<double>(std::ranges::count(tokens, token)) - count * weights[token] / total;
      if (excess != 0) chi_squared += excess * excess / (count * weights[token] / total);
    }
    CHECK(chi_squared < 22.5);  // with 6 degrees of freedom, passed 999 times in 1,000
  }
}

TEST_CASE("a draw depends on its own seed and offset, and little on roundings", "[sampling]") {
  Random random(1);
  Logits x(500);
  for (double& logit : x) logit = random.unit();
  std::vector<std::int64_t> seeds = counting_to(100);
  const std::vector<std::int32_t> tokens = draws_from(x, 100, seeds, {});
  CHECK(draws_from(x, 2, {77, 5}, {1, 1}) == std::vector{tokens[77], tokens[5]});

  for (double& logit : x) logit += 0.01 * random.unit();
  const std::vector<std::int32_t> moved = draws_from(x, 100, seeds, {});
  CHECK(std::inner_product(tokens.begin(), tokens.end(), moved.begin(), 0, std::plus(), std::equal_to()) >= 98);
}

}  // namespace
}  // namespace weft::test
