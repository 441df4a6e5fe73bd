#include <algorithm>
#include <cmath>

#include "support/corpus.hpp"
#include "support/exact.hpp"

namespace weft::test {
namespace {

using detail::text;

/// -1, 0 or 1, so sparse that a sum of `terms` products has a standard deviation of at most 28. Even bf16 holds every
/// integer up to 256.
auto ternary(std::int64_t terms) {
  const double density = std::min(2.0 / 3, 28 / std::sqrt(static_cast<double>(terms)));
  return [density](Random& random, std::int64_t /*position*/) {
    const double unit = random.unit();
    return static_cast<double>(int{unit < density / 2} - int{unit > 1 - density / 2});
  };
}

/// [k, width] if `k_leads`, or else [width, k].
Tensor exact_factor(TestGraph& g, std::int64_t width, std::int64_t k, bool k_leads) {
  const auto entry = [=, usual = ternary(k)](Random& random, std::int64_t position) {
    const bool is_last = k_leads ? position >= (k - 1) * width : position % k == k - 1;
    return is_last ? 4 : usual(random, position);
  };
  return g.input(k_leads ? Dims{k, width} : Dims{width, k}, {}, {.draw = entry});
}

std::int64_t prime_up_to(std::int64_t number) {
  for (std::int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return prime_up_to(number - 1);
  }
  return number;
}

std::int64_t awkward_depth(Random& random) {
  const std::int64_t most = random.pick({2048, 8192, 16384, 16384, 32768, 65536});
  const std::int64_t depth = random.between(most / 2, most - 1);
  const int kind = random.below(10);
  if (kind == 0) return most;
  if (kind < 3) return depth | 1;
  if (kind < 5) return prime_up_to(depth);
  // For each count of splits that divides `splits`, the parts are whole stages of 64, and a few terms are left over.
  const std::int64_t splits = most > 8192 ? random.pick({24, 56, 60, 72, 120}) : random.pick({4, 6, 10, 12});
  return depth / (64 * splits) * (64 * splits) + random.pick({1, 1, 1, 2, 3, 8});
}

void add_exact_convolution(Corpus& corpus, const std::string& name, const Dims& image, const Dims& weight,
                           const ConvolutionOptions& options) {
  Graph probe;
  const Dims loss = probe.conv_fprop(probe.tensor("x", image), probe.tensor("w", weight), options).dims();
  const Types types = {f16, bf16, f32};
  const Hint by_taps = {.draw = ternary(detail::element_count(weight) / std::min(weight[0], weight[1]))};
  const Hint by_pixels = {.draw = ternary(detail::element_count(loss) / loss[1])};
  corpus.add_exact("exact_fprop_" + name, types, [=](TestGraph& g) {
    const Tensor x = g.input(image, nhwc, by_taps);
    g.conv_fprop(x, g.input(weight, nhwc, by_taps), options).set_output();
  });
  corpus.add_exact("exact_dgrad_" + name, types, [=](TestGraph& g) {
    const Tensor dy = g.input(loss, nhwc, by_taps);
    g.conv_dgrad(dy, g.input(weight, nhwc, by_taps), options).set_dim(image).set_output();
  });
  corpus.add_exact("exact_wgrad_" + name, types, [=](TestGraph& g) {
    const Tensor x = g.input(image, nhwc, by_pixels);
    g.conv_wgrad(x, g.input(loss, nhwc, by_pixels), options).set_dim(weight).set_output();
  });
}

}  // namespace

void ExactMatmul::operator()(TestGraph& g) const {
  const Tensor a = exact_factor(g, m, k, transposes_a);
  const Tensor b = exact_factor(g, n, k, !transposes_b);
  const Tensor left = transposes_a ? g.transpose(a, {1, 0}) : a;
  g.matmul(left, transposes_b ? g.transpose(b, {1, 0}) : b).set_output();
}

Case exact_matmul_case(std::uint64_t seed) {
  Random random(~seed);
  const std::int64_t k = awkward_depth(random);
  const std::int64_t m = random.pick({1, 8, 33, 64, 128, 128, 128, 128});
  const std::int64_t n = random.pick({24, 64, 67, 128, 128, 128, 128, k > 16384 ? 128 : 256});
  return {.name = text("matmul_", seed),
          .build = ExactMatmul{m, n, k, seed % 2 == 1, seed / 2 % 2 == 1},
          .options = {random.pick({f16, f16, bf16, bf16, f32})},
          .size = Size::huge,
          .seed = seed,
          .is_exact = true};
}

void add_exact_cases(Corpus& corpus) {
  add_exact_convolution(corpus, "3x3", {3, 64, 15, 13}, {64, 64, 3, 3}, {.padding = {1}});
  add_exact_convolution(corpus, "1x1", {1, 72, 41, 47}, {40, 72, 1, 1}, {});
  add_exact_convolution(corpus, "odd", {3, 5, 29, 23}, {7, 5, 3, 2}, {.padding = {2, 0}, .stride = {2, 1}});
  add_exact_convolution(corpus, "grouped", {2, 64, 15, 15}, {32, 16, 3, 3}, {.padding = {1}, .groups = 4});
  add_exact_convolution(corpus, "depthwise", {2, 40, 19, 17}, {40, 1, 3, 3}, {.padding = {1}, .groups = 40});
  for (const int form : {0, 1, 2, 3}) {
    const ExactMatmul deep = {40, 72, 3841, form % 2 == 1, form / 2 == 1};
    corpus.add_exact(text("exact_matmul_", form), {f16, bf16, f32}, deep);
  }
  corpus.add_exact("exact_matvec", {f16, bf16, f32}, ExactMatmul{3, 136, 4104, false, true});
  corpus.add_exact("exact_batched_matmul", {f16, bf16, f32}, [](TestGraph& g) {
    const Hint integers = {.draw = ternary(1032)};
    const Tensor a = g.input({3, 40, 1032}, {}, integers);
    g.matmul(a, g.input({3, 1032, 24}, {}, integers)).set_output();
  });
  corpus.add_exact("exact_grouped_matmul", {f16, bf16, f32}, [](TestGraph& g) {
    const Hint integers = {.draw = ternary(520)};
    const Tensor counts = g.input({4}, {i32}, {.values = {129, 0, 1, 193}});
    const Tensor x = g.input({323, 520}, {}, integers);
    g.grouped_matmul(x, g.input({4, 520, 40}, {}, integers), counts).set_output();
    g.grouped_matmul_wgrad(x, g.input({323, 40}, {}, integers), counts).set_output();
  });
}

}  // namespace weft::test
