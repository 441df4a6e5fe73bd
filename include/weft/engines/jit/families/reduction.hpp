// Steps of pointwise nodes and reductions over the same axes: norms, softmax, statistics and global pooling.
//
// Pass p over a row adds up the totals of depth p + 1, and stores the full outputs of depth p. A row that is split
// over blocks takes two launches for each pass: one writes partial results to the workspace, and the next joins
// them in a fixed order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engines/jit/families/reduction_shape.hpp"

namespace weft::detail::jit {

class ReductionWriter {
 public:
  ReductionWriter(const Dataflow& flow, const ReductionShape& shape)
      : flow_(flow), r_(reduction_of(flow)), shape_(shape), program_(start_program(flow)) {}

  Program write() && {
    if (shape_.splits > 1) {
      add_split_stages();
    } else {
      add_single_stage();
    }
    return std::move(program_);
  }

 private:
  static constexpr std::string_view locate =
      R"cuda(
const Index column = ((chunk * slots + slot) * members + member) * column_width;
const int column_lanes = lanes_at<columns, column_width, u64(chunks) * slots * members * column_width>(column);
const int lanes = along_columns ? (row_lanes ? column_lanes : 0) : (column_lanes ? row_lanes : 0);
)cuda";

  void add_single_stage() {
    Body body(flow_, r_.space, shape_.caching);
    std::string code;
    if (shape_.holds(r_)) {
      const Values others = shape_.caching == Caching::in_order ? flow_.inputs(r_.full) : r_.streams;
      code = "constexpr Index chunk = 0;\n" + body.hold(flow_.inputs(concatenated(r_.summands, others)), locate);
    }
    for (int pass = 0; pass <= r_.total_depth(); ++pass) {
      code += start_totals(pass) + sweep(body, pass);
      for (const ValueId id : totals_of(pass)) {
        code += join_team(id);
        code += finish(id);
      }
    }
    add_stage(shape_.row_blocks(r_), "weft_reduce", code + store_per_row());
  }

  void add_split_stages() {
    constexpr std::string_view gather = R"cuda(
#pragma unroll 4
for (Index other = member; other < splits; other += members) {
  const Lanes<$type, row_width> partial = partials$id[other * row_vectors];
  EACH(i, row_width) r$id[i] = $join(r$id[i], partial[i]);
}
)cuda";
    const Body body(flow_, r_.space, shape_.caching);
    std::string known = declare_partials();
    for (int pass = 0; pass < r_.total_depth(); ++pass) {
      std::string partial = known + start_totals(pass) + sweep(body, pass);
      std::string total = known + start_totals(pass);
      for (const ValueId id : totals_of(pass)) {
        partial += text(join_team(id), "if (member == 0) partials", id, "[split * row_vectors] = r", id, ";\n");
      }
      for (const ValueId id : totals_of(pass)) {
        total += fill(gather, {{"id", id}, {"type", reducer(id).type}, {"join", reducer(id).join().name()}});
        total +=
            text(join_team(id), finish(id), "if (member == 0) partials", id, "[splits * row_vectors] = r", id, ";\n");
        known += text("const auto r", id, " = partials", id, "[splits * row_vectors];\n");
      }
      if (pass + 1 == r_.total_depth()) total += store_per_row();
      add_stage(shape_.row_blocks(r_) * shape_.splits, text("weft_reduce_partial", pass), partial);
      add_stage(shape_.row_blocks(r_), text("weft_reduce_total", pass), total);
    }
    const std::string last = sweep(body, r_.total_depth());
    if (!last.empty()) add_stage(shape_.row_blocks(r_) * shape_.splits, "weft_reduce_apply", known + last);
  }

  void add_stage(std::int64_t blocks, const std::string& name, std::string_view statements) {
    constexpr std::string_view skeleton = R"cuda(
constexpr bool along_columns = $along_columns;
constexpr int members = $members, teams = $teams, slots = $slots, width = $width;
constexpr int row_width = along_columns ? 1 : width, column_width = along_columns ? width : 1;
constexpr int member_stride = along_columns ? 1 : teams;
constexpr Index rows = $rows, columns = $columns, chunks = $chunks, splits = $splits;
constexpr Index row_blocks = $row_blocks, row_vectors = row_blocks * teams;
const Index split = splits > 1 ? block / row_blocks : 0;
const u32 member = along_columns ? thread % members : thread / teams;
const Index row_vector = (block - split * row_blocks) * teams + (along_columns ? thread / members : thread % teams);
const Index row = row_vector * row_width;
const int row_lanes = lanes_at<rows, row_width, u64(row_vectors) * row_width>(row);
constexpr int scratch_bytes = threads / 32 * (member_stride < 32 ? member_stride : 32) * row_width * $bytes;
SHARED Lanes<u64, 2> scratch[2][(scratch_bytes + 15) / 16];
$statements
)cuda";
    int bytes = 0;
    for (const ValueId id : r_.totals) bytes = std::max(bytes, element_bytes(reducer(id).type));
    program_.add_stage({name, blocks, shape_.threads(), shape_.resident_threads},
                       fill(skeleton, {{"along_columns", r_.along_columns},
                                       {"members", shape_.members},
                                       {"teams", shape_.teams},
                                       {"slots", shape_.slots},
                                       {"width", r_.space.width},
                                       {"rows", r_.rows},
                                       {"columns", r_.columns},
                                       {"chunks", shape_.chunks(r_)},
                                       {"splits", shape_.splits},
                                       {"row_blocks", shape_.row_blocks(r_)},
                                       {"bytes", bytes},
                                       {"statements", statements}}));
  }

  /// Each total has [splits + 1][row vectors] entries in the workspace: the partial results, then the final one.
  std::string declare_partials() {
    std::string code;
    for (const ValueId id : r_.totals) {
      const DataType type = reducer(id).type;
      code += text("auto* partials", id, " = reinterpret_cast<Lanes<", type, ", row_width>*>(at.workspace + ",
                   program_.workspace_bytes, ") + row_vector;\n");
      const std::int64_t entries = (shape_.splits + 1) * shape_.row_blocks(r_) * shape_.teams;
      program_.workspace_bytes += round_up(entries * r_.row_width() * element_bytes(type), workspace_alignment);
    }
    return code;
  }

  /// One pass over the block's share of a row. A loop adds up each chunk by itself first, which keeps the rounding
  /// error of a long sum small.
  std::string sweep(Body body, int pass) const {
    constexpr std::string_view over_slots = R"cuda(
EACH(slot, slots) {
  $locate
  $work
}
)cuda";
    constexpr std::string_view over_chunks = R"cuda(
