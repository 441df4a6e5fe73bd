// How threads share out an elementwise step: its sections, and the vectors and tiles of each.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"

namespace weft::detail::jit {

/// The outputs of one shape and layout, which have their own blocks.
struct Section {
  Values outputs;  ///< The first one decides the order of the axes.
  Dims dims;       ///< For a cache write, those of its values.
  Axes order;      ///< As `memory_order` gives it.
  const CacheWrite* write = nullptr;

  int innermost() const { return order.empty() ? none : order.back(); }
};

inline Section section_for(const Dataflow& flow, ValueId output) {
  const Node& node = flow.producer(output);
  const auto* write = node.op.as<CacheWrite>();
  const Dims& dims = flow[write != nullptr ? node.inputs[CacheWrite::values] : output].dims;
  return {{output}, dims, memory_order(flow[output], dims), write};
}

inline std::vector<Section> sections_of(const Dataflow& flow) {
  std::vector<Section> sections;
  for (const ValueId output : flow.outputs()) {
    const Section own = section_for(flow, output);
    if (element_count(own.dims) == 0) continue;
    const auto shared = std::find_if(sections.begin(), sections.end(), [&](const Section& other) {
      return own.write == nullptr && other.write == nullptr && own.dims == other.dims &&
             own.innermost() == other.innermost();
    });
    if (shared == sections.end()) {
      sections.push_back(own);
    } else {
      shared->outputs.push_back(output);
    }
  }
  return sections;
}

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

/// `a` counts along the outputs' innermost axes, `b` along those of the transposed inputs, and `plane` the rest.
struct Tiling {
  Values transposed;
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

  SymInt blocks(const Symbols& symbols) const {
    return symbols(writing.size(writing.groups.front().axes)) * ceil_div(symbols(writing.length()), tile_a) *
           ceil_div(symbols(reading.length()), tile_b);
  }

  /// The elements from one row of a tile to the next: an odd count of banks, unless the rows are short.
  std::int64_t pitch(DataType type) const {
    const int per_bank = std::max(4 / element_bytes(type), 1);
    return tile_a < 8 ? tile_a : (ceil_div(tile_a, per_bank) | 1) * per_bank;
  }

  std::int64_t shared_bytes(const Dataflow& flow) const {
    std::int64_t bytes = 0;
    for (const ValueId id : transposed) bytes += tile_b * pitch(flow[id].type) * element_bytes(flow[id].type);
    return bytes;
  }
};

/// The inputs that are full-sized and move along the section's innermost axis, but less along another. They all
/// have the same innermost axis.
inline Values transposed_inputs(const Dataflow& flow, const Section& section) {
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
  const Values transposed = transposed_inputs(flow, section);
  if (transposed.empty()) return std::nullopt;

  const Axes input_order = memory_order(flow[transposed.front()], section.dims);
  const Group a{"a", innermost_run(section.order, {input_order.back()})};
  const Group b{"b", innermost_run(input_order, a.axes)};
  const Group plane{"plane", without(without(section.order, a.axes), b.axes)};
  Tiling tiling{transposed, {section.dims, {plane, a, b}}, {section.dims, {plane, b, a}}};
  if (tiling.reading.length() * tiling.writing.length() < 256) return std::nullopt;

  tiling.reading.widen_for(flow[transposed.front()], flow.width_limit(transposed));
  tiling.writing.widen_for(flow[section.outputs.front()], flow.width_limit(section.outputs));
  for (; elements >= 1024; elements /= 2) {
    tiling.fit(elements);
    if (tiling.shared_bytes(flow) <= shared_bytes) return tiling;
  }
  return std::nullopt;
}

struct ElementwiseShape {
  int threads = 256;
  int slots = 1;          ///< A thread's vectors in a linear section.
  int tile_elements = 0;  ///< 0 makes every section linear.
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

/// Enough bytes in flight for each thread to saturate memory, as long as there are threads for the whole GPU.
inline ElementwiseShape elementwise_shape(const Dataflow& flow, const Section& section, const Target& target) {
  const Space space = linear_space(flow, section);
  const std::int64_t vectors = space.vectors(flow.symbols()).most();
  int vector_bytes = 0;
  for (const ValueId id : flow.streams(flow.inputs(section.outputs), section.dims)) {
    vector_bytes += space.width * element_bytes(flow[id].type);
  }
  const std::int64_t wanted = std::min<std::int64_t>(32 / std::max(vector_bytes, 2), 32 / space.width);
  const std::int64_t slots = std::clamp<std::int64_t>(std::min(wanted, vectors / target.saturating_threads()), 1, 16);
  return {.threads = vectors < target.saturating_threads() ? 128 : 256,
          .slots = static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(slots)))};
}

}  // namespace weft::detail::jit
