// Forward and transposed convolutions on tensor cores, with their pointwise epilogues.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/families/convolution_form.hpp"
#include "weft/engines/jit/families/gemm.hpp"

namespace weft::detail::jit {

/// One way to read the image, in one shape.
struct ConvolutionChoice {
  const GemmForm* form;
  GemmShape shape;
  double microseconds;

  std::string way() const { return !form->left.has_windows ? "" : form->left.map ? "im2col, " : "gathered windows, "; }
};

/// Adds the variants of the kernel for `node`, and returns whether there are any.
inline bool add_convolution_variants(Variants& variants, const Node& node) {
  const Gpu& gpu = variants.target().gpu;
  const Step& step = variants.flow().step();
  const std::optional<GemmForm> gathered = convolution_form(variants.flow(), node, gpu);
  if (!gathered) return false;
  const std::optional<GemmForm> by_tma = im2col_form(variants.flow(), node, gpu);

  std::vector<ConvolutionChoice> choices;
  const auto consider = [&](const GemmForm& form, std::size_t most_shapes) {
    std::vector<GemmChoice> best = gemm_choices(form, gpu, true);
    best.resize(std::min(best.size(), most_shapes));
    for (const auto& [shape, factor] : best)
      choices.push_back({&form, shape, factor * convolution_microseconds(best.front().shape, form, gpu)});
  };
  constexpr std::size_t most_shapes = 6;
  if (by_tma) consider(*by_tma, step.is_ranged() ? 1 : most_shapes);
  consider(*gathered, by_tma || step.is_ranged() ? 1 : most_shapes);
  sort_by(choices, [](const ConvolutionChoice& choice) { return choice.microseconds; });

  for (const ConvolutionChoice& choice : choices) {
    // The planner adds what any kernel costs. A layer whose tensors stay in L2 can beat its roofline. A tiny one takes
    // many times that in any kernel, and must keep its epilogue all the same.
    const double running = choice.microseconds - kernel_microseconds;
    const double factor = std::clamp(running / roofline_microseconds(step), 0.9, 0.9 * last_resort);
    const bool is_narrow = !choice.form->has_maps() && choice.shape.height > choice.shape.width;
    if (step.is_ranged() && !is_narrow) {
      variants.add_built(choice.way() + "tensor cores, tiles by size", factor,
                         [form = *choice.form, gpu](const Dataflow& flow, const Target::Load& load) {
                           return ranged_gemm(flow, form, gpu, load);
                         });
    } else {
      variants.add(choice.way() + choice.shape.label(), factor,
                   [form = *choice.form, shape = choice.shape, gpu](const Dataflow& flow) {
                     return GemmWriter(flow, form, shape).write(gpu);
                   });
    }
  }
  return !choices.empty();
}

}  // namespace weft::detail::jit
