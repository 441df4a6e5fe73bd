// Joining neighbouring steps that work on the same rows into chains: a layer with its shortcut or its norm, and layers
// that feed each other. The rules here only spare the engines hopeless questions. They decide what one kernel can hold.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/planner/partition/partition.hpp"

namespace weft::detail {

class ChainFinder {
 public:
  /// The partitions that have chains in place of some groups of `base`. There are none if no chain is worth a thought.
  static std::vector<Partition> rivals(const Flow& flow, Jobs& jobs, const Partition& base) {
    const auto takes_chains = [](const Engine* engine) { return engine->takes_chains(); };
    if (std::ranges::none_of(jobs.selection().engines, takes_chains)) return {};
    ChainFinder finder(flow, jobs, base);
    for (int start = 0; start < std::ssize(base); ++start) finder.grow(start);
    std::vector<Chain>& chains = finder.chains_;
    if (chains.empty()) return {};

    // The first is the best by the estimates. The others are for tuning, in case those are wrong.
    sort_by(chains, [](const Chain& chain) { return std::pair(!chain.is_pinned, -chain.gain); });
    std::vector<Partition> partitions = {
        finder.with([](const Chain& chain) { return chain.is_pinned || chain.gain > 0; }),
        finder.with([](const Chain&) { return true; }),
        finder.with([](const Chain& chain) { return chain.layers == 1; })};
    sort_by(chains, [](const Chain& chain) { return -std::ssize(chain.parts); });
    partitions.push_back(finder.with([](const Chain&) { return true; }));
    return partitions;
  }

 private:
  static constexpr int most_layers = 3;
  static constexpr std::size_t most_parts = 8;
  /// A chain that is expected to take so many times as long as its parts is not even a rival.
  static constexpr double hopeless = 1.6;

  struct Chain {
    Group group = {};
    std::vector<int> parts = {};  ///< The groups of the base that it joins.
    int layers = 1;
    double gain = 0;
    bool is_pinned = false;
  };

  ChainFinder(const Flow& flow, Jobs& jobs, const Partition& base)
      : flow_(flow), jobs_(jobs), base_(base), part_of_(flow.ir().nodes.size(), none), estimates_(base.size()) {
    for (int part = 0; part < std::ssize(base); ++part) {
      if (!std::ranges::all_of(base[part], [&](NodeId member) { return may_join(member); })) continue;
      for (const NodeId member : base[part]) part_of_[member] = part;
    }
  }

  bool may_join(NodeId index) const {
    const Node& node = flow_.node(index);
    if (flow_.result(index).is_constant) return false;
    if (!is_layer(node)) return node.op.role() == Role::pointwise || is_row_total(node);
    const DataType weight = flow_.ir()[node.inputs[1]].type;
    return is_half(flow_.ir()[node.inputs[0]].type) || weight == i8;
  }

  /// Goes on from one group to the first that waits for it, and takes in the shortcuts on the way.
  void grow(int start) {
    if (part_of_[base_[start].front()] == none) return;
    Chain chain{base_[start], {start}};
    while (chain.parts.size() < most_parts) {
      int part = shortcut_into(chain.group);
      if (part == none) {
        const NodeId next = flow_.first_successor(chain.group);
        if (next == none || part_of_[next] == none) return;
        if (is_layer(flow_.node(next)) && (!is_fed_by(chain.group, next) || ++chain.layers > most_layers)) return;
        part = part_of_[next];
      }
      chain.parts.push_back(part);
      chain.group = joined(chain.group, base_[part]);
      if (chain.group.size() > most_nodes_in_step) return;
      consider(chain);
    }
  }

  /// Whether each row of the layer's result comes from one row of a result of `group`.
  bool is_fed_by(const Group& group, NodeId layer) const {
    const Node& node = flow_.node(layer);
    return holds(group, flow_.ir()[node.inputs[0]].producer) &&
           (node.op.as<Convolution>() == nullptr || reads_single_pixels(flow_.ir(), node));
  }

  /// A layer's group whose results only the pointwise nodes of `group` read, or `none`.
  int shortcut_into(const Group& group) const {
    const auto ends_in_group = [&](const Group& branch) {
      return std::ranges::all_of(branch, [&](NodeId member) {
        return std::ranges::all_of(flow_.successors(member), [&](NodeId next) {
          return holds(branch, next) || (holds(group, next) && flow_.node(next).op.role() == Role::pointwise);
        });
      });
    };
    for (const NodeId member : group) {
      for (const ValueId id : flow_.node(member).inputs) {
        const NodeId source = id != none ? flow_.ir()[id].producer : none;
        if (source == none || holds(group, source) || part_of_[source] == none) continue;
        const Group& branch = base_[part_of_[source]];
        if (is_layer(flow_.node(branch.front())) && ends_in_group(branch)) return part_of_[source];
      }
    }
    return none;
  }

  void consider(Chain chain) {
    const auto is_known = [&](const Chain& other) { return other.group == chain.group; };
    if (!flow_.can_be_step(chain.group) || std::ranges::any_of(chains_, is_known)) return;
    Step step = flow_.extract(chain.group).step;
    if (!is_chain(step)) return;
    Job& job = jobs_[std::move(step)];
    if (job.best() == nullptr) return;
    double apart = 0;
    for (const int part : chain.parts) apart += estimate(part);
    chain.gain = apart - job.estimate();
    chain.is_pinned = job.is_pinned();
    if (chain.is_pinned || job.estimate() < hopeless * apart) chains_.push_back(std::move(chain));
  }

  double estimate(int part) {
    std::optional<double>& known = estimates_[part];
    if (!known) known = jobs_[flow_.extract(base_[part]).step].estimate();
    return *known;
  }

  /// The base with each chain that is `wanted` and shares nothing with an earlier one.
  template <class Test>
  Partition with(const Test& is_wanted) const {
    Partition partition = base_;
    for (const Chain& chain : chains_) {
      const auto is_taken = [&](int part) { return partition[part].empty(); };
      if (!is_wanted(chain) || std::ranges::any_of(chain.parts, is_taken)) continue;
      for (const int part : chain.parts) partition[part].clear();
      partition.push_back(chain.group);
    }
    std::erase(partition, Group{});
    return partition;
  }

  const Flow& flow_;
  Jobs& jobs_;
  const Partition& base_;
  std::vector<int> part_of_;                      // by node; `none` in a group that joins no chain
  std::vector<std::optional<double>> estimates_;  // by part
  std::vector<Chain> chains_;
};

}  // namespace weft::detail