for (Index chunk = split; chunk < chunks; chunk += splits) {
  $start
  $loads
  $slots
  $join
}
)cuda";
    const Values outputs = outputs_of(pass);
    const std::string_view accumulator = shape_.holds(r_) ? "r" : "part";
    Values summands;
    std::string start;
    std::string take;
    std::string join;
    for (const ValueId id : totals_of(pass)) {
      const std::string lane = text(accumulator, id, "[i]");
      summands.push_back(flow_.producer(id).inputs[0]);
      start += declare_neutral(id, accumulator);
      take += text("if (", r_.space.is_ragged() ? "i" : "0", " < lanes) ", lane, " = ",
                   reducer(id).take(lane, body.read(summands.back(), reducer(id).type)), ";\n");
      join += text("EACH(i, row_width) r", id, "[i] = ", reducer(id).join().name(), "(r", id, "[i], ", lane, ");\n");
    }
    if (r_.columns == 0 || (outputs.empty() && summands.empty())) return {};
    const Values streams = flow_.streams(flow_.inputs(concatenated(outputs, summands)), r_.space.dims);
    const std::string loads = shape_.holds(r_) ? "" : body.hold(streams, locate);
    std::string slots = fill(over_slots, {{"locate", locate}, {"work", body.evaluate(outputs, summands, take)}});
    if (shape_.holds(r_)) return slots;
    return fill(over_chunks, {{"start", start}, {"loads", loads}, {"slots", slots}, {"join", join}});
  }

  std::string store_per_row() const {
    constexpr std::string_view skeleton = R"cuda(
if (member == 0) {
  constexpr int width = row_width;
  constexpr Index column = 0;
  const int lanes = row_lanes;
  $work
}
)cuda";
    if (r_.per_row.empty()) return {};
    Space space = r_.space;
    space.width = r_.row_width();
    return fill(skeleton, {{"work", Body(flow_, space).evaluate(r_.per_row)}});
  }

  std::string declare_neutral(ValueId id, std::string_view prefix) const {
    return text("Lanes<", reducer(id).type, ", row_width> ", prefix, id, ";\nEACH(i, row_width) ", prefix, id,
                "[i] = ", reducer(id).neutral(), ";\n");
  }

  std::string start_totals(int pass) const {
    std::string code;
    for (const ValueId id : totals_of(pass)) code += declare_neutral(id, "r");
    return code;
  }

  /// Calls take turns at the two scratch areas, so that one barrier for each is enough.
  std::string join_team(ValueId id) {
    return text("all_reduce<members, member_stride, ", reducer(id).join().name(), ">(r", id, ", scratch[", joins_++ % 2,
                "]);\n");
  }

  std::string finish(ValueId id) const {
    const std::string lane = text('r', id, "[i]");
    return text("EACH(i, row_width) ", lane, " = ", reducer(id).finish(lane, "columns"), ";\n");
  }

  Reducer reducer(ValueId id) const { return reducer_of(flow_, id); }

  Values totals_of(int pass) const {
    Values totals = r_.totals;
    std::erase_if(totals, [&](ValueId id) { return r_.depth[id] != pass + 1; });
    return totals;
  }

  Values outputs_of(int pass) const {
    Values outputs = r_.full;
    std::erase_if(outputs, [&](ValueId id) { return r_.depth[id] != pass; });
    return outputs;
  }

  const Dataflow& flow_;
  Reduction r_;
  ReductionShape shape_;
  Program program_;
  int joins_ = 0;
};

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

  for (const ReductionShape& shape : ReductionShapes(r, variants.target()).all()) {
    const int rereads = shape.holds(r) ? 0 : r.total_depth() - (r.full.empty() ? 1 : 0);
    variants.add(shape.label(r), (is_smooth ? 1 : 3) * (1 + 0.3 * rereads),
                 [shape](const Dataflow& step) { return ReductionWriter(step, shape).write(); });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
