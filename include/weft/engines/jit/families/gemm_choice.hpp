// Which shapes of the tensor-core matmul are worth trying, by a model of their times.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/families/convolution_choice.hpp"
#include "weft/engines/jit/families/gemm_byte_choice.hpp"

namespace weft::detail::jit {

/// A split of k is for tiles that leave the GPU idle, and the ping-pong form for more than one wave.
inline bool suits(const GemmShape& shape, std::int64_t tiles, const Gpu& gpu) {
  const bool is_one_wave = tiles * shape.cluster() <= gpu.multiprocessors / (shape.splits > 2 ? 2 : 1);
  return shape.splits > 1 ? is_one_wave : !shape.ping_pong || !is_one_wave;
}

/// For an ungrouped matmul whose factors come by TMA. The constants are fitted to times on Hopper.
inline double expected_cycles(const GemmShape& shape, const GemmForm& form, const GemmLoad& load, const Gpu& gpu) {
  if (form.is_convolution) return convolution_cycles(shape, form, load, gpu);
  if (is_quantized(form.type)) return expected_byte_cycles(shape, form, load, gpu);
  const auto tiles = static_cast<double>(load.tiles);
  const double slots = std::max(gpu.multiprocessors / shape.cluster(), 1);
  const double waves = std::ceil(tiles / slots);
  const double occupancy = std::min(tiles, slots) * shape.cluster() / gpu.multiprocessors;
  const double area = shape.height * shape.width;

  // A step waits for the tensor cores or for its lines to reach the multiprocessor. Reads of L2 also cost power.
  const double lines_from_l2 = 1.0 * shape.height / shape.cluster_n + 1.0 * shape.width / shape.cluster_m;
  const double step = std::max(area / 32, 1.56 * (shape.height + shape.width)) + 0.5 * lines_from_l2 * occupancy + 38;
  const double multiplying =
      (shape.ping_pong ? 0.97 : 1) * step * static_cast<double>(ceil_div(ceil_div(load.k, gemm_depth), shape.splits));

  const double own_area = area / (shape.ping_pong ? 1 : shape.consumers);  // of one warpgroup
  const bool waits_for_inputs = shape.lookahead == 0;
  const double storing = (0.08 * area + own_area * 0.01 * form.epilogue.instructions) / form.sets +
                         (waits_for_inputs ? 400.0 * shape.panels(form) : 0) +
                         (form.realigned != none ? 600.0 * shape.panels(form) : 0);
  // In the ping-pong form a tile's epilogue hides behind the next tile's products.
  const double all_tiles = shape.ping_pong ? waves * std::max(multiplying, (multiplying + storing) / 2) + storing
                                           : waves * (multiplying + storing);
  const double partial_lines =
      shape.width / form.sets % 64 != 0 ? 0.02 * waves * area / form.sets : 0;  // of the output
  return 1700 + all_tiles + partial_lines + (shape.splits > 1 ? 0.25 * own_area : 0) + (shape.cluster() > 1 ? 1000 : 0);
}

/// Every tile in each cluster that could pay. Clusters of more than two leave multiprocessors idle.
inline std::vector<GemmShape> hopper_shapes(const GemmForm& form, const Gpu& gpu) {
  struct Family {
    int height, consumers;
    bool ping_pong;
    int narrowest, widest;
  };
  constexpr Family families[] = {
      {64, 1, false, 32, 256}, {128, 2, false, 48, 256}, {256, 2, false, 112, 160}, {128, 2, true, 64, 192}};
  struct Cluster {
    int m, n, splits;
  };
  constexpr Cluster clusters[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {1, 1, 2}, {1, 1, 4}, {1, 1, 8}};
  std::vector<GemmShape> shapes;
  for (const auto& [height, consumers, ping_pong, narrowest, widest] : families) {
    for (int width = narrowest; width <= widest; width += 16) {
      for (const auto& [m, n, splits] : clusters) {
        const GemmShape shape{height, width, consumers, ping_pong, 1, m, n, splits};
        if (!suits(shape, shape.cluster_tiles(form).most(), gpu) || (splits > 1 && (width < 64 || width % 32 != 0)))
          continue;
        if (const std::optional<GemmShape> fit = fitted(shape, form, gpu)) shapes.push_back(*fit);
      }
    }
  }
  return shapes;
}

/// For groups, whose sizes are not known, and for factors that threads copy.
inline std::vector<GemmShape> general_shapes(const GemmForm& form, const Gpu& gpu) {
  constexpr GemmShape large{128, 256, 2};
  constexpr GemmShape medium{128, 128, 2};
  // With two blocks on a multiprocessor, one multiplies while the other waits or stores.
  constexpr GemmShape low{.height = 64, .width = 128, .consumers = 1, .residents = 2, .lag = 0};
  constexpr GemmShape small{.height = 64, .width = 64, .consumers = 1, .residents = 2, .lag = 0};
  const ImplicitGemm& product = form.product;
  const bool is_low = product.m <= (product.grouping == ImplicitGemm::groups_m ? 48 * product.batches : 64);
  const auto fills_gpu = [&](const GemmShape& shape) {
    return 2 * form.sets * product.n > shape.width && 4 * shape.cluster_tiles(form).most() >= 3 * gpu.multiprocessors;
  };
  std::vector<GemmShape> wanted = {low, small, medium};
  if (!fills_gpu(low)) std::swap(wanted[0], wanted[1]);
  if (!is_low && fills_gpu(medium)) wanted = {medium, large, low};
  if (!is_low && fills_gpu(large)) wanted = {large, medium, low};
  std::vector<GemmShape> shapes;
  for (const GemmShape& shape : wanted) {
    if (const std::optional<GemmShape> fit = fitted(shape, form, gpu)) shapes.push_back(*fit);
  }
  return shapes;
}

struct GemmChoice {
  GemmShape shape;
  double roofline_factor;
};

inline double convolution_microseconds(const GemmShape& shape, const GemmForm& form, const Gpu& gpu) {
  const GemmLoad load{shape.cluster_tiles(form).most(), form.product.k, form.product.batches * form.product.m};
  return convolution_cycles(shape, form, load, gpu) / cycles_in_microsecond;
}

/// The best guess first. Their factors are those by which they are behind that one.
inline std::vector<GemmChoice> convolution_choices(const GemmForm& form, const Gpu& gpu) {
  constexpr std::size_t most_choices = 8;
  // Where threads gather the windows for few filters, the copies take longer than the products. So two blocks share a
  // multiprocessor, and their tiles are tall, which halves the reads of the weight.
  constexpr GemmShape narrow{.height = 128, .width = 64, .consumers = 1, .residents = 2, .lag = 0};
  std::vector<GemmShape> shapes = form.has_maps() ? convolution_shapes(form, gpu) : general_shapes(form, gpu);
  if (!form.has_maps() && form.product.n <= narrow.width &&
      narrow.cluster_tiles(form).most() >= narrow.residents * gpu.multiprocessors) {
    if (const std::optional<GemmShape> fit = fitted(narrow, form, gpu)) shapes.insert(shapes.begin(), *fit);
  }
  std::vector<GemmChoice> choices;
  choices.reserve(shapes.size());
  for (const GemmShape& shape : shapes) choices.push_back({shape, convolution_microseconds(shape, form, gpu)});
  if (form.has_maps()) sort_by(choices, [](const GemmChoice& choice) { return choice.roofline_factor; });
  choices.resize(std::min(choices.size(), most_choices));
  const double first = choices.empty() ? 1 : choices.front().roofline_factor;
  for (GemmChoice& choice : choices) choice.roofline_factor = std::max(choice.roofline_factor / first, 1.0);
  return choices;
}

/// A matmul of few rows by a small weight waits on latency, as a convolution of few pixels does. It gets the same
/// shapes before its others. They start sooner than a library's kernel, and are expected to beat it.
inline void add_short_choices(std::vector<GemmChoice>& choices, const GemmForm& form, const Gpu& gpu) {
  constexpr std::int64_t most_rows = 256, most_weights = 1 << 23;
  constexpr std::size_t most_of_each = 4;
  const ImplicitGemm& product = form.product;
  const bool is_plain = form.sets == 1 && form.head == 0 && form.squares == none && form.quantized_block == 0 &&
                        product.batches == 1 && product.grouping == ImplicitGemm::ungrouped;
  if (!is_plain || !is_half(form.type) || !form.has_maps() || !form.left.in_k || product.m > most_rows ||
      product.n * product.k > most_weights) {
    return;
  }
  std::vector<GemmChoice> added = convolution_choices(form, gpu);
  added.resize(std::min(added.size(), most_of_each));
  for (GemmChoice& choice : added) choice.roofline_factor *= 0.9;
  choices.resize(std::min(choices.size(), most_of_each));
  choices.insert(choices.begin(), added.begin(), added.end());
  sort_by(choices, [](const GemmChoice& choice) { return choice.roofline_factor; });
}

/// The best guess first.
inline std::vector<GemmChoice> gemm_choices(const GemmForm& form, const Gpu& gpu, bool thorough) {
  std::vector<GemmChoice> choices;
  if (gpu.architecture < 80) return choices;
  if (form.is_convolution) return convolution_choices(form, gpu);
  const bool is_grouped = form.product.grouping != ImplicitGemm::ungrouped;
  const bool has_bytes = is_quantized(form.type);
  if (!has_bytes && (is_grouped || !form.has_maps())) {
    // The libraries are expected to beat these, so they get a dense matmul only from tuning, or if those decline.
    for (const GemmShape& shape : general_shapes(form, gpu))
      choices.push_back({shape, is_grouped || thorough ? 1.2 : last_resort});
    return choices;
  }
  // The best shape of the bare product is as fast as cuBLASLt, which wins the tie since it needs no compilation. With
  // few rows the library is ahead.
  const double best_factor = form.product.m >= 64 || has_bytes ? 1.002 : 1.1;
  constexpr std::size_t most_choices = 8;
  GemmForm bare = form;
  bare.head = 0;
  bare.squares = bare.bytes = none;
  bare.quantized_block = 0;
  double least_cycles = std::numeric_limits<double>::infinity();
  for (const GemmShape& shape : has_bytes ? byte_shapes(bare, gpu) : hopper_shapes(bare, gpu)) {
    const double cycles = expected_cycles(shape, form, {likely_tiles(shape, form), form.product.k}, gpu);
    least_cycles = std::min(least_cycles, cycles);
    if (const std::optional<GemmShape> fit = fitted(shape, form, gpu)) choices.push_back({*fit, cycles});
  }
  sort_by(choices, [](const GemmChoice& choice) { return choice.roofline_factor; });
  choices.erase(choices.begin() + std::min(choices.size(), most_choices), choices.end());
  for (GemmChoice& choice : choices) choice.roofline_factor *= best_factor / least_cycles;
  return choices;
}

}  // namespace weft::detail::jit
