// How threads share out a step that reduces: what it reduces, and the launch shapes that suit that.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"

namespace weft::detail::jit {

/// A step of pointwise nodes and reductions over the same axes. Each `row` is reduced over its `column`s, whichever
/// of the two is innermost in memory. Vectors run along that one.
struct Reduction {
  Space space;
  bool along_columns = true;  ///< Whether the vectors run along the reduced axes.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Values totals;           ///< The results of the reductions, by depth.
  Values summands;         ///< Their operands.
  Values full;             ///< The outputs with an element for each column, and what the step quantizes.
  Values per_row;          ///< The other outputs.
  Values streams;          ///< The inputs with an element for each column.
  std::vector<int> depth;  ///< By value: the passes over a row that must end before it is known.

  int row_width() const { return along_columns ? 1 : space.width; }
  int column_width() const { return along_columns ? space.width : 1; }
  std::int64_t row_vectors() const { return ceil_div(rows, row_width()); }
  std::int64_t column_vectors() const { return ceil_div(columns, column_width()); }
  int total_depth() const { return depth[totals.back()]; }

  Values at_depth(Values ids, int wanted) const {
    std::erase_if(ids, [&](ValueId id) { return depth[id] != wanted; });
    return ids;
  }
};

/// The axes of `dims` that `total` reduces, without those of size 1.
inline Axes reduced_axes(const Dataflow& flow, ValueId total, const Dims& dims) {
  const Dims kept = with_rank(flow[total].dims, rank(dims));
  Axes axes = axis_range(0, rank(dims));
  std::erase_if(axes, [&](int axis) { return kept[axis] == dims[axis]; });
  return axes;
}

/// The dims of the first reduction's operand, at the highest rank in the step.
inline Dims reduction_dims(const Dataflow& flow) {
  const Dims& dims = flow[flow.producer(flow.anchors().front()).inputs[0]].dims;
  int highest = rank(dims);
  for (const ValueId id : flow.results()) highest = std::max(highest, flow[id].rank());
  return with_rank(dims, highest);
}

inline std::vector<int> reduction_depths(const Dataflow& flow) {
  std::vector<int> depth(flow.step().ir.values.size());
  for (const ValueId id : flow.results()) {
    for (const ValueId operand : Dataflow::operands_of(flow.producer(id))) {
      depth[id] = std::max(depth[id], depth[operand]);
    }
    if (!flow.is_elementwise(id)) ++depth[id];
  }
  return depth;
}

/// The part of the step that has these totals and outputs.
inline Reduction reduction_of(const Dataflow& flow, const Values& totals, const Values& outputs) {
  const Dims dims = reduction_dims(flow);
  Reduction r;
  r.totals = totals;
  r.depth = reduction_depths(flow);
  for (const ValueId id : r.totals) r.summands.push_back(flow.producer(id).inputs[0]);
  sort_by(r.totals, [&](ValueId id) { return r.depth[id]; });
  for (const ValueId id : outputs) {
    (with_rank(flow[id].dims, rank(dims)) == dims ? r.full : r.per_row).push_back(id);
  }
  if (flow.quantizer() != nullptr && !contains(r.full, flow.quantized())) r.full.push_back(flow.quantized());
  r.streams = flow.streams(flow.inputs(concatenated(r.summands, r.full)), dims);

  const Values traffic = concatenated(r.streams, r.full);
  const Value& leader = flow[traffic.empty() ? r.summands.front() : traffic.front()];
  const Axes order = memory_order(leader, dims);
  const Group row{"row", without(order, reduced_axes(flow, r.totals.front(), dims))};
  const Group column{"column", without(order, row.axes)};
  r.along_columns = order.empty() || contains(column.axes, order.back());
  r.space = {dims, r.along_columns ? std::vector{row, column} : std::vector{column, row}};
  r.rows = r.space.size(row.axes);
  r.columns = r.space.size(column.axes);
  if (r.columns == 0) return r;
  r.space.widen_for(leader, flow.width_limit(traffic));
  // Stores go through L1 to L2, so vectors on misaligned rows would send each sector there once for each lane.
  for (const ValueId id : r.full) {
    const bool lies_along = !order.empty() && r.space.strides(flow[id])[order.back()] == 1;
    if (lies_along && r.space.access(flow[id]).kind == Access::scattered) r.space.widen_for(flow[id], r.space.width);
  }
  return r;
}

inline Reduction reduction_of(const Dataflow& flow) { return reduction_of(flow, flow.anchors(), flow.outputs()); }

inline int widest_total_bytes(const Dataflow& flow, const Reduction& r) {
  int bytes = 0;
  for (const ValueId id : r.totals) bytes = std::max(bytes, element_bytes(flow.producer(id).compute));
  return bytes;
}

/// A team of `members` threads shares a row (or a vector of rows), and a block holds `teams` of them. A team passes
/// over its row in chunks, of which each member takes `slots` vectors. `splits` blocks take turns at the chunks.
struct ReductionShape {
  int members = 1;
  int teams = 1;
  int slots = 1;
  std::int64_t splits = 1;
  Caching caching = Caching::normal;  ///< With `in_order` all inputs load at the start, which costs registers.
  int resident_threads = 0;           ///< As in `Stage`.
  bool is_cluster = false;            ///< Whether the splits form one, and keep their chunks in shared memory.

