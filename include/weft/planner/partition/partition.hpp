// Cutting a placed graph into steps. Contractions take their epilogues first; the other nodes then merge greedily.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/ops/fused_matmul.hpp"
#include "weft/planner/partition/flow.hpp"
#include "weft/planner/tune/job.hpp"

namespace weft::detail {

/// Every node that does work, in exactly one group.
using Partition = std::vector<Group>;

/// Bounds the work of planning, and the size of a generated kernel.
inline constexpr std::size_t most_nodes_in_step = 48;

inline Group joined(const Group& a, const Group& b) {
  Group both;
  std::merge(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(both));
  return both;
}

/// Whether the shapes and the order of the graph let `next` extend the epilogue of `group`.
inline bool extends_epilogue(const Flow& flow, const Group& group, NodeId next) {
  const auto reads_group = [&](ValueId id) { return holds(group, flow.ir()[id].producer); };
  const Node& node = flow.node(next);
  const bool can_join = node.op.role() == Role::pointwise || node.op.as<DynamicQuantize>() != nullptr;
  return can_join && flow.node(group.back()).op.as<DynamicQuantize>() == nullptr && flow.does_work(next) &&
         group.size() < most_nodes_in_step && flow.result(next).dims == flow.result(group.front()).dims &&
         std::any_of(node.inputs.begin(), node.inputs.end(), reads_group) && flow.can_be_step(joined(group, {next}));
}

/// Whether the node takes a zero point from 8-bit data, or scales such data or such a difference.
inline bool dequantizes(const Flow& flow, NodeId index) {
  const Node& node = flow.node(index);
  if (mode_of(node) != PointwiseMode::mul && mode_of(node) != PointwiseMode::sub) return false;
  const Value& data = flow.ir()[node.inputs.front()];
  if (data.type != i32 || data.producer == none) return is_quantized(data.type);
  const Node& source = flow.node(data.producer);
  return mode_of(source) == PointwiseMode::sub && is_quantized(flow.ir()[source.inputs.front()].type);
}

/// Whether it does so only for one node, in whose step it can stand. Memory then holds 8 bits and not floats.
inline bool dequantizes_for_one(const Flow& flow, NodeId index) {
  if (!dequantizes(flow, index) || flow.successors(index).size() != 1 || flow.result(index).is_constant) return false;
  const Role reader = flow.node(flow.successors(index).front()).op.role();
  return reader == Role::pointwise || reader == Role::reduction;
}

/// Whether `next`, the first node that waits for a matmul's `group`, could be one of its cache writes or lead to one.
inline bool extends_cache_writes(const Flow& flow, const Group& group, NodeId next) {
  // Through a concatenation it would read the group's results from memory, while they are written.
  const auto is_hidden_result = [&](ValueId id) {
    if (id == none || holds(group, flow.ir()[id].producer) || !flow.views_between(group, id).empty()) return false;
    const auto shares_buffer = [&](ValueId result) {
      return result != none && flow.place(result).buffer == flow.place(id).buffer;
    };
    return std::ranges::any_of(
        group, [&](NodeId member) { return std::ranges::any_of(flow.node(member).outputs, shares_buffer); });
  };
  const Node& node = flow.node(next);
  return (node.op.role() == Role::pointwise || node.op.role() == Role::scatter) && flow.does_work(next) &&
         flow.node(group.back()).op.as<DynamicQuantize>() == nullptr && group.size() < most_nodes_in_step &&
         std::ranges::none_of(node.inputs, is_hidden_result) && flow.can_share_kernel(joined(group, {next}));
}

/// Whether it is a contraction's step with a cache write.
inline bool ends_in_cache_write(const Flow& flow, const Group& group) {
  return flow.node(group.front()).op.role() == Role::contraction && flow.node(group.back()).op.role() == Role::scatter;
}

class Partitioner {
 public:
  /// Each contraction takes the longest epilogue that suits the engine with index `engine`; without one, none.
  /// If it `takes_writes`, a matmul goes on to the cache writes of its result.
  static Partition cut(const Flow& flow, Jobs& jobs, std::optional<std::size_t> engine, bool takes_writes = false) {
    Partitioner partitioner(flow, jobs);
    for (const NodeId anchor : partitioner.contractions()) {
      const Group group = partitioner.with_epilogue(anchor, engine);
      partitioner.add(engine && takes_writes ? partitioner.with_cache_writes(group, *engine) : group);
    }
    for (NodeId index = 0; index < flow.ir().node_count(); ++index) {
      if (partitioner.group_of_[index] == none && flow.does_work(index)) partitioner.merge(index);
    }
    partitioner.join_bookkeeping();
    std::erase(partitioner.groups_, Group{});
    return std::move(partitioner.groups_);
  }

 private:
  Partitioner(const Flow& flow, Jobs& jobs)
      : flow_(flow),
        jobs_(jobs),
        group_of_(flow.ir().nodes.size(), none),
        last_reader_(flow.ir().values.size(), none) {}

