// Top-k and argmax, with the pointwise work before and after them. The kernels are in device/top_k.
//
// Long rows with a small k take one launch of a radix select. All others take a merge sort whose lists stop growing at
// k. Between its launches the workspace holds sorted lists, [rows, lists, length], where both sizes are powers of two.
// Blocks merge them a tile at a time in shared memory, until each row has one. Lists too long for that merge in the
// workspace, a launch for each round. For k = 1 the first launch is a plain scan.
// For a greater k, rows of a ranged length are sorted as if they had their largest.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/row_selection.hpp"
#include "weft/ops/top_k.hpp"

namespace weft::detail::jit {

/// The tensor whose layout decides how the data of a top-k is read.
inline const Value& top_k_leader(const Dataflow& flow, const Node& node) {
  const ValueId data = node.inputs[0];
  const Values streams = flow.streams(flow.inputs({data}), flow[data].dims);
  return flow[streams.empty() ? data : streams.front()];
}

inline Space top_k_space(const Dataflow& flow, const Node& node) {
  const Dims& dims = flow[node.inputs[0]].dims;
  const int axis = node.op.as<TopK>()->axis;
  return {dims, {{"row", without(memory_order(top_k_leader(flow, node), dims), {axis})}, {"column", {axis}}}};
}

/// Whether the axis is the innermost in memory.
inline bool has_contiguous_rows(const Dataflow& flow, const Node& node) {
  const Axes order = memory_order(top_k_leader(flow, node), flow[node.inputs[0]].dims);
  return !order.empty() && order.back() == node.op.as<TopK>()->axis;
}

/// A program that defines the arguments of the device's `TopK<Config, Element, Epilogue>`.
inline Program start_top_k(const Dataflow& flow, const Node& node) {
  const TopK& op = *node.op.as<TopK>();
  const Space space = top_k_space(flow, node);
  Program program = start_program(flow);
  program.define(Struct("Config")
                     .type("T", node.compute)
                     .extent("rows", flow.symbols()(space.size(space.groups.front().axes)))
                     .extent("columns", flow.symbols()(space.length()))
                     .constant("k", op.k)
                     .constant("largest", op.largest)
                     .constant("nan_first", op.nan_first));
  program.define(functor_struct("Element", flow, {.space = space, .returned = {{node.inputs[0], node.compute}}}));
  program.define(functor_struct("Epilogue", flow,
                                {.space = {flow[node.outputs.front()].dims, space.groups},
                                 .given = {node.outputs[TopK::values], node.outputs[TopK::indices]},
                                 .stored = flow.outputs()}));
  return program;
}

inline Program top_k_selection(const Dataflow& flow, const RowSelection& selection, int cluster) {
  const Node& node = flow.producer(flow.anchors().front());
  Program program = start_top_k(flow, node);
  program.include("top_k/select.cuh");
  program.define(
      selection.start(program, flow, cluster).constant("length", node.op.as<TopK>()->k).constant("is_last", true));
  program.add_kernel(selection.stage("weft_select_top_k", cluster),
                     "select_top_k<TopK<Config, Element, Epilogue>, Shape, Elements>");
  return program;
}

/// The merge sort.
class TopKWriter {
 public:
  /// The first launch gives a thread about `load` vectors to scan, or entries to sort.
  TopKWriter(const Dataflow& flow, int load, std::int64_t saturating_threads)
      : flow_(flow),
        node_(flow.producer(flow.anchors().front())),
        op_(*node_.op.as<TopK>()),
        data_(node_.inputs[0]),
        streams_(flow.streams(flow.inputs({data_}), flow[data_].dims)),
        space_(top_k_space(flow, node_)),
        rows_(flow.symbols()(space_.size(space_.groups.front().axes))),
        columns_(flow.symbols()(space_.length())),
        longest_(power_of_two_from(op_.k)),
        entry_bytes_(2 * element_bytes(node_.compute)),
        load_(load),
        saturating_threads_(saturating_threads),
        program_(start_top_k(flow, node_)),
        lists_(power_of_two_from(columns_.most())) {}

  Program write() && {
    if (op_.k == 1) add_scan();
    const std::int64_t largest_tile = (32 << 10) / entry_bytes_;
    while (lists_ > 1) {
      if (program_.stages.empty()) {
        add_tile_merges(std::min<std::int64_t>(512 * load_, largest_tile));
      } else if (2 * length_ <= largest_tile) {
        add_tile_merges(largest_tile);
      } else {
        add_workspace_merge();
      }
    }
    return std::move(program_);
  }