  int threads() const { return members * teams; }
  std::int64_t chunks(const Reduction& r) const { return ceil_div(r.column_vectors(), members * slots); }
  std::int64_t row_blocks(const Reduction& r) const { return ceil_div(r.row_vectors(), teams); }

  /// Whether a row stays on the chip from pass to pass.
  bool holds(const Reduction& r) const { return is_cluster || chunks(r) == 1; }

  std::string label(const Reduction& r) const {
    const char* kind = r.along_columns ? "rows, " : "columns, ";
    return text(is_cluster ? "cluster, " : kind, teams, " x ", members, " threads x ", slots,
                splits > 1      ? text(", split ", splits)
                : chunks(r) > 1 ? ", looped"
                                : "",
                caching == Caching::normal ? "" : text(", ", caching));
  }
};

/// Picks shapes for one reduction.
class ReductionShapes {
 public:
  ReductionShapes(const Reduction& reduction, const Target& target) : r_(reduction), target_(target) {}

  /// The best guess comes first.
  std::vector<ReductionShape> all() const {
    if (!r_.along_columns) {
      const int teams = preferred_teams();
      return {across_rows(teams), across_rows(teams / 2), across_rows(std::min(teams * 2, 32))};
    }
    const int slots = preferred_slots();
    std::vector<ReductionShape> shapes = {along_row(slots), along_row(std::min(slots * 2, most_slots())),
                                          along_row(std::max(slots / 2, 1))};
    if (const ReductionShape first = shapes.front(); !first.holds(r_) && first.splits == 1) {
      shapes.push_back(streamed({.members = first.members == 512 ? 1024 : 512}));
    }
    for (const Caching caching : {Caching::normal, Caching::in_order, Caching::bypass_l1, Caching::evict_first}) {
      if ((caching == Caching::bypass_l1 || caching == Caching::evict_first) && !is_large()) continue;
      if (caching == Caching::in_order && !shapes.front().holds(r_)) continue;
      shapes.push_back(shapes.front());
      shapes.back().caching = caching;
    }
    return shapes;
  }

 private:
  int stream_count() const { return std::max(static_cast<int>(r_.streams.size()), 1); }
  bool is_large() const { return r_.rows * r_.columns >= 64 * target_.saturating_threads(); }

  /// The slots that keep 64 bytes of a thread in flight, and the most that registers hold.
  int streaming_slots() const { return std::max((r_.space.width >= 4 ? 4 : 8) / stream_count(), 1); }
  int most_slots() const { return 2 * streaming_slots(); }

