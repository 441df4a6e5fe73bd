// Mixing the tilings of a region. Two tilings differ in parts that share no node, and since every step is valid
// whatever the others are, each part can be taken from either.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/core/disjoint_sets.hpp"
#include "weft/core/sort.hpp"
#include "weft/planner/partition/cuts.hpp"

namespace weft::detail {

/// Two sets of steps that do the same work.
struct Exchange {
  Tiling incumbent;
  Tiling rival;
};

/// The smallest parts in which two tilings of one region differ.
inline std::vector<Exchange> exchanges(const Tiling& incumbent, const Tiling& rival) {
  std::unordered_map<NodeId, std::size_t> step_of;  // among the incumbent's
  for (std::size_t step = 0; step < incumbent.size(); ++step) {
    for (const NodeId member : incumbent[step].group) step_of[member] = step;
  }
  DisjointSets sets;
  for (const Task& task : rival) {
    for (const NodeId member : task.group) sets.join(step_of.at(member), step_of.at(task.group.front()));
  }
  std::map<std::size_t, Exchange> parts;  // by leader
  for (std::size_t step = 0; step < incumbent.size(); ++step)
    parts[sets.leader(step)].incumbent.push_back(incumbent[step]);
  for (const Task& task : rival) parts[sets.leader(step_of.at(task.group.front()))].rival.push_back(task);
  std::vector<Exchange> found;
  for (auto& [leader, part] : parts) {
    if (part.incumbent.size() + part.rival.size() > 2) found.push_back(std::move(part));
  }
  return found;
}

/// Those of the favoured tiling with each other one.
inline std::vector<Exchange> exchanges(const Region& region) {
  std::vector<Exchange> found;
  for (const Tiling& rival : std::span(region).subspan(1)) {
    for (Exchange& each : exchanges(region.front(), rival)) found.push_back(std::move(each));
  }
  return found;
}

/// Makes the exchanges that rank better by their pins, or else take less `time`. If there are any, the region gets the
/// result as its new favourite.
inline void mix(Region& region, double (Job::*time)()) {
  const auto gains = [&](const Exchange& each) {
    const auto pins = rank_by_pins(each.rival);
    if (pins != rank_by_pins(each.incumbent)) return pins < rank_by_pins(each.incumbent);
    const double to_beat = total(each.incumbent, time);
    return to_beat != never && total(each.rival, time) < to_beat;
  };
  constexpr int passes = 2;  // one exchange may open the way to another
  Tiling best = region.front();
  bool is_new = false;
  for (int pass = 0; pass < passes && region.size() > 1 && (pass == 0 || is_new); ++pass) {
    for (const Tiling& rival : region) {
      for (const Exchange& each : exchanges(best, rival)) {
        if (!gains(each)) continue;
        const auto goes = [&](const Task& task) {
          return std::ranges::find(each.incumbent, task.group, &Task::group) != each.incumbent.end();
        };
        std::erase_if(best, goes);
        best.insert(best.end(), each.rival.begin(), each.rival.end());
        is_new = true;
      }
    }
  }
  if (!is_new) return;
  sort_by(best, [](const Task& task) { return task.group.back(); });
  region.insert(region.begin(), std::move(best));
}

}  // namespace weft::detail
