// Top-k and argmax, with the pointwise work before and after them, as a merge sort whose lists stop growing at k.
//
// Between launches the workspace holds sorted lists, [rows, lists, length], where both sizes are powers of two. Blocks
// merge them a tile at a time in shared memory, until each row has one. Lists too long for that merge in the
// workspace, a launch for each round. For k = 1 the first launch is a plain scan.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/top_k_library.hpp"
#include "weft/ops/top_k.hpp"

namespace weft::detail::jit {

class TopKWriter {
 public:
  /// The first launch gives a thread about `load` vectors to scan, or entries to sort.
  TopKWriter(const Dataflow& flow, int load, std::int64_t saturating_threads)
      : flow_(flow),
        node_(flow.producer(flow.anchors().front())),
        op_(*node_.op.as<TopK>()),
        data_(node_.inputs[0]),
        streams_(flow.streams(flow.inputs({data_}), flow[data_].dims)),
        leader_(flow[streams_.empty() ? data_ : streams_.front()]),
        order_(memory_order(leader_, flow[data_].dims)),
        space_{flow[data_].dims, {{"row", without(order_, {op_.axis})}, {"column", {op_.axis}}}},
        rows_(space_.size(space_.groups.front().axes)),
        longest_(power_of_two_from(op_.k)),
        entry_bytes_(2 * element_bytes(node_.compute)),
        load_(load),
        saturating_threads_(saturating_threads),
        program_(start_program(flow)),
        lists_(power_of_two_from(space_.length())) {}

  Program write() && {
    define_functions();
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
  /// Values are read again at their positions, since a key keeps neither the sign of a zero nor the bits of a NaN.
  void define_functions() {
    constexpr std::string_view skeleton = R"cuda(

using Key = $key;
using T = $type;
constexpr u64 rows = $rows;
constexpr Index columns = $columns;
$library

DEVICE Entry entry_of(T value, Index column) { return {key_of<$largest, $nan_first>(value), u32(column)}; }

DEVICE T element_at(const Arguments& at, Index row, Index column) {
  constexpr int width = 1, lanes = 1;
  T element;
  $read
  return element;
}

DEVICE Entry entry_at(const Arguments& at, Index row, Index column) {
  return column < columns ? entry_of(element_at(at, row, column), column) : Entry{0, u32(column)};
}

DEVICE void finish(const Arguments& at, Index row, Index column, Entry entry) {
  if (column >= $k) return;
  constexpr int width = 1, lanes = 1;
  const Lanes<T, 1> r$values = {{element_at(at, row, entry.position)}};
  const Lanes<i32, 1> r$indices = {{i32(entry.position)}};
  $epilogue
}
)cuda";
    const Body reader(flow_, space_);
    const Body writer(flow_, {flow_[node_.outputs.front()].dims, space_.groups});
    program_.source += fill(
        skeleton, {{"key", entry_bytes_ == 8 ? "u32" : "u64"},
                   {"type", node_.compute},
                   {"rows", rows_},
                   {"columns", space_.length()},
                   {"library", top_k_library},
                   {"largest", op_.largest},
                   {"nan_first", op_.nan_first},
                   {"read", reader.evaluate({}, {data_}, text("element = ", reader.read(data_, node_.compute), ';'))},
                   {"k", op_.k},
                   {"values", node_.outputs[TopK::values]},
                   {"indices", node_.outputs[TopK::indices]},
                   {"epilogue", writer.evaluate(flow_.outputs())}});
  }

  /// `splits` teams take turns at the chunks of a row. If rows are innermost in memory, a team is one thread.
  void add_scan() {
    constexpr std::string_view locate = R"cuda(
const Index column = ((chunk * slots + slot) * members + member) * width;
const int lanes = lanes_at<columns, width, u64(chunks) * slots * members * width>(column);
)cuda";
    constexpr std::string_view skeleton = R"cuda(
constexpr int members = $members, slots = $slots, width = $width;
constexpr Index chunks = $chunks, splits = $splits;
SHARED Lanes<Entry, 1> scratch[threads / 32];
const u32 member = thread % members;
const u64 team = u64(block) * (threads / members) + thread / members;
const bool exists = team < rows * splits;
const Index row = team % rows, split = team / rows;
Lanes<Entry, 1> best = {{{0, ~0u}}};
for (Index chunk = split; exists && chunk < chunks; chunk += splits) {
  $loads
  EACH(slot, slots) {
    $locate
    $work
  }
}
all_reduce<members, 1, first_of>(best, scratch);
if (exists && member == 0) put(u64(row) * splits + split, best[0]);
)cuda";
    constexpr int threads = 256;
    Space space = space_;
    space.widen_for(leader_, flow_.width_limit(streams_));
    const std::int64_t vectors = ceil_div(space.length(), space.width);
    const std::int64_t slots = std::min<std::int64_t>(space.width > 1 ? load_ : 4 * load_, vectors);
    const bool is_innermost = !order_.empty() && order_.back() == op_.axis;
    const std::int64_t members = is_innermost ? std::min<std::int64_t>(power_of_two_from(vectors / slots), threads) : 1;
    const std::int64_t chunks = ceil_div(vectors, members * slots);
    // A few more trips to memory take less than a second launch.
    lists_ = chunks <= 4 ? 1 : power_of_two_from(std::min(chunks, saturating_threads_ / (rows_ * members)));

