// A pooling, with the pointwise work before and after it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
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
  Space source = image_space(flow[flow.producer(result).inputs[0]].dims);
  source.widen_for(leader, std::min(width_limit, widest_access / element_bytes(leader.type)));
  return image_space(flow[result].dims, source.width);
}

/// The channel vectors that neighbouring threads take before the next position. The band is as wide as suits the
/// layouts: two vectors, where they differ, fill a sector on both sides.
inline SymInt pool_band(const Dataflow& flow, ValueId result, const Space& space) {
  const auto is_channels_last = [&](const Value& value) { return space.strides(value)[1] == 1; };
  const SymInt vectors = ceil_div(flow.symbols()(space.length()), space.width);
  if (!is_channels_last(pool_leader(flow, result))) return 1;
  return !is_channels_last(flow[flow.outputs().front()]) && space.width > 1 && vectors.divisor() % 2 == 0 ? 2 : vectors;
}

/// What the configurations of a pooling and of its gradient have in common.
inline Struct pool_config(Program& program, const Dataflow& flow, const Space& image, const Space& pooled,
                          int threads) {
  const ValueId result = flow.anchors().front();
  const Pool& pool = *pool_of(flow.producer(result));
  const Symbols& symbols = flow.symbols();
  const SymInt channels = symbols(image.length());
  const SymInt band = pool_band(flow, result, image);
  const SymInt bands = band.is_constant() ? ceil_div(channels, band.most() * image.width) : 1;
  const auto threads_over = [&](const Space& space) {
    std::vector<SymInt> sizes = pixel_sizes(symbols, space.dims);
    sizes.insert(sizes.begin() + 1, bands);
    sizes.push_back(band);
    return sizes;
  };
  return Struct("Config")
      .constant("threads", threads)
      .extent("channels", channels)
      .constant("width", image.width)
      .extent("band", band)
      .extent("bands", bands)
      .member(grid_function("pooled", threads_over(pooled)))
      .member(grid_function("image", threads_over(image)))
      .constant("count_padding", pool.count_padding)
      .type("Window", define_window(program, symbols, pool.window, pool.taps, image.dims, pooled.dims));
}

/// A launch with a thread for each vector of `space`.
inline Stage pool_stage(const std::string& name, const Dataflow& flow, const Space& space, int threads) {
  return {name, ceil_div(space.vectors(flow.symbols()), threads), threads, saturating_residents};
}

inline Program pool_program(const Dataflow& flow, int threads, int width_limit) {
  const ValueId result = flow.anchors().front();
  const Node& node = flow.producer(result);
  const Pool& pool = *node.op.as<Pool>();
  const ValueId input = node.inputs[0];
  const Space pooled = pool_space(flow, result, width_limit);
  const Space image = image_space(flow[input].dims, pooled.width);
  const std::int64_t taps = element_count(pool.taps);
  const SymInt pixels = flow.symbols()(element_count(spatial_dims(image.dims)));

  Program program = start_program(flow, {"window/pool.cuh"});
  program.define(
      pool_config(program, flow, image, pooled, threads)
          .type("Total", accumulator_type(flow, result, pooled.width))
          .extent("taps", minimum(pixels, 1) * taps)
          .constant("unroll", static_cast<int>(taps <= 16 ? taps : std::min<std::int64_t>(pool.taps.back(), 8))));
  program.define(
      functor_struct("Image", flow, {.space = image, .returned = {{input, node.compute}}, .held = Values{}}));
  program.define(functor_struct("Epilogue", flow, {.space = pooled, .given = {result}, .stored = flow.outputs()}));
  program.add_kernel(pool_stage("weft_pool", flow, pooled, threads), "pool<Config, Image, Epilogue>");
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
