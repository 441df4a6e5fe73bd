// Gathers, pads and resizes, with the pointwise work before and after them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/window.hpp"
#include "weft/ops/gather.hpp"
#include "weft/ops/pad.hpp"
#include "weft/ops/resize.hpp"

namespace weft::detail::jit {

/// The variables of a point: c0, c1, ... A scalar has one too.
inline std::vector<std::string> axis_names(const Dims& dims) {
  std::vector<std::string> names(std::max(rank(dims), 1));
  for (int axis = 0; axis < std::ssize(names); ++axis) names[axis] = text('c', axis);
  return names;
}

/// `dims` by the variables from number `first` on, with vectors along the axis `along`.
inline Space axis_space(const Dims& dims, int along, int first = 0) {
  Space space{dims, {}};
  for (const int axis : without(axis_range(0, rank(dims)), {along})) {
    space.groups.push_back({text('c', first + axis), {axis}});
  }
  space.groups.push_back(along == none ? Group{} : Group{text('c', first + along), {along}});
  return space;
}

/// The outputs, with vectors along the first one's innermost axis.
inline Space lookup_space(const Dataflow& flow, int width_limit) {
  const Value& leader = flow[flow.outputs().front()];
  const Axes order = memory_order(leader, leader.dims);
  Space space = axis_space(leader.dims, order.empty() ? none : order.back());
  space.widen_for(leader, std::min(width_limit, flow.width_limit(flow.outputs())));
  return space;
}

/// The elements of the data that make one of the result `id`.
inline int lookup_taps(const Dataflow& flow, ValueId id) {
  const Node& node = flow.producer(id);
  const auto* resize = node.op.as<Resize>();
  if (resize == nullptr || resize->mode != ResizeMode::linear) return 1;
  int taps = 1;
  for (int axis = spatial_start; axis < flow[id].rank(); ++axis) {
    if (flow[id].dims[axis] != flow[node.inputs[0]].dims[axis]) taps *= 2;
  }
  return taps;
}

/// The `Axis` of a `ResizedPlace`. Ranged sizes in a constant ratio need no division at run time.
inline Struct resized_axis(const std::string& name, const Symbols& symbols, const Resize& resize, std::int64_t size,
                           std::int64_t new_size) {
  const std::int64_t common = resize.coordinates == ResizeCoordinates::align_corners ? 1 : std::gcd(size, new_size);
  const bool is_short = (size + 1) * (2 * new_size / common + 2) <= std::numeric_limits<std::int32_t>::max();
  return Struct(name)
      .type("Fixed", is_short ? i32 : i64)
      .constant("ResizeCoordinates", "coordinates", text("ResizeCoordinates::", resize.coordinates))
      .constant("ResizeRounding", "rounding", text("ResizeRounding::", resize.rounding))
      .extent("size", symbols(size))
      .extent("in", symbols(size / common))
      .extent("out", symbols(new_size / common));
}

/// Defines the functors of the result `id`, which broadcasts to `space`. Returns its `Lookup`.
inline std::string define_lookup(Program& program, const Dataflow& flow, ValueId id, const Space& space) {
  const Node& node = flow.producer(id);
  const Value& data = flow[node.inputs[0]];
  const auto* gather = node.op.as<Gather>();
  const auto* pad = node.op.as<Pad>();
  const auto* resize = node.op.as<Resize>();
  const int leading = rank(space.dims) - flow[id].rank();

  std::vector<std::string> maps(axis_names(data.dims).size(), "CopiedAxis<-1>");
  int along = none;  // the data's axis on which the lanes are neighbours
  int resized = 0;
  for (int axis = 0; axis < data.rank(); ++axis) {
    const std::int64_t size = data.dims[axis];
    if (gather != nullptr && axis == gather->axis) {
      const ValueId indices = node.inputs[Gather::indices];
      const Functor functor{.space = axis_space(flow[indices].dims, none, leading + axis),
                            .returned = {{indices, i64}},
                            .indices = axis_names(space.dims)};
      maps[axis] = template_id(
          "GatheredAxis",
          program.define(
              functor_struct(text("Indices", id), flow, functor).extent("size", flow.symbols()(size), "u64")));
      continue;
    }
    const int own = gather != nullptr && axis > gather->axis ? axis + flow[id].rank() - data.rank() : axis;
    const int from = flow[id].dims[own] > 1 ? leading + own : -1;
    if (pad != nullptr && pad->before[axis] + pad->after[axis] != 0) {
      Struct padded(text("Padded", id, '_', axis));
      padded.extent("before", flow.symbols()(pad->before[axis])).extent("size", flow.symbols()(size));
      maps[axis] = template_id("PaddedAxis", from, text("PadMode::", pad->mode), program.define(padded));
    } else if (resize != nullptr && flow[id].dims[own] != size) {
      const std::string sampled = program.define(
          resized_axis(text("Resized", id, '_', axis), flow.symbols(), *resize, size, flow[id].dims[own]));
      maps[axis] = resize->mode == ResizeMode::linear ? template_id("LinearAxis", from, sampled, resized++)
                                                      : template_id("NearestAxis", from, sampled);
    } else {
      maps[axis] = template_id("CopiedAxis", from);
      if (contains(space.groups.back().axes, from)) along = axis;
    }
  }

  Functor reader{.space = axis_space(data.dims, along),
                 .returned = {{node.inputs[0], node.compute}},
                 .indices = axis_names(data.dims)};
  if (along != none) reader.space.width = space.width;
  const std::string outside = cast(data.type, real_literal(pad != nullptr ? pad->value : 0));
  const std::string name = program.define(functor_struct(text("Data", id), flow, reader)
                                              .type("T", node.compute)
                                              .constant("taps", lookup_taps(flow, id))
                                              .function("T outside()", text("return to<T>(", outside, ");")));
  return template_id("Lookup", name, joined(maps, ", "));
}

inline Program lookup_program(const Dataflow& flow, int threads, int width_limit) {
  const Space space = lookup_space(flow, width_limit);
  const Axes& vector_axes = space.groups.back().axes;
  const int vector_axis = vector_axes.empty() ? 0 : vector_axes.front();
  const std::vector<std::string> names = axis_names(space.dims);
  std::vector<std::string> point(names.size(), "0");
  std::vector<Coordinate> nesting;
  for (const int axis : without(memory_order(flow[flow.outputs().front()], space.dims), vector_axes)) {
    nesting.push_back({names[axis], space.dims[axis]});
    point[axis] = names[axis];
  }
  const SymInt length = flow.symbols()(space.length());
  const std::string across = spell(ceil_div(length, space.width));
  const SymInt vectors = space.vectors(flow.symbols());
  point[vector_axis] = text("index % ", across, " * ", space.width);

  Program program = start_program(flow, {"lookup/lookup.cuh"});
  program.define(Struct("Config")
                     .constant("threads", threads)
                     .extent("vectors", vectors)
                     .constant("vector_axis", vector_axis)
                     .extent("length", length)
                     .function(text("Point<Index, ", point.size(), "> locate(const Arguments& at, Index index)"),
                               text(unflatten(flow.symbols(), text("index / ", across), nesting), "return {",
                                    joined(point, ", "), "};")));
  std::string lookups;
  for (const ValueId id : flow.anchors()) lookups += ", " + define_lookup(program, flow, id, space);
  program.define(functor_struct("Epilogue", flow,
                                {.space = space, .given = flow.anchors(), .stored = flow.outputs(), .indices = names}));
  program.add_kernel({"weft_lookup", ceil_div(vectors, threads), threads, saturating_residents},
                     text("lookup<Config, Epilogue", lookups, '>'));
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
    if (lookup_taps(flow, id) > 1 && flow.cost({node.inputs[0]}) > 4) return "it would repeat costly work for each tap";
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