    Body body(flow_, space);
    const std::string loads = body.hold(streams_, locate);
    const std::string take = text("if (i < lanes) best[0] = first_of(best[0], entry_of(",
                                  body.read(data_, node_.compute), ", column + i));");
    add_stage("weft_argmax", ceil_div(rows_ * lists_ * members, threads), threads,
              fill(skeleton, {{"members", members},
                              {"slots", slots},
                              {"width", space.width},
                              {"chunks", chunks},
                              {"splits", lists_},
                              {"loads", loads},
                              {"locate", locate},
                              {"work", body.evaluate({}, {data_}, take)}}));
  }

  /// A tile is a part of a long row, or several short rows.
  void add_tile_merges(std::int64_t largest_tile) {
    constexpr std::string_view skeleton = R"cuda(
constexpr u32 count = $count, kept = $kept;
constexpr u64 row_entries = $row_entries;
SHARED Entry tile[count];
EACH(slot, int(count / threads)) {
  const u64 index = u64(block) * count + slot * threads + thread;
  tile[slot * threads + thread] = index < rows * row_entries ? $entry : Entry{};
}
merge_tile<threads, count, $length, $longest, $rounds>(tile);
for (u32 place = thread; place < kept; place += threads) {
  const u64 index = u64(block) * kept + place;
  if (index < $results) put(index, tile[place]);
}
)cuda";
    const std::int64_t row_entries = lists_ * length_;
    const std::int64_t count = std::clamp<std::int64_t>(row_entries, 128, largest_tile);
    const std::int64_t merged = std::min(count, row_entries) / length_;  // the lists that become one
    const std::int64_t length = std::exchange(length_, std::min(merged * length_, longest_));
    lists_ /= merged;
    const bool reads_data = program_.stages.empty();
    add_stage("weft_merge_tiles", ceil_div(rows_ * row_entries, count),
              static_cast<int>(std::min<std::int64_t>(count, 1024)),
              fill(skeleton,
                   {{"count", count},
                    {"kept", count / (merged * length) * length_},
                    {"row_entries", row_entries},
                    {"entry", reads_data ? "entry_at(at, index / row_entries, index % row_entries)" : "lists[index]"},
                    {"length", length},
                    {"longest", longest_},
                    {"rounds", std::countr_zero(static_cast<std::uint64_t>(merged))},
                    {"results", rows_ * lists_ * length_}}));
  }

  void add_workspace_merge() {
    constexpr std::string_view skeleton = R"cuda(
const u64 index = u64(block) * threads + thread, dropped = ~0ull;
const u64 target = merged_index<u64>(lists, index, lists[index], $length, $kept, dropped);
if (target != dropped) put(target, lists[index]);
)cuda";
    constexpr int threads = 256;  // it divides a list
    const std::int64_t blocks = rows_ * lists_ * length_ / threads;
    const std::int64_t length = std::exchange(length_, std::min(2 * length_, longest_));
    lists_ /= 2;
    add_stage("weft_merge_lists", blocks, threads, fill(skeleton, {{"length", length}, {"kept", length_}}));
  }

  /// The statements read `lists`, and `put` the entries that `lists_` and `length_` describe by now.
  /// Launches take turns at two areas of the workspace. None writes more than the one before.
  void add_stage(std::string_view name, std::int64_t blocks, int threads, std::string_view statements) {
    constexpr std::string_view skeleton = R"cuda(
const Entry* lists = reinterpret_cast<Entry*>(at.workspace + $source);
const auto put = [&](u64 index, Entry entry) {
  if ($is_last) finish(at, index / $length, index % $length, entry);
  else reinterpret_cast<Entry*>(at.workspace + $target)[index] = entry;
};
$statements
)cuda";
    const std::size_t stage = program_.stages.size();
    if (stage < 2 && lists_ > 1) {
      areas_[stage] = program_.workspace_bytes;
      program_.workspace_bytes += round_up(rows_ * lists_ * length_ * entry_bytes_, workspace_alignment);
    }
    program_.add_stage({text(name, stage), blocks, threads, saturating_residents},
                       fill(skeleton, {{"source", areas_[(stage + 1) % 2]},
                                       {"target", areas_[stage % 2]},
                                       {"is_last", lists_ == 1},
                                       {"length", length_},
                                       {"statements", statements}}));
  }

  const Dataflow& flow_;
  const Node& node_;
  const TopK& op_;
  ValueId data_;
  Values streams_;
  const Value& leader_;  // the tensor whose layout decides how the data is read
  Axes order_;
  Space space_;
  std::int64_t rows_;
  std::int64_t longest_;
  int entry_bytes_;
  int load_;
  std::int64_t saturating_threads_;
  Program program_;
  std::int64_t lists_;  // in a row, after the stages so far
  std::int64_t length_ = 1;
  std::size_t areas_[2] = {};
};

inline Offer offer_top_k(Variants variants) {
  const Dataflow& flow = variants.flow();
  const Node& node = flow.producer(flow.anchors().front());
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != flow[node.outputs.front()].dims) {
      return decline(flow[id].name, " does not have the shape of ", node.name);
    }
  }
  const std::int64_t threads = variants.target().saturating_threads();
  const bool scans = node.op.as<TopK>()->k == 1;
  // On a few rows latency counts, so more threads take less each.
  const bool is_small = scans && flow[node.inputs[0]].elements() < 16 * threads;
  for (const int load : {is_small ? 2 : 4, 4, 2, scans ? 1 : 8}) {
    variants.add(scans ? text("argmax, scan x ", load) : text("top-k, tiles of ", 512 * load), scans ? 1 : 4,
                 [=](const Dataflow& step) { return TopKWriter(step, load, threads).write(); });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
