// Steps of pointwise nodes and cache writes, as one kernel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/elementwise_shape.hpp"

namespace weft::detail::jit {

/// Defines the geometry of a section's cache under `name`. Returns the placement for the section's functor.
inline std::string define_cache(Program& program, const std::string& name, const Dataflow& flow, const Section& section,
                                const Space& space) {
  const Value& cache = flow[section.outputs.front()];
  const Values& inputs = flow.producer(section.outputs.front()).inputs;
  const Value& position = flow[inputs[CacheWrite::position]];
  const ValueId table = section.write->is_paged ? inputs[CacheWrite::page_table] : none;
  const int axis = section.write->axis;
  const Symbols& symbols = flow.symbols();
  const auto offset_along = [&](int along, std::int64_t stride) {
    Dims strides(section.dims.size(), 0);
    strides[along] = stride;
    return space.offset(symbols, strides);
  };
  const std::string entry = position.elements() > 1 ? offset_along(0, strides_of(position)[0]) : "0";
  std::string arguments = position.literal
                              ? flow.literal(inputs[CacheWrite::position])
                              : text("lanes > 0 ? at.p", inputs[CacheWrite::position], '[', entry, "] : 0");
  arguments += text(", ", offset_along(axis, 1));

  Struct geometry(name);
  geometry.extent("capacity", symbols(cache.dims[axis] * (table != none ? flow[table].dim(1) : 1)), "u64")
      .extent("rows", maximum(symbols(cache.dims[axis]), 1))
      .extent("row_stride", symbols(space.strides(cache)[axis]));
  if (table != none) {
    geometry.extent("pages", symbols(cache.dims[0]))
        .extent("page_stride", symbols(space.strides(cache)[0]))
        .extent("table_stride", symbols(strides_of(flow[table])[1]), "u64");
    arguments += text(", at.p", table, " + (", offset_along(0, strides_of(flow[table])[0]), "), ", offset_along(0, 1));
  }
  program.include("elementwise/cache_write.cuh");
  return text("const Index shift = ", table != none ? "paged_cache_shift<" : "cache_shift<", program.define(geometry),
              ">(at, ", arguments, ", lanes);\n");
}

struct SectionInstance {
  std::string type;
  SymInt blocks;
};

inline SectionInstance define_linear_section(Program& program, std::size_t number, const Dataflow& flow,
                                             const Section& section, const ElementwiseShape& shape) {
  const Space space = linear_space(flow, section);
  const SymInt vectors = space.vectors(flow.symbols());
  const SymInt blocks = ceil_div(vectors, shape.threads * shape.slots);
  const Values inputs = flow.inputs(section.outputs);
  Functor functor{.space = space,
                  .stored = section.outputs,
                  .held = shape.slots == 1 ? inputs : flow.streams(inputs, section.dims),
                  .caching = shape.caching};
  if (section.write != nullptr) functor.placement = define_cache(program, text("Cache", number), flow, section, space);

  program.include("elementwise/linear.cuh");
  program.define(Struct(text("Config", number))
                     .extent("blocks", blocks)
                     .constant("threads", shape.threads)
                     .constant("slots", shape.slots)
                     .constant("has_rows", space.size(space.groups.front().axes) > 1)
                     .extent("vectors", vectors)
                     .extent("columns", flow.symbols()(space.length())));
  program.define(functor_struct(text("Functor", number), flow, functor));
  return {text("LinearSection<Config", number, ", Functor", number, '>'), blocks};
}

inline SectionInstance define_tiled_section(Program& program, std::size_t number, const Dataflow& flow,
                                            const Section& section, const ElementwiseShape& shape,
                                            const Tiling& tiling) {
  Functor reader{.space = tiling.reading, .caching = shape.caching};
  std::vector<std::string> tiles;
  for (const ValueId id : tiling.transposed) {
    const DataType type = flow[id].type;
    reader.returned.push_back({id, type});
    tiles.push_back(template_id("TransposeTile", tiles.size(), type_name(type), tiling.tile_b, tiling.pitch(type)));
  }
  const Functor writer{.space = tiling.writing,
                       .given = tiling.transposed,
                       .stored = section.outputs,
                       .held = without(flow.streams(flow.inputs(section.outputs), section.dims), tiling.transposed),
                       .caching = shape.caching};

  program.include("elementwise/tiled.cuh");
  const auto side = [&](std::string_view name, const Space& space, std::int64_t tile) {
    return program.define(
        Struct(text(name, number)).extent("size", flow.symbols()(space.length())).constant("u32", "tile", text(tile)));
  };
  const SymInt blocks = tiling.blocks(flow.symbols());
  Struct config(text("Config", number));
  config.extent("blocks", blocks)
      .constant("threads", shape.threads)
      .type("A", side("SideA", tiling.writing, tiling.tile_a));
  program.define(config.type("B", side("SideB", tiling.reading, tiling.tile_b)));
  const std::string reading = program.define(functor_struct(text("Reader", number), flow, reader));
  const std::string writing = program.define(functor_struct(text("Writer", number), flow, writer));
  return {template_id("TiledSection", text("Config", number), reading, writing, joined(tiles, ", ")), blocks};
}

inline Program elementwise_program(const Dataflow& flow, const ElementwiseShape& shape) {
  const std::vector<Section> sections = sections_of(flow);
  Program program = start_program(flow);
  std::string types;
  SymInt blocks;
  for (std::size_t number = 0; number < sections.size(); ++number) {
    const Section& section = sections[number];
    const std::optional<Tiling> tiling = shape.tiling(flow, section, sections.size());
    const SectionInstance instance = tiling ? define_tiled_section(program, number, flow, section, shape, *tiling)
                                            : define_linear_section(program, number, flow, section, shape);
    types += ", " + instance.type;
    blocks += instance.blocks;
  }
  if (blocks.most() > 0)
    program.add_kernel({"weft_elementwise", blocks, shape.threads}, text("elementwise<Index", types, '>'));
  return program;
}

/// Why the sections cannot be one kernel, or should not be; empty if they can.
inline std::string elementwise_obstacle(const Dataflow& flow, const std::vector<Section>& sections) {
  for (const ValueId id : flow.results()) {
    const Node& node = flow.producer(id);
    if (node.op.role() != Role::scatter) continue;
    for (std::size_t port = CacheWrite::position; port < node.inputs.size(); ++port) {
      if (flow[node.inputs[port]].producer != none) return text("the position of ", node.name, " is not in memory");
    }
  }
  for (const Section& section : sections) {
    if (repeats_too_much(flow, section.outputs, section.dims)) return "it would repeat costly work on broadcast values";
  }
  return {};
}

inline Offer offer_elementwise(Variants variants) {
  const Dataflow& flow = variants.flow();
  const std::vector<Section> sections = sections_of(flow);
  if (const std::string obstacle = elementwise_obstacle(flow, sections); !obstacle.empty()) return decline(obstacle);
  const auto add = [&](const ElementwiseShape& shape) {
    variants.add(shape.label(), 1, [shape](const Dataflow& step) { return elementwise_program(step, shape); });
  };
  if (sections.empty()) {
    add({});
    return variants.offer();
  }

  const Section& largest = *std::max_element(sections.begin(), sections.end(), [](const Section& a, const Section& b) {
    return element_count(a.dims) < element_count(b.dims);
  });
  const ElementwiseShape linear = elementwise_shape(flow, largest, variants.target());
  const std::int64_t load = element_count(largest.dims) / variants.target().saturating_threads();
  const ElementwiseShape tiled{256, linear.slots, load >= 8 ? 4096 : 1024};
  for (const Section& section : sections) {
    const std::optional<Tiling> tiling = tiled.tiling(flow, section, sections.size());
    if (!tiling) continue;
    // With few planes to interleave, gathering from each is coalesced as it is.
    if (tiling->writing.length() <= 4) add(linear);
    add(tiled);
    add({128, linear.slots, 2048});
    add({256, linear.slots, 8192});
  }
  add(linear);
  if (load >= 8) {
    for (const int slots : {linear.slots * 2, std::max(linear.slots / 2, 1)}) add({128, slots});
    add({linear.threads, linear.slots, 0, Caching::evict_first});
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
