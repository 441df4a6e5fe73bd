// Steps that reduce along the rows of a tensor and across them: the program for device/reduce/two_way.cuh.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/jit/families/reduction.hpp"

namespace weft::detail::jit {

struct TwoWayReduction {
  Reduction along;
  Reduction across;  ///< Its rows are the other's columns.

  /// Nothing unless the step is of this kind, and the totals across the rows lead only to outputs of their own shape.
  static std::optional<TwoWayReduction> of(const Dataflow& flow) {
    const Dims dims = reduction_dims(flow);
    const Values anchors = flow.anchors();
    const auto has_dims = [&](const Dims& wanted) {
      return [&, wanted](ValueId id) { return with_rank(flow[id].dims, rank(dims)) == wanted; };
    };
    const Axes one = reduced_axes(flow, anchors.front(), dims);
    const Dims kept[] = {reduced_dims(dims, one), reduced_dims(dims, without(axis_range(0, rank(dims)), one))};
    const auto is_known = [&](ValueId id) { return has_dims(kept[0])(id) || has_dims(kept[1])(id); };
    const auto reduces_all = [&](ValueId id) { return is_known(id) && has_dims(dims)(flow.producer(id).inputs[0]); };
    if (std::ranges::all_of(anchors, has_dims(kept[0])) || !std::ranges::all_of(anchors, reduces_all) ||
        !std::ranges::all_of(flow.outputs(), [&](ValueId id) { return is_known(id) || has_dims(dims)(id); })) {
      return std::nullopt;
    }
    for (const Dims& of_columns : kept) {
      const auto apart = [&](Values ids) { return std::erase_if(ids, has_dims(of_columns)), ids; };
      TwoWayReduction both = {reduction_of(flow, apart(anchors), apart(flow.outputs())), {}};
      if (!both.along.along_columns) continue;
      both.add_across(flow, without(anchors, apart(anchors)), without(flow.outputs(), apart(flow.outputs())));
      const Values early = flow.cone(concatenated(both.operands(), both.along.per_row));
      return without(early, both.across.totals) == early ? std::optional(std::move(both)) : std::nullopt;
    }
    return std::nullopt;
  }

  /// What is worked out for each element.
  Values operands() const { return concatenated(concatenated(along.summands, along.full), across.summands); }

  /// The inputs that differ from row to row. The others stay in L1.
  Values held(const Dataflow& flow) const {
    Values inputs = flow.inputs(operands());
    std::erase_if(inputs, [&](ValueId id) {
      const Dims strides = select(along.space.strides(flow[id]), along.space.groups.front().axes);
      return std::ranges::all_of(strides, [](std::int64_t stride) { return stride == 0; });
    });
    return inputs;
  }

