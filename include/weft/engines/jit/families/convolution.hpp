// Forward convolutions of 16-bit floats on tensor cores, with their pointwise epilogues.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/families/convolution_form.hpp"
#include "weft/engines/jit/families/gemm.hpp"

namespace weft::detail::jit {

/// Where threads gather the windows for few filters, the copies take longer than the products. So two blocks share a
/// multiprocessor, and their tiles are tall, which halves the reads of the weight.
inline std::optional<GemmShape> narrow_gather_shape(const GemmForm& form, const Gpu& gpu) {
  constexpr GemmShape narrow{.height = 128, .width = 64, .consumers = 1, .residents = 2, .lag = 0};
  const bool suits = gpu.architecture >= 80 && !form.left.map && form.product.n <= narrow.width &&
                     narrow.cluster_tiles(form).most() >= narrow.residents * gpu.multiprocessors;
  return suits ? fitted(narrow, form, gpu) : std::nullopt;
}

/// Tuning times `most_shapes` of them.
inline void add_convolution_variants(Variants& variants, const GemmForm& form, std::size_t most_shapes) {
  // cuDNN is expected to be faster where it serves, which is at fixed sizes.
  constexpr double behind_cudnn = 1.5;
  const Gpu& gpu = variants.target().gpu;
  const bool is_ranged = variants.flow().step().is_ranged();
  std::vector<GemmChoice> choices = gemm_choices(form, gpu, true);
  if (choices.empty()) return;
  const std::string way = !form.left.has_windows ? "" : form.left.map ? "im2col, " : "gathered windows, ";
  if (const std::optional<GemmShape> narrow = narrow_gather_shape(form, gpu)) {
    choices.insert(choices.begin(), {*narrow, choices.front().roofline_factor});
  } else if (is_ranged) {
    return variants.add_built(
        way + "tensor cores, tiles by size", choices.front().roofline_factor,
        [form, gpu](const Dataflow& flow, const Target::Load& load) { return ranged_gemm(flow, form, gpu, load); });
  }
  choices.resize(std::min(choices.size(), most_shapes));
  for (const auto& [shape, factor] : choices) {
    const double expected = is_ranged ? factor : variants.target().thorough ? behind_cudnn * factor : last_resort;
    variants.add(way + shape.label(), expected,
                 [form, own = shape, gpu](const Dataflow& flow) { return GemmWriter(flow, form, own).write(gpu); });
  }
}

/// Adds the variants of the kernel for `node`, and returns whether there are any.
inline bool add_convolution_variants(Variants& variants, const Node& node) {
  const std::optional<GemmForm> form = convolution_form(variants.flow(), node, variants.target().gpu);
  if (!form) return false;
  const std::optional<GemmForm> by_tma = with_im2col(*form, variants.flow(), node);
  if (by_tma) add_convolution_variants(variants, *by_tma, 3);
  add_convolution_variants(variants, *form, by_tma ? 1 : 3);
  return !variants.is_empty();
}

}  // namespace weft::detail::jit
