// The convolutions that load a patch of the image once, and the steps that only they can run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/families/patch/convolution.hpp"
#include "weft/engines/jit/families/patch/grouped.hpp"
#include "weft/engines/jit/families/patch/stem.hpp"

namespace weft::detail::jit {

struct PatchVariant {
  std::string label;
  double cycles;
  std::function<Program(const Dataflow&)> generate;
};

inline std::vector<PatchVariant> patch_variants(const Dataflow& flow, const Gpu& gpu) {
  constexpr StemShape stem_shapes[] = {{2, 4, 2}, {2, 2, 2}, {1, 2, 4}, {1, 3, 3}, {2, 2, 3}};
  std::vector<PatchVariant> found;
  if (const std::optional<NarrowGroups> groups = NarrowGroups::of(flow, gpu)) {
    // No other kernel is near the roofline where this one is not, so it is never a last resort.
    const double longest = 0.9 * last_resort * roofline_microseconds(flow.step()) * cycles_in_microsecond;
    for (const GroupedTile& tile : groups->tiles()) {
      found.push_back({tile.label(), std::min(groups->cycles(tile), longest),
                       [groups, tile](const Dataflow& step) { return groups->program(step, tile); }});
    }
  }
  const std::vector<Layer> layers = gpu.architecture == 90 ? layers_of(flow) : std::vector<Layer>();
  if (const std::optional<PatchForm> form = patch_form(flow, layers)) {
    for (const PatchShape& shape : patch_shapes(*form, flow, gpu)) {
      found.push_back({text(form->depthwise ? "depthwise " : "", "patches, ", shape.label()),
                       expected_cycles(shape, *form, flow, gpu),
                       [form = *form, shape](const Dataflow& step) { return patch_program(step, form, shape); }});
    }
  }
  if (const std::optional<Stem> stem = flow.step().is_ranged() ? std::nullopt : Stem::of(flow, layers)) {
    for (const StemShape& wanted : stem_shapes) {
      const std::optional<StemShape> shape = stem->fitted(wanted, gpu);
      const auto is_same = [&](const PatchVariant& other) { return other.label == shape->label(); };
      if (!shape || std::ranges::any_of(found, is_same)) continue;
      found.push_back(
          {shape->label(), stem->expected_cycles(*shape, gpu),
           [stem = *stem, shape = *shape, gpu](const Dataflow& step) { return stem.program(step, shape, gpu); }});
    }
  }
  sort_by(found, [](const PatchVariant& variant) { return variant.cycles; });
  return found;
}

/// Adds their candidates for the step of `variants` to those of the `others`.
inline Offer with_patches(Variants variants, Offer others) {
  constexpr std::size_t most_variants = 5;
  std::vector<PatchVariant> found = patch_variants(variants.flow(), variants.target().gpu);
  if (found.empty()) return others;
  found.resize(std::min(found.size(), most_variants));
  const double roofline = roofline_microseconds(variants.flow().step());
  for (PatchVariant& variant : found) {
    // What is done in about the time of a launch is no last resort, however little work it has.
    const double expected = variant.cycles / cycles_in_microsecond;
    const double factor = std::max(expected / roofline, 1.0);
    const bool is_short = expected < 1.5 * kernel_microseconds;
    variants.add(variant.label, is_short ? std::min(factor, 0.9 * last_resort) : factor, std::move(variant.generate));
  }
  Offer offer = variants.offer();
  offer.candidates.insert(offer.candidates.end(), others.candidates.begin(), others.candidates.end());
  sort_by(offer.candidates, [](const Candidate& candidate) { return candidate.expected_microseconds; });
  return offer;
}

}  // namespace weft::detail::jit
