// Matmuls by a block-scaled weight, grouped or not, with their pointwise epilogues: the choice among the few-row
// kernel's shapes and those of the tensor-core kernel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/jit/families/gemm.hpp"
#include "weft/engines/jit/families/weight_only.hpp"

namespace weft::detail::jit {

/// Its kernel is right for any count of rows.
struct PackedChoice {
  std::string label;
  std::function<Program(const Dataflow&)> write;
  std::function<double(std::int64_t rows)> cycles;
};

inline std::vector<PackedChoice> packed_choices(const Dataflow& flow, const GemmForm& given, const Gpu& given_gpu) {
  struct Setting {
    GemmForm form;
    PackedLoad load;
    Gpu gpu;
  };
  const auto setting = std::make_shared<const Setting>(Setting{given, {flow, given}, given_gpu});
  std::vector<PackedChoice> choices;
  for (const WeightOnlyShape& shape : weight_only_shapes(flow, given, given_gpu)) {
    choices.push_back(
        {shape.label(),
         [=](const Dataflow& step) { return weight_only_program(step, setting->form, shape, setting->gpu); },
         [=](std::int64_t rows) { return weight_only_cycles(shape, setting->load, rows, setting->gpu); }});
  }
  for (const GemmShape& shape : packed_shapes(flow, given, given_gpu)) {
    choices.push_back({shape.label(),
                       [=](const Dataflow& step) { return GemmWriter(step, setting->form, shape).write(setting->gpu); },
                       [=](std::int64_t rows) { return packed_cycles(shape, setting->load, rows, setting->gpu); }});
  }
  return choices;
}

/// A kernel for each of the `choices` that ranged rows need.
inline std::unique_ptr<Kernel> ranged_packed(const Dataflow& flow, std::int64_t rows,
                                             const std::vector<PackedChoice>& choices, const Target::Load& load) {
  const std::vector<Dims> ladder = ladder_of(flow.symbols(), {rows}, 8);
  const auto cost_of = [&](std::size_t choice) {
    return [cycles = choices[choice].cycles, count = flow.symbols()(rows)](SymbolValues symbols) {
      return cycles(std::max<std::int64_t>(count(symbols), 1));
    };
  };
  const std::vector<Cover> covers = cover_ladder(ladder, choices.size(), cost_of);
  std::vector<Alternatives::Member> members(covers.size());
  parallel_for(std::ssize(covers), [&](std::int64_t index) {
    const auto& [choice, sizes] = covers[index];
    members[index] = {load(choices[choice].write(flow)), cost_of(choice), sizes};
  });
  return std::make_unique<Alternatives>(std::move(members));
}

inline Offer offer_packed(Variants variants) {
  constexpr double roofline_factor = 1.2;
  constexpr std::size_t most_choices = 8;
  const Dataflow& flow = variants.flow();
  const Gpu& gpu = variants.target().gpu;
  if (gpu.architecture < 80) return decline("its mma instructions need sm_80");
  const std::optional<GemmForm> form = packed_form(flow, gpu);
  if (!form) return decline("it needs aligned rows, and weights of one fixed form");
  std::vector<PackedChoice> choices = packed_choices(flow, *form, gpu);
  if (choices.empty()) return decline("no tile shape suits it");
  const std::int64_t rows = form->product.m;
  if (flow.symbols().is_ranged(rows)) {
    variants.add_built("packed weight, tiles by size", roofline_factor,
                       [rows, choices = std::move(choices)](const Dataflow& step, const Target::Load& load) {
                         return ranged_packed(step, rows, choices, load);
                       });
    return variants.offer();
  }
  sort_by(choices, [&](const PackedChoice& choice) { return choice.cycles(rows); });
  choices.resize(std::min(choices.size(), most_choices));
  for (const PackedChoice& choice : choices) {
    variants.add(choice.label, roofline_factor * choice.cycles(rows) / choices.front().cycles(rows), choice.write);
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
