// Gathers, pads and resizes, with the pointwise work before and after them. A thread makes one vector of the outputs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/lookup_position.hpp"
#include "weft/engines/jit/families/window.hpp"

namespace weft::detail::jit {

/// The outputs by the variables c0, c1, ..., with vectors along the first one's innermost axis.
inline Space lookup_space(const Dataflow& flow, int width_limit) {
  const Value& leader = flow[flow.outputs().front()];
  const Axes order = memory_order(leader, leader.dims);
  Space space = axis_space(leader.dims, "c", 0, order.empty() ? none : order.back());
  space.widen_for(leader, std::min(width_limit, flow.width_limit(flow.outputs())));
  return space;
}

/// Statements that compute the lanes of `id`, which broadcasts to `space`. If they are neighbours in the data too they
/// are read as a vector, and else one `part` at a time.
inline std::string look_up(const Dataflow& flow, ValueId id, const Space& space) {
  constexpr std::string_view skeleton = R"cuda(
Lanes<$type, width> r$id = {};
EACH(part, width / $width) EACH(tap, $taps) {
  using T = $type;
  bool inside = part < present;
  T weight = 1;
  $coordinates
  $positions
  constexpr int width = $width;
  const int lanes = !inside ? 0 : width > 1 ? present : 1;
  $read
}
)cuda";
  const Node& node = flow.producer(id);
  const Value& data = flow[node.inputs[0]];
  const Lookup lookup = lookup_of(flow, id);
  std::string coordinates;
  int along = none;
  for (int axis = 0; axis < flow[id].rank(); ++axis) {
    const int own = axis + rank(space.dims) - flow[id].rank();
    const bool moves = flow[id].dims[axis] > 1;
    const bool has_lanes = moves && contains(space.groups.back().axes, own);
    coordinates += text("const Index y", axis, " = ", moves ? text('c', own) : "0", has_lanes ? " + part" : "", ";\n");
    if (lookup.copied[axis] == none) continue;
    coordinates += text("const Index x", lookup.copied[axis], " = y", axis, ";\n");
    if (has_lanes) along = lookup.copied[axis];
  }
  Space source = axis_space(data.dims, "x", 0, along);
  if (along != none) source.width = space.width;

  const Body body(flow, source);
  const std::string element = body.read(node.inputs[0], node.compute);
  const std::string outside = cast(node.compute, cast(data.type, real_literal(lookup.outside)));
  const std::string take = lookup.taps > 1 ? text("if (inside) r", id, "[part + i] += weight * ", element, ';')
                                           : text('r', id, "[part + i] = inside ? ", element, " : ", outside, ';');
  return fill(skeleton, {{"type", node.compute},
                         {"id", id},
                         {"width", source.width},
                         {"taps", lookup.taps},
                         {"coordinates", coordinates},
                         {"positions", lookup.positions},
                         {"read", body.evaluate({}, {node.inputs[0]}, take)}});
}

inline Program lookup_program(const Dataflow& flow, int threads, int width_limit) {
  constexpr std::string_view skeleton = R"cuda(
constexpr int width = $width;
const Index index = block * threads + thread;
if (index >= $count) return;
$coordinates
const Index $first = vector * width;
const int lanes = lanes_at<$length, width, $reach>($first), present = lanes;
$lookups
$epilogue
)cuda";
  const Space space = lookup_space(flow, width_limit);
  const Group& last = space.groups.back();
  std::vector<Coordinate> coordinates;
  for (const int axis : without(memory_order(flow[flow.outputs().front()], space.dims), last.axes)) {
    coordinates.push_back({text('c', axis), space.dims[axis]});
  }
  coordinates.push_back({"vector", ceil_div(space.length(), space.width)});
  std::string lookups;
  for (const ValueId id : flow.anchors()) lookups += look_up(flow, id, space);

  Program program = start_program(flow);
  program.add_stage({"weft_lookup", ceil_div(count_of(coordinates), threads), threads, saturating_residents},
                    fill(skeleton, {{"width", space.width},
                                    {"count", count_of(coordinates)},
                                    {"coordinates", unflatten("index", coordinates)},
                                    {"first", last.axes.empty() ? "first" : last.index},
                                    {"length", space.length()},
                                    {"reach", round_up(space.length(), space.width)},
                                    {"lookups", lookups},
                                    {"epilogue", Body(flow, space).evaluate(flow.outputs())}}));
  return program;
}

/// Why the lookups cannot be one kernel, or should not be; empty if they can.
inline std::string lookup_obstacle(const Dataflow& flow) {
  const Dims& dims = flow[flow.outputs().front()].dims;
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != dims) return text(flow[id].name, " has another shape than the other results");
  }
  for (const ValueId id : flow.anchors()) {
    const Node& node = flow.producer(id);
    for (const ValueId source : flow.cone(node.inputs)) {
      if (contains(flow.anchors(), source)) return text(node.name, " reads the result of ", flow.producer(source).name);
    }
    if (repeats_too_much(flow, concatenated(node.inputs, flow.outputs()), dims)) return "it would repeat costly work";
    if (lookup_of(flow, id).taps > 1 && flow.cost({node.inputs[0]}) > 4)
      return "it would repeat costly work for each tap";
  }
  return {};
}

inline Offer offer_lookup(Variants variants) {
  const Dataflow& flow = variants.flow();
  if (const std::string obstacle = lookup_obstacle(flow); !obstacle.empty()) return decline(obstacle);
  for (const int limit : {max_width, max_width / 2}) {
    for (const int threads : {128, 256}) {
      variants.add(text("lookup, ", threads, " threads, width ", lookup_space(flow, limit).width), 1,
                   [threads, limit](const Dataflow& step) { return lookup_program(step, threads, limit); });
    }
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
