// Steps of pointwise nodes and cache writes, as one kernel.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/linear_walk.hpp"
#include "weft/engines/jit/families/tiled_walk.hpp"

namespace weft::detail::jit {

struct ElementwiseShape {
  int threads = 256;
  int slots = 1;          ///< A thread's vectors in a linear walk.
  int tile_elements = 0;  ///< 0 walks every section linearly.
  Caching caching = Caching::normal;

  std::optional<Tiling> tiling(const Dataflow& flow, const Section& section, std::size_t sections) const {
    constexpr std::int64_t shared_bytes = 40 << 10;  // a kernel may declare 48 KiB
    if (tile_elements == 0) return std::nullopt;
    return tiling_for(flow, section, tile_elements, shared_bytes / static_cast<std::int64_t>(sections));
  }

  std::string label() const {
    return text("elementwise, ", threads, " threads",
                tile_elements > 0 ? text(", tiles of ", tile_elements) : text(" x ", slots),
                caching == Caching::normal ? "" : text(", ", caching));
  }
};

inline Program elementwise_program(const Dataflow& flow, const ElementwiseShape& shape) {
  constexpr std::string_view skeleton = R"cuda(
if ($is_last || block < $end) {
  const Index tile = block - $begin;
  $statements
  return;
}
)cuda";
  const std::vector<Section> sections = sections_of(flow);
  std::string statements;
  std::int64_t blocks = 0;
  for (const Section& section : sections) {
    const std::optional<Tiling> tiling = shape.tiling(flow, section, sections.size());
    const SectionCode code = tiling ? tiled_walk(flow, section, *tiling, shape.caching)
                                    : linear_walk(flow, section, shape.threads, shape.slots, shape.caching);
    statements += fill(skeleton, {{"is_last", &section == &sections.back()},
                                  {"begin", blocks},
                                  {"end", blocks + code.blocks},
                                  {"statements", code.statements}});
    blocks += code.blocks;
  }
  Program program = start_program(flow);
  if (blocks > 0) program.add_stage({"weft_elementwise", blocks, shape.threads}, statements);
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

/// Enough bytes in flight for each thread to saturate memory, as long as there are threads for the whole GPU.
inline ElementwiseShape elementwise_shape(const Dataflow& flow, const Section& section, const Target& target) {
  const Space space = linear_space(flow, section);
  int vector_bytes = 0;
  for (const ValueId id : flow.streams(flow.inputs(section.outputs), section.dims)) {
    vector_bytes += space.width * element_bytes(flow[id].type);
  }
  const std::int64_t wanted = std::min<std::int64_t>(32 / std::max(vector_bytes, 2), 32 / space.width);
  const std::int64_t slots =
      std::clamp<std::int64_t>(std::min(wanted, vector_count(space) / target.saturating_threads()), 1, 16);
  return {.threads = vector_count(space) < target.saturating_threads() ? 128 : 256,
          .slots = static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(slots)))};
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
