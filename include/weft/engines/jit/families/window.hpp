// Coordinates in images, and the positions that a sliding window reads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/codegen/skeleton.hpp"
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
inline std::string unflatten(std::string_view index, const std::vector<Coordinate>& coordinates) {
  std::string statements;
  std::int64_t inner = 1;
  for (auto each = coordinates.rbegin(); each != coordinates.rend(); ++each) {
    const std::int64_t size = std::max<std::int64_t>(each->size, 1);
    const bool is_outermost = each + 1 == coordinates.rend();
    statements +=
        text("const Index ", each->name, " = ", index, " / ", inner, is_outermost ? "" : text(" % ", size), ";\n");
    inner *= size;
  }
  return statements;
}

/// The reverse: an expression for the flat index.
inline std::string flatten(const std::vector<Coordinate>& coordinates) {
  std::string index = "0";
  for (const Coordinate& each : coordinates) index = text('(', index, " * ", each.size, " + ", each.name, ')');
  return index;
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

/// Statements that define, on each spatial axis, the image position `x` that tap `t` of result position `y` reads,
/// and `inside`: whether none is in the padding. Such a position is moved to 0, which is safe to read.
inline std::string tap_positions(const Window& window, const Dims& image) {
  constexpr std::string_view skeleton = R"cuda(
Index x$axis = y$axis * $stride + t$axis * $dilation - $padding;
if ($is_padded && x$axis >= $size) inside = false, x$axis = 0;
)cuda";
  std::string code = "bool inside = true;\n";
  for (int axis = 0; axis < rank(window.stride); ++axis) {
    code += fill(skeleton, {{"axis", axis},
                            {"stride", window.stride[axis]},
                            {"dilation", window.dilation[axis]},
                            {"padding", window.padding[axis]},
                            {"is_padded", window.total_padding(axis) > 0},
                            {"size", image[spatial_start + axis]}});
  }
  return code;
}

/// The reverse: statements that define the result position `y` whose tap `t` reads image position `x`, and `inside`:
/// whether there is one.
inline std::string reader_positions(const Window& window, const Dims& result) {
  constexpr std::string_view skeleton = R"cuda(
const Index start$axis = x$axis + $padding - t$axis * $dilation, y$axis = start$axis / $stride;
if (start$axis > $last_start || start$axis % $stride != 0) inside = false;
)cuda";
  std::string code = "bool inside = true;\n";
  for (int axis = 0; axis < rank(window.stride); ++axis) {
    code += fill(skeleton, {{"axis", axis},
                            {"stride", window.stride[axis]},
                            {"dilation", window.dilation[axis]},
                            {"padding", window.padding[axis]},
                            {"last_start", (result[spatial_start + axis] - 1) * window.stride[axis]}});
  }
  return code;
}

}  // namespace weft::detail::jit
