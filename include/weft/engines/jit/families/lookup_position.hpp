// Where gather, pad and resize read their data for position y0, y1, ... of their result.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/ops/gather.hpp"
#include "weft/ops/pad.hpp"
#include "weft/ops/resize.hpp"

namespace weft::detail::jit {

/// `dims` by one variable for each axis: `prefix` and a number from `first` on. Vectors run along `along`.
inline Space axis_space(const Dims& dims, std::string_view prefix, int first = 0, int along = none) {
  Space space{dims, {}};
  for (const int axis : without(axis_range(0, rank(dims)), {along})) {
    space.groups.push_back({text(prefix, first + axis), {axis}});
  }
  space.groups.push_back(along == none ? Group{} : Group{text(prefix, first + along), {along}});
  return space;
}

/// An element of the result is one element of the data, or a sum over several taps.
struct Lookup {
  /// By axis of the result: the data's axis that has the same position, or `none`.
  Axes copied;
  /// Statements that define the position x on the data's other axes. They may clear `inside`, and scale `weight`.
  std::string positions = {};
  int taps = 1;
  double outside = 0;  ///< What stands for an element that is not `inside`.
};

inline Lookup gather_lookup(const Dataflow& flow, const Node& node, const Gather& gather) {
  constexpr std::string_view skeleton = R"cuda(
i64 position = 0;
{
  constexpr int width = 1;
  const int lanes = inside;
  $read
}
if (position < 0) position += $size;
if (u64(position) >= $size) inside = false;
const Index x$axis = Index(position);
)cuda";
  const Value& data = flow[node.inputs[Gather::data]];
  const ValueId indices = node.inputs[Gather::indices];
  Axes copied = without(axis_range(0, data.rank()), {gather.axis});
  copied.insert(copied.begin() + gather.axis, flow[indices].rank(), none);
  const Body body(flow, axis_space(flow[indices].dims, "y", gather.axis));
  return {copied,
          fill(skeleton, {{"read", body.evaluate({}, {indices}, text("position = ", body.read(indices, i64), ';'))},
                          {"size", data.dims[gather.axis]},
                          {"axis", gather.axis}})};
}

inline Lookup pad_lookup(const Pad& pad, const Dims& dims) {
  // By `PadMode`. A position before the start wraps around, and so is past the end.
  constexpr std::string_view skeletons[] = {R"cuda(
const Index x$axis = y$axis - $before;
if (x$axis >= $size) inside = false;
)cuda",
                                            R"cuda(
const Index phase$axis = (y$axis < $before ? $before - y$axis : y$axis - $before) % $period;
const Index x$axis = phase$axis < $size ? phase$axis : $period - phase$axis;
)cuda",
                                            R"cuda(
const Index x$axis = y$axis < $before ? 0 : minimum<Index>(y$axis - $before, $size - 1);
)cuda",
                                            R"cuda(
const Index x$axis = (y$axis + ($size - $before % $size)) % $size;
)cuda"};
  Lookup lookup{.copied = axis_range(0, rank(dims)), .outside = pad.value};
  for (int axis = 0; axis < rank(dims); ++axis) {
    if (pad.before[axis] + pad.after[axis] == 0) continue;
    lookup.copied[axis] = none;
    lookup.positions +=
        fill(skeletons[static_cast<int>(pad.mode)], {{"axis", axis},
                                                     {"before", pad.before[axis]},
                                                     {"size", dims[axis]},
                                                     {"period", dims[axis] > 1 ? 2 * dims[axis] - 2 : 1}});
  }
  return lookup;
}

inline Lookup resize_lookup(const Resize& resize, const Dims& from, const Dims& to) {
  constexpr std::string_view nearest = R"cuda(
const Index x$axis = minimum<$place>(maximum<$place>($place(y$axis) * $step + $start + $bias, 0) / $unit, $last);
)cuda";
  // A neighbour of weight 0 is not read: it may be past the end.
  constexpr std::string_view linear = R"cuda(
const $place place$axis = minimum<$place>(maximum<$place>($place(y$axis) * $step + $start, 0), $place($last) * $unit);
const Index next$axis = tap / $taps % 2, x$axis = place$axis / $unit + next$axis;
const T share$axis = T(place$axis % $unit) * T(1.0 / $unit);
weight *= next$axis ? share$axis : 1 - share$axis;
if (next$axis && share$axis == 0) inside = false;
)cuda";
  const bool is_linear = resize.mode == ResizeMode::linear;
  Lookup lookup{axis_range(0, rank(from))};
  for (int axis = spatial_start; axis < rank(from); ++axis) {
    if (from[axis] == to[axis]) continue;
    const auto [step, start, unit] = resize.sampling(from[axis], to[axis]);
    const bool is_narrow = (from[axis] + 1) * (unit + 2) <= std::numeric_limits<std::int32_t>::max();
    lookup.copied[axis] = none;
    lookup.positions += fill(is_linear ? linear : nearest, {{"axis", axis},
                                                            {"place", is_narrow ? i32 : i64},
                                                            {"step", step},
                                                            {"start", start},
                                                            {"unit", unit},
                                                            {"bias", resize.rounding_bias(unit)},
                                                            {"last", from[axis] - 1},
                                                            {"taps", lookup.taps}});
    if (is_linear) lookup.taps *= 2;
  }
  return lookup;
}

inline Lookup lookup_of(const Dataflow& flow, ValueId result) {
  const Node& node = flow.producer(result);
  const Dims& dims = flow[node.inputs[0]].dims;
  if (const auto* gather = node.op.as<Gather>()) return gather_lookup(flow, node, *gather);
  if (const auto* pad = node.op.as<Pad>()) return pad_lookup(*pad, dims);
  return resize_lookup(*node.op.as<Resize>(), dims, flow[result].dims);
}

}  // namespace weft::detail::jit
