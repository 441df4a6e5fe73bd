// A convolution's step can take in whole steps around it, if an engine has a kernel for that: those that make its
// factors, a pooling or pointwise work on its result, and the other convolutions of its image.
#pragma once

#include <algorithm>
#include <cstddef>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/engines/chain.hpp"
#include "weft/planner/partition/partition.hpp"

namespace weft::detail {

class NeighbourJoiner {
 public:
  /// `partition`, with the steps joined that suit the engine with index `engine`.
  static Partition join(const Flow& flow, Jobs& jobs, std::size_t engine, Partition partition) {
    NeighbourJoiner joiner(flow, jobs, engine, std::move(partition));
    for (NodeId index = 0; index < flow.ir().node_count(); ++index) {
      if (joiner.is_convolution(index)) joiner.grow(index);
    }
    std::erase(joiner.groups_, Group{});
    return std::move(joiner.groups_);
  }

 private:
  NeighbourJoiner(const Flow& flow, Jobs& jobs, std::size_t engine, Partition partition)
      : flow_(flow),
        jobs_(jobs),
        engine_(engine),
        groups_(std::move(partition)),
        group_of_(flow.ir().nodes.size(), none) {
    for (int index = 0; index < std::ssize(groups_); ++index) {
      for (const NodeId member : groups_[index]) group_of_[member] = index;
    }
  }

  bool is_convolution(NodeId index) const {
    const auto* op = flow_.node(index).op.as<Convolution>();
    return op != nullptr && op->pass == Convolution::Pass::fprop && group_of_[index] != none;
  }

  void grow(NodeId convolution) {
    const std::vector<ValueId>& factors = flow_.node(convolution).inputs;
    for (const ValueId id : factors) {
      const NodeId producer = flow_.ir()[id].producer;
      if (producer != none && flow_.successors(producer).size() == 1) absorb(convolution, producer);
    }
    for (const NodeId member : Group(groups_[group_of_[convolution]])) {
      for (const NodeId next : flow_.successors(member)) {
        if (group_of_[next] != none && flow_.node(groups_[group_of_[next]].front()).op.role() != Role::contraction)
          absorb(convolution, next);
      }
    }
    const auto [sibling, is_first] = last_reader_.try_emplace(factors.front(), convolution);
    if (!is_first) absorb(convolution, std::exchange(sibling->second, convolution));
  }

  /// Joins the steps of two nodes, if that can be.
  void absorb(NodeId convolution, NodeId other) {
    const int into = group_of_[convolution];
    const int from = group_of_[other];
    if (from == none || from == into) return;
    const auto is_simple = [&](NodeId member) {
      const Op& op = flow_.node(member).op;
      return op.role() == Role::pointwise || op.as<Pool>() != nullptr || is_convolution(member);
    };
    Group all = joined(groups_[into], groups_[from]);
    if (all.size() > most_nodes_in_step || !std::ranges::all_of(all, is_simple) || !flow_.can_be_step(all) ||
        !is_served(flow_.extract(all).step)) {
      return;
    }
    for (const NodeId member : std::exchange(groups_[from], {})) group_of_[member] = into;
    groups_[into] = std::move(all);
  }

  bool is_served(Step step) { return is_chain(step) && jobs_[std::move(step)].suits(engine_); }

  const Flow& flow_;
  Jobs& jobs_;
  std::size_t engine_;
  Partition groups_;
  std::vector<int> group_of_;                        // by node
  std::unordered_map<ValueId, NodeId> last_reader_;  // by image, among the convolutions
};

}  // namespace weft::detail
