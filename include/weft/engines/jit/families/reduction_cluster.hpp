// The shapes in which a cluster of blocks keeps its rows in shared memory. They are for statistics of channels that
// are innermost, as in a batch norm, which would otherwise take two launches for each pass and read the data in each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "weft/engines/jit/families/reduction_shape.hpp"

namespace weft::detail::jit {

class ClusterShapes {
 public:
  ClusterShapes(const Dataflow& flow, const Reduction& reduction, const Gpu& gpu)
      : flow_(flow), r_(reduction), gpu_(gpu) {}

  /// The best guess comes first. There are none if the rows do not fit, or the clusters would have to take turns.
  std::vector<ReductionShape> all() const {
    if (!applies()) return {};
    std::vector<ReductionShape> shapes;
    const int teams = preferred_teams();
    for (const auto& [blocks, threads] : {std::pair{most_blocks, 512}, {6, 1024}}) {
      const ReductionShape shape = shape_of(blocks, threads, teams);
      // Clusters cannot span the GPU's processing clusters, so some multiprocessors stay idle.
      const bool runs_at_once = shape.row_blocks(r_) * blocks <= gpu_.multiprocessors * 3 / 4;
      if (runs_at_once && data_bytes(shape) <= most_data_bytes &&
          std::cmp_less_equal(shared_bytes(shape), gpu_.shared_memory_per_block)) {
        shapes.push_back(shape);
      }
    }
    return shapes;
  }

  /// Whether it is likely to beat separate launches, which can spread any data over the whole GPU.
  bool is_promising(const ReductionShape& shape) const {
    return data_bytes(shape) <= little_data_bytes || 4 * shape.row_blocks(r_) * shape.splits >= gpu_.multiprocessors;
  }

  /// At least the size of the device's `ClusterShare`.
  std::int64_t shared_bytes(const ReductionShape& shape) const {
    const std::int64_t vectors = ceil_div(shape.chunks(r_), shape.splits) * shape.slots * shape.threads();
    const int row_totals = (shape.threads() / 32 + 3) * shape.teams * r_.row_width() * widest_total_bytes(flow_, r_);
    return vectors * vector_room() + round_up(row_totals, 16);
  }

 private:
  static constexpr int most_blocks = 8;

  /// What one cluster holds sets the time. On an H100 the larger of these is level with separate launches.
  static constexpr std::int64_t little_data_bytes = 256 << 10;
  static constexpr std::int64_t most_data_bytes = 900 << 10;

  std::int64_t data_bytes(const ReductionShape& shape) const { return r_.columns * shape.teams * vector_room(); }

  bool applies() const {
    if (gpu_.architecture < 90 || gpu_.multiprocessors < most_blocks) return false;
    if (flow_.step().is_ranged() || flow_.quantizer() != nullptr || r_.streams.empty()) return false;
    const auto fills_word = [&](ValueId id) { return element_bytes(flow_.producer(id).compute) >= 4; };
    const bool is_per_channel = !r_.along_columns && r_.rows == r_.space.dims[r_.space.groups.back().axes.back()];
    return is_per_channel && std::ranges::all_of(r_.totals, fills_word) &&
           !r_.at_depth(r_.full, r_.total_depth()).empty();
  }

  int vector_bytes_of(ValueId id) const { return r_.row_width() * element_bytes(flow_[id].type); }

  /// For one vector of each stream, with any padding.
  int vector_room() const {
    int widest = 4;
    for (const ValueId id : r_.streams) widest = std::max(widest, vector_bytes_of(id));
    return widest * static_cast<int>(r_.streams.size());
  }

  /// A block reads a sector of each column, or up to a cache line where the clusters would be too many.
  int preferred_teams() const {
    int narrowest = 16;
    for (const ValueId id : r_.streams) narrowest = std::min(narrowest, vector_bytes_of(id));
    int teams = static_cast<int>(power_of_two_from(std::min<std::int64_t>(32 / narrowest, r_.row_vectors())));
    const int most_teams = std::min(128 / narrowest, 32);
    while (teams < most_teams && ceil_div(r_.row_vectors(), teams) * most_blocks > gpu_.multiprocessors) teams *= 2;
    return teams;
  }

  /// Each block gets equally many chunks, and only as many threads as those need. A thread has 128 bytes in flight.
  ReductionShape shape_of(int blocks, int most_threads, int teams) const {
    const std::int64_t columns = ceil_div(r_.columns, blocks);
    const std::int64_t of_member = ceil_div(columns, most_threads / teams);
    const std::int64_t rounds = ceil_div(of_member, std::clamp(128 / vector_room(), 1, 8));
    const std::int64_t slots = ceil_div(of_member, rounds);
    const std::int64_t threads = std::max<std::int64_t>(round_up(ceil_div(columns, rounds * slots) * teams, 32), 128);
    return {.members = static_cast<int>(threads / teams),
            .teams = teams,
            .slots = static_cast<int>(slots),
            .splits = blocks,
            .resident_threads = static_cast<int>(saturating_residents / most_threads * threads),
            .is_cluster = true};
  }

  const Dataflow& flow_;
  const Reduction& r_;
  const Gpu& gpu_;
};

}  // namespace weft::detail::jit
