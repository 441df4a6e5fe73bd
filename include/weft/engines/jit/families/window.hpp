// Coordinates in images, and the positions that a sliding window reads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/codegen/operand.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/codegen/space.hpp"
#include "weft/ops/window.hpp"

namespace weft::detail::jit {

/// A variable that counts up to `size`.
struct Coordinate {
  std::string name;
  std::int64_t size;
};

inline std::int64_t count_of(const std::vector<Coordinate>& coordinates) {
  std::int64_t count = 1;
  for (const Coordinate& coordinate : coordinates) count *= coordinate.size;
  return count;
}

/// Statements that define `coordinates`, the outermost first, from the flat `index`.
inline std::string unflatten(const Symbols& symbols, std::string_view index,
                             const std::vector<Coordinate>& coordinates) {
  std::string statements;
  std::int64_t inner = 1;
  for (auto each = coordinates.rbegin(); each != coordinates.rend(); ++each) {
    const std::int64_t size = std::max<std::int64_t>(each->size, 1);
    const bool is_outermost = each + 1 == coordinates.rend();
    statements += text("const Index ", each->name, " = ", index, " / ", spell_divisor(symbols(inner)),
                       is_outermost ? "" : text(" % ", spell_divisor(symbols(size))), ";\n");
    inner *= size;
  }
  return statements;
}

/// One coordinate for each of `sizes`: `prefix` and its number.
inline std::vector<Coordinate> numbered(std::string_view prefix, const Dims& sizes) {
  std::vector<Coordinate> coordinates(sizes.size());
  for (int axis = 0; axis < rank(sizes); ++axis) coordinates[axis] = {text(prefix, axis), sizes[axis]};
  return coordinates;
}

/// [N, C, spatial...] by one variable for each axis, with vectors along the channels.
inline Space image_space(const Dims& dims, const std::string& sample, const std::string& channel,
                         std::string_view spatial_prefix) {
  Space space{dims, {{sample, {0}}}};
  for (int axis = 2; axis < rank(dims); ++axis) space.groups.push_back({text(spatial_prefix, axis - 2), {axis}});
  space.groups.push_back({channel, {1}});
  return space;
}

/// The same for a functor, whose point is {sample, position..., channel}.
inline Space image_space(const Dims& dims, int width = 1) {
  Space space = image_space(dims, "sample", "channel", "x");
  space.width = width;
  return space;
}

/// The input `id`, by the same point.
inline Struct image_operand(const std::string& name, const Dataflow& flow, ValueId id, int width) {
  const Space space = image_space(flow[id].dims, width);
  return operand_struct(name, flow, id, space, space.indices());
}

/// Those of {sample, position...} in [N, C, spatial...].
inline std::vector<SymInt> pixel_sizes(const Symbols& symbols, const Dims& dims) {
  std::vector<SymInt> sizes = {symbols(dims[0])};
  for (const std::int64_t size : spatial_dims(dims)) sizes.push_back(symbols(size));
  return sizes;
}

/// A member function `name(at)` that returns the device's `Grid` of these sizes.
inline std::string grid_function(std::string_view name, const std::vector<SymInt>& sizes) {
  std::vector<std::string> spelt(sizes.size());
  std::ranges::transform(sizes, spelt.begin(), [](const SymInt& size) { return spell(size); });
  return text("static DEVICE Grid<Index, ", sizes.size(), "> ", name, "(const Arguments& at) { return {{",
              joined(spelt, ", "), "}}; }");
}

/// Defines `Axis0` and so on, and returns their `SlidingWindow`. `input` and `output` are [N, C, spatial...].
inline std::string define_window(Program& program, const Symbols& symbols, const Window& window, const Dims& taps,
                                 const Dims& input, const Dims& output) {
  std::string axes;
  for (int axis = 0; axis < rank(taps); ++axis) {
    axes += ", " + program.define(Struct(text("Axis", axis))
                                      .constant("index", axis)
                                      .extent("input", symbols(input[spatial_start + axis]))
                                      .extent("output", symbols(output[spatial_start + axis]))
                                      .constant("taps", taps[axis])
                                      .constant("stride", window.stride[axis])
                                      .constant("dilation", window.dilation[axis])
                                      .constant("padding", window.padding[axis])
                                      .constant("is_padded", window.total_padding(axis) > 0));
  }
  return text("SlidingWindow<Index", axes, '>');
}

/// Statements that define, on each spatial axis, the image position `x` that tap `t` of result position `y` reads,
/// and `inside`: whether none is in the padding. They need window/window.cuh.
inline std::string tap_positions(const Symbols& symbols, const Window& window, const Dims& image) {
  std::string code = "bool inside = true;\n";
  for (int axis = 0; axis < rank(window.stride); ++axis) {
    const std::string function = template_id("input_position", window.stride[axis], window.dilation[axis],
                                             window.padding[axis], window.total_padding(axis) > 0, "Index");
    code += text("const Index x", axis, " = ", function, "(y", axis, ", t", axis, ", ",
                 spell(symbols(image[spatial_start + axis])), ", inside);\n");
  }
  return code;
}

/// The reverse: the result position `y` whose tap `t` reads image position `x`, and `inside`: whether there is one.
inline std::string reader_positions(const Symbols& symbols, const Window& window, const Dims& result) {
  std::string code = "bool inside = true;\n";
  for (int axis = 0; axis < rank(window.stride); ++axis) {
    const std::string function =
        template_id("output_position", window.stride[axis], window.dilation[axis], window.padding[axis], "Index");
    code += text("const Index y", axis, " = ", function, "(x", axis, ", t", axis, ", ",
                 spell(symbols(result[spatial_start + axis])), ", inside);\n");
  }
  return code;
}

}  // namespace weft::detail::jit
