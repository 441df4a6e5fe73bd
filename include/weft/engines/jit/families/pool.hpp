// A pooling, with the pointwise work before and after it. A thread makes one vector of the result.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/window.hpp"

namespace weft::detail::jit {

/// The tensor whose layout decides how the image is read.
inline const Value& pool_leader(const Dataflow& flow, ValueId result) {
  const ValueId image = flow.producer(result).inputs[0];
  const Values streams = flow.streams(flow.inputs({image}), flow[image].dims);
  return flow[streams.empty() ? image : streams.front()];
}

/// The result's space, with vectors if the image's channels are contiguous.
inline Space pool_space(const Dataflow& flow, ValueId result, int width_limit) {
  const Value& leader = pool_leader(flow, result);
  Space source = image_space(flow[flow.producer(result).inputs[0]].dims, "sample", "channel", "x");
  source.widen_for(leader, std::min(width_limit, widest_access / element_bytes(leader.type)));
  Space space = image_space(flow[result].dims, "sample", "channel", "y");
  space.width = source.width;
  return space;
}

/// A thread's coordinates. Neighbouring threads take a band of channel vectors, then the next position. The band is
/// as wide as suits the layouts: two vectors, where they differ, fill a sector on both sides.
inline std::vector<Coordinate> pool_coordinates(const Dataflow& flow, ValueId result, const Space& space,
                                                std::string_view prefix) {
  const auto is_channels_last = [&](const Value& value) { return space.strides(value)[1] == 1; };
  const std::int64_t vectors = ceil_div(space.length(), space.width);
  std::int64_t band = 1;
  if (is_channels_last(pool_leader(flow, result))) {
    band = !is_channels_last(flow[flow.outputs().front()]) && space.width > 1 && vectors % 2 == 0 ? 2 : vectors;
  }
  std::vector<Coordinate> coordinates = numbered(prefix, spatial_dims(space.dims));
  coordinates.insert(coordinates.begin(), {{"sample", space.dims[0]}, {"band", vectors / band}});
  coordinates.push_back({"vector", band});
  return coordinates;
}

/// Statements that define a thread's `index`, its coordinates, and the `channel`, `width` and `lanes` of its vector.
inline std::string locate_pool_thread(const std::vector<Coordinate>& coordinates, const Space& space) {
  constexpr std::string_view skeleton = R"cuda(
constexpr int width = $width;
const Index index = block * threads + thread;
if (index >= $count) return;
$coordinates
const Index channel = (band * $band + vector) * width;
const int lanes = lanes_at<$channels, width, $reach>(channel);
)cuda";
  return fill(skeleton, {{"width", space.width},
                         {"count", count_of(coordinates)},
                         {"coordinates", unflatten("index", coordinates)},
                         {"band", coordinates.back().size},
                         {"channels", space.length()},
                         {"reach", round_up(space.length(), space.width)}});
}

inline Program pool_program(const Dataflow& flow, int threads, int width_limit) {
  constexpr std::string_view skeleton = R"cuda(
$locate
Lanes<$type, width> r$id;
EACH(i, width) r$id[i] = $neutral;
Index seen = 0;
#pragma unroll $unroll
for (Index tap = 0; tap < $taps; ++tap) {
  $tap_coordinates
  $positions
  seen += inside;
  $prologue
}
EACH(i, width) r$id[i] = $finish;
$epilogue
)cuda";
  const ValueId result = flow.anchors().front();
  const Pool& pool = *flow.producer(result).op.as<Pool>();
  const ValueId image = flow.producer(result).inputs[0];
  const Reducer reducer = reducer_of(flow, result);
  const Space space = pool_space(flow, result, width_limit);
  const std::vector<Coordinate> coordinates = pool_coordinates(flow, result, space, "y");
  Space source = image_space(flow[image].dims, "sample", "channel", "x");
  source.width = space.width;

  const Body reader(flow, source);
  const std::string lane = text('r', result, "[i]");
  const std::string take = text("if (inside) ", lane, " = ", reducer.take(lane, reader.read(image, reducer.type)), ';');
  const std::int64_t taps = element_count(pool.taps);
  const std::string statements =
      fill(skeleton, {{"locate", locate_pool_thread(coordinates, space)},
                      {"type", reducer.type},
                      {"id", result},
                      {"neutral", reducer.neutral()},
                      {"unroll", taps <= 16 ? taps : std::min<std::int64_t>(pool.taps.back(), 8)},
                      {"taps", flow[image].elements() > 0 ? taps : 0},
                      {"tap_coordinates", unflatten("tap", numbered("t", pool.taps))},
                      {"positions", tap_positions(pool.window, source.dims)},
                      {"prologue", reader.evaluate({}, {image}, take)},
                      {"finish", reducer.finish(lane, pool.count_padding ? text(taps) : "seen")},
                      {"epilogue", Body(flow, space).evaluate(flow.outputs())}});
  Program program = start_program(flow);
  program.add_stage({"weft_pool", ceil_div(count_of(coordinates), threads), threads, saturating_residents}, statements);
  return program;
}

/// The cost of the work before the pooling that overlapping windows or broadcasting repeat, for each image element.
inline double repeated_prologue_cost(const Dataflow& flow, ValueId result) {
  const Node& node = flow.producer(result);
  const Value& image = flow[node.inputs[0]];
  const double visits =
      static_cast<double>(flow[result].elements()) * static_cast<double>(element_count(node.op.as<Pool>()->taps));
  double cost = 0;
  for (const ValueId id : flow.cone({node.inputs[0]})) {
    if (!flow.is_elementwise(id) || image.elements() == 0) continue;
    cost += formula(flow.function(id).mode).cost * (visits - flow[id].elements()) / image.elements();
  }
  return cost;
}

inline Offer offer_pool(Variants variants) {
  const Dataflow& flow = variants.flow();
  const ValueId result = flow.anchors().front();
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != flow[result].dims) return decline(flow[id].name, " does not have the pooling's shape");
  }
  if (repeated_prologue_cost(flow, result) > 12) return decline("it would repeat costly work for each window");

  for (const int limit : {max_width, max_width / 2}) {
    const int width = pool_space(flow, result, limit).width;
    for (const int threads : {128, 256}) {
      variants.add(text("pool, ", threads, " threads, width ", width), width > 1 ? 1 : 1.5,
                   [threads, limit](const Dataflow& step) { return pool_program(step, threads, limit); });
    }
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
