// Sampling, and the top k of long rows.
#include <cmath>

#include "support/corpus.hpp"
#include "support/sampling.hpp"

namespace weft::test {

using namespace detail;

namespace {

Tensor row_seeds(TestGraph& g, const Shape& rows, DataType type = i64) { return g.input(rows, {type}, {-1e9, 1e9}); }

}  // namespace

Tensor hard_logits(TestGraph& g, const Shape& shape) {
  const std::int64_t size = shape[-1].size();
  const auto draw = [=](Random& random, std::int64_t position) -> double {
    const double bell = 2 * (random.unit() + random.unit() + random.unit()) - 3;
    switch (position / size % 11) {
      case 0:
        return bell;
      case 1:
        return -3 * std::log1p(-random.unit());
      case 2:
        return std::round(bell);
      case 3:
        return random.below(size) < 9 ? bell : -infinity;
      case 4:
        return random.chance(0.1) ? std::nan("") : 3 * bell;
      case 5:
        return -0.002 * static_cast<double>(position % size);
      case 6:
        return 20 + bell / 1000;
      case 7:
        return random.chance(0.5) ? 0.0 : -0.0;
      case 8:
        return random.chance(0.5) ? std::nan("") : -infinity;
      case 9:
        return random.below(size) < 3 ? infinity : bell;
      default:
        return bell * 1e4;
    }
  };
  return g.input(shape, {}, {.draw = draw});
}

SamplingOptions mixed_filters(TestGraph& g, const Shape& rows) {
  const auto among = [&](DataType type, const std::vector<double>& usual, const std::vector<double>& odd) {
    const auto draw = [=](Random& random, std::int64_t /*position*/) {
      const std::vector<double>& values = random.chance(0.9) ? usual : odd;
      return values[random.below(std::ssize(values))];
    };
    return g.input(rows, {type}, {.draw = draw});
  };
  const double nan = std::nan("");
  return {.temperature = among(f32, {1, 0.7, 2}, {0, -1, nan, infinity, 1e-40, 1e-30}),
          .top_k = among(i64, {0, 0, 0, 1, 5, 20, 50, 120, 700}, {-1, -0x1p63, 0x1p32 + 1, 1e6}),
          .top_p = among(f32, {1, 0.95, 0.9, 0.3}, {0, -1, 2, nan, 0.999999}),
          .min_p = among(f32, {0, 0, 0.05}, {1, 0.5, 7, -1, nan, 1e-44})};
}

Case hard_sample_case(const Dims& dims, DataType type) {
  const auto build = [=](TestGraph& g) {
    const Dims rows(dims.begin(), dims.end() - 1);
    const Tensor logits = hard_logits(g, dims);
    const Tensor seeds = row_seeds(g, rows);
    const Tensor offsets = row_seeds(g, rows, i32);
    g.sample(logits, seeds, offsets, mixed_filters(g, rows)).set_output();
  };
  return {.name = text("sample/", label(dims), '/', type), .build = build, .options = {type}, .is_exact = true};
}

Case hard_probabilities_case(const Dims& dims, DataType type) {
  const auto build = [=](TestGraph& g) {
    const Tensor logits = hard_logits(g, dims);
    g.sampling_probabilities(logits, mixed_filters(g, Dims(dims.begin(), dims.end() - 1))).set_output();
  };
  return {text("sampling_probabilities/", label(dims), '/', type), build, {type}};
}

Case hard_top_k_case(const Dims& dims, DataType type, const Dim& k, bool largest) {
  const auto build = [=](TestGraph& g) {
    const auto [values, indices] = g.top_k(hard_logits(g, dims), k, {.largest = largest});
    set_outputs({values, indices});
  };
  return {.name = text("top_k/", k.size(), "_of_", label(dims), '/', type),
          .build = build,
          .options = {type},
          .is_exact = true};
}

void add_sampling_cases(Corpus& corpus) {
  corpus.add("sample/mixed", float_types, hard_sample_case({12, 301}, f32).build);
  corpus.add("sampling_probabilities/mixed", {bf16, f32}, hard_probabilities_case({12, 301}, f32).build);
  corpus.add("sample/shared_seed", {f16}, [](TestGraph& g) {
    const Tensor logits = g.input({2, 3, 40});
    g.sample(logits, 7, row_seeds(g, {1}), {.top_p = 0.9}).set_data_type(i64).set_output();
  });
  corpus.add("sample/one_row", {f32}, [](TestGraph& g) {
    const Tensor logits = g.input({70});
    const Tensor temperature = g.input({1, 1}, {}, {.low = 0.5, .high = 2, .on_host = true});
    g.sample(logits, -1, 3, {.temperature = temperature, .top_k = 9}).set_output();
  });
  corpus.add("sample/one_token_and_no_rows", {f32}, [](TestGraph& g) {
    set_outputs({g.sample(g.input({3, 1}), 1, 2), g.sample(g.input({0, 5}), 1, 2)});
  });
  corpus.add("sample/strided", {bf16}, [](TestGraph& g) {
    const Tensor logits = g.transpose(g.input({50, 3, 2}), {2, 1, 0});
    g.sample(logits, 5, row_seeds(g, {2, 3}), {.min_p = 0.3}).set_output();
  });
  corpus.add("sample/masked_and_in_place", {f16}, [](TestGraph& g) {
    const Tensor logits = g.input({4, 96});
    const Tensor allowed = g.pointwise(PointwiseMode::binary_select, logits, -infinity, g.input({4, 96}, {boolean}));
    const Tensor offsets = g.input({4}, {i32}, {0, 99});
    g.assign(g.input({4}, {i32}), g.sample(allowed, 3, g.add(offsets, 1), {.top_k = 20, .top_p = 0.8}));
    g.accumulate(offsets, 1);
  });
  corpus.add("sampling_probabilities/in_place", {f32}, [](TestGraph& g) {
    const Tensor logits = g.input({3, 130});
    g.assign(logits, g.sampling_probabilities(logits, {.temperature = 0.5, .top_p = 0.7}));
  });
  for (const std::int64_t vocabulary : {50257, 151936}) {
    corpus.add_exact(text("sample/logits_", vocabulary), {bf16, f32}, hard_sample_case({3, vocabulary}, f32).build);
  }
}

}  // namespace weft::test