 private:
  /// If rows are innermost in memory, a team is one thread.
  void add_scan() {
    constexpr int threads = 256;
    Space space = space_;
    space.widen_for(top_k_leader(flow_, node_), flow_.width_limit(streams_));
    const std::int64_t vectors = ceil_div(columns_.most(), space.width);
    const std::int64_t slots = std::min<std::int64_t>(space.width > 1 ? load_ : 4 * load_, vectors);
    const bool is_innermost = has_contiguous_rows(flow_, node_);
    const std::int64_t members = is_innermost ? std::min<std::int64_t>(power_of_two_from(vectors / slots), threads) : 1;
    const std::int64_t chunks = ceil_div(vectors, members * slots);
    // A few more trips to memory take less than a second launch.
    const std::int64_t fewest_threads = std::max<std::int64_t>(rows_.least(), 1) * members;
    lists_ = chunks <= 4 ? 1 : power_of_two_from(std::min(chunks, saturating_threads_ / fewest_threads));

    program_.include("top_k/argmax.cuh");
    program_.define(
        functor_struct("Elements", flow_, {.space = space, .returned = {{data_, node_.compute}}, .held = streams_}));
    add_pass("weft_argmax", ceil_div(rows_ * lists_ * members, threads), threads, "argmax_scan",
             next_pass().constant("members", members).constant("slots", slots).constant("splits", lists_),
             ", Elements");
  }

  void add_tile_merges(std::int64_t largest_tile) {
    const std::int64_t row_entries = lists_ * length_;
    const std::int64_t tile = std::clamp<std::int64_t>(row_entries, 128, largest_tile);
    const std::int64_t merged = std::min(tile, row_entries) / length_;  // the lists that become one
    const Struct pass = next_pass()
                            .constant("is_first", program_.stages.empty())
                            .constant("tile_size", tile)
                            .constant("rounds", std::countr_zero(static_cast<std::uint64_t>(merged)))
                            .constant("u64", "source_lists", text(lists_))
                            .constant("source_length", length_);
    merge(merged);
    add_pass("weft_merge_tiles", ceil_div(rows_ * row_entries, tile),
             static_cast<int>(std::min<std::int64_t>(tile, 1024)), "merge_tiles", pass);
  }

  void add_workspace_merge() {
    constexpr int threads = 256;  // it divides a list
    const SymInt blocks = rows_ * (lists_ * length_ / threads);
    const Struct pass = next_pass().constant("source_length", length_);
    merge(2);
    add_pass("weft_merge_lists", blocks, threads, "merge_lists", pass);
  }

  /// Each `count` lists become one.
  void merge(std::int64_t count) {
    program_.include("top_k/merge.cuh");
    length_ = std::min(count * length_, longest_);
    lists_ /= count;
  }

  Struct next_pass() const { return Struct(text("Pass", program_.stages.size())); }

  /// The pass makes the lists that `lists_` and `length_` describe by now. `functors` are further template arguments.
  /// Passes take turns at two areas of the workspace. None writes more than the one before.
  void add_pass(std::string_view name, const SymInt& blocks, int threads, std::string_view kernel, Struct pass,
                std::string_view functors = {}) {
    const std::size_t stage = program_.stages.size();
    if (stage < 2 && lists_ > 1) {
      areas_[stage] = program_.workspace_bytes;
      program_.workspace_bytes += round_up(rows_ * lists_ * length_ * entry_bytes_, workspace_alignment);
    }
    program_.define(pass.constant("threads", threads)
                        .wide_extent("source", areas_[(stage + 1) % 2])
                        .wide_extent("target", areas_[stage % 2])
                        .constant("length", length_)
                        .constant("is_last", lists_ == 1));
    program_.add_kernel({text(name, stage), blocks, threads, saturating_residents},
                        text(kernel, "<TopK<Config, Element, Epilogue>, ", pass.name(), functors, '>'));
  }

  const Dataflow& flow_;
  const Node& node_;
  const TopK& op_;
  ValueId data_;
  Values streams_;
  Space space_;
  SymInt rows_;
  SymInt columns_;
  std::int64_t longest_;
  int entry_bytes_;
  int load_;
  std::int64_t saturating_threads_;
  Program program_;
  std::int64_t lists_;  // in a row, after the stages so far
  std::int64_t length_ = 1;
  SymInt areas_[2];
};

inline Offer offer_top_k(Variants variants) {
  const Dataflow& flow = variants.flow();
  const Node& node = flow.producer(flow.anchors().front());
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != flow[node.outputs.front()].dims) {
      return decline(flow[id].name, " does not have the shape of ", node.name);
    }
  }
  const std::int64_t k = node.op.as<TopK>()->k;
  if (flow.symbols().is_ranged(k)) return decline("the k of ", node.name, " must be fixed");
  const std::int64_t threads = variants.target().saturating_threads();
  const bool scans = k == 1;
  const Space space = top_k_space(flow, node);
  const bool is_long = flow.symbols()(space.length()).most() >= std::max<std::int64_t>(2048, 8 * k);
  if (!scans && is_long && k <= RowSelection::most_threads && element_bytes(node.compute) == 4 &&
      has_contiguous_rows(flow, node)) {
    RowSelection(flow, node.inputs[0], space, node.compute, variants.target().gpu, k)
        .add_variants(variants, "top-k by selection", top_k_selection);
    return variants.offer();
  }
  // On a few rows latency counts, so more threads take less each.
  const bool is_small = scans && flow[node.inputs[0]].elements() < 16 * threads;
  for (const int load : {is_small ? 2 : 4, 4, 2, scans ? 1 : 8}) {
    variants.add(scans ? text("argmax, scan x ", load) : text("top-k, tiles of ", 512 * load), scans ? 1 : 4,
                 [=](const Dataflow& step) { return TopKWriter(step, load, threads).write(); });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