  /// With few rows, latency counts, so more threads take less each. With many long rows, blocks stay small enough
  /// for several to share a multiprocessor: one then loads while another computes.
  int preferred_slots() const {
    int slots = streaming_slots();
    if (is_large() && r_.column_vectors() > 256 * slots) return most_slots();
    while (slots > 1 && r_.rows * r_.column_vectors() < slots * target_.saturating_threads()) slots /= 2;
    return slots;
  }

  /// Members are neighbours in a warp. A team reads at least 8 vectors at a time, which is a cache line.
  ReductionShape along_row(int slots) const {
    const std::int64_t vectors = std::max<std::int64_t>(r_.column_vectors(), 1);
    const std::int64_t wanted = std::max(ceil_div(vectors, slots), std::min<std::int64_t>(vectors, 8));
    const int most_members = slots >= streaming_slots() && vectors <= 512 * most_slots() ? 512 : 1024;
    ReductionShape shape;
    shape.members = static_cast<int>(wanted <= 32 ? power_of_two_from(wanted)
                                                  : std::min<std::int64_t>(round_up(wanted, 32), most_members));
    // A block of 1024 threads has 64 registers for each.
    if (ceil_div(vectors, shape.members) > (shape.members > 512 ? streaming_slots() : most_slots())) {
      const ReductionShape split = streamed({.members = 256});
      if (split.splits > 1) return split;
      // The fewer rows a multiprocessor has in hand, the more of them its L1 still holds at the next pass.
      const bool is_wide = r_.rows < target_.gpu.multiprocessors || (r_.total_depth() > 1 && r_.columns > 1 << 15);
      return streamed({.members = is_wide ? 1024 : 512});
    }
    shape.slots = static_cast<int>(ceil_div(vectors, shape.members));
    shape.teams = std::max(128 / shape.members, 1);
    const bool is_one_wave = r_.rows * shape.members <= target_.saturating_threads();
    if (is_one_wave && shape.slots <= 2 && shape.members <= 512) shape.caching = Caching::in_order;
    // Bypassing costs a few per cent, and pays only where the rows would push their scales out of L1.
    if (is_large() && r_.columns >= 8192) shape.caching = Caching::bypass_l1;
    return shape;
  }

  /// Wide blocks read longer runs, and narrow ones give more blocks and more members to hold a row.
  int preferred_teams() const {
    int teams = 32;
    while (teams > 8 &&
           (r_.row_vectors() < teams * target_.gpu.multiprocessors || r_.columns * teams > 256 * most_slots())) {
      teams /= 2;
    }
    return teams;
  }

  /// Teams are neighbours in a warp.
  ReductionShape across_rows(int teams) const {
    const std::int64_t columns = std::max<std::int64_t>(r_.columns, 1);
    ReductionShape shape{.resident_threads = saturating_residents};
    shape.teams = static_cast<int>(power_of_two_from(std::min<std::int64_t>(teams, r_.row_vectors())));
    shape.members =
        static_cast<int>(power_of_two_from(std::min<std::int64_t>(256 / shape.teams, ceil_div(columns, 2))));
    shape.teams = std::max(shape.teams, 128 / shape.members);
    if (ceil_div(columns, shape.members) > most_slots()) return streamed(shape);
    shape.slots = static_cast<int>(ceil_div(columns, shape.members));
    return shape;
  }

  /// For rows that registers do not hold. They are split if they are long, and too few to fill the GPU.
  ReductionShape streamed(ReductionShape shape) const {
    shape.slots = streaming_slots();
    shape.resident_threads = saturating_residents;
    const std::int64_t blocks = target_.saturating_threads() / shape.threads();
    if (shape.row_blocks(r_) < target_.gpu.multiprocessors && 2 * shape.row_blocks(r_) <= blocks &&
        shape.chunks(r_) >= 8) {
      shape.splits = std::min(shape.chunks(r_), blocks / shape.row_blocks(r_));
    }
    return shape;
  }

  const Reduction& r_;
  const Target& target_;
};

}  // namespace weft::detail::jit
