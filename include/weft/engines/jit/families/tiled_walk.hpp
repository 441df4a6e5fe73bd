// The walk of an elementwise section whose inputs and outputs have different innermost axes. Tiles of those inputs
// pass through shared memory, so that reads and writes are both coalesced.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "weft/engines/jit/families/section.hpp"

namespace weft::detail::jit {

/// `a` counts along the outputs' innermost axes, `b` along those of the crosswise inputs, and `plane` the rest.
struct Tiling {
  Values crosswise;
  Space reading;  ///< plane, a, b
  Space writing;  ///< plane, b, a
  std::int64_t tile_a = 0;
  std::int64_t tile_b = 0;

  /// Shapes a tile of about `elements`: square, unless one side of the tensor is shorter than that.
  void fit(std::int64_t elements) {
    const auto side = [](const Space& space, std::int64_t wanted) {
      return round_up(std::min(space.length(), wanted), space.width);
    };
    const auto share = [&](std::int64_t other) {
      return std::int64_t(std::bit_floor(std::uint64_t(elements / other)));
    };
    tile_a = side(writing, elements >= 4096 ? 64 : 32);
    tile_b = side(reading, share(tile_a));
    tile_a = side(writing, std::max(tile_a, share(tile_b)));
  }

  std::int64_t tiles_a() const { return ceil_div(writing.length(), tile_a); }
  std::int64_t tiles_b() const { return ceil_div(reading.length(), tile_b); }
  std::int64_t blocks() const { return writing.size(writing.groups.front().axes) * tiles_a() * tiles_b(); }

  /// The elements from one row of a tile to the next: an odd count of banks, unless the rows are short.
  std::int64_t pitch(DataType type) const {
    const int per_bank = std::max(4 / element_bytes(type), 1);
    return tile_a < 8 ? tile_a : (ceil_div(tile_a, per_bank) | 1) * per_bank;
  }

  std::int64_t shared_bytes(const Dataflow& flow) const {
    std::int64_t bytes = 0;
    for (const ValueId id : crosswise) bytes += tile_b * pitch(flow[id].type) * element_bytes(flow[id].type);
    return bytes;
  }
};

/// The inputs that are full-sized and move along the section's innermost axis, but less along another. They all
/// have the same innermost axis.
inline Values crosswise_inputs(const Dataflow& flow, const Section& section) {
  const auto innermost = [&](ValueId id) { return memory_order(flow[id], section.dims).back(); };
  Values found;
  for (const ValueId id : flow.streams(flow.inputs(section.outputs), section.dims)) {
    const bool moves = broadcast_strides(flow[id], rank(section.dims))[section.innermost()] > 0;
    if (!moves || innermost(id) == section.innermost()) continue;
    if (found.empty() || innermost(id) == innermost(found.front())) found.push_back(id);
  }
  return found;
}

/// Nothing if tiles would not help the section, or do not fit `shared_bytes`.
inline std::optional<Tiling> tiling_for(const Dataflow& flow, const Section& section, std::int64_t elements,
                                        std::int64_t shared_bytes) {
  if (section.write != nullptr || section.order.size() < 2) return std::nullopt;
  const Values crosswise = crosswise_inputs(flow, section);
  if (crosswise.empty()) return std::nullopt;

  const Axes input_order = memory_order(flow[crosswise.front()], section.dims);
  const Group a{"a", innermost_run(section.order, {input_order.back()})};
  const Group b{"b", innermost_run(input_order, a.axes)};
  const Group plane{"plane", without(without(section.order, a.axes), b.axes)};
  Tiling tiling{crosswise, {section.dims, {plane, a, b}}, {section.dims, {plane, b, a}}};
  if (tiling.reading.length() * tiling.writing.length() < 256) return std::nullopt;

  tiling.reading.widen_for(flow[crosswise.front()], flow.width_limit(crosswise));
  tiling.writing.widen_for(flow[section.outputs.front()], flow.width_limit(section.outputs));
  for (; elements >= 1024; elements /= 2) {
    tiling.fit(elements);
    if (tiling.shared_bytes(flow) <= shared_bytes) return tiling;
  }
  return std::nullopt;
}

/// A pass of the block's threads over its tile, with vectors along the last group of `space`.
/// It holds `inputs`, then stores `outputs` or runs `per_lane`.
inline std::string tile_pass(Body body, const Space& space, const Values& inputs, const Values& outputs,
                             std::string_view per_lane) {
  constexpr std::string_view locate_skeleton = R"cuda(
const u32 vector = slot * threads + thread;
const u32 local_$outer = vector / across, local_$inner = vector % across * width;
const Index a = first_a + local_a, b = first_b + local_b;
const bool is_inside = lanes_at<vectors, 1, slots * threads>(vector) && lanes_at<size_$outer, 1, reach_$outer>($outer);
const int lanes = is_inside ? lanes_at<size_$inner, width, reach_$inner>($inner) : 0;
)cuda";
  constexpr std::string_view skeleton = R"cuda(
{
  constexpr int width = $width, across = tile_$inner / width, vectors = tile_$outer * across;
  constexpr int slots = (vectors + threads - 1) / threads;
  $loads
  EACH(slot, slots) {
    $locate
    if (lanes == 0) continue;
    $work
  }
}
)cuda";
  const Hole outer("outer", space.groups[1].index);
  const Hole inner("inner", space.groups[2].index);
  const std::string locate = fill(locate_skeleton, {outer, inner});
  const std::string loads = body.hold(inputs, locate);
  const std::string work = body.evaluate(outputs, inputs, per_lane);
  return fill(skeleton, {outer, inner, {"width", space.width}, {"loads", loads}, {"locate", locate}, {"work", work}});
}

inline SectionCode tiled_walk(const Dataflow& flow, const Section& section, const Tiling& tiling, Caching caching) {
  constexpr std::string_view skeleton = R"cuda(
constexpr u32 tile_a = $tile_a, tile_b = $tile_b;
constexpr Index size_a = $size_a, size_b = $size_b, tiles_a = $tiles_a, tiles_b = $tiles_b;
constexpr u64 reach_a = u64(tiles_a) * tile_a, reach_b = u64(tiles_b) * tile_b;
const Index first_a = tile % tiles_a * tile_a, first_b = tile / tiles_a % tiles_b * tile_b;
const Index plane = tile / tiles_a / tiles_b;
$tiles
$reading
barrier();
$writing
)cuda";
  std::string tiles;
  std::string deposits;
  Body writer(flow, tiling.writing, caching);
  for (const ValueId id : tiling.crosswise) {
    tiles += text("SHARED ", type_name(flow[id].type), " tile", id, "[tile_b][", tiling.pitch(flow[id].type), "];\n");
    deposits += text("tile", id, "[local_b + i][local_a] = v", id, ";\n");
    writer.provide(id, text("tile", id, "[local_b][local_a + i]"));
  }
  const Values direct = without(flow.streams(flow.inputs(section.outputs), section.dims), tiling.crosswise);
  const Body reader(flow, tiling.reading, caching);
  return {tiling.blocks(),
          fill(skeleton, {{"tile_a", tiling.tile_a},
                          {"tile_b", tiling.tile_b},
                          {"size_a", tiling.writing.length()},
                          {"size_b", tiling.reading.length()},
                          {"tiles_a", tiling.tiles_a()},
                          {"tiles_b", tiling.tiles_b()},
                          {"tiles", tiles},
                          {"reading", tile_pass(reader, tiling.reading, tiling.crosswise, {}, deposits)},
                          {"writing", tile_pass(writer, tiling.writing, direct, section.outputs, {})}})};
}

}  // namespace weft::detail::jit