  /// The deepest first. A residual addition then joins the longer branch, and the shorter can run beside that one.
  std::vector<NodeId> contractions() const {
    std::vector<int> depth(flow_.ir().nodes.size());
    std::vector<NodeId> found;
    for (NodeId index = 0; index < flow_.ir().node_count(); ++index) {
      if (flow_.node(index).op.role() == Role::contraction && flow_.does_work(index)) {
        found.push_back(index);
        ++depth[index];
      }
      for (const NodeId next : flow_.successors(index)) depth[next] = std::max(depth[next], depth[index]);
    }
    sort_by(found, [&](NodeId index) { return std::pair(-depth[index], -index); });
    return found;
  }

  Group with_epilogue(NodeId anchor, std::optional<std::size_t> engine) {
    Group group = {anchor};
    if (!engine) return group;
    std::vector<Group> shorter;
    for (NodeId next = flow_.first_successor(group);
         next != none && group_of_[next] == none && extends_epilogue(flow_, group, next);
         next = flow_.first_successor(group)) {
      shorter.push_back(group);
      group.push_back(next);
      take_dequantizers(group, next);
    }
    for (; !shorter.empty(); shorter.pop_back()) {
      if (!dequantizes_for_one(flow_, group.back()) && jobs_[flow_.extract(group).step].suits(*engine)) break;
      group = shorter.back();
    }
    return group;
  }

  /// Adds the nodes that dequantize a residual for `member`.
  void take_dequantizers(Group& group, NodeId member) const {
    for_each_present(flow_.node(member).inputs, [&](ValueId id) {
      const NodeId source = flow_.ir()[id].producer;
      if (source <= group.front() || group_of_[source] != none || holds(group, source)) return;
      if (!dequantizes_for_one(flow_, source) || flow_.result(source).dims != flow_.result(member).dims) return;
      Group longer = joined(group, {source});
      if (!flow_.can_be_step(longer)) return;
      group = std::move(longer);
      take_dequantizers(group, source);
    });
  }

  Group with_cache_writes(Group group, std::size_t engine) {
    if (!is_dense_matmul(flow_.node(group.front()).op)) return group;
    const std::size_t least = group.size();
    for (NodeId next = flow_.first_successor_past_views(group);
         next != none && group_of_[next] == none && extends_cache_writes(flow_, group, next);
         next = flow_.first_successor_past_views(group)) {
      group.push_back(next);
    }
    while (group.size() > least &&
           !(ends_in_cache_write(flow_, group) && jobs_[flow_.extract(group).step].suits(engine)))
      group.pop_back();
    return group;
  }

  void add(Group group) {
    for (const NodeId member : group) group_of_[member] = static_cast<int>(groups_.size());
    groups_.push_back(std::move(group));
  }

  /// Adds a node, together with all its neighbours if some engine takes that, else with as many as one does.
  void merge(NodeId index) {
    const std::vector<int> neighbours = neighbours_of(index);
    Group group = {index};
    if (neighbours.size() < 2 || !absorb(group, neighbours)) {
      for (const int neighbour : neighbours) absorb(group, {neighbour});
    }
    add(std::move(group));
    for_each_present(flow_.node(index).inputs, [&](ValueId id) { last_reader_[id] = index; });
  }

  /// The groups that produce the node's operands, and after them those that read the same full-sized operand.
  std::vector<int> neighbours_of(NodeId index) const {
    std::vector<int> found;
    const auto consider = [&](NodeId other) {
      const int group = other != none ? group_of_[other] : none;
      if (group == none || std::find(found.begin(), found.end(), group) != found.end()) return;
      if (flow_.node(groups_[group].front()).op.role() != Role::contraction) found.push_back(group);
    };
    const std::vector<ValueId>& inputs = flow_.node(index).inputs;
    for_each_present(inputs, [&](ValueId id) { consider(flow_.ir()[id].producer); });
    for_each_present(inputs, [&](ValueId id) {
      if (flow_.ir()[id].elements() >= flow_.result(index).elements()) consider(last_reader_[id]);
    });
    return found;
  }

  /// Whether the group only works out a few indices or lengths, and so costs a launch and little else.
  bool is_bookkeeping(const Group& group) const {
    constexpr std::int64_t most_elements = 1 << 16;
    for (const NodeId member : group) {
      const Value& result = flow_.result(member);
      const bool is_few_integers = is_integer(result.type) && result.elements() <= most_elements;
      if (flow_.node(member).op.role() != Role::pointwise || !is_few_integers) return false;
    }
    return !group.empty();
  }

  /// Lets such groups share a launch, though they share no operand.
  void join_bookkeeping() {
    int last = none;
    for (int index = 0; index < std::ssize(groups_); ++index) {
      if (!is_bookkeeping(groups_[index])) continue;
      if (last != none) absorb(groups_[index], {last});
      last = index;
    }
  }

  bool absorb(Group& group, const std::vector<int>& others) {
    Group all = group;
    for (const int other : others) all = joined(all, groups_[other]);
    if (all.size() > most_nodes_in_step || !flow_.can_be_step(all) || !jobs_[flow_.extract(all).step].suits_any()) {
      return false;
    }
    for (const int other : others) groups_[other].clear();
    group = std::move(all);
    return true;
  }

  const Flow& flow_;
  Jobs& jobs_;
  Partition groups_;
  std::vector<int> group_of_;        // by node
  std::vector<NodeId> last_reader_;  // by value, among the merged nodes
};

}  // namespace weft::detail
