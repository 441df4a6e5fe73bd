// Steps of pointwise nodes and reductions over the same axes: norms, softmax, statistics and global pooling.
//
// Pass p over a row adds up the totals of depth p + 1, and stores the full outputs of depth p.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/quantizer.hpp"
#include "weft/engines/jit/families/reduction_cluster.hpp"
#include "weft/engines/jit/families/reduction_shape.hpp"

namespace weft::detail::jit {

/// Defines the functor of one pass, and returns its `ReductionPass`.
inline std::string define_reduction_pass(Program& program, const Dataflow& flow, const Reduction& r,
                                         const ReductionShape& shape, const Values& row, int pass) {
  Functor functor{.space = r.space, .stored = r.at_depth(r.full, pass), .caching = shape.caching};
  functor.indices = {"row", "column"};
  Values results = functor.stored;
  const bool quantizes = contains(results, flow.quantized());
  if (quantizes) functor.returned = {{flow.quantized(), f32}};
  std::erase_if(functor.stored, [&](ValueId id) { return !contains(flow.outputs(), id); });
  for (const ValueId id : r.totals) {
    if (r.depth[id] <= pass) functor.given.push_back(id);
  }
  std::string totals;
  for (const ValueId id : r.at_depth(r.totals, pass + 1)) {
    totals += text(", ", functor.given.size() + functor.returned.size());
    results.push_back(flow.producer(id).inputs[0]);
    functor.returned.push_back({results.back(), flow.producer(id).compute});
  }

  const Values inputs = flow.inputs(results);
  if (shape.holds(r)) {
    functor.held = pass == 0 ? row : without(row, without(row, inputs));
  } else {
    functor.held = flow.streams(inputs, r.space.dims);
  }
  const std::string name = program.define(functor_struct(text("Pass", pass), flow, functor)
                                              .constant("first_total", static_cast<int>(functor.given.size())));
  return text("ReductionPass<Config, ", quantizes ? with_quantizer(program, flow, r.space, name) : name, totals, '>');
}

/// If the shape holds a row, the first pass loads the inputs in `row` for all.
inline std::vector<std::string> define_reduction_passes(Program& program, const Dataflow& flow, const Reduction& r,
                                                        const ReductionShape& shape, const Values& row) {
  const bool has_last_pass = !r.at_depth(r.full, r.total_depth()).empty();
  std::vector<std::string> passes(r.total_depth() + has_last_pass);
  for (int pass = 0; pass < std::ssize(passes); ++pass) {
    passes[pass] = define_reduction_pass(program, flow, r, shape, row, pass);
  }
  return passes;
}

/// Defines `Config` and `Epilogue`, with `prefix` before their names, and makes room for the partial results.
inline void define_reduction(Program& program, const Dataflow& flow, const Reduction& r, const ReductionShape& shape,
                             const std::string& prefix = {}) {
  std::vector<std::string> accumulators;
  for (const ValueId id : r.totals) accumulators.push_back(accumulator_type(flow, id, r.row_width()));
  const int total_bytes = widest_total_bytes(flow, r);
  const SymInt rows = flow.symbols()(r.rows);
  const SymInt columns = flow.symbols()(r.columns);
  Struct config(prefix + "Config");
  config.constant("along_columns", r.along_columns)
      .extent("rows", rows)
      .extent("columns", columns)
      .constant("is_ragged", r.space.is_ragged())
      .constant("width", r.space.width)
      .constant("members", shape.members)
      .constant("teams", shape.teams)
      .constant("slots", shape.slots)
      .extent("chunks", ceil_div(columns, shape.members * shape.slots * r.column_width()))
      .constant("splits", shape.splits)
      .type("Totals", text("Tuple<", joined(accumulators, ", "), '>'))
      .constant("total_bytes", total_bytes);
  if (shape.splits > 1 && !shape.is_cluster) {
    const std::int64_t entries = (shape.splits + 1) * shape.row_blocks(r) * shape.teams;
    const std::int64_t stride = round_up(entries * r.row_width() * total_bytes, workspace_alignment);
    config.constant("u64", "workspace_stride", text(stride));
    program.workspace_bytes = stride * r.totals.size();
  }
  program.define(config);
  Functor epilogue{.space = r.space, .given = r.totals, .stored = r.per_row, .indices = {"row", "column"}};
  epilogue.space.width = r.row_width();
  program.define(functor_struct(prefix + "Epilogue", flow, epilogue));
}

inline Program reduction_program(const Dataflow& flow, const ReductionShape& shape) {
  const Reduction r = reduction_of(flow);
  Program program = start_program(flow, {shape.splits > 1 ? "reduce/split.cuh" : "reduce/reduce.cuh"});
  define_reduction(program, flow, r, shape);
  const Values others = shape.caching == Caching::in_order ? flow.inputs(r.full) : r.streams;
  const std::vector<std::string> passes =
      define_reduction_passes(program, flow, r, shape, flow.inputs(concatenated(r.summands, others)));

  const int depth = r.total_depth();
  const SymInt row_blocks = ceil_div(flow.symbols()(r.rows), shape.teams * r.row_width());
  const auto add = [&](const std::string& name, std::int64_t splits, const std::string& instance) {
    program.add_kernel({name, row_blocks * splits, shape.threads(), shape.resident_threads}, instance);
  };
  if (shape.splits == 1) {
    add("weft_reduce", 1, text("reduce_rows<Config, Epilogue, ", joined(passes, ", "), '>'));
    return program;
  }
  for (int pass = 0; pass < depth; ++pass) {
    add(text("weft_reduce_partial", pass), shape.splits, text("SplitPass<", passes[pass], ">::reduce_partially"));
    add(text("weft_reduce_total", pass), 1, text("SplitPass<", passes[pass], ">::combine_partials<Epilogue>"));
  }
  if (std::ssize(passes) > depth)
    add("weft_reduce_apply", shape.splits, text("SplitPass<", passes.back(), ">::reduce_partially"));
  return program;
}

inline Program cluster_reduction_program(const Dataflow& flow, const ReductionShape& shape, int shared_bytes) {
  const Reduction r = reduction_of(flow);
  Program program = start_program(flow, {"reduce/cluster.cuh"});
  program.shared_bytes = shared_bytes;
  define_reduction(program, flow, r, shape);
  Values of_row = without(flow.inputs(concatenated(r.summands, r.full)), r.streams);
  std::erase_if(of_row, [&](ValueId id) {
    return std::ranges::any_of(r.space.groups.front().axes,
                               [&](int axis) { return r.space.strides(flow[id])[axis] != 0; });
  });
  const auto define_loader = [&](const std::string& name, const Values& inputs) {
    return program.define(functor_struct(
        name, flow, {.space = r.space, .held = inputs, .caching = shape.caching, .indices = {"row", "column"}}));
  };
  const std::string streams = define_loader("Streams", r.streams);
  const std::string rows = define_loader("OfRow", of_row);
  const std::string passes =
      joined(define_reduction_passes(program, flow, r, shape, concatenated(r.streams, of_row)), ", ");
  program.add_kernel({.name = "weft_reduce_in_cluster",
                      .blocks = shape.row_blocks(r) * shape.splits,
                      .threads = shape.threads(),
                      .resident_threads = shape.resident_threads,
                      .cluster = static_cast<int>(shape.splits)},
                     template_id("reduce_in_cluster", "Config", shared_bytes, streams, rows, "Epilogue", passes));
  return program;
}

/// Adds the shapes of clusters that are promising, or else the others.
inline void add_cluster_reductions(Variants& variants, const Reduction& r, bool promising) {
  const ClusterShapes shapes(variants.flow(), r, variants.target().gpu);
  for (const ReductionShape& shape : shapes.all()) {
    if (shapes.is_promising(shape) != promising) continue;
    const auto bytes = static_cast<int>(shapes.shared_bytes(shape));
    variants.add(shape.label(r), promising ? 1.2 : 1.7,
                 [shape, bytes](const Dataflow& step) { return cluster_reduction_program(step, shape, bytes); });
  }
}

/// Why the step is not one reduction with the pointwise work around it; empty if it is.
inline std::string reduction_obstacle(const Dataflow& flow) {
  const Dims dims = reduction_dims(flow);
  const auto dims_of = [&](ValueId id) { return with_rank(flow[id].dims, rank(dims)); };
  const Dims kept = dims_of(flow.anchors().front());
  for (const ValueId id : flow.anchors()) {
    const Node& node = flow.producer(id);
    if (dims_of(node.inputs[0]) != dims || dims_of(id) != kept) {
      return text(node.name, " reduces another shape or other axes");
    }
  }
  for (const ValueId id : flow.outputs()) {
    if (dims_of(id) != dims && dims_of(id) != kept) {
      return text(flow[id].name, " has neither the reduction's shape nor its operand's");
    }
  }
  return {};
}

/// Whether all full-sized tensors are innermost where the vectors run.
inline bool is_coalesced(const Dataflow& flow, const Reduction& r) {
  const Axes& run = r.space.groups.back().axes;
  for (const ValueId id : concatenated(r.streams, r.full)) {
    if (run.empty() || r.space.strides(flow[id])[run.back()] == 0) continue;
    if (memory_order(flow[id], r.space.dims).back() != run.back()) return false;
  }
  return true;
}

/// `is_merge` says that the step holds several of the caller's ops, which could also run apart.
inline Offer offer_reduction(Variants variants, bool is_merge) {
  const Dataflow& flow = variants.flow();
  if (const std::string obstacle = reduction_obstacle(flow); !obstacle.empty()) return decline(obstacle);
  const Reduction r = reduction_of(flow);
  const bool is_small = r.rows * r.columns < (1 << 16);
  const bool is_smooth = is_small || is_coalesced(flow, r);
  if (is_merge && !is_smooth) return decline("its tensors lie in memory in different orders");
  // Work that follows a total is done once for each row, or at most for each vector.
  Values before_totals = flow.cone(concatenated(r.summands, r.full));
  std::erase_if(before_totals, [&](ValueId id) { return r.depth[id] > 0; });
  if (is_merge && repeats_too_much(flow, before_totals, r.space.dims)) {
    return decline("it would repeat costly work on broadcast values");
  }

  const int block_members = flow.quantizer() != nullptr ? members_of_block(flow, r.space) : 1;
  if (flow.quantizer() != nullptr && (block_members == 0 || r.depth[flow.quantized()] != r.total_depth()))
    return decline("its last pass does not make the blocks that it quantizes");

  const std::vector<ReductionShape> shapes = ReductionShapes(r, variants.target()).all();
  const bool tries_clusters = is_smooth && shapes.front().splits > 1;
  if (tries_clusters) add_cluster_reductions(variants, r, true);
  for (const ReductionShape& shape : shapes) {
    if (shape.members % block_members != 0) continue;
    const int rereads = shape.holds(r) ? 0 : r.total_depth() - (r.full.empty() ? 1 : 0);
    variants.add(shape.label(r), (is_smooth ? 1 : 3) * (1 + 0.3 * rereads),
                 [shape](const Dataflow& step) { return reduction_program(step, shape); });
  }
  if (tries_clusters) add_cluster_reductions(variants, r, false);
  return variants.offer();
}

}  // namespace weft::detail::jit
