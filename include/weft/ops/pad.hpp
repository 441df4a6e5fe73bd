#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/ops/pointwise.hpp"

namespace weft {

/// What two more elements on each side of `a b c` are. A wider padding goes on in the same way.
enum class PadMode : std::uint8_t {
  constant,  ///< `0 0 a b c 0 0`
  reflect,   ///< `c b a b c b a`
  edge,      ///< `a a a b c c c`
  wrap,      ///< `b c a b c a b`
};

constexpr std::string_view to_string(PadMode mode) {
  constexpr std::string_view names[] = {"constant", "reflect", "edge", "wrap"};
  return names[static_cast<int>(mode)];
}

struct PadOptions {
  PadMode mode = PadMode::constant;
  /// The constant, which is converted to the input's type.
  double value = 0;
  /// The axis of each entry of `before` and `after`; the last axes unless given.
  Axes axes = {};
  std::string name = {};
};

namespace detail {

/// Once settled, it lists every axis in order.
struct Pad {
  static constexpr Role role = Role::lookup;
  static constexpr bool takes_sizes = true;

  Dims before = {};
  Dims after = {};
  Axes axes = {};
  PadMode mode = PadMode::constant;
  double value = 0;

  static void fields(auto& self, auto&& each) {
    auto& [before, after, axes, mode, value] = self;
    each("before", before);
    each("after", after);
    each("axes", axes);
    each("mode", mode);
    each("value", value);
  }

  static Signature signature() { return {"pad", {"input"}, {"Y"}}; }

  Inference infer(const Operands& in) {
    const Value& x = in[0];
    in.require(mode <= PadMode::wrap, "there is no mode ", static_cast<int>(mode));
    settle_axes(in, x.rank());
    Dims dims = x.dims;
    for (const int axis : axes) {
      in.require(within_limits({before[axis]}) && within_limits({after[axis]}), "the padding ", before, " and ", after,
                 " is negative or too large");
      dims[axis] += before[axis] + after[axis];
      in.require(mode == PadMode::constant || x.dims[axis] > 0 || dims[axis] == 0, "axis ", axis,
                 " is empty, so only a constant can pad it");
    }
    return {{{dims, x.type, in.id(0)}}, arithmetic_type(x.type)};
  }

 private:
  void settle_axes(const Operands& in, int count) {
    in.require(before.size() == after.size() && rank(before) <= count, "the padding ", before, " and ", after,
               " must have the same number of entries, at most one for each axis");
    if (axes.empty()) axes = axis_range(count - rank(before), count);
    in.require(in.axes(axes, count).size() == before.size(), "axes ", axes, " need one entry of the padding each");
    for (Dims* side : {&before, &after}) {
      const Dims given = std::exchange(*side, Dims(count, 0));
      for (std::size_t entry = 0; entry < given.size(); ++entry) (*side)[in.axis(axes[entry], count)] = given[entry];
    }
    axes = axis_range(0, count);
  }
};

template <class Graph>
class PadOps {
  using Where = SourceLocation;

 public:
  /// Adds elements before the first and after the last position. For [N, C, H, W], `before` may be {top, left}.
  Tensor pad(const Tensor& input, const Shape& before, const Shape& after, const PadOptions& options = {},
             Where where = Where::current()) {
    std::vector<Dim> sizes(before.begin(), before.end());
    sizes.insert(sizes.end(), after.begin(), after.end());
    const Pad op{before.dims(), after.dims(), options.axes, options.mode, options.value};
    return build(*this, op, {input}, options, where, sizes).front();
  }
};

}  // namespace detail
}  // namespace weft
