// Rival ways to cut a graph. There is one partition for each engine's epilogues, a second without their cache writes if
// they have any, and one without epilogues. A few more join the best of those steps into chains. Where they disagree,
// the nodes form small regions that each partition tiles, so every region can choose for itself.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "weft/core/disjoint_sets.hpp"
#include "weft/core/sort.hpp"
#include "weft/planner/partition/chains.hpp"
#include "weft/planner/partition/neighbours.hpp"
#include "weft/planner/partition/partition.hpp"

namespace weft::detail {

/// A step of the graph: its nodes, and the job that it shares with its equals.
struct Task {
  Group group;
  Job* job;
};

/// Steps that cover a region, in the order of their last nodes.
using Tiling = std::vector<Task>;

/// The tilings of one region, with the favourite first.
using Region = std::vector<Tiling>;

/// The sum of `Job::estimate` or of `Job::measured`.
inline double total(const Tiling& tiling, double (Job::*time)()) {
  double sum = 0;
  for (const Task& task : tiling) sum += (task.job->*time)();
  return sum;
}

/// Lower is better: first a tiling whose steps are all pinned, as those of a saved plan are, then the one with the
/// most.
inline std::pair<bool, std::int64_t> rank_by_pins(const Tiling& tiling) {
  const std::int64_t pinned = std::ranges::count_if(tiling, [](const Task& task) { return task.job->is_pinned(); });
  return {pinned < std::ssize(tiling), -pinned};
}

/// Moves the fastest tiling to the front, of those that rank first by their pins. Of equals, the earlier stays.
inline void favour(Region& region, double (Job::*time)()) {
  const auto rank = [&](const Tiling& tiling) { return std::pair(rank_by_pins(tiling), total(tiling, time)); };
  const auto faster = [&](const Tiling& a, const Tiling& b) { return rank(a) < rank(b); };
  std::iter_swap(region.begin(), std::min_element(region.begin(), region.end(), faster));
}

/// For each node, one node that stands for all that share a group with it in any partition, directly or not.
inline std::vector<NodeId> region_leaders(const std::vector<Partition>& partitions, int node_count) {
  DisjointSets regions;
  for (const Partition& partition : partitions) {
    for (const Group& group : partition) {
      for (const NodeId member : group) regions.join(member, group.front());
    }
  }
  std::vector<NodeId> leader(node_count);
  for (NodeId node = 0; node < node_count; ++node) leader[node] = static_cast<NodeId>(regions.leader(node));
  return leader;
}

/// Where the partitions disagree, each favouring the tiling with the best estimate.
inline std::vector<Region> regions_of(const Flow& flow, Jobs& jobs, std::vector<Partition> partitions) {
  const std::vector<NodeId> leader = region_leaders(partitions, flow.ir().node_count());
  std::vector<std::vector<Partition>> pieces(leader.size());  // by leader, then by partition
  for (std::size_t index = 0; index < partitions.size(); ++index) {
    Partition& partition = partitions[index];
    sort_by(partition, [](const Group& group) { return group.back(); });
    for (Group& group : partition) {
      std::vector<Partition>& piece = pieces[leader[group.front()]];
      piece.resize(partitions.size());
      piece[index].push_back(std::move(group));
    }
  }

  std::vector<Region> regions;
  for (const std::vector<Partition>& rivals : pieces) {
    if (rivals.empty()) continue;
    Region& region = regions.emplace_back();
    for (auto rival = rivals.begin(); rival != rivals.end(); ++rival) {
      if (std::find(rivals.begin(), rival, *rival) != rival) continue;
      Tiling& tiling = region.emplace_back();
      for (const Group& group : *rival) tiling.push_back({group, &jobs[flow.extract(group).step]});
    }
    favour(region, &Job::estimate);
  }
  return regions;
}

/// The favoured steps of all regions, in an order in which they can run.
inline std::vector<Task> favoured_tasks(const std::vector<Region>& regions) {
  std::vector<Task> tasks;
  for (const Region& region : regions) {
    for (const Task& task : region.front()) tasks.push_back(task);
  }
  sort_by(tasks, [](const Task& task) { return task.group.back(); });
  return tasks;
}

/// The regions of the graph, each favouring the tiling with the best estimate.
inline std::vector<Region> rival_cuts(const Flow& flow, Jobs& jobs) {
  std::vector<Partition> partitions;
  std::vector<Partition> joined_steps;  // kept apart at first, so that chains start from single layers
  for (std::size_t engine = 0; engine < jobs.engine_count(); ++engine) {
    partitions.push_back(Partitioner::cut(flow, jobs, engine, true));
    if (std::ranges::any_of(partitions.back(), [&](const Group& group) { return ends_in_cache_write(flow, group); }))
      partitions.push_back(Partitioner::cut(flow, jobs, engine));
    if (!jobs.selection().engines[engine]->takes_chains()) continue;
    if (Partition wider = NeighbourJoiner::join(flow, jobs, engine, partitions.back()); wider != partitions.back())
      joined_steps.push_back(std::move(wider));
  }
  partitions.push_back(Partitioner::cut(flow, jobs, std::nullopt));

  std::vector<Region> regions = regions_of(flow, jobs, partitions);

  Partition favoured;
  for (Task& task : favoured_tasks(regions)) favoured.push_back(std::move(task.group));
  for (Partition& chained : ChainFinder::rivals(flow, jobs, favoured)) joined_steps.push_back(std::move(chained));
  if (joined_steps.empty()) return regions;
  partitions.push_back(std::move(favoured));
  partitions.insert(partitions.end(), joined_steps.begin(), joined_steps.end());
  return regions_of(flow, jobs, std::move(partitions));
}

}  // namespace weft::detail