 private:
  void add_across(const Dataflow& flow, Values totals, Values outputs) {
    across.space = along.space;
    std::swap(across.space.groups.front().index, across.space.groups.back().index);
    across.along_columns = false;
    across.rows = along.columns;
    across.columns = along.rows;
    across.totals = std::move(totals);
    across.per_row = std::move(outputs);
    for (const ValueId id : across.totals) across.summands.push_back(flow.producer(id).inputs[0]);
    across.streams = flow.streams(flow.inputs(across.summands), along.space.dims);
  }
};

/// `across` has a split for each block of `along`.
struct TwoWayShape {
  ReductionShape along, across;
};

/// The best guess comes first. There are none if registers do not hold a row, or the rows are too few to repay the
/// partial totals.
inline std::vector<TwoWayShape> two_way_shapes(const Dataflow& flow, const TwoWayReduction& both, const Gpu& gpu) {
  constexpr int registers_of_multiprocessor = 64 << 10;
  constexpr int least_rows_of_block = 8;
  // A vector takes room for this row and the next, for what the passes share, and for its columns' totals.
  int lane_bytes = 0;
  for (const ValueId id : flow.streams(both.held(flow), both.along.space.dims))
    lane_bytes += 2 * element_bytes(flow[id].type);
  for (const ValueId id : both.across.totals) lane_bytes += 2 * element_bytes(flow.producer(id).compute);

  const std::int64_t vectors = both.along.column_vectors();
  std::vector<TwoWayShape> shapes;
  for (const auto& [slots, threads] : {std::pair{2, 256}, {1, 256}, {4, 128}, {2, 512}}) {
    const std::int64_t wanted = ceil_div(vectors, slots);
    if (wanted > 1024 || (slots > 1 && wanted < 8)) continue;
    ReductionShape along = {static_cast<int>(wanted <= 32 ? power_of_two_from(wanted) : round_up(wanted, 32))};
    along.teams = std::max(threads / along.members, 1);
    along.slots = static_cast<int>(ceil_div(vectors, along.members));
    const int registers = 32 + along.slots * both.along.space.width * lane_bytes / 4;
    along.resident_threads =
        std::min(registers_of_multiprocessor / registers, saturating_residents) / along.threads() * along.threads();
    const std::int64_t blocks = std::int64_t{gpu.multiprocessors} * along.resident_threads / along.threads();
    if (registers > 255 || blocks < 2 || both.along.rows < blocks * std::max(least_rows_of_block, along.teams))
      continue;
    shapes.push_back({along, {.members = 64, .teams = 4, .splits = blocks}});
  }
  return shapes;
}

inline Program two_way_program(const Dataflow& flow, const TwoWayReduction& both, const TwoWayShape& shape) {
  const auto& [along, across] = both;
  Program program = start_program(flow, {"reduce/two_way.cuh"});
  define_reduction(program, flow, along, shape.along);
  const std::string passes = joined(define_reduction_passes(program, flow, along, shape.along, both.held(flow)), ", ");

  define_reduction(program, flow, across, shape.across, "Across");
  const Values inputs = flow.inputs(across.summands);
  Functor functor{
      .space = along.space, .given = along.totals, .held = without(inputs, without(inputs, both.held(flow)))};
  std::string totals;
  for (const ValueId id : across.totals) {
    totals += text(", ", functor.returned.size());
    functor.returned.push_back({flow.producer(id).inputs[0], flow.producer(id).compute});
  }
  program.define(functor_struct("AcrossOperands", flow, functor).constant("first_total", 0));

  const std::string across_pass = text("ReductionPass<AcrossConfig, AcrossOperands", totals, '>');
  program.add_kernel(
      {"weft_reduce_both_ways", shape.across.splits, shape.along.threads(), shape.along.resident_threads},
      text("TwoWayReduction<Config, ", across_pass, ">::reduce_partially<Epilogue, ", passes, '>'));
  program.add_kernel({"weft_reduce_total", shape.across.row_blocks(across), shape.across.threads()},
                     text("SplitPass<", across_pass, ">::combine_partials<AcrossEpilogue>"));
  return program;
}

inline Offer offer_two_way_reduction(Variants variants, const TwoWayReduction& both) {
  const Dataflow& flow = variants.flow();
  const auto& [along, across] = both;
  if (flow.step().is_ranged()) return decline("only with fixed sizes does it reduce along rows and across them");
  if (along.rows * along.columns < 16 * variants.target().saturating_threads() ||
      without(along.streams, across.streams) == along.streams) {
    return decline("its reductions along rows and across them share too little data");
  }
  Reduction all = along;
  all.streams = concatenated(along.streams, across.streams);
  if (!is_coalesced(flow, all)) return decline("its tensors lie in memory in different orders");
  Values before_totals = flow.cone(both.operands());
  std::erase_if(before_totals, [&](ValueId id) { return both.along.depth[id] > 0; });
  if (repeats_too_much(flow, before_totals, along.space.dims))
    return decline("it would repeat costly work on broadcast values");

  for (const TwoWayShape& shape : two_way_shapes(flow, both, variants.target().gpu)) {
    variants.add(shape.along.label(along) + ", and across them", 1.1,
                 [both, shape](const Dataflow& step) { return two_way_program(step, both, shape); });
  }
  return variants.is_empty() ? decline("its rows are too long or too few to reduce across them too") : variants.offer();
}

}  // namespace weft::detail::jit
