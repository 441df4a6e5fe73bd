// The walk of an elementwise section in the order of its output's memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/families/section.hpp"

namespace weft::detail::jit {

/// Columns are the innermost axes over which the output is evenly spaced, and rows are the rest. The axes on which
/// a cache write's position acts are always rows.
inline Space linear_space(const Dataflow& flow, const Section& section) {
  const Value& leader = flow[section.outputs.front()];
  const Dims strides = strides_of(leader);
  Axes stops;
  if (section.write != nullptr) {
    stops = {section.write->axis};
    const Value& position = flow[flow.producer(section.outputs.front()).inputs[CacheWrite::position]];
    if (section.write->is_paged || position.elements() > 1) stops.push_back(0);
  }
  for (std::size_t inner = 1; inner < section.order.size(); ++inner) {
    const int axis = section.order[inner];
    if (strides[section.order[inner - 1]] != strides[axis] * section.dims[axis]) {
      stops.push_back(section.order[inner - 1]);
    }
  }
  const Axes columns = innermost_run(section.order, stops);
  Space space{section.dims, {{"row", without(section.order, columns)}, {"column", columns}}};
  const Values streams = flow.streams(flow.inputs(section.outputs), section.dims);
  space.widen_for(leader, flow.width_limit(concatenated(streams, section.outputs)));
  return space;
}

inline std::int64_t vector_count(const Space& space) {
  return space.size(space.groups.front().axes) * ceil_div(space.length(), space.width);
}

/// Statements that define a cache write's `shift`, and clear `lanes` where the row falls outside the cache.
inline std::string cache_placement(const Dataflow& flow, const Section& section, const Space& space) {
  // In unsigned arithmetic no position overflows, and a negative row is past the end.
  constexpr std::string_view skeleton = R"cuda(
const u64 step = $step, target = (lanes > 0 ? u64(i64($position)) : 0) + step;
if (target >= $capacity) lanes = 0;
Index shift = Index((target % $page_size - step) * $stride);
)cuda";
  constexpr std::string_view paging_skeleton = R"cuda(
const u64 page = lanes > 0 ? u64(i64(at.p$table[$entry_offset + target / $page_size * $table_stride])) : 0;
if (page >= $pages) lanes = 0;
shift += Index((page - ($entry)) * $stride);
)cuda";
  const Value& cache = flow[section.outputs.front()];
  const Values& inputs = flow.producer(section.outputs.front()).inputs;
  const ValueId id = inputs[CacheWrite::position];
  const ValueId table = section.write->is_paged ? inputs[CacheWrite::page_table] : none;
  const Value& position = flow[id];
  const int axis = section.write->axis;
  const auto offset_along = [&](int along, std::int64_t stride) {
    Dims strides(section.dims.size(), 0);
    strides[along] = stride;
    return space.offset(strides);
  };
  const std::string entry = position.elements() > 1 ? offset_along(0, strides_of(position)[0]) : "0";
  std::string placement = fill(skeleton, {{"position", position.literal ? integer_literal(position.literal->integer)
                                                                        : text("at.p", id, '[', entry, ']')},
                                          {"step", offset_along(axis, 1)},
                                          {"capacity", cache.dims[axis] * (table != none ? flow[table].dim(1) : 1)},
                                          {"page_size", cache.dims[axis]},
                                          {"stride", space.strides(cache)[axis]}});
  if (table == none) return placement;
  return placement + fill(paging_skeleton, {{"table", table},
                                            {"entry_offset", offset_along(0, strides_of(flow[table])[0])},
                                            {"table_stride", strides_of(flow[table])[1]},
                                            {"page_size", cache.dims[axis]},
                                            {"pages", cache.dims[0]},
                                            {"entry", offset_along(0, 1)},
                                            {"stride", space.strides(cache)[0]}});
}

/// Each thread takes `slots` vectors, a block's width apart.
inline SectionCode linear_walk(const Dataflow& flow, const Section& section, int threads, int slots, Caching caching) {
  constexpr std::string_view locate_skeleton = R"cuda(
const Index vector = (tile * slots + slot) * threads + thread;
const Index row = vector / $row_vectors, column = ($rows > 1 ? vector % $row_vectors : vector) * width;
int lanes = lanes_at<$vectors, 1, $reach>(vector) ? lanes_at<$length, width, $row_vectors * u64(width)>(column) : 0;
)cuda";
  constexpr std::string_view skeleton = R"cuda(
constexpr int width = $width, slots = $slots;
$loads
EACH(slot, slots) {
  $locate
  $placement
  $work
}
)cuda";
  const Space space = linear_space(flow, section);
  const std::int64_t blocks = ceil_div(vector_count(space), threads * slots);
  const std::string locate = fill(locate_skeleton, {{"rows", space.size(space.groups.front().axes)},
                                                    {"length", space.length()},
                                                    {"row_vectors", ceil_div(space.length(), space.width)},
                                                    {"vectors", vector_count(space)},
                                                    {"reach", blocks * threads * slots}});
  Body body(flow, space, caching);
  const Values inputs = flow.inputs(section.outputs);
  const std::string loads = body.hold(slots == 1 ? inputs : flow.streams(inputs, section.dims), locate);
  return {blocks, fill(skeleton, {{"width", space.width},
                                  {"slots", slots},
                                  {"loads", loads},
                                  {"locate", locate},
                                  {"placement", section.write != nullptr ? cache_placement(flow, section, space) : ""},
                                  {"work", body.evaluate(section.outputs)}})};
}

}  // namespace weft::detail::jit
